"""A third task, to show that `jobs` needs no change for one: guess the documents' mean length.

`python -m tests.jobs.toy_task` is the command line with this task added.
"""

import json
from dataclasses import asdict, dataclass
from itertools import product
from statistics import fmean
from typing import ClassVar

from corpora.documents import as_documents
from corpora.saved_model import write_plain_manifest
from jobs import cli, registry
from jobs.cluster.job import Note
from jobs.plan.datasets import load_splits
from jobs.spec.search import SearchableSpec, SearchSpec, Tunable
from jobs.store.job_files import CurvePoint, Pause
from jobs.store.tables import share_splits, write_predictions
from jobs.store.trials import PrimaryMetric, Trial, trial_id
from jobs.task import Planner, Task

STEPS = 8


@dataclass(frozen=True)
class Descent:
    rate: float = 0.5


class ToySearch(SearchSpec):
    tunable: ClassVar[Tunable] = Tunable(descent=Descent)


class ToySpec(SearchableSpec):
    tunable: ClassVar[Tunable] = ToySearch.tunable

    search: ToySearch | None = None
    descent: Descent = Descent()


@dataclass(frozen=True)
class ToyRunner:
    """Each step moves its guess towards the mean length of the training documents."""

    splits: dict
    rate: float
    stop: int | None

    def run(self, context):
        lengths = {name: [len(one.sentences) for one in split.read()] for name, split in self.splits.items()}
        done, guess = json.loads(context.files.checkpoint.read_bytes()) if context.files.checkpoint.exists() else (0, 0)
        if done:
            context.send(Note(f"going on from step {done}"))
        for _ in range(done, self.stop or STEPS):
            guess += self.rate * (fmean(lengths["train"]) - guess)
        fits = {name: {"fit": 1 / (1 + abs(fmean(own) - guess))} for name, own in lengths.items() if name != "train"}
        curve = [CurvePoint(1, {"guess": guess})]
        if self.stop:
            context.files.checkpoint.write_bytes(json.dumps([self.stop, guess]).encode())
            return Pause(self.stop, fits["dev"]["fit"], 0.0, curve)
        with context.writing_outputs() as outputs:
            (outputs / "model").mkdir()
            (outputs / "model" / "guess.json").write_text(json.dumps(guess))
            write_plain_manifest(outputs / "model", "toy")
            for name in fits:
                write_predictions(outputs, name, [{"length": length} for length in lengths[name]])
        return {**fits, "steps": STEPS, "curve": list(map(asdict, curve))}


class ToyPlan(Planner):
    def __init__(self, spec, spec_folder, capacity):
        self.spec = spec
        self.allocation = capacity.allocate(spec.resources, workers=2, memory=1)
        self.splits = {
            name: load_splits(name, dataset, spec.limit, spec_folder, as_documents, needs_dev=True)
            for name, dataset in spec.datasets.items()
        }

    def trials_at(self, model, point):
        settings, trials = {"descent": asdict(self.spec.descent) | point}, []
        for (name, splits), seed in product(self.splits.items(), self.spec.seeds):
            key = trial_id({"task": "toy", **settings, "data": splits.fingerprints, "seed": seed})
            trials.append(Trial(key, model, name, seed, settings, cost=1, disk=1, steps=STEPS, point=point))
        return trials

    def prepare(self, trials, preparation):
        shared = {name: share_splits(splits, preparation.storage) for name, splits in self.splits.items()}
        return {own.id: ToyRunner(shared[own.dataset], own.settings["descent"]["rate"], own.stop) for own in trials}


class Toy(Task):
    name = "toy"
    primary_metric = PrimaryMetric("fit", ("dev",), heading="Fit", noun="fit", digits=3)
    signature: ClassVar = {"inputs": {"text": {"type": "string"}}, "outputs": {"length": {"type": "double"}}}
    plan = ToyPlan

    def spec_type(self):
        return ToySpec

    def restate(self, trial, result):
        return result

    def serve(self, folder, *, trust_code):
        return lambda rows: [{"length": json.loads((folder / "guess.json").read_text())} for _ in rows]


if __name__ == "__main__":
    registry.register(Toy())
    cli.main()
