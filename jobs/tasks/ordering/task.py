"""The task `ordering`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import coherence
from jobs.store.trials import PrimaryMetric
from jobs.task import AnswerFormat, Description, Planner, Rows, Scorer, Task
from jobs.tasks.ordering.commands import order, score

if TYPE_CHECKING:
    from corpora.saved_model import Manifest
    from jobs.cluster.resources import Capacity
    from jobs.results.reporter import Reporter
    from jobs.spec.schema import Spec
    from jobs.store.job_files import Result
    from jobs.store.trials import Trial
    from jobs.task import Finding

_TEXTS = {"type": "array", "items": {"type": "string"}}
_SIGNATURE: dict[str, dict[str, Any]] = {
    "inputs": {"sentences": _TEXTS},
    "outputs": {
        "order": {"type": "array", "items": {"type": "long"}, "required": False},
        "sentences": {**_TEXTS, "required": False},
        "confidence": {"type": "double", "required": False},
        "coherence": {"type": "double", "required": False},
        "out_of_place": {"type": "long", "required": False},
        "intruder": {"type": "long", "required": False},
        "reason": {"type": "string", "required": False},
    },
}


class Ordering(Task):
    name = "ordering"
    primary_metric = PrimaryMetric("acc", ("dev",), heading="Acc", noun="accuracy", digits=2)
    logged = ("dev", "test", "train_seconds", "documents_per_second", "steps", "best_epoch")
    model_record = "ordering.json"
    signature = _SIGNATURE
    commands = (order, score)

    def spec_type(self) -> type[Spec]:
        from jobs.tasks.ordering.spec import OrderingSpec

        return OrderingSpec

    def plan(self, spec: Any, spec_folder: Path, capacity: Capacity) -> Planner:
        from jobs.tasks.ordering.plan import OrderingPlanner

        return OrderingPlanner(spec, spec_folder, capacity)

    def reporter(self) -> Reporter:
        from jobs.tasks.ordering.report import OrderingReporter

        return OrderingReporter(self)

    def scorer(self) -> Scorer:
        from jobs.tasks.ordering.scorer import OrderingScorer

        return OrderingScorer()

    def answer_format(self) -> AnswerFormat:
        from jobs.tasks.ordering.answers import OrderingAnswers

        return OrderingAnswers()

    def restate(self, trial: Trial, result: Result) -> Result:
        from jobs.tasks.ordering.scorer import with_current_long_metrics

        return with_current_long_metrics(trial, result)

    def manifest(self, folder: Path) -> Manifest:
        from coherence.saved import read_manifest

        return read_manifest(folder)

    def describe(self, folder: Path) -> Description:
        from jobs.tasks.ordering.inference import describe

        return describe(folder)

    def load(self, folder: Path, device: str, *, trust_code: bool) -> Any:
        return coherence.load(folder, device, trust_code=trust_code)

    def serve(self, folder: Path, *, trust_code: bool) -> Callable[[Rows], Rows]:
        from jobs.tasks.ordering.inference import served

        return served(folder, trust_code=trust_code)

    def check_training(self, gpus: Mapping[str, str]) -> list[Finding]:
        from jobs.tasks.ordering.self_test import check_training

        return check_training(gpus)


TASK = Ordering()
