"""`sentlab run`: plans, checks, runs the jobs that have no result, and reports."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from pathlib import Path

from corpora.errors import InputError
from jobs.cluster.job import Job
from jobs.cluster.nodes import check_nodes_see_storage, check_storage_is_writable
from jobs.cluster.resources import Budget, BudgetSpent, Capacity
from jobs.cluster.session import Runtime, check_file_size_limit
from jobs.cluster.sharing import GpuSharing
from jobs.plan.plan import Plan
from jobs.plan.preparation import Preparation
from jobs.plan.reruns import rerun_notes
from jobs.results.best import untested
from jobs.results.damage import damaged_splits
from jobs.results.plans import as_last_run, save_plan
from jobs.run.garbage import remove_pruned_checkpoints, remove_unwanted_models
from jobs.run.heartbeat import Heartbeat
from jobs.run.monitor import Monitor
from jobs.run.publish import publish, track
from jobs.run.summary import budget_text, plan_text, summary_text
from jobs.spec.paths import refuse_temporary_storage
from jobs.spec.schema import Spec
from jobs.store.experiment import Experiment, evaluation_id
from jobs.store.job_files import JobFiles
from jobs.store.location import Location
from jobs.store.records import TESTS
from jobs.store.tables import DataRecord, parquet_fault, share_splits
from jobs.store.trials import Trial
from jobs.terminal import Display
from jobs.tracking.backend import TrackingBackend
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
    backend = TrackingBackend.of(storage)
    with (
        Display() as display,
        Heartbeat(storage, spec.name, display, None if dry_run else "planning") as heartbeat,
        Runtime(spec.resources) as runtime,
    ):
        plan = Plan(spec, spec_folder, runtime.capacity)
        if not dry_run:
            check_storage_is_writable(storage)
        experiment = plan.experiment()
        heartbeat.claim(experiment)
        for answered in () if dry_run else plan.answers:
            answered.store(storage)
        pending = experiment.pending()
        for note in _opening_notes(experiment, pending, plan, runtime.capacity):
            display.note(note)
        if dry_run:
            runtime.close()
            display.result(plan_text(experiment, pending, plan.checkpoint_size))
            return Ending.COMPLETE

        remove_damaged(experiment, display.note)
        needs_ray = bool(pending or (experiment.tests and untested(experiment.records())))
        if needs_ray and runtime.is_cluster:
            check_nodes_see_storage(storage)
        elif needs_ray:
            check_file_size_limit()
        gpu_memory = runtime.check_gpus() if needs_ray else 0
        tracker = Tracker(backend, experiment, display.note)
        _store_inputs(experiment, plan, display)
        monitor = Monitor(experiment, display, tracker, heartbeat)
        rounds = _Rounds(plan, experiment, monitor, display)
        if not pending or not as_last_run(experiment):
            rounds.save()
        display.note(f"{len(pending)} to run, {len(experiment.distinct_trials) - len(pending)} done already")
        try:
            if needs_ray:
                display.note(f"MLflow: {tracker.directions}")
                runtime.start()
                if pending and not any(map(runtime.capacity.slots_now, plan.allocations())):
                    display.note(_WAITING)
                preparation = Preparation(storage, runtime.capacity, spec.resources, display, budget)
                pending = rounds.run(pending, preparation, gpu_memory)
            experiment = rounds.experiment
            records = monitor.records(experiment)
            if not untested(records):
                remove_unwanted_models(experiment, records, display.note)
            is_cut_short = not all(map(monitor.has_run, pending))
            limit = budget.reached if is_cut_short or untested(records) else None
            runtime.close()
            plan.metrics.compute_missing(experiment, records, display.note)
        finally:  # an interrupted run reports what it has, too
            runtime.close()
            if rounds.is_saved:
                published = publish(rounds.experiment, monitor.records(rounds.experiment), display.note)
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


class _Rounds:
    """Runs the trials that are pending, then those that a search proposes, and then the scorings."""

    def __init__(self, plan: Plan, experiment: Experiment, monitor: Monitor, display: Display) -> None:
        self.experiment = experiment  # a search adds to it
        self.is_saved = False  # a run that fails before its trials start leaves the experiment as it was last run
        self._plan, self._monitor, self._display = plan, monitor, display

    def save(self) -> None:
        save_plan(self.experiment)
        self._plan.save_searches()
        remove_pruned_checkpoints(self.experiment)
        self.is_saved = True

    def run(self, pending: list[Trial], preparation: Preparation, gpu_memory: float) -> list[Trial]:
        """Returns the trials of the last round, which the budget may have cut short. Call it inside a Ray session."""
        from jobs.cluster.scheduler import Scheduler

        storage, capacity, budget = preparation.storage, preparation.capacity, preparation.budget
        with Scheduler(storage, capacity, budget, self._monitor.on_event) as scheduler, suppress(BudgetSpent):
            preparation = replace(preparation, release_workers=scheduler.release_workers)
            sharing = GpuSharing(
                capacity, preparation.resources, gpu_memory, storage, self._display.note, scheduler.release_workers
            )
            while pending:
                budget.check()
                trials = [*self.experiment.pretrainings(pending), *pending]
                jobs = sharing.share(self._plan.trial_jobs(trials, preparation))
                if not self.is_saved:
                    self.save()
                self._announce(jobs, capacity)
                scheduler.run(jobs)
                if not self._plan.has_search:
                    break
                pending = self._next_round()
            if self.experiment.tests and (wanted := untested(self._monitor.records(self.experiment))):
                budget.check()
                jobs = self._plan.scoring_jobs(wanted, preparation)
                self._monitor.begin_scoring(jobs)
                scheduler.run(jobs)
        if not self.is_saved:  # the budget ended the run before its trials
            self.save()
        return pending

    def _announce(self, jobs: Sequence[Job], capacity: Capacity) -> None:
        self._monitor.begin(self.experiment, jobs)
        for allocation, count in Counter(job.allocation for job in jobs).items():
            self._display.note(
                f"Each trial runs on {allocation.device} with {allocation.cpu:g} CPU and {allocation.gpu:g} GPU, "
                f"up to {min(capacity.slots(allocation), count)} at a time"
            )
        for job in jobs:
            JobFiles(self.experiment.storage, job.id).forget_failure()

    def _next_round(self) -> list[Trial]:
        """Prunes and proposes on what the last round found, and returns the trials to run."""
        self._monitor.records(self.experiment)  # waits until a shared folder shows the round's results
        earlier = {trial.id for trial in self.experiment.trials if trial.pruned}
        self.experiment = self._plan.experiment(self._monitor.failed)
        self.save()
        for trial in self.experiment.distinct_trials:
            if trial.pruned and trial.id not in earlier:
                self._monitor.on_pruned(self.experiment, trial)
        pending = [trial for trial in self.experiment.pending() if not self._monitor.has_run(trial)]
        if pending:
            self._display.note(f"Next round: {len(pending)} to run")
        return pending


def _opening_notes(experiment: Experiment, pending: Sequence[Trial], plan: Plan, capacity: Capacity) -> Iterator[str]:
    for name, data in experiment.datasets.items():
        tests = experiment.tests.get(name, DataRecord({}, {}, []))
        sizes = [f"{size} {split}" for split, size in data.sizes.items()]
        sizes += [f"{size} in the test set {test}" for test, size in tests.sizes.items()]
        yield "\n  ".join([f"{name}: {', '.join(sizes)}", *data.notes, *tests.notes])
    if capacity.gpu_fault:
        yield f"This run leaves a GPU out. {capacity.gpu_fault}"
    yield from plan.notes
    yield from rerun_notes(experiment, pending, plan.specs)


def _store_inputs(experiment: Experiment, plan: Plan, display: Display) -> None:
    for file, fault in damaged_splits(experiment.storage, [splits.record for splits in plan.splits]):
        display.note(f"{fault} Writing it again.")
        file.remove()
    for splits in plan.splits:
        share_splits(splits, experiment.storage)
    plan.metrics.store(experiment.storage)


def remove_damaged(experiment: Experiment, note: Callable[[str], None]) -> None:
    """Removes scorings whose predictions can't be read, so that they are made again."""
    for record in experiment.records() if experiment.tests else ():
        for name, result in record.tests.items():
            if record.has_model and result and (fault := parquet_fault(record.predictions(TESTS + name))):
                assert record.result
                note(f"{fault} Scoring the model again.")
                key = evaluation_id(record.trial, record.result, experiment.test_sets(record.trial.dataset)[name])
                files = JobFiles(experiment.storage, key)
                (files.folder / "result.json").remove()
                result.outputs.remove()
