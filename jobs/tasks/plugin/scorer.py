"""Reads, predicts and scores by a plug-in's functions, and checks what they return."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from corpora.errors import InputError, first_line
from corpora.examples import as_custom_examples, as_examples
from corpora.groups import group_numbers
from corpora.options import Options
from corpora.splits import fingerprint
from corpora.table import Table
from corpora.user_code import Code
from corpora.values import Corpus, Example
from jobs.cluster.resources import Allocation
from jobs.plan.preparation import Preparation
from jobs.results.bootstrap import Groups
from jobs.results.custom_metrics import call_metric, resample_calls
from jobs.store.location import Location
from jobs.store.tables import StoredScores
from jobs.task import Scored, Scorer
from jobs.tasks.plugin.definition import Task, defined_by

_PYTHON_MEMORY = 10**9  # bytes that a worker takes without a model


@dataclass(frozen=True)
class PluginScorer(Scorer):
    """It holds the task as source, so a worker needs no file of the user's, and nothing of theirs has to pickle."""

    code: Code
    metric_names: tuple[str, ...]

    @property
    def task(self) -> Task:
        return defined_by(self.code)

    def read(self, table: Table, options: Options) -> Corpus[Example]:
        if not (read := self.task.read):
            return as_examples(table, options)

        def convert(row: dict[str, Any]) -> Any:
            with self.code.calling():
                return read(row)

        corpus = as_custom_examples(table, options, convert)
        self.check_examples(corpus.items, table.path)
        return corpus

    def check_examples(self, examples: Sequence[Example], origin: str) -> None:
        """Raises an InputError unless they can be stored as one table."""
        if len({example.label is None for example in examples}) > 1:
            raise InputError(f"{origin} has files with labels and files without.")
        if len({type(example.text) for example in examples}) > 1:
            raise InputError(f"{origin} has examples of one text and examples of several.")
        self._stored([example.label for example in examples], f"the labels of {origin}")

    def load(self, folder: Path, device: str) -> Any:
        if load := self.task.load:
            with self.code.calling():
                return load(folder, device)
        from encoder_kit.loading import load_pipeline

        if (pipeline := load_pipeline(folder, device)) is None:
            raise InputError(
                f"{self.code.defined_at} has no `load`, and its `train` left no classifier that transformers saved "
                "with its tokenizer. Give the task a `load`."
            )
        return pipeline

    def predict(self, model: Any, texts: Sequence[Any]) -> list[Any]:
        """Returns the predictions as they are stored, so that a metric sees the same values now and later."""
        with self.code.calling():
            predictions = _plain(self.task.predict(model, list(texts)))
        if not isinstance(predictions, list) or len(predictions) != len(texts):
            found = f"{len(predictions)} of them" if isinstance(predictions, list) else f"{predictions!r:.80}"
            raise InputError(
                f"{self.code.defined_at}: `predict` must return a list of {len(texts)} predictions, and gave {found}."
            )
        return self._stored(predictions, "what `predict` returns")

    def validate(self, model: Any, examples: Sequence[Example]) -> dict[str, float]:
        return self._metrics(self._rows(model, examples))

    def scored(self, model: Any, examples: Sequence[Example], sources: Sequence[int] = ()) -> Scored:
        """Returns the predictions with all that a report needs of the metrics, as a report runs no code of a user's.

        `sources` has the number of examples from each entry of a split that the spec gives as a list.
        """
        rows = self._rows(model, examples)
        if examples[0].label is None:
            return Scored(None, rows, [])
        metrics, groups, data = self._metrics(rows), Groups(group_numbers(examples)), fingerprint(examples)

        def on(drawn: Sequence[int]) -> dict[str, float]:
            return self._metrics([rows[place] for place in drawn], where_defined=True)

        resampled = resample_calls(on, self.metric_names, np.arange(len(rows)), groups, data)
        parts = {f"{first}:{end}": on(range(first, end)) for first, end in pairwise([0, *accumulate(sources)])}
        return Scored(metrics, rows, [], StoredScores({name: asdict(own) for name, own in resampled.items()}, parts))

    def _rows(self, model: Any, examples: Sequence[Example]) -> list[dict[str, Any]]:
        predictions = self.predict(model, [example.text for example in examples])
        labels = self._stored([example.label for example in examples], "the labels")
        return [
            {"id": example.id, "row": row, "prediction": predictions[row], "label": labels[row]}
            for row, example in enumerate(examples)
        ]

    def _metrics(self, rows: Sequence[Mapping[str, Any]], *, where_defined: bool = False) -> dict[str, float]:
        """A part of the rows may lack what one of the metrics needs, such as a class."""
        predictions, gold = [row["prediction"] for row in rows], [row["label"] for row in rows]
        metrics = {}
        for name, function in self.task.metrics.items():
            with suppress(*([InputError] if where_defined else [])):
                metrics[name] = call_metric(self.code, function, predictions, gold, f"{name} of {self.code.name}")
        return metrics

    def _stored(self, values: list[Any], what: str) -> list[Any]:
        try:
            return list(pa.array(values).to_pylist())
        except (pa.ArrowException, OverflowError) as error:
            raise InputError(
                f"{self.code.defined_at}: {what} must be texts, numbers, or lists or dicts of those, all of one type "
                f"({first_line(error):.200})."
            ) from error

    def prepare(
        self,
        models: Sequence[Location],
        items: Sequence[Example],
        preparation: Preparation,
        trusted: Sequence[Location] = (),
    ) -> list[Allocation]:
        memory = _PYTHON_MEMORY + 2 * max(sum(model.files().values()) for model in models)
        return [preparation.capacity.allocate(preparation.resources, workers=len(models), memory=memory)] * len(models)

    def score(
        self,
        model: Path,
        items: Sequence[Example],
        settings: Mapping[str, Any],
        device: str,
        storage: Location,
        *,
        trust_code: bool,
    ) -> Scored:
        return self.scored(self.load(model, device), items)

    def answers(self, predictions: pa.Table) -> tuple[list[Any], list[Any]]:
        return predictions["prediction"].to_pylist(), predictions["label"].to_pylist()

    def example_answers(self) -> None:
        """Only a trained model tells what its predictions look like."""


def _plain(value: Any) -> Any:
    """Returns it with lists and numbers in place of the arrays of numpy and torch."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value
