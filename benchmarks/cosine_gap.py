"""Whether the choice of folds, or of anything else, takes `es-cosine` on PAR-MEX to the published F1 of 0.94.

It reads the embeddings that `sentlab run parmex-stand-in models=es-cosine` cached. Each row but the first changes one
thing in the paper's method: python -m benchmarks.cosine_gap [STORAGE]
"""

import sys
from functools import partial

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve
from sklearn.model_selection import KFold, StratifiedKFold

from corpora import read_pairs
from jobs.registry import load_spec
from jobs.spec.loading import BUNDLED, default_storage
from jobs.spec.paths import find_files, find_model
from jobs.store.location import Location
from jobs.tasks.paraphrase.cache import load_features
from jobs.tasks.paraphrase.spec import ParaphraseSpec
from paraphrase.features.extractor import resolve_extractor

SEEDS = 100
ROUNDS_TO_PUBLISHED = 0.935


def best_threshold(cosines: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The lowest cosine to call a paraphrase for the highest F1, and that F1."""
    precision, recall, thresholds = precision_recall_curve(labels, cosines.ravel())
    f1 = (2 * precision * recall / np.maximum(precision + recall, 1e-12))[:-1]
    return thresholds[f1.argmax()], f1.max()


def fold_figures(
    cosines: np.ndarray, labels: np.ndarray, classifier: ClassifierMixin | None, folds: KFold | StratifiedKFold
) -> np.ndarray:
    """(folds, 5): F1, accuracy, precision, recall and macro F1. With no classifier, training picks a threshold."""
    figures = []
    for train, held_out in folds.split(cosines, labels):
        if classifier is None:
            said = cosines[held_out, 0] >= best_threshold(cosines[train], labels[train])[0]
        else:
            said = classifier.fit(cosines[train], labels[train]).predict(cosines[held_out])
        # Counted here, since scikit-learn's metrics would take longer than the fits.
        tn, fp, fn, tp = np.bincount(2 * labels[held_out] + said, minlength=4)
        f1, others_f1 = 2 * tp / (2 * tp + fp + fn), 2 * tn / (2 * tn + fp + fn)
        figures.append((f1, (tp + tn) / len(said), tp / (tp + fp), tp / (tp + fn), (f1 + others_f1) / 2))
    return np.array(figures)


def print_row(name: str, f1: np.ndarray) -> None:
    spread = f"{f1.mean():.4f} ± {f1.std(ddof=1):.4f} | {f1.min():.3f} to {f1.max():.3f}"
    print(f"| {name} | {spread} | {(f1 >= ROUNDS_TO_PUBLISHED).sum()} |", flush=True)


def main() -> None:
    storage = Location.parse(sys.argv[1] if len(sys.argv) > 1 else default_storage())
    spec = load_spec(BUNDLED / "parmex-stand-in.yaml")
    train = spec.datasets["parmex"].train
    assert isinstance(spec, ParaphraseSpec) and train
    pairs = read_pairs(find_files(train[0], BUNDLED)[0]).items
    find = partial(find_model, spec_folder=BUNDLED)
    extractor = resolve_extractor(["source_cosine"], spec.pretrained, spec.translation, find)
    cosines = load_features(pairs, extractor, storage).values["source_cosine"].astype(np.float64)
    labels = np.array([pair.label for pair in pairs])

    def over_seeds(classifier: ClassifierMixin | None, kind: type = StratifiedKFold) -> np.ndarray:
        splitters = (kind(10, shuffle=True, random_state=seed) for seed in range(SEEDS))
        return np.array([fold_figures(cosines, labels, classifier, folds) for folds in splitters])

    print(f"| Method | F1 over {SEEDS} seeds | Range | Seeds at 0.935 or more |\n|---|--:|--:|--:|")
    paper = over_seeds(LogisticRegression())  # (seeds, folds, figures)
    medians = np.median(paper, axis=1)
    print_row("the paper's", medians[:, 0])
    print_row("mean of the folds", paper[..., 0].mean(axis=1))
    print_row("macro F1", medians[:, 4])
    for name, classifier, kind in (
        ("folds not stratified", LogisticRegression(), KFold),
        ("no regularisation", LogisticRegression(C=np.inf), StratifiedKFold),
        ("balanced class weights", LogisticRegression(class_weight="balanced"), StratifiedKFold),
        ("the training folds' best threshold", None, StratifiedKFold),
    ):
        print_row(name, np.median(over_seeds(classifier, kind)[..., 0], axis=1))

    unshuffled = fold_figures(cosines, labels, LogisticRegression(), StratifiedKFold(10))
    print("\nMedian F1, accuracy, precision and recall. Published: 0.94 0.98 0.91 0.96")
    print("  the mean over seeds:", medians[:, :4].mean(axis=0).round(4))
    print("  folds in the file's order, scikit-learn's default:", np.median(unshuffled, axis=0)[:4].round(4))
    print("The best threshold for all pairs is {:.3f}, with F1 {:.4f}.".format(*best_threshold(cosines, labels)))


if __name__ == "__main__":
    main()
