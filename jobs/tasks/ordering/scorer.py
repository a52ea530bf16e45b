"""Judges a saved ordering model on any documents, as its trial judged it on `test`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa

import coherence
from coherence.metrics import summarize, summarize_long
from coherence.saved import RECORD_FILE
from coherence.settings import EvaluateSettings
from corpora import Corpus, Document
from corpora.options import Options
from corpora.table import Table
from jobs.cluster.resources import Allocation
from jobs.plan.preparation import Preparation
from jobs.store.location import Location
from jobs.task import Scored, Scorer
from jobs.tasks.ordering.encoder_size import size_of_config
from jobs.tasks.ordering.orderable import as_orderable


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
        """Caches nothing, as tokenising takes little time beside the encoder."""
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
        """An order lists gold indices, so each gold order is 0, 1, 2, …"""
        orders = predictions["order"].to_pylist()
        return orders, [list(range(len(order))) for order in orders]

    def example_answers(self) -> tuple[list[list[int]], list[list[int]]]:
        orders = [[0, 1, 2], [1, 0], [0, 2, 1, 3], [4, 3, 2, 1, 0], list(range(12))]
        return orders, [sorted(order) for order in orders]


def _memory(model: Location) -> int:
    try:
        config, record = (json.loads((model / name).read_bytes()) for name in ("config.json", RECORD_FILE))
        return size_of_config(config).scoring_memory * int(record.get("members", 1))
    except (FileNotFoundError, ValueError, TypeError, AttributeError):
        return 1  # scoring it fails at once and names the damage, while the other models go on
