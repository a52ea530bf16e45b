"""What the ordering recipes reach in one pass, and in how much CPU time: a row for each variant and seed, on one core.

SENTLAB_DATA=… python -m benchmarks.recipes roc|neurips [VARIANT…] [--encoder NAME] [--test] [--save FOLDER]

The figures are on validation data unless `--test` is given. `benchmarks.score` takes a saved model.
"""

import argparse
import time
from pathlib import Path

import torch

from benchmarks.data import public_file
from coherence.loading import build
from coherence.settings import GAIN_BY_SENTENCE_POSITIONS, RECIPES, TrialConfig
from coherence.training import Listener, TrialData
from coherence.trial import run_trial
from corpora import Document, read_documents
from corpora.splits import sample, split
from jobs.startup import keep_freed_memory
from jobs.tasks.ordering.spec import TUNABLE

VARIANTS = {
    "plain": ("best", {"positions": "document", "intruder_head": False}),  # `best` of release 88cbda6
    "scalar": ("best", {"positions": "document", "intruder_head": False, "head": "scalar", "head_rate": 1.0}),
    "best": ("best", {}),
    "fast": ("fast", {}),
    "by-document": ("best", {"positions": "document"}),
    "by-sentence": ("best", {"positions": "sentence"}),
}


def splits(data: str, documents: int | None) -> list[tuple[Document, ...]]:
    """Returns train, dev and test."""
    if data == "neurips":
        train, dev, test = (read(f"neurips/{name}.jsonl") for name in ("train", "dev", "test"))
        return [sample(train, documents or len(train)), dev, test]
    train, dev = split(read("rocstories/valid.tsv"), (0.9, 0.1))
    return [sample(train, documents or 2400), dev, sample(read("rocstories/test.tsv"), 2000)]


def read(name: str) -> tuple[Document, ...]:
    return tuple(item for item in read_documents(public_file(name)).items if len(item.sentences) > 1)


def run(variant: str, seed: int, parts: list[tuple[Document, ...]], given: argparse.Namespace) -> None:
    recipe, changes = VARIANTS[variant]
    positions = "sentence" if given.encoder in GAIN_BY_SENTENCE_POSITIONS else "document"
    settings = TUNABLE.at(RECIPES[recipe], {"max_epochs": 1, "reshuffle": 0.0, "positions": positions, **changes})
    model, clock = build(given.encoder, settings.network, seed=seed), []
    listener = Listener(on_step=lambda *_: clock.append(time.process_time()))
    trial = run_trial(model, TrialData.of(model, *parts), TrialConfig(settings, seed, exact=True), listener=listener)
    cells = [given.encoder, given.data, variant, seed, trial.metrics["precision"], f"{clock[-1] - clock[0]:.0f} s"]
    for name, evaluation in trial.evaluations.items():
        cells.append("{name}: Acc {acc:.2f}, tau {tau:.3f}, PMR {pmr:.2f}".format(name=name, **evaluation.metrics))
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    if given.save:
        model.save(given.save / f"{given.data}-{variant}-{seed}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=["roc", "neurips"])
    parser.add_argument("variants", nargs="*", default=["plain", "best", "fast"], help=", ".join(VARIANTS))
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--documents", type=int, help="to train on")
    parser.add_argument("--test", action="store_true")
    parser.add_argument("--save", type=Path)
    given = parser.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()
    parts = splits(given.data, given.documents)[: 3 if given.test else 2]
    for seed in given.seeds:
        for variant in given.variants:
            run(variant, seed, parts, given)


if __name__ == "__main__":
    main()
