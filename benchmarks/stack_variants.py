"""Whether more features or another classifier lift the stack of `best` on PAR-MEX's grouped folds, over five seeds.

It reads the alignments that `parmex-best` and `parmex-fast` cached: python -m benchmarks.stack_variants [STORAGE]
"""

import re
import sys
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.data import public_file
from benchmarks.stack_ablation import cached_alignment
from corpora import Pair, read_pairs
from corpora.user_code import Code
from jobs.registry import load_spec
from jobs.spec.loading import default_storage, find_spec
from jobs.store.location import Location
from paraphrase.classifiers import Classifier
from paraphrase.cross_validation import Fold, grouped_folds, judge_folds
from paraphrase.estimator import Estimator
from paraphrase.features.lexical import Lexical, agreement_matrix
from paraphrase.fitting import fit_calibrated, fit_calibrated_estimator
from paraphrase.metrics import measure

SEEDS = range(5)
FOLDS = 10
SPELLED = {"dos": "2", "tres": "3", "cuatro": "4", "cinco": "5", "seis": "6", "siete": "7", "ocho": "8", "nueve": "9"}

Fit = Callable[..., Classifier | Estimator]  # takes a matrix, its labels and a seed


def support_vectors() -> Pipeline:
    return make_pipeline(StandardScaler(), SVC(C=3, gamma=0.005))


def numbers_in(text: str) -> set[str]:
    words = [SPELLED.get(word, word) for word in re.findall(r"\w+", text.lower())]
    return set(filter(str.isdigit, words))


def spelled_numbers(pair: Pair) -> list[float]:
    first, second = numbers_in(pair.text1), numbers_in(pair.text2)
    conflict = bool(first - second) and bool(second - first)
    return [np.log1p(len(first & second)), np.log1p(len(first ^ second)), float(conflict)]


def judge(
    pairs: Sequence[Pair], folds: Sequence[Fold], lexical: Sequence[np.ndarray], columns: np.ndarray, fit: Fit
) -> list[float]:
    """The folds' median F1, the F1 of all pairs, their errors, and the paraphrases that get under 0.1.

    `lexical` has a matrix for each fold, with the term weights of its training pairs.
    """
    labels = np.array([pair.label for pair in pairs])
    answers, thresholds = [], []
    for (train, held_out), words in zip(folds, lexical, strict=True):
        matrix = np.hstack([columns, words])
        classifier = fit(matrix[train], labels[train], seed=0)
        answers.append(classifier.probabilities(matrix[held_out]))
        thresholds.append(classifier.threshold)
    judged = judge_folds(pairs, folds, answers, thresholds)
    probabilities = np.array(judged.probabilities)
    decisions = probabilities > np.take(thresholds, judged.fold_of)
    far_off = np.sum((labels == 1) & (probabilities < 0.1))
    return [judged.medians.f1, measure(labels, decisions, 0.5).f1, np.sum(decisions != labels), far_off]


def main() -> None:
    storage = Location.parse(sys.argv[1] if len(sys.argv) > 1 else default_storage())
    pairs = read_pairs(public_file("parmex/new_parmex_train.csv")).items
    best, fast = (
        cached_alignment(load_spec(find_spec(name)), pairs, storage) for name in ("parmex-best", "parmex-fast")
    )
    stack = np.hstack([best, agreement_matrix(pairs)])
    numbers = np.array([spelled_numbers(pair) for pair in pairs])
    fit_machine = partial(fit_calibrated_estimator, Code("benchmarks.stack_variants:support_vectors", ()))
    variants: dict[str, tuple[np.ndarray, Fit]] = {
        "none": (stack, fit_calibrated),
        "the encoder of `fast` too": (np.hstack([stack, fast]), fit_calibrated),
        "numbers that are spelled out": (np.hstack([stack, numbers]), fit_calibrated),
        "a support vector machine": (stack, fit_machine),
        "all three": (np.hstack([stack, fast, numbers]), fit_machine),
    }
    labels, lexical = np.array([pair.label for pair in pairs]), Lexical(pairs)
    by_seed: dict[str, list[list[float]]] = {name: [] for name in variants}
    for seed in SEEDS:
        folds = grouped_folds(pairs, labels, FOLDS, seed)
        matrices = [lexical.matrix(lexical.frequencies(train)) for train, _ in folds]
        for name, (columns, fit) in variants.items():
            by_seed[name].append(judge(pairs, folds, matrices, columns, fit))
    for name, rows in by_seed.items():
        figures = np.array(rows)
        median, pooled, errors, far_off = figures.mean(axis=0)
        spread = figures[:, 0].std(ddof=1)
        print(f"| {name} | {median:.3f} ± {spread:.3f} | {pooled:.3f} | {errors:.0f} | {far_off:.0f} |")


if __name__ == "__main__":
    main()
