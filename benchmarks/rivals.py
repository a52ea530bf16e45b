"""The rows of the bundled spec `rivals`, smaller and without Ray, in CPU seconds on one thread.

Each row trains for one pass over the same documents, and orders the same held-out ones. It prints a line of a table.

SENTLAB_DATA=… python -m benchmarks.rivals roc 800 400 best berson bert4so:head_rate=10
"""

import argparse
import json
import time

import torch

from benchmarks.data import public_file
from coherence.evaluation import evaluate_shuffled, shuffle_documents
from coherence.loading import build
from coherence.settings import METHODS, OURS, Settings, TrialConfig, recipe_of
from coherence.training import Listener, TrialData, train
from corpora import Document, read_documents
from corpora.splits import sample, split
from encoder_kit.checkpoint import NO_CHECKPOINTS
from jobs.tasks.ordering.spec import TUNABLE

ENCODER, BART = "sentence-transformers/all-MiniLM-L6-v2", "facebook/bart-base"
STEPS_A_LINE = 25


def settings_of(row: str) -> Settings:
    """A row is a recipe of ours or a rival, and then any settings of its own."""
    name, *changes = row.split(":")
    settings = recipe_of(name, "fast") if name in METHODS else recipe_of(OURS, name)
    own = {key: json.loads(value) for key, value in (change.split("=") for change in changes)}
    return TUNABLE.at(settings, {"max_epochs": 1, "reshuffle": 0, **own})


def measure(row: str, training: list[Document], held_out: list[Document], verbose: bool) -> str:
    settings = settings_of(row)
    encoder = BART if METHODS[settings.method].needs_bart else ENCODER
    model = build(encoder, settings.network, seed=0, method=settings.method, rival=settings.rival)
    data = TrialData.of(model, training, held_out[:1])  # with one epoch there is nothing to choose
    losses: list[float] = []

    def on_step(loss: torch.Tensor, documents: int, rate: float) -> None:
        losses.append(loss.item() / documents)
        if verbose and len(losses) % STEPS_A_LINE == 0:
            print(f"{row}, step {len(losses)}: loss {sum(losses[-STEPS_A_LINE:]) / STEPS_A_LINE:.3f}", flush=True)

    began, listener = time.process_time(), Listener(on_step=on_step, on_note=print)
    train(model, data, TrialConfig(settings), NO_CHECKPOINTS, listener)
    training_seconds, shuffled = time.process_time() - began, shuffle_documents(model, held_out)
    began = time.process_time()
    found = evaluate_shuffled(model, shuffled, settings.evaluate).metrics
    speed = len(held_out) / (time.process_time() - began)
    accuracy = f"{found['acc']:.2f} | {found['tau']:.3f} | {found['pmr']:.2f}"
    return f"| {row} | {accuracy} | {training_seconds:.0f} | {speed:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=("roc", "nips"))
    parser.add_argument("train", type=int, help="training documents")
    parser.add_argument("dev", type=int, help="validation documents")
    parser.add_argument("rows", nargs="+")
    parser.add_argument("--verbose", action="store_true", help="print the training loss")
    given = parser.parse_args()
    torch.set_num_threads(1)
    if given.data == "roc":
        training, dev = split(read_documents(public_file("rocstories/valid.tsv")).items, (0.9, 0.1))
    else:
        training, dev = (read_documents(public_file(f"nips/{name}.lower")).items for name in ("train", "val"))
    training, dev = ([own for own in documents if len(own.sentences) >= 2] for documents in (training, dev))
    print("| Row | Dev Acc | Dev tau | Dev PMR | Training seconds | Documents a second |")
    for row in given.rows:
        print(measure(row, sample(training, given.train), sample(dev, given.dev), given.verbose), flush=True)


if __name__ == "__main__":
    main()
