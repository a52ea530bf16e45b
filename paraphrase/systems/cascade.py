"""Cascades and stacks: cheap features settle the clear pairs, and only the others are translated and cross-encoded."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from corpora.values import Pair, texts_of
from paraphrase.copies import in_ordinary_case
from paraphrase.features.agreement import agreement_matrix
from paraphrase.features.extraction import Features
from paraphrase.features.extractor import Extractor
from paraphrase.features.lexical import Frequencies, Lexical
from paraphrase.features.steps import alignment_width
from paraphrase.systems.catalogue import ClassifierKind
from paraphrase.systems.classifiers import Classifier
from paraphrase.systems.estimator import Estimator

Costly = Callable[[np.ndarray], np.ndarray]  # some rows of the pairs → their COSTLY features
SLACK = 1e-3  # in log-odds: the machine that scores a pair may round otherwise than the one that planned for it


@dataclass(frozen=True, eq=False)
class Cascade:
    """Two logistic regressions. The second has the costly features too, and judges the pairs that lie in the band.

    A stack has more cheap features, is calibrated, and takes no notice of which text is the first. A user's
    estimator is the first stage of a stack that has no second.
    """

    kind: ClassifierKind
    frequencies: Frequencies
    first: Classifier | Estimator
    band: float  # the first stage's log-odds are nearer to 0 than this
    second: Classifier | None = None  # None where the band is empty
    veto_level: float = 1.0  # a pair with more doubt is vetoed

    @property
    def threshold(self) -> float:
        return self.first.threshold

    def uncertain(self, cheap: np.ndarray, slack: float = 0.0) -> np.ndarray:
        """Whether each row lies in the band."""
        if not self.band:
            return np.zeros(len(cheap), bool)
        return np.abs(self.first.logits(cheap)) < self.band + slack

    def pairs_in_band(self, pairs: Sequence[Pair], cheap: Features) -> list[Pair]:
        """With those just outside it, each as the second stage is shown it."""
        uncertain = self.uncertain(Cheap(self.kind, pairs, cheap).matrix(self.frequencies), SLACK)
        return [as_scored(self.kind, pairs[row], cheap.as_typed) for row in np.flatnonzero(uncertain).tolist()]

    def second_features(self, cheap: np.ndarray, costly: np.ndarray) -> np.ndarray:
        """A stack's cheap features are too many for the few pairs of a band, so their verdict stands for them."""
        return np.hstack([self.first.logits(cheap)[:, None] if self.kind == "stack" else cheap, costly])

    def probabilities(self, cheap: np.ndarray, costly: Costly) -> np.ndarray:
        probabilities = self.first.probabilities(cheap)
        if self.second and len(rows := np.flatnonzero(self.uncertain(cheap))):
            probabilities[rows] = self.second.probabilities(self.second_features(cheap[rows], costly(rows)))
        return probabilities

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        parts = {
            "lexical": self.frequencies,
            "first": self.first.arrays,
            "second": self.second.arrays if self.second else {},
        }
        named = {f"{part}.{name}": array for part, arrays in parts.items() for name, array in arrays.items()}
        return {**named, "band": np.array([self.band]), "veto_level": np.array([self.veto_level])}

    @classmethod
    def from_arrays(cls, kind: ClassifierKind, arrays: Mapping[str, np.ndarray], threshold: float) -> "Cascade":
        lexical, first, second = (
            {name.removeprefix(part): array for name, array in arrays.items() if name.startswith(part)}
            for part in ("lexical.", "first.", "second.")
        )
        later = Classifier("logistic", second) if second else None
        level = float(arrays["veto_level"][0]) if "veto_level" in arrays else 1.0
        return cls(kind, lexical, Classifier("logistic", first, threshold), float(arrays["band"][0]), later, level)


class Cheap:
    """The first stage's features of some pairs. Only the lexical ones depend on the training pairs."""

    def __init__(self, kind: ClassifierKind, pairs: Sequence[Pair], features: Features) -> None:
        self.lexical = Lexical(pairs)
        if kind == "stack":
            shown = pairs if features.as_typed else list(map(_in_ordinary_case, pairs))  # or all words would be names
            self._fixed = np.hstack([features.values["alignment"], agreement_matrix(shown)])
        else:
            self._fixed = features.values["source_cosine"]
        self.cosines = self._fixed[:, 0]
        self._own = list(features.own.values())

    def matrix(self, frequencies: Frequencies) -> np.ndarray:
        return np.hstack([self._fixed, self.lexical.matrix(frequencies), *self._own])


def stack_width(extractor: Extractor) -> int:
    """How many numbers a stack's first stage gets for a pair."""
    (step,) = extractor.only(["alignment"], own=False).steps
    cheap = Cheap("stack", [Pair("", "a", "b")], Features({"alignment": np.zeros((1, alignment_width(step)))}, ()))
    return cheap.matrix(cheap.lexical.frequencies(np.arange(1))).shape[1] + sum(own.width for own in extractor.own)


def as_scored(kind: ClassifierKind, pair: Pair, as_typed: bool = False) -> Pair:
    """The cross-encoder minds which text is first, so a stack shows it a pair and its mirror the same way round."""
    if kind != "stack":
        return pair
    first, second = sorted(texts_of(pair if as_typed else _in_ordinary_case(pair)))
    return replace(pair, text1=first, text2=second)


def _in_ordinary_case(pair: Pair) -> Pair:
    return replace(pair, text1=in_ordinary_case(pair.text1), text2=in_ordinary_case(pair.text2))
