"""What MLflow loads to serve a logged model. Stored models name this module, so it never moves."""

import warnings
from dataclasses import asdict
from typing import Any

import pandas as pd

import coherence
import paraphrase
from corpora import Document
from corpora.running_text import clean_sentence
from jobs.results.saved_models import task_of
from jobs.startup import prepare_process
from jobs.store.location import Location
from jobs.tasks.ordering.inference import ordered, rated


class _Ordering:
    def __init__(self, path: str) -> None:
        self._model = coherence.load(path)

    def predict(self, table: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        documents = [Document("", tuple(map(clean_sentence, sentences))) for sentences in table["sentences"]]
        orders, ratings = ordered(self._model, documents, warnings.warn), rated(self._model, documents, lambda _: None)
        rows = [order | rating for order, rating in zip(orders, ratings, strict=True)]
        # As objects, or pandas would turn None into NaN, and whole numbers beside it into floats.
        return pd.DataFrame(rows, dtype=object).drop(columns="id", errors="ignore")


class _Paraphrase:
    def __init__(self, path: str) -> None:
        self._model = paraphrase.load(path)

    def predict(self, table: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        return pd.DataFrame(map(asdict, self._model.predict(zip(table["text1"], table["text2"], strict=True))))


def _load_pyfunc(path: str) -> _Ordering | _Paraphrase:
    prepare_process()
    return _Ordering(path) if task_of(Location.parse(path)) == "ordering" else _Paraphrase(path)
