"""`sentlab run`: plans, checks, runs the jobs that have no result, and reports."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

from corpora.errors import InputError
from corpora.user_code import is_code
from jobs.cluster.job import Context, Event, Runner
from jobs.cluster.nodes import check_nodes_see_storage, check_storage_is_writable
from jobs.cluster.resources import Allocation, Budget, BudgetSpent, Capacity
from jobs.cluster.runtime import Runtime
from jobs.cluster.session import check_file_size_limit
from jobs.cluster.sharing import GpuSharing, placement_for
from jobs.plan.plan import Grid
from jobs.plan.reruns import rerun_notes
from jobs.registry import task_named
from jobs.results.best import untested
from jobs.results.damage import damaged_splits
from jobs.results.plans import as_last_run, save_plan
from jobs.run.garbage import remove_pruned_checkpoints, remove_unwanted_models
from jobs.run.heartbeat import Heartbeat
from jobs.run.monitor import Monitor
from jobs.run.publish import publish, track
from jobs.run.summary import budget_text, plan_text, summary_text
from jobs.spec.paths import refuse_temporary_storage
from jobs.spec.schema import Resources, Spec
from jobs.store.drivers import share_to_stop
from jobs.store.experiment import Experiment, evaluation_id
from jobs.store.job_files import Failure, JobFiles
from jobs.store.location import Location
from jobs.store.records import TESTS, TrialRecord
from jobs.store.tables import DataRecord, SharedSplit, Splits, parquet_fault, share_splits, write_predictions
from jobs.store.trials import Trial, dotted
from jobs.task import Scorer
from jobs.terminal import Display
from jobs.tracking.backend import TrackingBackend
from jobs.tracking.tracker import Tracker

_WAITING = "No node that can take a trial is up yet. Waiting for the autoscaler; `ray status` shows its work."

_BAR = "scoring on further test sets"

_NAME = "preparations"


class MeteredDisplay(Display):
    """A task counts each batch here once it has stored it, so this is where its work can stop with nothing lost."""

    def __init__(self, budget: Budget) -> None:
        super().__init__()
        self.budget = budget
        self._reserved: Allocation | None = None

    @contextmanager
    def metering(self, reserved: Allocation) -> Iterator[None]:
        """In this block, what is counted costs `reserved`, and `count` may raise BudgetSpent."""
        self._reserved = reserved
        try:
            yield
        finally:
            self._reserved = None
            self.budget.release(_NAME)

    def count(self, name: str, done: int, total: int) -> None:
        super().count(name, done, total)
        if self._reserved and done < total:
            self.budget.check()
            self.budget.hold(_NAME, self._reserved)
        else:
            self.budget.release(_NAME)


class Ending(IntEnum):
    """The command's exit status."""

    COMPLETE = 0
    INCOMPLETE = 1
    OUT_OF_BUDGET = 3  # and no trial has failed


def run(spec: Spec, spec_folder: Path, *, dry_run: bool) -> Ending:
    """Prints the results, or the plan for a dry run."""
    budget = Budget(spec.resources)
    storage = Location.parse(spec.storage)
    refuse_temporary_storage(storage.uri)
    backend = TrackingBackend.of(storage)
    with (
        MeteredDisplay(budget) as display,
        Heartbeat(storage, spec.name, display, None if dry_run else "planning") as heartbeat,
        Runtime(spec.resources) as runtime,
    ):
        grid = Grid(spec, spec_folder, runtime.capacity)
        if not dry_run:
            check_storage_is_writable(storage)
        experiment = grid.experiment()
        heartbeat.claim(experiment)
        pending = experiment.pending()
        for note in _opening_notes(experiment, pending, grid, runtime.capacity):
            display.note(note)
        if dry_run:
            runtime.close()
            display.result(plan_text(experiment, pending, grid.checkpoint_size))
            return Ending.COMPLETE

        remove_damaged(experiment, display.note)
        needs_ray = bool(pending or (experiment.tests and untested(experiment.records())))
        if needs_ray and runtime.is_cluster:
            check_nodes_see_storage(storage)
        elif needs_ray:
            check_file_size_limit()
        gpu_memory = runtime.check_gpus() if needs_ray else 0
        sharing = GpuSharing(runtime.capacity, spec.resources, gpu_memory, storage, display.note)
        tracker = Tracker(backend, experiment, display.note)
        _store_inputs(experiment, grid, display)
        # A run that fails before its trials start leaves the experiment as it was last run.
        is_saved = not pending or not as_last_run(experiment)
        if is_saved:
            _save(experiment, grid)
        monitor = Monitor(experiment, display, tracker, heartbeat)
        display.note(f"{len(pending)} to run, {len(experiment.distinct_trials) - len(pending)} done already")
        try:
            if needs_ray:
                display.note(f"MLflow: {tracker.directions}")
                runtime.start()
                if pending and not any(map(runtime.capacity.slots_now, grid.allocations())):
                    display.note(_WAITING)
            while pending and not budget.reached:
                waves = experiment.waves(pending)
                try:
                    with display.metering(runtime.capacity.filled(spec.resources)):
                        groups = grid.prepare(waves, display)
                except BudgetSpent:
                    break
                shared = [(sharing.allocate(whole, runners.values()), runners) for whole, runners in groups]
                if not is_saved:
                    _save(experiment, grid)
                    is_saved = True
                trials = [trial for wave in waves for trial in wave]
                monitor.begin(experiment, trials)
                for allocation, runners in shared:
                    if not budget.reached:
                        _run_together(runners, trials, allocation, runtime.capacity, storage, display, monitor)
                if not grid.has_search:
                    break
                experiment, pending = _next_round(experiment, grid, display, monitor)
            if not is_saved:  # the budget ended the run before its trials
                _save(experiment, grid)
                is_saved = True
            is_cut_short = not all(map(monitor.has_run, pending))
            if experiment.tests and (wanted := untested(monitor.records(experiment))):
                with suppress(BudgetSpent):
                    budget.check()
                    run_tests(experiment, wanted, grid.tests, runtime.capacity, spec.resources, display)
            records = monitor.records(experiment)
            if not untested(records):
                remove_unwanted_models(experiment, records, display.note)
            limit = budget.reached if is_cut_short or untested(records) else None
            runtime.close()
            grid.metrics.compute_missing(experiment, records, display.note)
        finally:  # an interrupted run reports what it has, too
            runtime.close()
            if is_saved:
                published = publish(experiment, monitor.records(experiment), display.note)
                track(published, tracker)
        display.result(summary_text(experiment, published.records, tracker.directions))
        if limit:
            display.note(budget_text(budget, limit))
    if limit and not monitor.failed:
        return Ending.OUT_OF_BUDGET
    has_ended = all(record.status in ("finished", "pruned") for record in published.records)
    if not has_ended or untested(published.records):
        return Ending.INCOMPLETE
    if faults := [fault for record in published.records for fault in record.metric_faults]:
        raise InputError(
            f"{faults[0].rstrip('.')}. All else is in the results. Mend it and run again, which trains nothing."
        )
    return Ending.COMPLETE


def _opening_notes(experiment: Experiment, pending: Sequence[Trial], grid: Grid, capacity: Capacity) -> Iterator[str]:
    for name, data in experiment.datasets.items():
        tests = experiment.tests.get(name, DataRecord({}, {}, []))
        sizes = [f"{size} {split}" for split, size in data.sizes.items()]
        sizes += [f"{size} in the test set {test}" for test, size in tests.sizes.items()]
        yield "\n  ".join([f"{name}: {', '.join(sizes)}", *data.notes, *tests.notes])
    if capacity.gpu_fault:
        yield f"This run leaves a GPU out. {capacity.gpu_fault}"
    yield from grid.notes
    yield from rerun_notes(experiment, pending)


def _store_inputs(experiment: Experiment, grid: Grid, display: Display) -> None:
    for file, fault in damaged_splits(experiment.storage, [splits.record for splits in grid.splits]):
        display.note(f"{fault} Writing it again.")
        file.remove()
    for splits in grid.splits:
        share_splits(splits, experiment.storage)
    grid.metrics.store(experiment.storage)


def _save(experiment: Experiment, grid: Grid) -> None:
    save_plan(experiment)
    grid.save_searches()
    remove_pruned_checkpoints(experiment)


def _run_together(
    runners: Mapping[str, Runner],
    trials: Sequence[Trial],
    allocation: Allocation,
    capacity: Capacity,
    storage: Location,
    display: MeteredDisplay,
    monitor: Monitor,
) -> None:
    from jobs.cluster.scheduler import run_trials

    slots = capacity.slots(allocation)
    display.note(
        f"Each trial runs on {allocation.device} with {allocation.cpu:g} CPU and {allocation.gpu:g} GPU, "
        f"up to {min(slots, len(runners))} at a time"
    )
    for trial_id in runners:
        JobFiles(storage, trial_id).forget_failure()
    costs = {trial.id: trial.cost * share_to_stop(trial) for trial in trials if trial.id in runners}
    callbacks = monitor.on_event, monitor.on_retry, monitor.on_end
    run_trials(
        runners, storage, allocation, slots, *callbacks, display.budget, placement_for(costs, allocation, capacity)
    )


def _next_round(
    experiment: Experiment, grid: Grid, display: Display, monitor: Monitor
) -> tuple[Experiment, list[Trial]]:
    """Prunes and proposes on what the last round found."""
    monitor.records(experiment)  # waits until a shared folder shows the round's results
    earlier = {trial.id for trial in experiment.trials if trial.pruned}
    experiment = grid.experiment(monitor.failed)
    _save(experiment, grid)
    for trial in experiment.distinct_trials:
        if trial.pruned and trial.id not in earlier:
            monitor.on_pruned(experiment, trial)
    pending = [trial for trial in experiment.pending() if not monitor.has_run(trial)]
    if pending:
        display.note(f"Next round: {len(pending)} to run")
    return experiment, pending


@dataclass(frozen=True)
class ScoringRunner:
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
                files = JobFiles(experiment.storage, key)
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
    from jobs.cluster.scheduler import run_trials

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
