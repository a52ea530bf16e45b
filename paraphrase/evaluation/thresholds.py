"""Chooses a threshold from the probabilities of pairs that their classifier never saw."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from paraphrase.evaluation.fits import Part
from paraphrase.settings import ThresholdSettings
from paraphrase.systems.classifiers import Classifier
from paraphrase.systems.fitting import Weights, weights_at

Answer = Callable[[np.ndarray, np.ndarray], np.ndarray]  # rows to train on, rows to score → their scores

TOO_FEW = "a class had too few pairs to choose a threshold on, so it is 0.5"
_FEWEST = 10  # pairs above a threshold, for its precision to mean anything


def out_of_fold(answer: Answer, part: Part) -> np.ndarray:
    """A score for each of the part's given pairs, from the inner fold that held it out."""
    scores = np.zeros(part.given.max() + 1)
    for train, held_out in part.inner:
        scores[held_out] = answer(train, held_out)
    return scores[part.given]


def aimed_on_folds(
    classifier: Classifier, answer: Answer, part: Part, labels: np.ndarray, weights: Weights, aim: ThresholdSettings
) -> Classifier:
    """`answer` gives the probabilities of the whole system, whose threshold `classifier` holds."""
    if not part.inner:
        return replace(classifier, threshold=0.5, missed_aim=TOO_FEW)
    return aimed(classifier, out_of_fold(answer, part), labels[part.given], weights_at(weights, part.given), aim)


def aimed(
    classifier: Classifier, probabilities: np.ndarray, labels: np.ndarray, weights: Weights, aim: ThresholdSettings
) -> Classifier:
    """With the threshold that serves the aim best on these pairs. For a precision, that is the one of most recall."""
    counts = np.ones(len(labels)) if weights is None else weights
    values, places = np.unique(probabilities, return_inverse=True)

    def from_each_value_up(amounts: np.ndarray) -> np.ndarray:
        return np.bincount(places, amounts)[::-1].cumsum()[::-1]

    hits, claimed = from_each_value_up(counts * (labels == 1)), from_each_value_up(counts)
    missed = ""
    if aim.precision is not None:
        has_enough = from_each_value_up(np.ones(len(labels))) >= min(_FEWEST, (labels == 1).sum())
        precision = np.where(has_enough, hits / claimed, -1)
        is_reached = precision >= aim.precision
        if is_reached.any():
            merit = np.where(is_reached & (hits == hits[is_reached].max()), precision, -1)
        else:
            merit = precision
            missed = f"no threshold reached precision {aim.precision:g} on held-out pairs, so the most precise is used"
    elif aim.aim == "accuracy":
        merit = hits - (claimed - hits)
    else:
        merit = 2 * hits / (claimed + hits[0])
    best = int(np.argmax(merit))
    halfway = (values[best] + (values[best - 1] if best else 0)) / 2
    threshold = min(halfway, np.nextafter(values[best], -1))  # a paraphrase lies above it
    return replace(classifier, threshold=float(threshold), missed_aim=missed)


def threshold_notes(missed_aims: Sequence[str]) -> list[str]:
    """From each fit's `missed_aim`. The last is the saved model's."""
    return [
        f"In {count} of {len(missed_aims)} fits, {'with' if why == missed_aims[-1] else 'but not'} the saved model's, "
        f"{why}."
        for why, count in Counter(filter(None, missed_aims)).items()
    ]
