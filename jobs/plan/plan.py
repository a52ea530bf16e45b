"""Expands a spec into trials (model × variant × data set × seed, and in a search × point), and those into jobs."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from corpora.errors import InputError
from jobs.cluster.job import Runner
from jobs.cluster.probing import Forecast
from jobs.cluster.resources import Allocation, Capacity
from jobs.models.lookup import trial_of
from jobs.plan.datasets import load_tests, reading_once
from jobs.plan.moved_recipes import KeptRecipes
from jobs.plan.search import Search
from jobs.registry import task_named, task_of_model
from jobs.results.custom_metrics import CustomMetrics
from jobs.spec.paths import located
from jobs.spec.schema import Spec
from jobs.spec.search import Point, SearchableSpec, SearchSpec
from jobs.store.experiment import Experiment
from jobs.store.location import Location
from jobs.store.tables import DataRecord, Splits
from jobs.store.trials import EXTRA_TRAIN, START_HAD_EXTRA_DATA, TRAINED_START, Trial
from jobs.task import Description, MixedPlan, Plan
from jobs.terminal import Display


class Grid:
    """Building one reads the data, pins the models and checks the user's code. It writes nothing."""

    def __init__(self, spec: Spec, spec_folder: Path, capacity: Capacity) -> None:
        self._recipes = KeptRecipes(spec)
        spec = self._recipes.spec
        spec_folder = Path(spec.folder).expanduser().resolve() if spec.folder else spec_folder
        self._task, self._spec_folder = task_named(spec.task), spec_folder
        self._specs: dict[str | None, Spec] = dict(spec.variant_specs.items()) or {None: spec}
        self.metrics = CustomMetrics(spec.metrics, spec_folder, self._task, spec.code_files)
        shared = replace(capacity, plans=len(self._specs))
        with reading_once():
            self._plans = {variant: self._plan(variant, shared) for variant in self._specs}
        self._splits = next(iter(self._plans.values())).splits
        read = self._task.scorer().read if any(dataset.tests for dataset in spec.datasets.values()) else None
        self.tests = {
            name: load_tests(name, dataset, spec.limit, spec_folder, read, self._training_sets(name))
            for name, dataset in spec.datasets.items()
            if read and dataset.tests
        }
        self._check_variants_data(spec)
        self._without_trials = Experiment(
            Location.parse(spec.storage),
            spec.name,
            spec.model_dump(mode="json"),
            {name: self._data_record(name) for name in self._splits},
            [],
            self._task.primary_metric,
            variants={name: own.model_dump(mode="json") for name, own in spec.variant_specs.items()},
            tests={name: splits.record for name, splits in self.tests.items()},
            metrics_digest=self.metrics.digest,
            kept_recipes=self._recipes.values,
            restate=self._task.restate,
        )
        self._spec, self._starts = spec, TrainedStarts()
        self._searches: dict[str | None, Search] = {}
        for variant, part in self._without_trials.parts().items():
            if isinstance(own := self._specs[variant], SearchableSpec) and own.search:
                self._searches[variant] = Search(own.search, part, partial(self.trials_at, variant))

    def _plan(self, variant: str | None, capacity: Capacity) -> Plan:
        try:
            return self._task.plan(self._specs[variant], self._spec_folder, capacity)
        except InputError as error:
            if variant is None:
                raise
            raise InputError(f"Variant {variant}: {error}") from error

    def _training_sets(self, dataset: str) -> dict[str, Sequence[Any]]:
        """Each distinct one, and a split that chooses the model, by what a note calls it."""
        first, validation = self._splits[dataset], self._task.primary_metric.splits[0]
        named = {validation: first.items[validation]} if validation in first.items else {}
        for variant, plan in self._plans.items():
            own = plan.splits[dataset]
            is_shared = own.fingerprints == first.fingerprints
            named["train" if is_shared else f"the training data of {variant}"] = own.items["train"]
            if own.pretrain:
                is_shared = first.pretrain is not None and own.pretrain.fingerprints == first.pretrain.fingerprints
                named["pretrain" if is_shared else f"the pretraining data of {variant}"] = own.pretrain.items["train"]
        return dict(named)

    def _data_record(self, dataset: str) -> DataRecord:
        """The first variant's, with what is to be noted of the others' training data, such as a leak into test."""
        record = self._splits[dataset].record
        others = [
            f"in the variant {variant}, {note}"
            for variant, plan in self._plans.items()
            for note in plan.splits[dataset].notes
            if note not in record.notes
        ]
        return replace(record, notes=[*record.notes, *others])

    def _check_variants_data(self, spec: Spec) -> None:
        """Rows are compared item by item. A task that is judged on folds of its training data needs that alike too."""
        first = next(iter(self._specs))
        for variant, plan in self._plans.items():
            for name, splits in plan.splits.items():
                ours, theirs = splits.fingerprints, self._splits[name].fingerprints
                differing = [split for split in ours | theirs if ours.get(split) != theirs.get(split)]
                if self._task.primary_metric.splits[0] in ours:
                    differing = [split for split in differing if split != "train"]
                if differing or self._specs[variant].datasets[name].tests != spec.datasets[name].tests:
                    raise InputError(
                        f"The variants {first} and {variant} would be judged on different data: {name} has other "
                        f"{' and '.join(differing) or 'tests'} data in each. Give the spec one fixed set to judge on."
                    )

    @property
    def has_search(self) -> bool:
        return bool(self._searches)

    @property
    def searches(self) -> dict[str | None, SearchSpec]:
        """By variant."""
        return {name: own.search for name, own in self._specs.items() if isinstance(own, SearchableSpec) and own.search}

    @property
    def splits(self) -> list[Splits[Any]]:
        given = [splits for plan in self._plans.values() for splits in plan.splits.values()]
        return [*given, *(splits.pretrain for splits in given if splits.pretrain), *self.tests.values()]

    @property
    def notes(self) -> list[str]:
        return [*self._recipes.notes, *dict.fromkeys(note for plan in self._plans.values() for note in plan.notes)]

    @property
    def checkpoint_size(self) -> int:
        return max(plan.checkpoint_size for plan in self._plans.values())

    def experiment(self, failed: Collection[str] = ()) -> Experiment:
        """With the trials of the points that each search has come to, given those that `failed` in this run."""
        trials: list[Trial] = []
        for variant, spec in self._specs.items():
            if variant in self._searches:
                trials += self._searches[variant].trials(failed)
            else:
                trials += [trial for model in spec.models for trial in self.trials_at(variant, model, {})]
        if not self._searches:
            return replace(self._without_trials, trials=trials)
        variants = {name: located(own, self._spec_folder, trials) for name, own in self._spec.variant_specs.items()}
        places = {**located(self._spec, self._spec_folder, trials), "variants": variants}
        return replace(self._without_trials, trials=trials, located=places)

    def trials_at(self, variant: str | None, model: str, point: Point) -> list[Trial]:
        plan, trials = self._plans[variant], []
        for trial in plan.trials_at(model, point):
            data = plan.splits[trial.dataset].record
            if data.fingerprints != self._splits[trial.dataset].fingerprints:
                own_data = {"train": data.summary("train")}
                trial = replace(trial, settings={**trial.settings, "data": own_data})
            files, shared = (own.datasets[trial.dataset].parts for own in (self._specs[variant], self._spec))
            if "train" in shared and set(files.get("train", ())) > set(shared["train"]):
                trial = replace(trial, settings={**trial.settings, EXTRA_TRAIN: True})
            trials.append(replace(self._starts.listed(trial), variant=variant))
        return trials

    def save_searches(self) -> None:
        for search in self._searches.values():
            search.save()

    def allocations(self) -> set[Allocation]:
        return {plan.allocation for plan in self._plans.values()}

    def _allocation(self, trial: Trial) -> Allocation:
        plan = self._plans[trial.variant]
        return plan.allocation_of(trial) if isinstance(plan, MixedPlan) else plan.allocation

    def forecasts(
        self, trials: Sequence[Trial], scorings: Sequence[tuple[Trial, str]]
    ) -> list[tuple[Allocation, Forecast]]:
        """Of each plan that has any of this work, with what its trials take."""
        found = []
        for variant, plan in self._plans.items():
            work = [trial for trial in (*trials, *(trial for trial, _ in scorings)) if trial.variant == variant]
            takes = {(variant, trial.id): self._allocation(trial) for trial in work}
            for allocation in dict.fromkeys(takes.values()):
                own = [trial for trial in trials if takes.get((trial.variant, trial.id)) == allocation]
                scored = [
                    (trial, name) for trial, name in scorings if takes.get((trial.variant, trial.id)) == allocation
                ]
                found.append((allocation, plan.forecast(own, scored, self.tests, self._without_trials.storage)))
        return found

    def prepare(self, waves: Sequence[Sequence[Trial]], display: Display) -> list[tuple[Allocation, dict[str, Runner]]]:
        """The trials' runners by id, in the trials' order, grouped by wave and by what each takes of a node."""
        trials = [trial for wave in waves for trial in wave]
        runners: dict[str, Runner] = {}
        for variant, plan in self._plans.items():
            if own := [trial for trial in trials if trial.variant == variant]:
                runners |= plan.prepare(own, self._without_trials.storage, display)
        groups: dict[tuple[int, Allocation], dict[str, Runner]] = defaultdict(dict)
        for number, wave in enumerate(waves):
            for trial in wave:
                groups[number, self._allocation(trial)][trial.id] = runners[trial.id]
        return [(allocation, own) for (_, allocation), own in groups.items()]


class TrainedStarts:
    """Looks at each pretrained model once."""

    def __init__(self) -> None:
        self._settings: dict[str, dict[str, Any]] = {}

    def listed(self, trial: Trial) -> Trial:
        """The trial, with what it starts from among its settings. Its id stays, as that covers the weights."""
        settings = dict(trial.settings)
        for name, _ in trial.pretrained.values():
            if name not in self._settings:
                self._settings[name] = _start_settings(Path(name))
            settings |= self._settings[name]
        return replace(trial, settings=settings)


def _start_settings(folder: Path) -> dict[str, Any]:
    """A saved model may keep its network in a folder of its own. A hub's model has no absolute path."""
    for saved in (folder, folder.parent) if folder.is_absolute() else ():
        if description := _description(saved):
            made_by = trial_of(Location(str(saved)))
            had_extra_data = description.had_extra_data or (made_by and made_by[1].trial.had_extra_data)
            return {**TRAINED_START, **(START_HAD_EXTRA_DATA if had_extra_data else {})}
    return {}


def _description(folder: Path) -> Description | None:
    """None unless the folder holds a saved model."""
    try:
        task = task_of_model(folder)
        return task.describe(folder) if task else None
    except InputError:  # another program's file of the same name
        return None
