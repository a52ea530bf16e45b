"""Experiments and results that no run made, and a spec's plan without a run."""

import pickle
from pathlib import Path

from jobs.cluster.job import Context
from jobs.cluster.resources import Allocation, Capacity, Nodes
from jobs.plan.plan import Plan
from jobs.plan.preparation import Extrapolation, Preparation
from jobs.registry import load_spec, task_named
from jobs.run.timing import TimedRunner
from jobs.spec.schema import Resources
from jobs.store.experiment import Experiment
from jobs.store.job_files import Environment, JobFiles, Result
from jobs.terminal import Display


def made_up_experiment(storage, name, spec, datasets, trials):
    return Experiment(storage, name, spec, datasets, trials, task_named(spec["task"]).primary_metric)


def finish(files, figures, outputs="outputs"):
    files.finish(Result(figures, Environment(), files.folder / outputs))


class Planned:
    """A spec on a machine of four CPUs: its grid, and the experiment that this makes."""

    def __init__(self, path, *overrides, gpus=0):
        spec, folder = load_spec(path, overrides), Path(path).parent
        self._gpus, self._resources = gpus, spec.resources
        self.grid = Plan(spec, folder, Capacity((Nodes(4, gpus),), "this machine"))
        self.experiment = self.grid.experiment()
        self.trials, self.datasets, self.notes = self.experiment.trials, self.experiment.datasets, self.grid.notes

    def jobs(self, storage, trials=None, estimate=None):
        return self.grid.trial_jobs(trials or self.trials, preparation(storage, self._gpus, self._resources, estimate))

    def runners(self, storage, trials=None):
        """By id."""
        return {job.id: job.runner for job in self.jobs(storage, trials)}

    def timings(self, scratch, seconds=0.01):
        """As an estimate finds them, but in this process: one for each trial, and what the features come to."""
        undone, events = Extrapolation(self.experiment.storage), []
        for job in self.jobs(scratch, estimate=undone):
            context = Context(JobFiles(scratch, job.id), Allocation(1, 0, "cpu"), events.append)
            pickle.loads(pickle.dumps(TimedRunner(job.runner, seconds))).run(context)
        return events, undone


def preparation(storage, gpus=0, resources=None, estimate=None):
    capacity = Capacity((Nodes(4, gpus),), "this machine")
    return Preparation(storage, capacity, resources or Resources(), Display(), estimate=estimate)
