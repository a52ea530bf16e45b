"""A plug-in as a task of the engine. All that a stored experiment asks of it is answered without the user's code."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import make_dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from corpora.errors import InputError
from corpora.saved_model import Manifest, ModelFormat, plain_task
from corpora.user_code import Code
from jobs.spec.search import Tunable
from jobs.store.trials import PrimaryMetric
from jobs.task import Description, Planner, Rows, Task
from jobs.tasks.plugin.definition import defined_by

if TYPE_CHECKING:
    from jobs.cluster.resources import Capacity
    from jobs.spec.schema import Spec
    from jobs.tasks.plugin.scorer import PluginScorer


class PluginTask(Task):
    logged = ("train_seconds", "steps", "best_epoch")

    def __init__(self, summary: Mapping[str, str], find_code: Callable[[], Code] | None = None) -> None:
        """`find_code` is called only to plan, score or load. The task of a stored experiment has none."""
        self.name, metric = summary["name"], summary["primary_metric"]
        self.primary_metric = PrimaryMetric(metric, ("dev",), heading=metric, noun=metric, digits=3)
        self.plugin, self._find_code = dict(summary), find_code

    @classmethod
    def of(cls, code: Code) -> PluginTask:
        """Imports the code, and returns its task."""
        return cls(defined_by(code).summary, lambda: code)

    @cached_property
    def _scorer(self) -> PluginScorer:
        from jobs.tasks.plugin.scorer import PluginScorer

        if not self._find_code:
            raise InputError(f"This needs the code of the task {self.name}. Run its spec.")
        code = self._find_code()
        return PluginScorer(code, tuple(defined_by(code).metrics))

    def scorer(self) -> PluginScorer:
        return self._scorer

    def spec_type(self) -> type[Spec]:
        from jobs.tasks.plugin.plan import spec_type_of

        return spec_type_of(self._scorer.code)

    def tunable(self, spec: Mapping[str, Any]) -> Tunable:
        return Tunable(train=make_dataclass("Settings", [(name, Any, None) for name in spec["train"]]))

    def plan(self, spec: Any, spec_folder: Path, capacity: Capacity) -> Planner:
        from jobs.tasks.plugin.plan import PluginPlanner

        return PluginPlanner(self._scorer, spec, spec_folder, capacity)

    def manifest(self, folder: Path) -> Manifest:
        return ModelFormat(plain_task(folder) or self.name).read(folder)

    def describe(self, folder: Path) -> Description:
        return Description(f"This is a model of the task {self.name}.", "print(model)")

    def load(self, folder: Path, device: str, *, trust_code: bool) -> Any:
        return self._scorer.load(folder, device)

    def serve(self, folder: Path, *, trust_code: bool) -> Callable[[Rows], Rows]:
        model = self._scorer.load(folder, "cpu")

        def answer(rows: Rows) -> Rows:
            if not all(row.get("text") is not None for row in rows):
                raise InputError(f"Each row for a model of the task {self.name} needs a `text`.")
            texts = [row["text"] if isinstance(row["text"], str) else tuple(row["text"]) for row in rows]
            return [{"prediction": prediction} for prediction in self._scorer.predict(model, texts)]

        return answer
