"""Expands a spec into trials (model × variant × data set × seed, and in a search × point), and those into jobs."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from corpora.errors import InputError
from corpora.pretrained import Pretrained
from corpora.user_code import is_code
from jobs.cluster.job import Context, Job, Runner
from jobs.cluster.resources import Allocation, Capacity, Nodes
from jobs.models.lookup import trial_of
from jobs.plan.answers import score_answers
from jobs.plan.datasets import load_tests, reading_once
from jobs.plan.preparation import Preparation
from jobs.plan.search import Search
from jobs.registry import task_of_model, task_of_spec
from jobs.results.custom_metrics import CustomMetrics
from jobs.spec.paths import lasting_name, located
from jobs.spec.schema import Spec
from jobs.spec.search import Point, SearchableSpec, SearchSpec
from jobs.store.drivers import share_to_stop
from jobs.store.experiment import Experiment, evaluation_id
from jobs.store.location import Location
from jobs.store.records import TrialRecord
from jobs.store.tables import DataRecord, SharedSplit, Splits, share_splits, write_predictions
from jobs.store.trials import EXTRA_TRAIN, START_HAD_EXTRA_DATA, TRAINED_START, Trial, dotted
from jobs.task import Description, Planner, Scorer


class Plan:
    """The trials of a spec, and their jobs. Making one reads the data, pins the models and checks the user's code."""

    def __init__(self, spec: Spec, spec_folder: Path, capacity: Capacity) -> None:
        spec_folder = spec.own_folder(spec_folder)
        self._task, self._spec_folder = task_of_spec(spec), spec_folder
        self.specs: dict[str | None, Spec] = dict(spec.variant_specs.items()) or {None: spec}
        self.metrics = CustomMetrics(spec.metrics, spec_folder, self._task, spec.code_files)
        shared = replace(capacity, plans=len(self.specs))
        with reading_once():
            self._planners = {variant: self._planner(variant, shared) for variant in self.specs}
        self._splits = next(iter(self._planners.values())).splits
        read = self._task.scorer().read if any(dataset.tests for dataset in spec.datasets.values()) else None
        self.tests = {
            name: load_tests(name, dataset, spec.limit, spec_folder, read, self._training_sets(name))
            for name, dataset in spec.datasets.items()
            if read and dataset.tests
        }
        self._check_variants_data(spec)
        self.answers = list(score_answers(spec, spec_folder, self._splits))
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
            plugin=self._task.plugin,
            restate=self._task.restate,
        )
        self._spec, self._starts = spec, TrainedStarts()
        self._searches: dict[str | None, Search] = {}
        for variant, part in self._without_trials.parts().items():
            if isinstance(own := self.specs[variant], SearchableSpec) and own.search:
                self._searches[variant] = Search(own.search, part, partial(self.trials_at, variant))

    @classmethod
    def for_any_machine(cls, spec: Spec, spec_folder: Path) -> Self:
        """Returns a plan that is not for running. It assumes the resources that the spec asks for."""
        node = Nodes(math.ceil(spec.resources.cpu or 1), math.ceil(spec.resources.gpu or 0))
        return cls(spec, spec_folder, Capacity((node,), "this machine"))

    def _planner(self, variant: str | None, capacity: Capacity) -> Planner:
        try:
            return self._task.plan(self.specs[variant], self._spec_folder, capacity)
        except InputError as error:
            if variant is None:
                raise
            raise InputError(f"Variant {variant}: {error}") from error

    def _training_sets(self, dataset: str) -> dict[str, Sequence[Any]]:
        """Returns each distinct one, and a split that chooses the model, by what a note calls it."""
        first, validation = self._splits[dataset], self._task.primary_metric.splits[0]
        named = {validation: first.items[validation]} if validation in first.items else {}
        for variant, planner in self._planners.items():
            own = planner.splits[dataset]
            is_shared = own.fingerprints == first.fingerprints
            named["train" if is_shared else f"the training data of {variant}"] = own.items["train"]
            if own.pretrain:
                is_shared = first.pretrain is not None and own.pretrain.fingerprints == first.pretrain.fingerprints
                named["pretrain" if is_shared else f"the pretraining data of {variant}"] = own.pretrain.items["train"]
        return dict(named)

    def _data_record(self, dataset: str) -> DataRecord:
        """Returns the first variant's record, with the notes on the others' training data, such as a leak."""
        record = self._splits[dataset].record
        others = [
            f"in the variant {variant}, {note}"
            for variant, planner in self._planners.items()
            for note in planner.splits[dataset].notes
            if note not in record.notes
        ]
        return replace(record, notes=[*record.notes, *others])

    def _check_variants_data(self, spec: Spec) -> None:
        """Rows are compared item by item. A task that is judged on folds of its training data needs that alike too."""
        first = next(iter(self.specs))
        for variant, planner in self._planners.items():
            for name, splits in planner.splits.items():
                ours, theirs = splits.fingerprints, self._splits[name].fingerprints
                differing = [split for split in ours | theirs if ours.get(split) != theirs.get(split)]
                if self._task.primary_metric.splits[0] in ours:
                    differing = [split for split in differing if split != "train"]
                if differing == ["train"]:
                    raise InputError(
                        f"The variants {first} and {variant} would be judged on different data: {name} has other train "
                        "data in each, and this task is cross-validated on that, even beside a dev split. Run the spec "
                        "once for each training set, as with `name=few limit.train=100`, and give all the names to "
                        "`sentlab report`. Most systems also draw a learning curve, at every evaluate.curve_step pairs."
                    )
                if differing or self.specs[variant].datasets[name].tests != spec.datasets[name].tests:
                    raise InputError(
                        f"The variants {first} and {variant} would be judged on different data: {name} has other "
                        f"{' and '.join(differing) or 'tests'} data in each. Give the spec one fixed set to judge on."
                    )

    @property
    def has_search(self) -> bool:
        return bool(self._searches)

    @property
    def searches(self) -> dict[str | None, SearchSpec]:
        """Returns the search of each variant that has one."""
        return {name: own.search for name, own in self.specs.items() if isinstance(own, SearchableSpec) and own.search}

    @property
    def splits(self) -> list[Splits[Any]]:
        given = [splits for planner in self._planners.values() for splits in planner.splits.values()]
        return [*given, *(splits.pretrain for splits in given if splits.pretrain), *self.tests.values()]

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for planner in self._planners.values() for note in planner.notes))

    @property
    def checkpoint_size(self) -> int:
        return max(planner.checkpoint_size for planner in self._planners.values())

    def experiment(self, failed: Collection[str] = ()) -> Experiment:
        """Returns it with the points that each search has come to, given the trials that `failed` in this run."""
        trials: list[Trial] = []
        for variant, spec in self.specs.items():
            if variant in self._searches:
                trials += self._searches[variant].trials(failed)
            else:
                trials += [trial for model in spec.models for trial in self.trials_at(variant, model, {})]
        trials += [answered.trial for answered in self.answers]
        if not self._searches:
            return replace(self._without_trials, trials=trials, located={"folder": lasting_name(self._spec_folder)})
        variants = {name: located(own, self._spec_folder, trials) for name, own in self._spec.variant_specs.items()}
        places = {**located(self._spec, self._spec_folder, trials), "variants": variants}
        return replace(self._without_trials, trials=trials, located=places)

    def trials_at(self, variant: str | None, model: str, point: Point) -> list[Trial]:
        planner, trials = self._planners[variant], []
        for trial in planner.trials_at(model, point):
            data = planner.splits[trial.dataset].record
            if data.fingerprints != self._splits[trial.dataset].fingerprints:
                own_data = {"train": data.summary("train")}
                trial = replace(trial, settings={**trial.settings, "data": own_data})
            files, shared = (own.datasets[trial.dataset].parts for own in (self.specs[variant], self._spec))
            if "train" in shared and set(files.get("train", ())) > set(shared["train"]):
                trial = replace(trial, settings={**trial.settings, EXTRA_TRAIN: True})
            trials.append(replace(self._starts.listed(trial), variant=variant))
        return trials

    def pretrained(self) -> list[Pretrained]:
        """Returns the models that any trial may need, at any point of a search."""
        trials = [
            trial
            for variant, spec in self.specs.items()
            for point in (self.searches[variant].corners() if variant in self.searches else [{}])
            for model in spec.models
            for trial in self.trials_at(variant, model, point)
        ]
        models = dict.fromkeys(model for trial in trials for model in trial.pretrained.values())
        return [Pretrained(name, revision, folder=Path(name).is_absolute()) for name, revision in models]

    def save_searches(self) -> None:
        for search in self._searches.values():
            search.save()

    def allocations(self) -> set[Allocation]:
        return {planner.allocation for planner in self._planners.values()}

    def trial_jobs(self, trials: Sequence[Trial], preparation: Preparation) -> list[Job]:
        """Stores what these trials need, and returns their jobs in the same order."""
        runners: dict[str, Runner] = {}
        for variant, planner in self._planners.items():
            if own := [trial for trial in trials if trial.variant == variant]:
                runners |= planner.prepare(own, preparation)
        parents = {trial.parent.id for trial in trials if trial.parent}
        return [
            Job(
                trial.id,
                "pretraining" if trial.id in parents else "ensemble" if trial.members else "trial",
                trial.label,
                runners[trial.id],
                self._planners[trial.variant].allocation_of(trial),
                trial.cost * share_to_stop(trial),
                tuple(needed.id for needed in trial.needs),
                trial,
            )
            for trial in trials
        ]

    def scoring_jobs(self, wanted: Sequence[tuple[TrialRecord, str]], preparation: Preparation) -> list[Job]:
        """Stores what it takes to score these trials' models on the named extra test sets, and returns those jobs."""
        scorer = self._task.scorer()
        jobs: dict[str, Job] = {}
        for dataset, name in dict.fromkeys((record.trial.dataset, name) for record, name in wanted):
            tests = self.tests[dataset]
            records = [record for record, test in wanted if (record.trial.dataset, test) == (dataset, name)]
            models = [Location(str(record.model_path)) for record in records]
            trusted = [model for own, model in zip(records, models, strict=True) if _names_code(own.trial.settings)]
            allocations = scorer.prepare(models, tests.items[name], preparation, trusted)
            split = share_splits(tests, preparation.storage)[name]
            for record, model, allocation in zip(records, models, allocations, strict=True):
                assert record.result
                key = evaluation_id(record.trial, record.result, tests.fingerprints[name])
                runner = ScoringRunner(scorer, model, split, record.trial.settings)
                jobs.setdefault(key, Job(key, "scoring", f"{record.trial.label} on {name}", runner, allocation))
        return list(jobs.values())

    def prepare_scoring(self, wanted: Sequence[tuple[Trial, str]], preparation: Preparation) -> None:
        """Stands in for `scoring_jobs` in an estimate, where the trials have no models yet."""
        groups: dict[tuple[str | None, str, str], list[Trial]] = defaultdict(list)
        for trial, name in wanted:
            groups[trial.variant, trial.dataset, name].append(trial)
        for (variant, dataset, name), trials in groups.items():
            self._planners[variant].prepare_scoring(trials, self.tests[dataset].items[name], preparation)


@dataclass(frozen=True)
class ScoringRunner:
    """Scores a stored model on an extra test set."""

    scorer: Scorer
    model: Location
    split: SharedSplit[Any]
    settings: dict[str, Any]

    def run(self, context: Context) -> dict[str, Any]:
        device, storage = context.allocation.claim(), context.files.storage
        with self.model.reading() as folder:
            trusted = _names_code(self.settings)
            scored = self.scorer.score(folder, self.split.read(), self.settings, device, storage, trust_code=trusted)
        with context.writing_outputs() as outputs:
            write_predictions(outputs, "test", scored.predictions, scored.stored)
        return {"test": scored.metrics, "notes": scored.notes}


def _names_code(settings: Mapping[str, Any]) -> bool:
    """A stored model's code runs only where the spec itself asks for code. A hash may follow a name, after an @."""
    values = [one for value in dotted(settings).values() for one in (value if isinstance(value, list) else [value])]
    return any(is_code(str(value).partition("@")[0]) for value in values)


class TrainedStarts:
    """Looks at each pretrained model once."""

    def __init__(self) -> None:
        self._settings: dict[str, dict[str, Any]] = {}

    def listed(self, trial: Trial) -> Trial:
        """Returns the trial, with what it starts from among its settings. Its id stays, as that covers the weights."""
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
    """Returns None unless the folder holds a saved model."""
    try:
        task = task_of_model(folder)
        return task.describe(folder) if task else None
    except InputError:  # another program's file of the same name
        return None
