"""What ordering trials have yet to do, in the parts that their probe times."""

import math
from collections.abc import Mapping, Sequence

from coherence import augment
from coherence.saved import documents_to_check
from coherence.settings import Settings
from corpora import Document
from encoder_kit.training.checkpoint_step import checkpoint_step
from jobs.cluster.probing import Job
from jobs.store.job_files import JobFiles
from jobs.store.location import Location
from jobs.store.records import TESTS
from jobs.store.tables import SharedSplit, Splits, split_file
from jobs.store.trials import Trial
from jobs.tasks.ordering.probe import OrderingProbe, Sample, sample_of

EARLY_STOPPING = "early stopping may end training sooner"


def samples_of(splits: Splits[Document], tests: Splits[Document] | None, storage: Location) -> Mapping[str, Sample]:
    samples = {}
    for name, items in splits.items.items():
        stored = SharedSplit(split_file(storage, splits.fingerprints[name]), Document)
        samples[name] = Sample(sample_of(items, splits.weights if name == "train" else ()), len(items), stored)
    for name, items in tests.items.items() if tests else ():
        samples[TESTS + name] = Sample(sample_of(items), len(items), None)
    return samples


def trial_job(
    trial: Trial, probe: OrderingProbe, settings: Settings, splits: Splits[Document], storage: Location, device: str
) -> Job:
    if trial.members:
        return scoring_job(trial, probe, ["save", *(name for name in splits.items if name != "train")])
    documents = _documents(splits)
    epoch_steps = augment.steps_per_epoch(documents, settings)
    done = min(trial.steps, _steps_done(JobFiles(storage, trial.id).checkpoint))
    steps, epochs = trial.steps - done, math.ceil(trial.steps / epoch_steps) - done // epoch_steps
    # A probe's batches are full, and an epoch's last is not.
    examples = augment.examples_per_epoch(documents, settings.augment)
    filled = examples / (epoch_steps * min(examples, settings.train.batch_size))
    # A GPU writes none at an epoch's end, and those of `checkpoint_seconds` take a negligible share of the time.
    checkpoints = epochs if steps and device == "cpu" else 0
    parts = {"load": 1, "step": steps * filled, "dev": max(1, epochs), "save": 1, "checkpoint": checkpoints}
    if settings.train.precision in ("auto", "bf16"):  # the check of a lower precision for inference
        parts["dev"] += documents_to_check(len(splits.items["dev"])) / len(splits.items["dev"])
    return Job(probe, parts | {"test": int("test" in splits.items)}, steps)


def scoring_job(trial: Trial, probe: OrderingProbe, parts: Sequence[str]) -> Job:
    """Loading the trial's model and doing each of `parts`, which an ensemble does for every member."""
    models = len(trial.members) or 1
    return Job(probe, dict.fromkeys(["load", *parts], models), models=models)


def may_stop_early(trial: Trial, settings: Settings, splits: Splits[Document]) -> bool:
    epochs = math.ceil(trial.steps / augment.steps_per_epoch(_documents(splits), settings))
    return epochs > settings.train.patience + 1


def _documents(splits: Splits[Document]) -> int:
    return augment.documents_per_epoch(len(splits.items["train"]), splits.weights)


def _steps_done(checkpoint: Location) -> int:
    try:
        return checkpoint.read_with(checkpoint_step)
    except FileNotFoundError:
        return 0
