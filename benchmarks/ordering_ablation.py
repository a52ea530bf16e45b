"""What else recipe `best` might have: each variant's validation figures, after 600 steps on 2,400 ROCStories.

SENTLAB_DATA=… python -m benchmarks.ordering_ablation [VARIANT…]
"""

import re
import sys
from dataclasses import dataclass, replace

import torch

from benchmarks.data import public_file
from coherence.augment import EpochExamples
from coherence.evaluation import evaluate_shuffled, shuffle_documents
from coherence.loading import build
from coherence.settings import RECIPES, AugmentSettings
from coherence.training import Optimizer
from corpora import read_documents
from corpora.splits import sample, split
from encoder_kit.loop import learning_rate
from encoder_kit.optimizer import StepSettings
from encoder_kit.tokens import tokenize

ENCODER, LAYERS = "sentence-transformers/all-MiniLM-L6-v2", 6
STORIES, STEPS = 2400, 600
AVERAGED = range(STEPS // 2, STEPS + 1, 10)  # the steps after which the weights join the average


@dataclass(frozen=True)
class Variant:
    learning_rate: float = 5e-5
    head_rate: float = 30
    layer_decay: float = 1  # each layer's rate, as a share of the next one's
    schedule_power: float = 1
    remove: float = 0


VARIANTS = {
    "best": Variant(),
    "layer-decay": Variant(learning_rate=1e-4, head_rate=15, layer_decay=0.8),
    "constant-rate": Variant(schedule_power=0),
    "remove-25": Variant(remove=25),
}


def run(name: str, variant: Variant) -> None:
    class LayerWise(Optimizer):
        def _rate(self, name: str, settings: StepSettings) -> float:
            if layer := re.search(r"\.layer\.(\d+)\.", name):
                return variant.layer_decay ** (LAYERS - 1 - int(layer[1]))
            is_embedding = name == "seen_rows" or ".embeddings." in name
            return variant.layer_decay**LAYERS if is_embedding else super()._rate(name, settings)

    best = RECIPES["best"]
    settings = replace(
        best.train,
        learning_rate=variant.learning_rate,
        head_rate=variant.head_rate,
        schedule_power=variant.schedule_power,
    )
    train, dev = split(read_documents(public_file("rocstories/valid.tsv")).items, (0.9, 0.1))
    model = build(ENCODER, best.network, seed=0).train()
    corpus = tokenize(model.tokenizer, [story.sentences for story in sample(train, STORIES)])
    examples = EpochExamples(corpus, AugmentSettings(0, variant.remove), model.capacity, seed=0, epoch=1)
    optimizer = LayerWise(model, corpus, settings, "fp32")

    torch.manual_seed(0)
    average = {key: torch.zeros_like(weight) for key, weight in optimizer.copy_weights().items()}
    for step in range(STEPS):
        batch = examples.batch(step, settings.batch_size)
        optimizer.step(
            batch, learning_rate(step, STEPS, settings.learning_rate, settings.warmup, settings.schedule_power)
        )
        if step + 1 in AVERAGED:
            for key, weight in optimizer.copy_weights().items():
                average[key] += weight / len(AVERAGED)

    for label, weights in ((name, optimizer.copy_weights()), (f"{name}, averaged", average)):
        optimizer.load_weights(weights)
        found = evaluate_shuffled(model, shuffle_documents(model, dev), best.evaluate).metrics
        print(f"| {label} | {found['acc']:.2f} | {found['tau']:.3f} | {found['pmr']:.2f} |", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or VARIANTS:
        run(name, VARIANTS[name])
