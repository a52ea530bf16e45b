"""The task `paraphrase`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import paraphrase
from jobs.store.trials import PrimaryMetric
from jobs.task import AnswerFormat, Description, Planner, Rows, Scorer, Task
from jobs.tasks.paraphrase.commands import mine, predict

if TYPE_CHECKING:
    from corpora.saved_model import Manifest
    from jobs.cluster.resources import Capacity
    from jobs.results.reporter import Reporter
    from jobs.spec.schema import Spec
    from jobs.store.job_files import Result
    from jobs.store.trials import Trial

_SIGNATURE: dict[str, dict[str, Any]] = {
    "inputs": {"text1": {"type": "string"}, "text2": {"type": "string"}},
    "outputs": {
        "label": {"type": "long", "required": False},
        "probability": {"type": "double", "required": False},
        "reason": {"type": "string", "required": False},
    },
}


class Paraphrase(Task):
    name = "paraphrase"
    primary_metric = PrimaryMetric("f1", ("cv", "holdout"), heading="F1", noun="F1", digits=3, preferred="cv_grouped")
    logged = (
        "cv",
        "cv_grouped",
        "holdout",
        "dev",
        "test",
        "weights",
        "band",
        "overlap",
        "calibration",
        "threshold",
        "added",
        "joining",
    )
    model_record = "model.json"
    signature = _SIGNATURE
    commands = (predict, mine)
    built_in = ("entailment",)

    def spec_type(self) -> type[Spec]:
        from jobs.tasks.paraphrase.spec import ParaphraseSpec

        return ParaphraseSpec

    def plan(self, spec: Any, spec_folder: Path, capacity: Capacity) -> Planner:
        from jobs.tasks.paraphrase.plan import ParaphrasePlanner

        return ParaphrasePlanner(spec, spec_folder, capacity)

    def reporter(self) -> Reporter:
        from jobs.tasks.paraphrase.report import ParaphraseReporter

        return ParaphraseReporter(self)

    def scorer(self) -> Scorer:
        from jobs.tasks.paraphrase.runners import ParaphraseScorer

        return ParaphraseScorer()

    def answer_format(self) -> AnswerFormat:
        from jobs.tasks.paraphrase.answers import ParaphraseAnswers

        return ParaphraseAnswers()

    def restate(self, trial: Trial, result: Result) -> Result:
        return result

    def save_built_in(self, name: str, folder: Path) -> None:
        from paraphrase.inference import built_in_model

        built_in_model(name).save(folder)

    def manifest(self, folder: Path) -> Manifest:
        from paraphrase.saved import read_manifest

        return read_manifest(folder)

    def describe(self, folder: Path) -> Description:
        from jobs.tasks.paraphrase.inference import describe

        return describe(folder)

    def load(self, folder: Path, device: str, *, trust_code: bool) -> Any:
        return paraphrase.load(folder, device=device, trust_code=trust_code)

    def serve(self, folder: Path, *, trust_code: bool) -> Callable[[Rows], Rows]:
        model = paraphrase.load(folder, trust_code=trust_code)

        def answer(rows: Rows) -> Rows:
            pairs = [(row["text1"] or "", row["text2"] or "") for row in rows]  # a null is empty, as it is in a file
            return [asdict(found) for found in model.predict(pairs)]

        return answer


TASK = Paraphrase()
