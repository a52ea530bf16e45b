from types import SimpleNamespace

import pytest

from jobs.cluster.job import Context
from jobs.cluster.resources import Allocation
from jobs.store.job_files import JobFiles
from jobs.store.location import Location
from paraphrase.features.extraction import load_model
from tests.jobs.made_up import Planned

_QUICK = ("recipe=fast", "evaluate.folds=2", "evaluate.grouped=false", "evaluate.curve_step=null")


@pytest.fixture
def storage(lab):
    return Location(str(lab.storage))


@pytest.fixture
def computed(monkeypatch):
    """Runs the actors' work in this process. Lists the title of each step, with how many inputs it was given."""
    asked = []

    def run_pool(step, shared, inputs, pool, shuffled=False):
        asked.append((step.title, len(inputs)))
        yield dict(zip(inputs, load_model(step, "cpu")(inputs), strict=True))

    monkeypatch.setattr("jobs.tasks.paraphrase.features.run_pool", run_pool)
    return asked


@pytest.fixture
def planned(lab):
    return lambda *overrides: Planned(lab.folder / "paraphrase.yaml", f"storage={lab.storage}", *_QUICK, *overrides)


@pytest.fixture
def run_here(planned, storage, computed, monkeypatch):
    """Runs a spec's trials in this process. Gives each one's plan, metrics, and the folder of its model."""
    monkeypatch.setattr(Allocation, "claim", lambda allocation: "cpu")  # it would change this process for good
    monkeypatch.setattr("encoder_kit.devices.free_memory", lambda: None)  # collecting garbage outlasts a tiny training

    def run(*overrides):
        plan, finished = planned(*overrides), []
        runners = plan.runners(storage)
        for trial in plan.trials:
            context = Context(JobFiles(storage, trial.id), Allocation(1, 0, "cpu"), lambda event: None)
            metrics = runners[trial.id].run(context)
            with (context.outputs / "model").reading() as model:
                finished.append(SimpleNamespace(trial=trial, metrics=metrics, model=model))
        return finished

    return run
