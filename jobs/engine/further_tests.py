"""Scores finished trials' models on their data sets' further test sets, side by side on Ray."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from corpora.user_code import is_code
from jobs.cluster.attempt import Attempt, Event, Runner
from jobs.cluster.capacity import Allocation, Capacity
from jobs.cluster.placement import placement_for
from jobs.engine.metered_display import MeteredDisplay
from jobs.registry import task_named
from jobs.spec.schema import Resources
from jobs.store.experiment import Experiment, evaluation_id
from jobs.store.location import Location
from jobs.store.parquet import parquet_fault
from jobs.store.predictions import write_predictions
from jobs.store.records import TESTS, TrialRecord
from jobs.store.splits import SharedSplit, Splits, share_splits
from jobs.store.trial_files import Failure, TrialFiles
from jobs.store.trials import dotted
from jobs.task import Scorer

_BAR = "scoring on further test sets"


@dataclass(frozen=True)
class ScoringRunner:
    scorer: Scorer
    model: Location
    split: SharedSplit[Any]
    settings: dict[str, Any]

    def run(self, attempt: Attempt) -> dict[str, Any]:
        device, storage = attempt.allocation.claim(), attempt.files.storage
        with self.model.reading() as folder:
            trusted = _names_code(self.settings)
            scored = self.scorer.score(folder, self.split.read(), self.settings, device, storage, trust_code=trusted)
        with attempt.writing_outputs() as outputs:
            write_predictions(outputs, "test", scored.predictions)
        return {"test": scored.metrics, "notes": scored.notes}


def _names_code(settings: Mapping[str, Any]) -> bool:
    """A stored model's code runs only where the spec itself asks for code. A hash may follow a name, after an @."""
    values = [one for value in dotted(settings).values() for one in (value if isinstance(value, list) else [value])]
    return any(is_code(str(value).partition("@")[0]) for value in values)


def remove_damaged(experiment: Experiment, note: Callable[[str], None]) -> None:
    """Scorings whose predictions can't be read, so that they are made again."""
    for record in experiment.records() if experiment.tests else ():
        for name, result in record.tests.items():
            if record.has_model and result and (fault := parquet_fault(record.predictions(TESTS + name))):
                assert record.result
                note(f"{fault} Scoring the model again.")
                key = evaluation_id(record.trial, record.result, experiment.test_sets(record.trial.dataset)[name])
                files = TrialFiles(experiment.storage, key)
                (files.folder / "result.json").remove()
                result.outputs.remove()


def run_tests(
    experiment: Experiment,
    wanted: Sequence[tuple[TrialRecord, str]],
    tests: Mapping[str, Splits[Any]],
    capacity: Capacity,
    resources: Resources,
    display: MeteredDisplay,
) -> None:
    """Inside a Ray session. `tests` is by data set. A failure is noted, and the next run tries again."""
    from jobs.cluster.tuning import run_trials

    storage, scorer = experiment.storage, task_named(experiment.task).scorer()
    groups: dict[Allocation, dict[str, Runner]] = {}
    labels: dict[str, str] = {}
    for dataset, name in dict.fromkeys((record.trial.dataset, name) for record, name in wanted):
        own = [record for record, test in wanted if (record.trial.dataset, test) == (dataset, name)]
        models = [Location(str(record.model_path)) for record in own]
        trusted = [model for record, model in zip(own, models, strict=True) if _names_code(record.trial.settings)]
        items = tests[dataset].items[name]
        with display.metering(capacity.filled(resources)):
            allocations = scorer.prepare(models, items, storage, capacity, resources, display, trusted)
        split = share_splits(tests[dataset], storage)[name]
        for record, model, allocation in zip(own, models, allocations, strict=True):
            assert record.result
            key = evaluation_id(record.trial, record.result, tests[dataset].fingerprints[name])
            if key not in labels:
                labels[key] = f"{record.trial.label} on {name}"
                groups.setdefault(allocation, {})[key] = ScoringRunner(scorer, model, split, record.trial.settings)

    ended: set[str] = set()

    def on_event(key: str, event: Event) -> None:
        if isinstance(event, Failure):
            display.note(f"{labels[key]}: FAILED: {event.error}")

    def on_end(key: str) -> None:
        ended.add(key)
        display.count(_BAR, len(ended), len(labels))

    display.count(_BAR, 0, len(labels))
    for allocation, runners in groups.items():
        display.budget.check()
        slots = capacity.slots(allocation)
        placement = placement_for(dict.fromkeys(runners, 1.0), allocation, capacity)
        run_trials(runners, storage, allocation, slots, on_event, lambda _: None, on_end, display.budget, placement)
