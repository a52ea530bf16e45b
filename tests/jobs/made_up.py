"""Experiments and results that no run made, and a spec's plan without a run."""

from pathlib import Path

from jobs.cluster.resources import Capacity, Nodes
from jobs.plan.plan import Grid
from jobs.registry import load_spec, task_named
from jobs.store.experiment import Experiment
from jobs.store.job_files import Environment, Result


def made_up_experiment(storage, name, spec, datasets, trials):
    return Experiment(storage, name, spec, datasets, trials, task_named(spec["task"]).primary_metric)


def finish(files, figures, outputs="outputs"):
    files.finish(Result(figures, Environment(), files.folder / outputs))


class Planned:
    """A spec on a machine of four CPUs: its grid, and the experiment that this makes."""

    def __init__(self, path, *overrides, gpus=0):
        spec, folder = load_spec(path, overrides), Path(path).parent
        self.grid = Grid(spec, folder, Capacity((Nodes(4, gpus),), "this machine"))
        self.experiment = self.grid.experiment()
        self.trials, self.datasets, self.notes = self.experiment.trials, self.experiment.datasets, self.grid.notes

    def prepare(self, trials, storage, display):
        """The runners, by id."""
        return {key: runner for _, group in self.grid.prepare([trials], display) for key, runner in group.items()}
