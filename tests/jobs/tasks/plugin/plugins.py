"""Folders with a plug-in, its data and its spec, and a run of them in this process."""

import pickle
import shutil
from pathlib import Path

import yaml

from jobs.cluster.job import Context
from jobs.cluster.resources import Allocation
from jobs.results.plans import save_plan
from jobs.store.job_files import JobFiles
from tests.jobs.lab import ROOT
from tests.jobs.made_up import Planned, finish
from tests.tiny_encoders import learnable_documents

TOY = {
    "task": "toy_task:TASK",
    "models": ["guess"],
    "datasets": {"day": {"train": "train.csv", "dev": "dev.csv", "test": "test.csv"}},
    "resources": {"cpu": 1},
}


def write_toy(folder, **keys):
    """The labels are 3 in train and dev, and 2 in test."""
    folder.mkdir(exist_ok=True)
    shutil.copy(Path(__file__).with_name("toy_task.py"), folder)
    for split, size in {"train": 3, "dev": 3, "test": 2, "more": 1}.items():
        (folder / f"{split}.csv").write_text("text,size\n" + "".join(f"{split} {i},{size}\n" for i in range(12)))
    (folder / "toy.yaml").write_text(yaml.safe_dump(TOY | keys))
    return folder / "toy.yaml"


def write_example(folder):
    """Copies examples/own_task, and returns the overrides under which the tiny model in `encoder` learns."""
    shutil.copytree(ROOT / "examples" / "own_task", folder / "own_task")
    sentences = dict.fromkeys(sentence for one in learnable_documents(100, 0) for sentence in one.sentences)
    lines = [f"{text},{'early' if 'dawn' in text or 'morning' in text else 'late'}\n" for text in sentences]
    (folder / "times.csv").write_text("text,label\n" + "".join(lines))
    data = ("datasets.messages.file=times.csv", "models=[encoder]", "seeds=[0]", "resources.cpu=1")
    return "own_task/topics.yaml", *data, "train.learning_rate=3e-3", "train.epochs=4"


def run_here(planned, trial=None, halt_at=None):
    """Runs a trial as a worker does, and returns its result, Pause or Halt. It is told to halt after that step."""
    storage, trial = planned.experiment.storage, trial or planned.trials[0]
    context = Context(JobFiles(storage, trial.id), Allocation(1, 0, "cpu"), lambda event: None)
    context.progress = lambda done, total, **_: setattr(context, "should_halt", done == halt_at)
    outcome = pickle.loads(pickle.dumps(planned.runners(storage, [trial])[trial.id])).run(context)
    if isinstance(outcome, dict):
        finish(context.files, outcome, context.outputs.name)
    return outcome


def ran(spec, *overrides):
    """Returns the experiment, with all its trials finished."""
    planned = Planned(spec, *overrides)
    save_plan(planned.experiment)
    for trial in planned.trials:
        run_here(planned, trial)
    return planned.experiment
