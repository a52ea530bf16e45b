"""What the pair head costs: a training step of all-MiniLM-L6-v2, by turns on each batch; and decoding.

Run it on an idle machine: SENTLAB_DATA=… python -m benchmarks.pair_head
"""

from functools import partial
from pathlib import Path
from statistics import median

import torch

from benchmarks.data import public_file
from benchmarks.timing import seconds
from benchmarks.workload import read_sentences
from coherence.augment import EpochExamples
from coherence.decoding import LONGEST_EXACT, by_pairs
from coherence.loading import build
from coherence.pair_head import PairScores
from coherence.settings import NetworkSettings, Settings
from coherence.training import Optimizer
from encoder_kit.tokens import tokenize

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
STEPS = 30


def step_ratio(file: Path) -> float:
    recipes = [Settings(), Settings(NetworkSettings(head="pairs", match_tokens=True))]
    models = [build(ENCODER, recipe.network, seed=0).train() for recipe in recipes]
    corpus = tokenize(models[0].tokenizer, read_sentences(file))
    epoch = EpochExamples(corpus, recipes[0].augment, models[0].capacity, seed=0, epoch=1)
    optimizers = [Optimizer(m, corpus, r.train, "fp32") for m, r in zip(models, recipes, strict=True)]
    size, rate = recipes[0].train.batch_size, recipes[0].train.learning_rate
    batches = [epoch.batch(step, size) for step in range(1 + STEPS)]
    times = [[seconds(partial(optimizer.step, batch, rate)) for optimizer in optimizers] for batch in batches]
    scalar, pairs = map(sum, zip(*times[1:], strict=True))  # the first step builds Adam's state
    return pairs / scalar


def decoding_seconds(length: int) -> float:
    lead = torch.randn(1, length, length)
    scores = PairScores(lead - lead.mT, torch.randn(1, length, length), *torch.randn(2, 1, length))
    return median(seconds(partial(by_pairs, [scores], 1)) for _ in range(5))


def main() -> None:
    torch.set_num_threads(2)
    for length in (LONGEST_EXACT, 40):
        print(f"Decoding {length} sentences: {1000 * decoding_seconds(length):.0f} ms")
    for name in ("rocstories/valid.tsv", "nips/train.lower"):
        print(f"A step with the pair head on {name}: {step_ratio(public_file(name)):.2f} × one without")


if __name__ == "__main__":
    main()
