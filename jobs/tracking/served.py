"""What MLflow loads to serve a logged model. Stored models name this module, so it never moves."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from corpora.errors import InputError
from jobs.registry import task_of_model
from jobs.startup import prepare_process
from jobs.store.location import Location

_TRUST = "SENTLAB_TRUST_CODE"  # MLflow passes no arguments to a loader


class _Served:
    def __init__(self, path: str) -> None:
        if not (task := task_of_model(Location.parse(path))):
            raise InputError(f"{path} holds no model that this sentlab knows.")
        self._answer = task.serve(Path(path), trust_code=os.environ.get(_TRUST) == "1")
        self._may_be_null = any(not column.get("required", True) for column in task.signature["outputs"].values())

    def predict(self, table: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        # Unless they are objects, pandas turns None into NaN, and whole numbers beside it into floats.
        return pd.DataFrame(self._answer(table.to_dict("records")), dtype=object if self._may_be_null else None)


def _load_pyfunc(path: str) -> _Served:
    prepare_process()
    return _Served(path)
