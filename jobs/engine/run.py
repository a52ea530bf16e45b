"""`sentlab run`: plan, check, run the trials that have no result, then report."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

from corpora.errors import InputError
from jobs.cluster.attempt import Runner
from jobs.cluster.budget import Budget, BudgetSpent
from jobs.cluster.capacity import Allocation, Capacity
from jobs.cluster.checks import check_nodes_see_storage, check_storage_is_writable
from jobs.cluster.job_upload import refuse_temporary_storage
from jobs.cluster.machine_limits import check_file_size_limit
from jobs.cluster.placement import placement_for
from jobs.cluster.runtime import Runtime
from jobs.cluster.sharing import CardSharing
from jobs.engine.further_tests import remove_damaged, run_tests
from jobs.engine.grid import Grid
from jobs.engine.heartbeat import Heartbeat
from jobs.engine.metered_display import MeteredDisplay
from jobs.engine.monitor import Monitor
from jobs.engine.publish import publish, track
from jobs.engine.reruns import rerun_notes
from jobs.engine.retention import remove_pruned_checkpoints, remove_unwanted_models
from jobs.engine.summary import budget_text, plan_text, summary_text
from jobs.results.best import untested
from jobs.results.damage import damaged_splits
from jobs.results.plans import as_last_run, save_plan
from jobs.spec.schema import Spec
from jobs.store.drivers import share_to_stop
from jobs.store.experiment import Experiment
from jobs.store.location import Location
from jobs.store.splits import DataRecord, share_splits
from jobs.store.trial_files import TrialFiles
from jobs.store.trials import Trial
from jobs.terminal.display import Display
from jobs.tracking.store import Store
from jobs.tracking.tracker import Tracker

_WAITING = "No node that can take a trial is up yet. Waiting for the autoscaler; `ray status` shows its work."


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
    store = Store.of(storage)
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
        card_memory = runtime.check_cards() if needs_ray else 0
        sharing = CardSharing(runtime.capacity, spec.resources, card_memory, storage, display.note)
        tracker = Tracker(store, experiment, display.note)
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
    if capacity.card_fault:
        yield f"This run leaves a GPU out. {capacity.card_fault}"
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
    from jobs.cluster.tuning import run_trials

    slots = capacity.slots(allocation)
    display.note(
        f"Each trial runs on {allocation.device} with {allocation.cpu:g} CPU and {allocation.gpu:g} GPU, "
        f"up to {min(slots, len(runners))} at a time"
    )
    for trial_id in runners:
        TrialFiles(storage, trial_id).forget_failure()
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
