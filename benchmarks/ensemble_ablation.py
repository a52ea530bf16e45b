"""Whether the classifier or the features hold `ensemble-logreg` back on PAR-MEX with the stand-in translator.

It reads the features that `sentlab run parmex-stand-in` cached, with the same overrides:
python -m benchmarks.ensemble_ablation [STORAGE [KEY=VALUE…]]
"""

import sys
from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from corpora import read_pairs
from jobs.registry import load_spec
from jobs.spec.loading import BUNDLED, default_storage
from jobs.spec.paths import find_files, find_model
from jobs.store.location import Location
from jobs.tasks.paraphrase.cache import load_features
from paraphrase.features.extractor import resolve_extractor
from paraphrase.folds import stratified_folds
from paraphrase.systems import SCORES


def main() -> None:
    storage = Location.parse(sys.argv[1] if len(sys.argv) > 1 else default_storage())
    spec = load_spec(BUNDLED / "parmex-stand-in.yaml", sys.argv[2:])
    pairs = read_pairs(find_files(spec.datasets["parmex"].train[0], BUNDLED)[0]).items
    find = partial(find_model, spec_folder=BUNDLED)
    extractor = resolve_extractor(tuple(SCORES), spec.pretrained, spec.translation, find)
    matrix = load_features(pairs, extractor, storage).matrix(tuple(SCORES))
    labels = np.array([pair.label for pair in pairs])

    folds = [(fold.train, fold.held_out) for fold in stratified_folds(labels, 10, seed=0)]
    unregularised = LogisticRegression(C=1e6)
    for name, classifier in {
        "the paper's classifier": LogisticRegression(),
        "scaled features": make_pipeline(StandardScaler(), LogisticRegression()),
        "no regularisation": unregularised,
    }.items():
        print(f"{name}: {np.median(cross_val_score(classifier, matrix, labels, cv=folds, scoring='f1')):.3f}")
    precision, recall, _ = precision_recall_curve(labels, unregularised.fit(matrix, labels).decision_function(matrix))
    print(f"fitted to all pairs, at the best threshold: {np.max(2 * precision * recall / (precision + recall)):.3f}")


if __name__ == "__main__":
    main()
