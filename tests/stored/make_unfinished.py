"""Made tests/stored/format-9, which has the records of a search and of work that failed or was cut short.

It ran in a copy of release 88cbda6, with tests/golden/runs.py and tests/jobs/lab.py added, and under the variables of
tests/conftest.py: python -m tests.stored.make_unfinished FORMAT-8 TARGET. The fixture's `identity/`, which that release
lacks, was then written by the code of 47c8f75.
"""

# ruff: noqa: I001 (the imports are those of that release)

import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import torch
import yaml

from jobs.results.plans import mark_as_partly_removed
from jobs.store.location import Location
from jobs.store.job_files import JobFiles
from tests.golden.runs import warm_ray
from tests.jobs.lab import ORDERING, Lab
from tests.stored.make import keep

SEARCH = ORDERING | {
    "seeds": [0],
    "train": {"max_steps": 30},
    "search": {"learning_rate": [1e-7, 3e-3], "points": 2, "prune": {"steps": [20]}},
}
FAILED = ORDERING | {"name": "failed", "seeds": [0], "train": {"loss": "ideas:broken"}}
PAIRS = {
    "task": "paraphrase",
    "name": "pairs",
    "models": ["fine-tuned"],
    "datasets": {"made-up": {"train": "pairs.jsonl"}},
    "fine_tuning": {"encoder": "models/source", "epochs": 10, "batch_size": 2, "patience": 10},
    "checkpoint_seconds": 0.1,
}
IDEAS = """calls = []


def broken(scores, mask):
    calls.append(1)
    if len(calls) > 10:
        raise ValueError("made to fail")
    return (scores.masked_fill(~mask, 0) ** 2).sum(1)
"""


def has_a_finished_network(lab):
    with suppress(FileNotFoundError):
        return any(torch.load(file)["format"] == 2 for file in lab.checkpoints())


def make(source, target, scratch):
    lab = Lab(scratch / "lab")
    for name in ("encoder", "models/source"):
        shutil.copytree(source / name, lab.folder / name)
    for name in ("train", "dev", "test", "pairs"):
        shutil.copy(source / f"{name}.jsonl", lab.folder)
    (lab.folder / "ideas.py").write_text(IDEAS)
    for name, spec in {"ordering": SEARCH, "failed": FAILED, "paraphrase": PAIRS}.items():
        (lab.folder / f"{name}.yaml").write_text(yaml.safe_dump(spec))
    with warm_ray(scratch) as environment:
        lab.sentlab("run", "ordering.yaml", environment=environment)
        lab.sentlab("run", "failed.yaml", status=1, environment=environment)
        with lab.start("run", "paraphrase.yaml", environment=environment) as process:
            process.wait_for(lambda: has_a_finished_network(lab), "its second network")
    storage = Location(str(lab.storage))
    (checkpoint,) = lab.checkpoints()
    JobFiles(storage, checkpoint.parent.name).record_halt(torch.load(checkpoint)["progress"]["step"])
    mark_as_partly_removed(storage / "experiments" / "failed")
    keep(lab, target)
    for file in [*target.glob("storage/experiments/*/final.yaml"), *target.glob("storage/**/*.json")]:
        text = file.read_text().replace(str(lab.folder), "{LAB}").replace(sys.prefix, "{VENV}")
        file.write_text(text.replace(str(Path.cwd()), "{RELEASE}"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(sys.argv[1]), Path(sys.argv[2]), Path(scratch))
