"""An experiment as its plan.json has it: the spec, the data and the trials."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from jobs.store.job_files import JobFiles, Result
from jobs.store.location import Damaged, Location
from jobs.store.records import TrialRecord
from jobs.store.tables import DataRecord
from jobs.store.trials import PrimaryMetric, Trial, trial_id

_FORMAT = 4
PLAN = "plan.json"
RESULTS = "results.json"


@dataclass(frozen=True)
class Experiment:
    storage: Location
    name: str
    spec: dict[str, Any]  # as JSON, and never validated again: it may be that of an earlier release
    datasets: dict[str, DataRecord]
    trials: list[Trial]
    primary_metric: PrimaryMetric
    located: dict[str, Any] = field(default_factory=dict)  # the spec's folder; a search's models and data sets
    variants: dict[str, dict[str, Any]] = field(default_factory=dict)  # each as a whole spec
    tests: dict[str, DataRecord] = field(default_factory=dict)  # by data set; each extra test set is a split
    metrics_digest: str = ""  # of the user's metrics
    plugin: dict[str, str] | None = None  # all that is needed of a plug-in task to open this without its code
    restate: Callable[[Trial, Result], Result] = field(default=lambda _, result: result, compare=False)  # its task's

    @classmethod
    def read(cls, storage: Location, name: str, file: str, primary_metric_of: Callable[..., PrimaryMetric]) -> Self:
        """`primary_metric_of` takes a task's name and the plan's `plugin`."""
        plan = storage / "experiments" / name / file
        stored = plan.read_json(_FORMAT)
        try:
            stored = _upgrade(stored)
            spec, trials = stored["spec"], [Trial.from_json(trial) for trial in stored["trials"]]
            datasets = {dataset: DataRecord(**data) for dataset, data in stored["datasets"].items()}
            tests = {dataset: DataRecord(**data) for dataset, data in stored.get("tests", {}).items()}
            primary_metric = primary_metric_of(str(spec["task"]), stored.get("plugin"))
        except (KeyError, TypeError, AttributeError) as error:
            raise Damaged(plan, repr(error)) from error
        optional = ("located", "variants", "metrics_digest", "plugin")
        others = {key: stored[key] for key in optional if key in stored}
        if not stored["ranks_on_preferred_split"]:
            primary_metric = replace(primary_metric, preferred=None)
        return cls(storage, name, spec, datasets, trials, primary_metric, tests=tests, **others)

    def write(self, file: str) -> None:
        not_stored = ("storage", "name", "primary_metric", "restate")
        stored = {key: value for key, value in asdict(self).items() if key not in not_stored}
        stored["ranks_on_preferred_split"] = self.primary_metric.preferred is not None
        (self.folder / file).write_json(stored, _FORMAT)

    @property
    def folder(self) -> Location:
        return self.storage / "experiments" / self.name

    @property
    def task(self) -> str:
        return str(self.spec["task"])

    @property
    def search(self) -> dict[str, Any]:
        """Returns the spec's section. It is empty outside a search. Where there are variants, ask each of `parts`."""
        return self.spec.get("search") or {}

    def parts(self) -> dict[str | None, Self]:
        """Returns by variant the experiment as if that were all of it."""
        return {
            variant: replace(self, spec=spec, trials=[trial for trial in self.trials if trial.variant == variant])
            for variant, spec in (self.variants.items() or [(None, self.spec)])
        }

    @property
    def has_search(self) -> bool:
        return any(part.search for part in self.parts().values())

    def test_sets(self, dataset: str) -> dict[str, str]:
        """Returns the fingerprint of each extra test set."""
        return self.tests[dataset].fingerprints if dataset in self.tests else {}

    @property
    def keeps_all_models(self) -> bool:
        return bool(self.spec["keep_models"] == "all")

    @property
    def distinct_trials(self) -> list[Trial]:
        """Returns one trial for each id: a spec may name the same model or data twice."""
        first: dict[str, Trial] = {}
        for trial in self.trials:
            first.setdefault(trial.id, trial)
        return list(first.values())

    def record(self, trial: Trial) -> TrialRecord:
        """Returns the trial as the storage has it now."""
        files, record = JobFiles(self.storage, trial.id), TrialRecord(trial, self.name, self.primary_metric)
        if result := files.result():
            result = self.restate(trial, result)
            has_model = result.model_kept and result.model.exists()
            test_sets = {} if trial.is_answers else self.test_sets(trial.dataset)
            tests = {name: self._tested(trial, result, own) for name, own in test_sets.items()}
            model_path = str(result.model) if has_model else None
            return replace(
                record, result=result.with_custom_metrics(self.metrics_digest), model_path=model_path, tests=tests
            )
        if trial.stop and (pause := files.pause(trial.stop, self.primary_metric)):
            return replace(record, pause=pause)
        return replace(record, failure=files.failure())

    def _tested(self, trial: Trial, result: Result, fingerprint: str) -> Result | None:
        found = JobFiles(self.storage, evaluation_id(trial, result, fingerprint)).result()
        return found and self.restate(trial, found).with_custom_metrics(self.metrics_digest)

    def records(self, trials: Iterable[Trial] | None = None) -> list[TrialRecord]:
        with ThreadPoolExecutor(16) as readers:  # a bucket answers slowly, but many at once
            return list(readers.map(self.record, self.trials if trials is None else trials))

    def pending(self) -> list[Trial]:
        """Returns the trials that have neither a result nor reached their stop, the longest first."""
        trials = [record.trial for record in self.records() if not record.has_arrived]
        return sorted(replace(self, trials=trials).distinct_trials, key=lambda trial: -trial.cost)

    def pretrainings(self, trials: Sequence[Trial]) -> list[Trial]:
        """Returns the parents of `trials` that have no result yet, each once."""
        parents = {trial.parent.id: replace(trial.parent, variant=trial.variant) for trial in trials if trial.parent}
        return [parent for parent in parents.values() if not JobFiles(self.storage, parent.id).result()]


def _upgrade(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns a plan of any format in the newest.

    Format 1 lacks variants, extra test sets and metrics, and 2 pretraining and ensembles. All have defaults.
    """
    if stored["format"] == _FORMAT:
        return stored

    def upgraded(trial: dict[str, Any]) -> dict[str, Any]:
        others = {key: value for key, value in trial.items() if key != "stage"}
        return {**others, "parent": trial.get("stage"), "members": list(map(upgraded, trial.get("members", ())))}

    # Up to release 0.3, which stored no `kept_recipes`, no split was preferred. Until such an experiment runs again,
    # its name means the model that it always did.
    ranks_on_preferred_split = stored.get("kept_recipes") is not None
    trials = list(map(upgraded, stored["trials"]))
    return {**stored, "trials": trials, "ranks_on_preferred_split": ranks_on_preferred_split}


def evaluation_id(trial: Trial, result: Result, fingerprint: str) -> str:
    """A model's scoring on an extra test set is stored as a trial is. One that is trained again has other outputs."""
    return scoring_id(trial.id, result.outputs.name, fingerprint)


def scoring_id(trial: str, outputs: str, fingerprint: str) -> str:
    return trial_id({"model": [trial, outputs], "data": fingerprint})


def experiment_names(storage: Location) -> list[str]:
    return [folder.name for folder in (storage / "experiments").children() if not folder.name.startswith(".")]
