"""Ordering's speed and memory under recipe `paper` on NIPS, beside a plain loop and transformers' Trainer.

The three take turns on each batch, so that a change in the machine's speed meets them alike. Tokenising and
loading are not timed. Run it on an idle machine: SENTLAB_DATA=… python -m benchmarks.ordering [ENCODER ...]
"""

import argparse
import copy
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import geometric_mean
from typing import Any

import torch
import transformers

from benchmarks.data import public_file
from benchmarks.ordering_baselines import Stock, padded
from benchmarks.timing import seconds
from benchmarks.workload import read_sentences
from coherence.augment import EpochExamples, Example
from coherence.loading import build
from coherence.network import MarkerModel
from coherence.settings import ENCODERS, RECIPES
from coherence.training import Optimizer
from encoder_kit.tokens import TokenizedDocuments, joint_length, tokenize, trim

PAPER = RECIPES["paper"]
RATE, BATCH = PAPER.train.learning_rate, PAPER.train.batch_size
THREADS = 2
Step = Callable[[Sequence[Example]], object]


def prepare(encoder: str, steps: int) -> tuple[MarkerModel, TokenizedDocuments, list[list[Example]]]:
    """The model, the training set, and an epoch's first batches."""
    torch.set_num_threads(THREADS)
    model = build(encoder, PAPER.network, seed=0).train()
    corpus = tokenize(model.tokenizer, read_sentences(public_file("nips/train.lower")))
    epoch = EpochExamples(corpus, PAPER.augment, model.capacity, seed=0, epoch=1)
    return model, corpus, [epoch.batch(step, BATCH) for step in range(steps)]


def collate(tokenizer: Any, batch: Sequence[Example]) -> dict[str, Any]:
    return padded(tokenizer, [example.sentences for example in batch], [example.shown for example in batch])


def our_step(model: MarkerModel, corpus: TokenizedDocuments) -> Step:
    return partial(Optimizer(model, corpus, PAPER.train, "fp32").step, learning_rate=RATE)


def plain_step(model: MarkerModel, corpus: TokenizedDocuments) -> Step:
    stock = Stock(model)
    adam = torch.optim.Adam(stock.parameters(), lr=RATE)

    def step(batch: Sequence[Example]) -> None:
        stock(**collate(model.tokenizer, batch))["loss"].backward()
        adam.step()
        adam.zero_grad()

    return step


def time_training(model: MarkerModel, corpus: TokenizedDocuments, batches: list[list[Example]]) -> dict[str, float]:
    """Seconds for all batches but the first, on which each builds its optimiser's state."""
    stock = Stock(copy.deepcopy(model))
    others = {"plain": plain_step(copy.deepcopy(model), corpus), "ours": our_step(model, corpus)}
    times: dict[str, list[float]] = {"trainer": [], "plain": [], "ours": []}

    class TakeTurns(transformers.TrainerCallback):
        started = 0.0

        def on_step_end(self, args: Any, state: Any, control: Any, **rest: Any) -> None:
            times["trainer"].append(time.perf_counter() - self.started)
            for name, step in others.items():
                times[name].append(seconds(partial(step, batches[state.global_step - 1])))
            self.started = time.perf_counter()

    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder,
            num_train_epochs=1,
            per_device_train_batch_size=BATCH,
            train_sampling_strategy="sequential",
            learning_rate=RATE,
            max_grad_norm=0,
            optim="adamw_torch_fused",
            use_cpu=True,
            save_strategy="no",
            report_to="none",
            remove_unused_columns=False,
            disable_tqdm=True,
        )
        examples = [example for batch in batches for example in batch]
        trainer = transformers.Trainer(
            stock, settings, partial(collate, model.tokenizer), examples, callbacks=[TakeTurns()]
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return {name: sum(own[1:]) for name, own in times.items()}


@torch.no_grad()
def evaluation_ratio(model: MarkerModel, documents: Sequence[Sequence[str]]) -> float:
    """Also checks that the baseline is the same model."""
    shown, stock = tokenize(model.tokenizer, documents), Stock(model.eval())
    trimmed = [trim(shown.sentences(index), model.capacity) for index in range(len(shown))]
    plain: list[torch.Tensor] = []

    def plain_pass() -> None:
        for start in range(0, len(trimmed), BATCH):
            batch = trimmed[start : start + BATCH]
            plain.extend(stock(**padded(model.tokenizer, batch, [range(len(one)) for one in batch]))["scores"])

    ours: list[Any] = []
    ratio = seconds(plain_pass) / seconds(lambda: ours.extend(model.decode(shown)))
    for decoded, score_N in zip(ours, plain, strict=True):
        torch.testing.assert_close(torch.tensor(decoded.scores), score_N[: len(decoded.scores)], atol=1e-3, rtol=0)
    return ratio


def dense_operations(model: MarkerModel, batches: Sequence[Sequence[Example]]) -> float:
    """Those that our steps do in the layers' matrix products, forward and backward, for a base encoder."""
    examples = [example for batch in batches for example in batch]
    tokens = sum(joint_length(example.sentences) for example in examples)
    markers = sum(len(example.shown) for example in examples)
    config = model.encoder.config
    return 6 * config.hidden_size**2 * (12 * (config.num_hidden_layers - 1) * tokens + 2 * tokens + 10 * markers)


def matrix_rate() -> float:
    """The best of several products of a layer's shape, in operations a second."""
    left, right = torch.randn(2048, 768), torch.randn(768, 3072)
    return 2 * 2048 * 768 * 3072 / min(seconds(lambda: left @ right) for _ in range(10))


def peak_gigabytes(make_step: Callable[[MarkerModel, TokenizedDocuments], Step], encoder: str) -> float:
    """Of this process, which should be a fresh one, after two steps."""
    model, corpus, batches = prepare(encoder, 2)
    step = make_step(model, corpus)
    for batch in batches:
        step(batch)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoders", nargs="*", default=list(ENCODERS), metavar="ENCODER")
    parser.add_argument("--steps", type=int, default=6, help="timed steps for each encoder")
    parser.add_argument("--documents", type=int, default=32, help="validation documents for each encoder")
    arguments = parser.parse_args()
    validation = read_sentences(public_file("nips/val.lower"))
    if "xlm-r" in arguments.encoders:  # first, since a child's peak starts from its parent's
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            plain, ours = (pool.apply(peak_gigabytes, (step, "xlm-r")) for step in (plain_step, our_step))
        print(f"Peak memory in training xlm-r: {ours:.1f} GB, and {plain:.1f} GB in the plain loop\n")
    print("| Encoder | Documents a second | × plain loop | × Trainer | Evaluation, × plain | Share of matrix rate |")
    print("|---" * 6 + "|")
    ratios = []
    for encoder in arguments.encoders:
        model, corpus, batches = prepare(encoder, 1 + arguments.steps)
        times = time_training(model, corpus, batches)
        share = dense_operations(model, batches[1:]) / times["ours"] / matrix_rate()
        evaluation = evaluation_ratio(model, validation[: arguments.documents])
        ratios.append((times["plain"] / times["ours"], times["trainer"] / times["ours"], evaluation))
        cells = " | ".join(f"{value:.2f}" for value in (arguments.steps * BATCH / times["ours"], *ratios[-1]))
        print(f"| {encoder} | {cells} | {share:.0%} |", flush=True)
    print(f"| geometric mean | | {' | '.join(f'{geometric_mean(own):.2f}' for own in zip(*ratios, strict=True))} | |")
    print(f"\nMatrix rate: {matrix_rate() / 1e9:.0f} GFLOP/s")


if __name__ == "__main__":
    main()
