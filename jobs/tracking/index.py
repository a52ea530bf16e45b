"""Finds an experiment's runs by their tags, and makes those that are missing."""

from typing import Any

from jobs.store.experiment import Experiment
from jobs.store.location import Location
from jobs.store.trials import Trial, head_start
from jobs.tracking.contents import RECIPE, params_of, run_name
from jobs.tracking.owner import OWNER, PLACE, Owner, is_from_sentlab
from jobs.tracking.pages import every
from jobs.tracking.rows import Row
from jobs.tracking.run import Run, fitted_name, milliseconds

TRIAL = "sentlab.trial"  # a trial's id, or EXPERIMENT
EXPERIMENT = "parent"
_VARIANT = "sentlab.variant"  # variants that share a trial each have a run
ROW = "sentlab.row"  # a row's id
CURRENT = "sentlab.current"  # whether the spec as last run has the trial or row
PARENT_RUN = "mlflow.parentRunId"
_ROWS_LEAD = 60_000  # milliseconds


def trial_key(trial: str, variant: str | None) -> str:
    return f"{trial} {variant}" if variant else trial


class Index:
    """The storage's own runs as they were when it was made, with all that has been written through it."""

    def __init__(self, client: Any, experiment_id: str, storage: Location, owner: Owner) -> None:
        self._client, self._experiment_id = client, experiment_id
        self._tags = {CURRENT: "True", PLACE: str(storage), **owner.tags}
        self.rows: dict[str, Run] = {}  # by the row's id
        self.trials: dict[str, Run] = {}  # by `trial_key`
        found = list(every(client.search_runs, [experiment_id]))
        runs = [Run(client, own) for own in owner.own_runs(found)]
        self.of_other_storages = {own.info.run_id for own in found if is_from_sentlab(own)} - {run.id for run in runs}
        self._unmarked = [run for run in runs if OWNER not in run.tags]
        self._spare: list[Run] = []
        # Two drivers can each make a run for one trial. Both then keep the same one.
        for run in sorted(runs, key=lambda run: (run.start, run.id)):
            if TRIAL in run.tags:
                kept = self.trials.setdefault(trial_key(run.tags[TRIAL], run.tags.get(_VARIANT)), run)
            elif ROW in run.tags:
                kept = self.rows.setdefault(run.tags[ROW], run)
            else:
                continue  # it stays for its model or its notes
            if kept is not run:
                self._spare.append(run)
        self._experiment_run = self.trials.pop(EXPERIMENT, None)

    def tidy(self) -> None:
        """Marks the runs of an earlier release, and deletes a second run of a trial or row if it was made here."""
        mark = self._tags.get(OWNER)
        while mark and self._unmarked:
            self._unmarked.pop().set_tags({OWNER: mark})
        while self._spare:
            if (run := self._spare.pop()).tags.get(OWNER) == mark or not mark:
                self._client.delete_run(run.id)

    def experiment_run(self, experiment: Experiment) -> Run:
        if not self._experiment_run:
            tags = {TRIAL: EXPERIMENT, "task": experiment.task}
            self._experiment_run = self._create(experiment.name, tags, milliseconds())
        return self._experiment_run

    def row(self, row: Row, first_start: float) -> Run:
        """`first_start` is the time at which the experiment's first trial began."""
        if row.id not in self.rows:
            self.rows[row.id] = self._create(row.name, {ROW: row.id}, self._next_row_start(first_start))
        self.rows[row.id].add_params(row.params)
        _complete_name(self.rows[row.id], row.name, row.head_start)
        return self.rows[row.id]

    def trial(self, experiment: Experiment, trial: Trial, row: Run, started: float | None = None) -> Run:
        key, params = trial_key(trial.id, trial.variant), params_of(experiment, trial)
        if key in self.trials and _contradicts(self.trials[key], params):
            # The spec now calls the trial's model or data set otherwise, and a run's params can't change.
            # The earlier run stays, as it has the steps' curves, any notes of the user's, and perhaps a model.
            self.trials[key].set_tags({CURRENT: False})
            self._client.delete_tag(self.trials.pop(key).id, TRIAL)
        if key not in self.trials:
            tags = {TRIAL: trial.id, PARENT_RUN: row.id}
            if trial.variant:
                tags[_VARIANT] = trial.variant
            self.trials[key] = self._create(run_name(experiment, trial.label), tags, milliseconds(started))
        self.trials[key].add_params(params)
        _complete_name(self.trials[key], run_name(experiment, trial.label), head_start([trial]))
        self.trials[key].set_tags({PARENT_RUN: row.id})
        return self.trials[key]

    def _next_row_start(self, first_start: float) -> int:
        """The UI nests runs only in the order of their starts, and loads a hundred at a time. So the rows go first."""
        if self.rows:
            return max(row.start for row in self.rows.values()) + 1
        runs = filter(None, [self._experiment_run, *self.trials.values()])
        return min([milliseconds(first_start), *(run.start for run in runs)]) - _ROWS_LEAD

    def _create(self, name: str, tags: dict[str, str], start: int) -> Run:
        created = self._client.create_run(self._experiment_id, start, tags | self._tags, fitted_name(name))
        return Run(self._client, created)


def _complete_name(run: Run, name: str, ending: str) -> None:
    """An earlier release did not name a run's head start. A name that a user gave it stays."""
    if ending and run.name == name.replace(ending, ""):
        run.rename(name)


def _contradicts(run: Run, params: dict[str, str]) -> bool:
    """Two recipes may come to the same trial, whose run then names the first."""
    return any(run.params.get(name, value) != value for name, value in params.items() if name != RECIPE)
