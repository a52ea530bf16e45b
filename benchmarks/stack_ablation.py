"""What each addition to the stack gains on PAR-MEX by cross-validation, and what its features cost.

It reads the alignments that `sentlab run SPEC` cached: python -m benchmarks.stack_ablation SPEC [STORAGE]
"""

import sys
from collections.abc import Sequence
from functools import partial

import numpy as np

from benchmarks.data import public_file
from benchmarks.timing import seconds
from corpora import Pair, read_pairs
from jobs.registry import load_spec
from jobs.spec.loading import BUNDLED, default_storage, find_spec
from jobs.spec.paths import find_model
from jobs.store.location import Location
from jobs.tasks.paraphrase.cache import load_features
from jobs.tasks.paraphrase.spec import ParaphraseSpec
from paraphrase.features.extractor import resolve_extractor
from paraphrase.features.lexical import Lexical, agreement_matrix
from paraphrase.fitting import Examples, fit_calibrated, fit_scaled_logistic
from paraphrase.folds import make_folds
from paraphrase.metrics import calibration, measure


def cached_alignment(spec: ParaphraseSpec, pairs: Sequence[Pair], storage: Location) -> np.ndarray:
    find = partial(find_model, spec_folder=BUNDLED)
    extractor = resolve_extractor(["alignment"], spec.pretrained, spec.translation, find)
    return load_features(pairs, extractor, storage).values["alignment"]


def main() -> None:
    spec = load_spec(find_spec(sys.argv[1]))
    storage = Location.parse(sys.argv[2] if len(sys.argv) > 2 else default_storage())
    pairs = read_pairs(public_file("parmex/new_parmex_train.csv")).items
    labels = np.array([pair.label for pair in pairs])
    aligned = cached_alignment(spec, pairs, storage)
    lexical, agreement = Lexical(pairs), agreement_matrix(pairs)
    for name, compute in (("TF-IDF", Lexical), ("agreement", agreement_matrix)):
        print(f"{name}: {seconds(partial(compute, pairs)):.1f} s")

    fits = make_folds(pairs, spec.evaluate, seed=0, inner=True).all[:-1]
    weighed = [lexical.matrix(lexical.frequencies(fold.train)) for fold in fits]
    additions = {
        "the cosine": [aligned[:, :1]] * len(fits),
        "TF-IDF and the ratio of lengths": weighed,
        "alignment at the last layer": [aligned[:, -8:]] * len(fits),
        "alignment at two more layers": [aligned[:, 1:-8]] * len(fits),
        "numbers, names, negation, word order, lengths": [agreement] * len(fits),
        "calibration and threshold": [],
    }
    matrices = [np.empty((len(pairs), 0))] * len(fits)
    for name, columns in additions.items():
        matrices = list(map(np.hstack, zip(matrices, columns, strict=True))) if columns else matrices
        f1, grouped = [], np.zeros(len(pairs))
        for fold, matrix in zip(fits, matrices, strict=True):
            examples, held_out = Examples(matrix, labels), fold.held_out
            if columns:
                classifier = fit_scaled_logistic(examples.at(fold.train))
            else:
                classifier = fit_calibrated(fit_scaled_logistic, examples, fold)
            grouped[held_out] = classifier.probabilities(matrix[held_out])  # the grouped folds come last
            f1.append(measure(labels[held_out], grouped[held_out], classifier.threshold).f1)
        medians = " | ".join(f"{np.median(half):.3f}" for half in np.split(np.array(f1), 2))
        print(f"| {name} | {medians} | {calibration(labels, grouped)['brier']:.4f} |")


if __name__ == "__main__":
    main()
