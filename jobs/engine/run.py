"""`sentlab run`: plan, check, run the trials that have no result, then report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from jobs.cluster.attempt import Runner
from jobs.cluster.capacity import Allocation, Capacity
from jobs.cluster.checks import check_nodes_see_storage, check_storage_is_writable
from jobs.cluster.job_upload import refuse_temporary_storage
from jobs.cluster.machine_limits import check_file_size_limit
from jobs.cluster.runtime import Runtime
from jobs.cluster.sharing import CardSharing
from jobs.engine.monitor import Monitor
from jobs.engine.publish import publish, track
from jobs.engine.reruns import rerun_notes
from jobs.engine.retention import remove_pruned_checkpoints, remove_unwanted_models
from jobs.engine.summary import plan_text, summary_text
from jobs.planning.paths import located
from jobs.registry import task_named
from jobs.results.damage import damaged_splits
from jobs.results.plans import as_last_run, save_plan
from jobs.search.rounds import Search
from jobs.spec.schema import Spec
from jobs.spec.search import SearchableSpec
from jobs.store.experiment import Experiment
from jobs.store.location import Location
from jobs.store.splits import share_splits
from jobs.store.trial_files import TrialFiles
from jobs.store.trials import Trial
from jobs.task import Plan
from jobs.terminal.display import Display
from jobs.tracking.store import Store
from jobs.tracking.tracker import Tracker

_WAITING = "No node that can take a trial is up yet. Waiting for the autoscaler; `ray status` shows its work."


def run(spec: Spec, spec_folder: Path, *, dry_run: bool) -> bool:
    """Prints the results, or the plan for a dry run. Returns whether every trial finished or was pruned."""
    storage = Location.parse(spec.storage)
    refuse_temporary_storage(storage.uri)
    store = Store.of(storage)
    with Display() as display, Runtime(spec.resources) as runtime:
        plan = task_named(spec.task).plan(spec, spec_folder, runtime.capacity)
        if not dry_run:
            check_storage_is_writable(storage)
        experiment, search = planned(spec, spec_folder, plan)
        for name, data in experiment.datasets.items():
            sizes = ", ".join(f"{size} {split}" for split, size in data.sizes.items())
            display.note("\n  ".join([f"{name}: {sizes}", *data.notes]))
        pending = experiment.pending()
        if runtime.capacity.card_fault:
            display.note(f"This run leaves a GPU out. {runtime.capacity.card_fault}")
        for note in [*plan.notes, *rerun_notes(experiment, pending)]:
            display.note(note)
        if dry_run:
            runtime.close()
            display.result(plan_text(experiment, pending, plan.checkpoint_size))
            return True

        if pending and runtime.is_cluster:
            check_nodes_see_storage(storage)
        elif pending:
            check_file_size_limit()
        card_memory = runtime.check_cards() if pending else 0
        sharing = CardSharing(runtime.capacity, spec.resources, card_memory, storage, display.note)
        tracker = Tracker(store, experiment, display.note)
        _store_splits(experiment, plan, display)
        # A run that fails before its trials start leaves the experiment as it was last run.
        is_saved = not pending or not as_last_run(experiment)
        if is_saved:
            _save(experiment, search)
        monitor = Monitor(experiment, display, tracker)
        display.note(f"{len(pending)} to run, {len(experiment.distinct_trials) - len(pending)} done already")
        try:
            if pending:
                display.note(f"MLflow: {tracker.directions}")
                runtime.start()
                if not runtime.capacity.slots_now(plan.allocation):
                    display.note(_WAITING)
            while pending:
                runners = plan.prepare(pending, storage, display)
                allocation = sharing.allocate(plan.allocation, runners.values())
                if not is_saved:
                    _save(experiment, search)
                    is_saved = True
                _run_round(experiment, pending, runners, allocation, runtime.capacity, display, monitor)
                if search is None:
                    break
                experiment, pending = _next_round(experiment, search, display, monitor)
            remove_unwanted_models(experiment, monitor.records(experiment), display.note)
        finally:  # an interrupted run reports what it has, too
            runtime.close()
            if is_saved:
                published = publish(experiment, monitor.records(experiment))
                track(published, tracker)
        display.result(summary_text(experiment, published.records, tracker.directions))
    return all(record.status in ("finished", "pruned") for record in published.records)


def planned(spec: Spec, spec_folder: Path, plan: Plan) -> tuple[Experiment, Search | None]:
    """A search's experiment has the trials of the points that it has come to so far."""
    datasets = {name: splits.record for name, splits in plan.splits.items()}
    storage, headline = Location.parse(spec.storage), task_named(spec.task).headline
    experiment = Experiment(storage, spec.name, spec.model_dump(mode="json"), datasets, [], headline)
    if not isinstance(spec, SearchableSpec) or not spec.search:
        return replace(experiment, trials=[trial for model in spec.models for trial in plan.trials_at(model, {})]), None
    search = Search(spec.search, experiment, plan.trials_at)
    trials = search.trials(failed=())
    return replace(experiment, trials=trials, located=located(spec, spec_folder, trials)), search


def _store_splits(experiment: Experiment, plan: Plan, display: Display) -> None:
    for file, fault in damaged_splits(experiment):
        display.note(f"{fault} Writing it again.")
        file.remove()
    for splits in plan.splits.values():
        share_splits(splits, experiment.storage)


def _save(experiment: Experiment, search: Search | None) -> None:
    save_plan(experiment)
    if search:
        search.save()
        remove_pruned_checkpoints(experiment)


def _run_round(
    experiment: Experiment,
    pending: Sequence[Trial],
    runners: Mapping[str, Runner],
    allocation: Allocation,
    capacity: Capacity,
    display: Display,
    monitor: Monitor,
) -> None:
    from jobs.cluster.tuning import run_trials

    storage = experiment.storage
    slots = capacity.slots(allocation)
    display.note(
        f"Each trial runs on {allocation.device} with {allocation.cpu:g} CPU and {allocation.gpu:g} GPU, "
        f"up to {min(slots, len(pending))} at a time"
    )
    for trial in pending:
        TrialFiles(storage, trial.id).forget_failure()
    monitor.begin(experiment, pending)
    ordered = {trial.id: runners[trial.id] for trial in pending}
    run_trials(ordered, storage, allocation, slots, monitor.on_event, monitor.on_retry, monitor.on_end)


def _next_round(
    experiment: Experiment, search: Search, display: Display, monitor: Monitor
) -> tuple[Experiment, list[Trial]]:
    """Prunes and proposes on what the last round found."""
    monitor.records(experiment)  # waits until a shared folder shows the round's results
    earlier = {trial.id for trial in experiment.trials if trial.pruned}
    experiment = replace(experiment, trials=search.trials(monitor.failed))
    _save(experiment, search)
    for trial in experiment.distinct_trials:
        if trial.pruned and trial.id not in earlier:
            monitor.on_pruned(experiment, trial)
    pending = [trial for trial in experiment.pending() if not monitor.has_run(trial)]
    if pending:
        display.note(f"Next round: {len(pending)} to run")
    return experiment, pending
