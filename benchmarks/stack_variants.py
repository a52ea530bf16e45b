"""Whether more features or another classifier lift the stack of `best` on PAR-MEX's grouped folds, over five seeds.

It reads the alignments that `parmex-best` and `parmex-fast` cached: python -m benchmarks.stack_variants [STORAGE]
"""

import re
import sys
from collections.abc import Callable, Sequence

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
from paraphrase.cross_validation import Fitted, cross_validate
from paraphrase.estimator import Estimator, fit_estimator
from paraphrase.features.lexical import Lexical, agreement_matrix
from paraphrase.fitting import Examples, fit_calibrated, fit_scaled_logistic
from paraphrase.folds import Fold, grouped_folds
from paraphrase.metrics import measure

SEEDS = range(5)
FOLDS = 10
SPELLED = {"dos": "2", "tres": "3", "cuatro": "4", "cinco": "5", "seis": "6", "siete": "7", "ocho": "8", "nueve": "9"}

Fit = Callable[[Examples], Classifier | Estimator]


def support_vectors() -> Pipeline:
    return make_pipeline(StandardScaler(), SVC(C=3, gamma=0.005))


def fit_machine(examples: Examples) -> Estimator:
    return fit_estimator(Code("benchmarks.stack_variants:support_vectors", ()), 0, *examples)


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
    """Returns the folds' median F1, the F1 of all pairs, their errors, and the paraphrases that get under 0.1.

    `lexical` has a matrix for each fold, with the term weights of its training pairs.
    """
    labels = np.array([pair.label for pair in pairs])

    def fit_fold(fold: Fold) -> Fitted:
        matrix = np.hstack([columns, lexical[folds.index(fold)]])
        classifier = fit_calibrated(fit, Examples(matrix, labels), fold.with_inner_folds(labels, seed=0))
        return Fitted(classifier, classifier.probabilities(matrix[fold.held_out]))

    judged = cross_validate(pairs, folds, fit_fold)
    probabilities = np.array(judged.probabilities)
    decisions = probabilities > np.take(judged.thresholds, judged.fold_of)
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
    variants: dict[str, tuple[np.ndarray, Fit]] = {
        "none": (stack, fit_scaled_logistic),
        "the encoder of `fast` too": (np.hstack([stack, fast]), fit_scaled_logistic),
        "numbers that are spelled out": (np.hstack([stack, numbers]), fit_scaled_logistic),
        "a support vector machine": (stack, fit_machine),
        "all three": (np.hstack([stack, fast, numbers]), fit_machine),
    }
    lexical = Lexical(pairs)
    by_seed: dict[str, list[list[float]]] = {name: [] for name in variants}
    for seed in SEEDS:
        folds = grouped_folds(pairs, FOLDS, seed)
        matrices = [lexical.matrix(lexical.frequencies(fold.train)) for fold in folds]
        for name, (columns, fit) in variants.items():
            by_seed[name].append(judge(pairs, folds, matrices, columns, fit))
    for name, rows in by_seed.items():
        figures = np.array(rows)
        median, pooled, errors, far_off = figures.mean(axis=0)
        spread = figures[:, 0].std(ddof=1)
        print(f"| {name} | {median:.3f} ± {spread:.3f} | {pooled:.3f} | {errors:.0f} | {far_off:.0f} |")


if __name__ == "__main__":
    main()
