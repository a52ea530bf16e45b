"""An experiment's files: plan.json says which trials it has, and results.json gathers what they came to.

earlier-plan.json is the last plan that had models, until the new one has its own.
"""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from corpora.errors import InputError
from jobs.search import standings
from jobs.spec.messages import suggestion
from jobs.spec.schema import Spec
from jobs.store.location import Damaged, Location
from jobs.store.records import best_model, finished, has_arrived
from jobs.store.trials import Entry, Trial, TrialFiles

_FORMAT = 1
_PLAN, _EARLIER_PLAN = "plan.json", "earlier-plan.json"


@dataclass(frozen=True)
class Experiment:
    storage: Location
    name: str
    spec: dict[str, Any]
    datasets: dict[str, dict[str, Any]]
    trials: list[Trial]
    located: dict[str, Any] = field(default_factory=dict)  # a search's models and data sets, for its final spec

    @classmethod
    def planned(
        cls, storage: Location, spec: Spec, datasets: dict[str, dict[str, Any]], trials: list[Trial]
    ) -> "Experiment":
        return cls(storage, spec.name, spec.model_dump(mode="json"), datasets, trials)

    @classmethod
    def load(cls, storage: Location, name: str) -> "Experiment":
        try:
            return cls._read(storage, name, _PLAN)
        except (FileNotFoundError, NotADirectoryError) as error:
            names = experiment_names(storage)
            known = f" It has {', '.join(names)}.{suggestion(name, names)}" if names else " Set --storage."
            raise InputError(f"The storage {storage} has no experiment {name}.{known}") from error

    @classmethod
    def _read(cls, storage: Location, name: str, file: str) -> "Experiment":
        record = (storage / "experiments" / name / file).read_json(_FORMAT)
        trials = [Trial(**trial) for trial in record["trials"]]
        return cls(storage, name, record["spec"], record["datasets"], trials, record.get("located", {}))

    @property
    def folder(self) -> Location:
        return self.storage / "experiments" / self.name

    @property
    def task(self) -> str:
        return str(self.spec["task"])

    @property
    def distinct_trials(self) -> list[Trial]:
        """One trial for each id: a spec may name the same model or data twice."""
        first: dict[str, Trial] = {}
        return [trial for trial in self.trials if first.setdefault(trial.id, trial) is trial]

    def as_last_run(self) -> "Experiment | None":
        """None if there is no plan, or a damaged one, which a run simply replaces."""
        try:
            return self._read(self.storage, self.name, _PLAN)
        except (FileNotFoundError, NotADirectoryError, Damaged):
            return None

    def earlier(self) -> "Experiment | None":
        """The experiment as it was before a changed spec that has yet to finish a trial on each data set."""
        try:
            return self._read(self.storage, self.name, _EARLIER_PLAN)
        except FileNotFoundError:
            return None

    def save_plan(self) -> None:
        if last := self.as_last_run():
            ids = {trial.id for trial in self.trials}
            dropped = last.entries(trial for trial in last.trials if trial.id not in ids)
            # One that got only part of the way doesn't displace the plan before it.
            if any(entry["model_path"] for entry in dropped) and (
                not (self.folder / _EARLIER_PLAN).exists() or last._has_every_best(last.entries())
            ):
                last._write(_EARLIER_PLAN)
        self._write(_PLAN)

    def forget_earlier_plan(self, entries: Sequence[Entry]) -> None:
        """Once each data set has a best trial under this one."""
        if self._has_every_best(entries):
            (self.folder / _EARLIER_PLAN).remove()

    def _has_every_best(self, entries: Sequence[Entry]) -> bool:
        return self.best(entries).keys() == self.datasets.keys()

    def _write(self, file: str) -> None:
        record = {"spec": self.spec, "datasets": self.datasets, "trials": [asdict(trial) for trial in self.trials]}
        (self.folder / file).write_json({**record, "located": self.located}, _FORMAT)

    def entry(self, trial: Trial) -> Entry:
        """The trial as the storage has it now."""
        files = TrialFiles(self.storage, trial.id)
        entry = {"id": trial.id, "model": trial.model, "dataset": trial.dataset, "seed": trial.seed}
        entry |= {"status": "unfinished", "model_path": None, **trial.settings}
        if trial.point:
            entry |= {"point": trial.point, "planned_steps": trial.steps}
        if result := files.result():
            model = files.model(result)
            kept = {key: value for key, value in result.items() if key not in ("format", "model_kept")}
            paths = {"model_path": model and str(model), "outputs": str(files.folder / result["outputs"])}
            return {**entry, **kept, **paths, "status": "finished"}
        if trial.stop and (pause := files.pause(trial.stop)):
            so_far = {key: pause[key] for key in ("steps", "train_seconds", "curve")}
            entry |= {**so_far, "dev_acc_at_stop": pause["dev_acc"], "dev": None, "test": None}
            return {**entry, "status": "pruned" if trial.pruned else "unfinished"}
        if failure := files.failure():
            return {**entry, "status": "failed", "error": failure["error"], "details": failure["details"]}
        return entry

    def entries(self, trials: Iterable[Trial] | None = None) -> list[Entry]:
        with ThreadPoolExecutor(16) as readers:  # a bucket answers slowly, but many at once
            return list(readers.map(self.entry, self.trials if trials is None else trials))

    def pending(self) -> list[Trial]:
        """The trials that have neither a result nor reached their stop, the longest first."""
        trials = [trial for trial, entry in zip(self.trials, self.entries(), strict=True) if not has_arrived(entry)]
        return sorted(replace(self, trials=trials).distinct_trials, key=lambda trial: -trial.cost)

    def best(self, entries: Sequence[Entry]) -> dict[str, dict[str, Any]]:
        """By data set."""
        chosen = standings.chosen(entries)
        points = {model: standing.point for model, standing in standings.winners(entries).items()}
        return {
            dataset: {**choice, "points": points} if points else choice
            for dataset in self.datasets
            if (choice := best_model([entry for entry in chosen if entry["dataset"] == dataset]))
        }

    def save_results(self, entries: Sequence[Entry]) -> dict[str, Any]:
        best, chosen = self.best(entries), standings.chosen(entries)
        results: dict[str, Any] = {
            "name": self.name,
            "task": self.task,
            "trials": [entry for entry in entries if entry["status"] != "unfinished"],
            "unfinished": [entry for entry in entries if entry["status"] == "unfinished"],
            "best": best,
        }
        if len(self.datasets) == 1:
            results["best_model"] = next(iter(best.values()), {}).get("model_path")
        if self.task == "ordering" and len(self.spec["models"]) == 1:
            results["best_augment"] = next((entry["augment"] for entry in finished(chosen)), None)
        if self.spec.get("search"):
            results["search"] = standings.summary(entries)
        results |= {"datasets": self.datasets, "spec": self.spec}
        (self.folder / "results.json").write_json(results, _FORMAT)
        return results


def experiment_names(storage: Location) -> list[str]:
    return [folder.name for folder in (storage / "experiments").children() if not folder.name.startswith(".")]
