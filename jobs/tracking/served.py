"""What MLflow loads to serve a logged model. Stored models name this module, so it never moves."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from corpora.errors import InputError
from jobs.registry import task_of_model
from jobs.startup import prepare_process

_TRUST = "SENTLAB_TRUST_CODE"  # MLflow passes no arguments to a loader


class _Served:
    def __init__(self, path: str) -> None:
        trust_code = os.environ.get(_TRUST) == "1"
        if not (task := task_of_model(Path(path), trust_code=trust_code)):
            raise InputError(f"{path} holds no model that this sentlab knows.")
        self._answer = task.serve(Path(path), trust_code=trust_code)
        self._outputs = list(task.signature.get("outputs", ["prediction"]))  # the type of a plug-in's is unknown

    def predict(self, table: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """Returns a row for each of the table's, under the same index."""
        answers = self._answer(table.astype(object).where(table.notna(), None).to_dict("records"))
        columns = {name: [answer.get(name) for answer in answers] for name in self._outputs}
        return pd.DataFrame({name: _column(values) for name, values in columns.items()}).set_axis(table.index)


def _column(values: list[Any]) -> pd.Series:
    # Unless they are objects, pandas turns None into NaN, and whole numbers beside it into floats.
    return pd.Series(values, dtype=object if None in values else None)


def _load_pyfunc(path: str) -> _Served:
    prepare_process()
    return _Served(path)
