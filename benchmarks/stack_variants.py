"""Whether more features or another classifier lift the stack of `best` on PAR-MEX's grouped folds, over five seeds.

It reads the alignments that `parmex-best` and `parmex-fast` cached: python -m benchmarks.stack_variants [STORAGE]
"""

import re
import sys
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.data import public_file
from benchmarks.stack_ablation import cached_alignment
from corpora import Pair, read_pairs
from jobs.registry import load_spec
from jobs.spec.loading import default_storage, find_spec
from jobs.store.location import Location
from paraphrase.evaluation.calibration import calibrate, fit_calibrated
from paraphrase.evaluation.cross_validation import grouped_folds
from paraphrase.evaluation.metrics import measure
from paraphrase.features.agreement import agreement_matrix
from paraphrase.features.lexical import Lexical

SEEDS = range(5)
FOLDS = 10
SPELLED = {"dos": "2", "tres": "3", "cuatro": "4", "cinco": "5", "seis": "6", "siete": "7", "ocho": "8", "nueve": "9"}

# From the training rows, their labels and the held-out rows: the held-out probabilities, and the threshold.
Answer = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, float]]


def regression(train: np.ndarray, labels: np.ndarray, held_out: np.ndarray) -> tuple[np.ndarray, float]:
    classifier = fit_calibrated(train, labels, seed=0)
    return classifier.probabilities(held_out), classifier.threshold


def support_vectors(train: np.ndarray, labels: np.ndarray, held_out: np.ndarray) -> tuple[np.ndarray, float]:
    model = make_pipeline(StandardScaler(), SVC(C=3, gamma=0.005))
    inner = StratifiedKFold(5, shuffle=True, random_state=0)
    scaling = calibrate(cross_val_predict(model, train, labels, cv=inner, method="decision_function"), labels)
    margins = model.fit(train, labels).decision_function(held_out)
    return scaling.probabilities(margins[:, None]), scaling.threshold


def numbers_in(text: str) -> set[str]:
    words = [SPELLED.get(word, word) for word in re.findall(r"\w+", text.lower())]
    return set(filter(str.isdigit, words))


def spelled_numbers(pair: Pair) -> list[float]:
    first, second = numbers_in(pair.text1), numbers_in(pair.text2)
    conflict = bool(first - second) and bool(second - first)
    return [np.log1p(len(first & second)), np.log1p(len(first ^ second)), float(conflict)]


def judge(pairs: Sequence[Pair], lexical: Lexical, columns: np.ndarray, answer: Answer, seed: int) -> list[float]:
    """The folds' median F1, the F1 of all pairs, their errors, and the paraphrases that get under 0.1."""
    labels = np.array([pair.label for pair in pairs])
    probabilities, decisions, scores = np.zeros(len(pairs)), np.zeros(len(pairs)), []
    for train, held_out in grouped_folds(pairs, labels, FOLDS, seed):
        matrix = np.hstack([columns, lexical.matrix(lexical.frequencies(train))])
        probabilities[held_out], threshold = answer(matrix[train], labels[train], matrix[held_out])
        decisions[held_out] = probabilities[held_out] > threshold
        scores.append(measure(labels[held_out], probabilities[held_out], threshold).f1)
    far_off = np.sum((labels == 1) & (probabilities < 0.1))
    return [np.median(scores), measure(labels, decisions, 0.5).f1, np.sum(decisions != labels), far_off]


def main() -> None:
    storage = Location.parse(sys.argv[1] if len(sys.argv) > 1 else default_storage())
    pairs = read_pairs(public_file("parmex/new_parmex_train.csv")).items
    best, fast = (
        cached_alignment(load_spec(find_spec(name)), pairs, storage) for name in ("parmex-best", "parmex-fast")
    )
    stack = np.hstack([best, agreement_matrix(pairs)])
    numbers = np.array([spelled_numbers(pair) for pair in pairs])
    variants = {
        "none": (stack, regression),
        "the encoder of `fast` too": (np.hstack([stack, fast]), regression),
        "numbers that are spelled out": (np.hstack([stack, numbers]), regression),
        "a support vector machine": (stack, support_vectors),
        "all three": (np.hstack([stack, fast, numbers]), support_vectors),
    }
    lexical = Lexical(pairs)
    for name, (columns, answer) in variants.items():
        figures = np.array(list(map(partial(judge, pairs, lexical, columns, answer), SEEDS)))
        median, pooled, errors, far_off = figures.mean(axis=0)
        spread = figures[:, 0].std(ddof=1)
        print(f"| {name} | {median:.3f} ± {spread:.3f} | {pooled:.3f} | {errors:.0f} | {far_off:.0f} |", flush=True)


if __name__ == "__main__":
    main()
