"""What fp16 alignments do to the stack's cross-validated F1 on PAR-MEX.

A card computes in real fp16. So does a CPU, but for the matrix products, which would take it hours: it does those in
fp32 and rounds the result, much as a card's tensor cores do. One thread takes about seven minutes:
SENTLAB_DATA=… python -m benchmarks.half_features
"""

import argparse
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from benchmarks.data import public_file
from corpora import Pair, read_pairs
from paraphrase.classifiers import Cascade, CheapFeatures
from paraphrase.cross_validation import evaluate
from paraphrase.features.extraction import Features, InProcess, extract
from paraphrase.features.extractor import Extractor, resolve_extractor
from paraphrase.folds import make_folds
from paraphrase.settings import EvaluationSettings, TranslationSettings
from paraphrase.systems import RECIPES, SYSTEMS, TrialConfig

SEEDS = (0, 1, 2)
TOLERANCE = 0.003


class RoundedProducts(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function not in (functional.linear, functional.scaled_dot_product_attention):
            return function(*args, **(kwargs or {}))
        assert args[0].dtype == torch.float16
        args, kwargs = tree_map_only(torch.Tensor, _widened, (args, kwargs or {}))
        return function(*args, **kwargs).half()


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor


def cross_validate(
    pairs: Sequence[Pair], extractor: Extractor, features: Features, seed: int
) -> tuple[np.ndarray, Cascade]:
    """The median F1 of the plain and of the grouped folds, and the stack fitted to all pairs."""
    config = TrialConfig(SYSTEMS["stack"], extractor, seed, EvaluationSettings(curve_step=None))
    found, stack = evaluate(config, make_folds(pairs, config.evaluation, seed, inner=True), lambda *_: features)
    assert found.grouped and isinstance(stack, Cascade)
    return np.array([found.cv.medians.f1, found.grouped.medians.f1]), stack


def compare(recipe: str, pairs: Sequence[Pair], device: str) -> float:
    """Prints a row for each seed, and returns the largest change in F1."""
    extractor = resolve_extractor(["alignment"], RECIPES[recipe].pretrained, TranslationSettings())
    halved = replace(extractor, steps=tuple(replace(step, precision="fp16") for step in extractor.steps))
    full = extract(pairs, extractor, InProcess(device))
    with RoundedProducts() if device == "cpu" else nullcontext():
        half = extract(pairs, halved, InProcess(device))
    inputs = [CheapFeatures("stack", pairs, features) for features in (full, half)]
    changes = []
    for seed in SEEDS:
        full_f1, _ = cross_validate(pairs, extractor, full, seed)
        half_f1, stack = cross_validate(pairs, halved, half, seed)
        changes.append(np.abs(half_f1 - full_f1).max())
        # A saved model that was trained on fp16 features predicts on fp32 ones.
        saved, trained = (stack.first.probabilities(cheap.matrix(stack.frequencies)) for cheap in inputs)
        flipped = np.count_nonzero((saved > stack.threshold) != (trained > stack.threshold))
        scores = " | ".join(f"{f1:.4f}" for f1 in (full_f1[0], half_f1[0], full_f1[1], half_f1[1]))
        print(f"| `{recipe}` | {seed} | {scores} | {flipped} | {np.abs(saved - trained).max():.4f} |", flush=True)
    return max(changes)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    pairs = read_pairs(public_file("parmex/new_parmex_train.csv")).items
    device = "cuda" if torch.cuda.is_available() else "cpu"
    print(f"{len(pairs)} pairs, fp16 on {torch.cuda.get_device_name() if device == 'cuda' else 'a CPU, emulated'}")
    print("| Recipe | Seed | F1, fp32 | fp16 | Grouped, fp32 | fp16 | Labels that fp32 changes | Largest gap |")
    print("|---" + "|--:" * 7 + "|", flush=True)
    change = max(compare(recipe, pairs, device) for recipe in ("fast", "best"))
    print(f"F1 changes by at most {change:.4f}, which is {'within' if change <= TOLERANCE else 'OVER'} {TOLERANCE}.")


if __name__ == "__main__":
    main()
