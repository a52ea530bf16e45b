"""Makes a plug-in's type of spec, and expands such a spec into trials."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import fields
from functools import cache
from itertools import product
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, SerializerFunctionWrapHandler, TypeAdapter, model_serializer

from coherence.encoders import EncoderSize, size_of_config
from corpora.errors import InputError
from corpora.pretrained import read_config
from corpora.user_code import Code
from jobs.cluster.job import Runner
from jobs.cluster.resources import Capacity
from jobs.cluster.shared_models import share
from jobs.plan.datasets import load_splits
from jobs.plan.preparation import Preparation
from jobs.spec.paths import find_model
from jobs.spec.schema import Section
from jobs.spec.search import Point, SearchableSpec, SearchSpec, Tunable
from jobs.store.tables import share_splits
from jobs.store.trials import Trial, trial_id
from jobs.task import Planner
from jobs.tasks.plugin.definition import defined_by
from jobs.tasks.plugin.scorer import PluginScorer
from jobs.tasks.plugin.trial import PluginRunner

_VERSION = 1  # of what a trial does around the user's functions
_NO_SCHEDULE = "needs a trial that can pause, and the task has no `schedule`"
_NO_MODEL = EncoderSize(layer_weights=1, embedding_weights=0, width=0)


class PluginSpec(SearchableSpec):
    """`spec_type_of` adds the section `train`."""

    plugin_code: ClassVar[Code]

    recipe: Literal["fast"] = "fast"
    evaluate: Section = Section()  # it has only `metrics`, which the loader has moved
    checkpoint_seconds: Annotated[float, Field(gt=0)] = 600

    @classmethod
    def can_pause(cls) -> bool:
        return defined_by(cls.plugin_code).schedule is not None

    @classmethod
    def misplaced(cls, given: dict[str, Any]) -> Iterator[str]:
        if "cuda_graphs" in given.get("resources", ()):
            yield "resources.cuda_graphs does not apply to a plug-in task, whose steps are its own"
        if "checkpoint_seconds" in given and not cls.can_pause():
            yield f"checkpoint_seconds {_NO_SCHEDULE}"

    @classmethod
    def inherited(cls, values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        if "code_files" in changes:
            raise InputError("A variant of a plug-in task can't set code_files, which holds for the whole spec.")
        return super().inherited(values, changes)

    def conflicts(self) -> Iterator[str]:
        yield from super().conflicts()
        if self.search and self.search.prune and not self.can_pause():
            yield f"search.prune {_NO_SCHEDULE}"
        sections = {"limit": self.limit, **{f"datasets.{name}": own for name, own in self.datasets.items()}}
        for (name, section), key in product(sections.items(), ("pretrain", "weights")):
            if getattr(section, key, None):
                yield f"{name}.{key} does not apply to a plug-in task, whose `train` gets one list of examples"

    @model_serializer(mode="wrap")
    def _without_misplaced(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Dumps only the keys that the task has, so that a stored spec is one that can be run."""
        values: dict[str, Any] = dump(self)
        del values["resources"]["cuda_graphs"]
        if not self.can_pause():
            del values["checkpoint_seconds"]
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process has neither this class nor the user's until it has the code."""
        return _unpickled, (self.plugin_code, self.model_dump_json(), self.given, self.variant_specs)


def _unpickled(code: Code, values: str, given: dict[str, Any], variants: dict[str, Any]) -> PluginSpec:
    spec = spec_type_of(code).model_validate_json(values)
    spec.given.update(given)
    spec.variant_specs.update(variants)
    return spec


@cache
def spec_type_of(code: Code) -> type[PluginSpec]:
    settings = defined_by(code).settings
    if taken := [own.name for own in fields(settings) if own.name in SearchSpec.model_fields]:
        raise InputError(f"{code.defined_at} has a setting called {taken[0]}, which is a key of `search`. Rename it.")
    with code.calling():

        class Search(SearchSpec):
            tunable: ClassVar[Tunable] = Tunable(train=settings)

        class Spec(PluginSpec):
            plugin_code: ClassVar[Code] = code
            tunable: ClassVar[Tunable] = Search.tunable

            search: Search | None = None
            train: settings = settings()  # type: ignore[valid-type]

        Spec.model_json_schema()  # fails for a type that YAML can't give
    return Spec


class PluginPlanner(Planner):
    def __init__(self, scorer: PluginScorer, spec: PluginSpec, spec_folder: Path, capacity: Capacity) -> None:
        self._scorer, self._spec, self._task = scorer, spec, scorer.task
        self.splits = {
            name: load_splits(name, dataset, spec.limit, spec_folder, scorer.read, needs_dev=True)
            for name, dataset in spec.datasets.items()
        }
        for name, splits in self.splits.items():
            for split, examples in splits.items.items():
                scorer.check_examples(examples, f"the {split} split of {name}")
                if split != "test" and examples[0].label is None:
                    raise InputError(
                        f"The {split} split of {name} has no labels. Name the column in read.label_column."
                    )
        self._pinned = {name: find_model(name, spec_folder) for name in spec.models if self._task.pretrained}
        self._sizes = {name: size_of_config(read_config(model)) for name, model in self._pinned.items()}
        self.checkpoint_size = 4 if self._task.schedule else 0  # the weights, the best ones, and Adam's two moments
        corners = spec.search.corners() if spec.search else [{}]
        at_once = min(spec.search.points, spec.search.batch) if spec.search and spec.search.points else len(corners)
        self.allocation = capacity.allocate(
            spec.resources,
            workers=len(spec.models) * len(spec.datasets) * len(spec.seeds) * at_once,
            memory=max(size.training_memory for size in (_NO_MODEL, *self._sizes.values())),
        )

    def trials_at(self, model: str, point: Point) -> list[Trial]:
        code, pinned, settings = self._scorer.code, self._pinned.get(model), self._settings(model, point)
        values = TypeAdapter(self._task.settings).dump_python(settings, mode="json")
        params: dict[str, Any] = {"train": values, "own_code": {"task": f"{code.name}@{code.digest}"}}
        if pinned:
            params["pretrained"] = {"model": {"name": pinned.name, "revision": pinned.revision}}
        key = {"plugin": _VERSION, "task": code.digest, "model": pinned.revision if pinned else model, "train": values}
        size, trials = self._sizes.get(model, _NO_MODEL), []
        for (dataset, splits), seed in product(self.splits.items(), self._spec.seeds):
            epochs, batches = self._schedule(settings, dataset) or (1, 0)
            problem = {**key, "data": splits.fingerprints}
            own_id, cost = trial_id({**problem, "seed": seed}), size.layer_weights * epochs * len(splits.items["train"])
            steps = epochs * batches
            trials.append(Trial(own_id, model, dataset, seed, params, cost, size.disk, steps, trial_id(problem), point))
        return trials

    def _settings(self, model: str, point: Point) -> Any:
        with self._scorer.code.calling():
            spec: Any = self._spec.tunable.at(self._spec, {**self._spec.per_model.get(model, {}), **point})
        return spec.train

    def _schedule(self, settings: Any, dataset: str) -> tuple[int, int] | None:
        if not self._task.schedule:
            return None
        with self._scorer.code.calling():
            schedule: Any = self._task.schedule(settings, len(self.splits[dataset].items["train"]))
        match schedule:
            case (int(epochs), int(batches)) if epochs > 0 and batches > 0:
                return epochs, batches
        raise InputError(
            f"{self._scorer.code.defined_at}: `schedule` must return two whole numbers above 0, the epochs and the "
            f"steps of each, and gave {schedule!r:.80}."
        )

    def prepare(self, trials: Sequence[Trial], preparation: Preparation) -> dict[str, Runner]:
        storage = preparation.storage
        models = {name: share(model, storage) for name, model in self._pinned.items()}
        shared = {name: share_splits(splits, storage) for name, splits in self.splits.items()}
        return {
            trial.id: PluginRunner(
                self._scorer,
                self._spec.task,
                models.get(trial.model, trial.model),
                shared[trial.dataset],
                self.splits[trial.dataset].sources,
                sum(len(own) for split, own in self.splits[trial.dataset].items.items() if split != "train"),
                json.dumps(trial.settings["train"]),
                trial.own_seed,
                self._schedule(self._settings(trial.model, trial.point), trial.dataset),
                self._spec.checkpoint_seconds,
                trial.stop,
            )
            for trial in trials
        }
