"""Scores a saved ordering model on any documents as its trial did on `test`, and restates stored metrics."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import coherence
from coherence.encoders import size_of_config
from coherence.metrics import summarize, summarize_long
from coherence.saved import RECORD_FILE
from coherence.settings import EvaluateSettings
from corpora import Corpus, Document
from corpora.documents import as_documents
from corpora.options import Options
from corpora.table import Table
from jobs.cluster.resources import Allocation
from jobs.plan.preparation import Preparation
from jobs.store.job_files import Result
from jobs.store.location import Location
from jobs.store.tables import UnreadableTable, predictions_name, read_table
from jobs.store.trials import Trial
from jobs.task import Scored, Scorer


def as_orderable(table: Table, options: Options) -> Corpus[Document]:
    """Returns the documents that a model can be trained or evaluated on: those of two sentences or more."""
    corpus = as_documents(table, options)
    kept = tuple(document for document in corpus.items if len(document.sentences) > 1)
    if len(kept) == len(corpus.items):
        return corpus
    return replace(corpus, items=kept, skipped={**corpus.skipped, "only one sentence": len(corpus.items) - len(kept)})


class OrderingScorer(Scorer):
    metric_names = (*summarize([]), "documents", "trimmed_documents", *summarize_long([], 2))

    def read(self, table: Table, options: Options) -> Corpus[Document]:
        return as_orderable(table, options)

    def prepare(
        self,
        models: Sequence[Location],
        items: Sequence[Document],
        preparation: Preparation,
        trusted: Sequence[Location] = (),
    ) -> list[Allocation]:
        """Returns what scoring each model takes. It caches nothing, as tokenising is quick beside the encoder."""
        memory = max(map(_memory, models))
        return [preparation.capacity.allocate(preparation.resources, workers=len(models), memory=memory)] * len(models)

    def score(
        self,
        model: Path,
        items: Sequence[Document],
        settings: Mapping[str, Any],
        device: str,
        storage: Location,
        *,
        trust_code: bool,
    ) -> Scored:
        from coherence.evaluation import evaluate_shuffled, shuffle_documents

        loaded = coherence.load(model, device, trust_code=trust_code)
        evaluate = EvaluateSettings(**settings.get("evaluate", {}))
        evaluation = evaluate_shuffled(loaded, shuffle_documents(loaded, items), evaluate)
        return Scored(evaluation.metrics, [asdict(prediction) for prediction in evaluation.predictions], [])

    def answers(self, predictions: pa.Table) -> tuple[list[list[int]], list[list[int]]]:
        """Returns the predicted orders and the gold ones. An order lists gold indices, so a gold one is 0, 1, 2, …"""
        orders = predictions["order"].to_pylist()
        return orders, [list(range(len(order))) for order in orders]

    def example_answers(self) -> tuple[list[list[int]], list[list[int]]]:
        orders = [[0, 1, 2], [1, 0], [0, 2, 1, 3], [4, 3, 2, 1, 0], list(range(12))]
        return orders, [sorted(order) for order in orders]


def _memory(model: Location) -> int:
    try:
        config, record = (json.loads((model / name).read_bytes()) for name in ("config.json", RECORD_FILE))
        return size_of_config(config).scoring_memory() * int(record.get("members", 1))
    except (FileNotFoundError, ValueError, TypeError, AttributeError):
        return 1  # scoring it fails at once and names the damage, while the other models go on


def with_current_long_metrics(trial: Trial, result: Result) -> Result:
    """Returns the result with its `long_` metrics as they are defined now, from its stored predictions.

    In a result that has no `long_from`, a long document was one sentence longer. No file changes.
    """
    splits = dict(result.metrics)
    for split in ("dev", "test"):
        metrics = splits.get(split) or {}
        if "long_documents" in metrics and "long_from" not in metrics:
            fewest = trial.settings["evaluate"]["long_document"]
            try:
                splits[split] = metrics | _long_metrics(result.outputs / predictions_name(split), fewest)
            except UnreadableTable:  # the report names the file; the stored metrics would pass for current ones
                splits[split] = metrics | dict.fromkeys(summarize_long([], fewest)) | {"long_from": fewest}
    return replace(result, metrics=splits)


@lru_cache(maxsize=4096)  # a run reads its records many times, and a result's predictions never change
def _long_metrics(predictions: Location, fewest: int) -> dict[str, Any]:
    orders = read_table(predictions)["order"]
    return summarize_long(orders.filter(pc.greater_equal(pc.list_value_length(orders), fewest)).to_pylist(), fewest)
