"""Fitted classifiers as plain arrays, so that a saved one needs neither pickle nor a version of scikit-learn."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from scipy.special import logit

from corpora.text import normalise
from corpora.values import Pair, texts_of
from paraphrase.copies import are_copies, in_ordinary_case
from paraphrase.features.extraction import Features
from paraphrase.features.extractor import Extractor
from paraphrase.features.lexical import Frequencies, Lexical, agreement_matrix
from paraphrase.features.steps import alignment_width
from paraphrase.systems import ClassifierKind

if TYPE_CHECKING:
    from paraphrase.estimator import Estimator
    from paraphrase.network import Network


SLACK = 1e-3  # in log-odds: the machine that scores a pair may round otherwise than the one that planned for it

_PREFIX = "joined."
_SUREST = 1e-6  # a stack is certain of copies, whose log-odds would be infinite


@dataclass(frozen=True, eq=False)
class Classifier:
    """A regression, a perceptron or a forest. `arrays` holds, for

    - "logistic" and "mlp": `weights.N` (inputs, outputs) and `bias.N` (outputs,) for each layer N;
    - "forest": the nodes of all trees in `left`, `right` (-1 at a leaf), `feature`, `threshold` and `probability`,
      each (nodes,), and each tree's first node in `roots`;
    - "entailment": nothing, as its one feature is the probability.
    """

    kind: ClassifierKind
    arrays: dict[str, np.ndarray]
    threshold: float = 0.5  # a probability above this is a paraphrase; an even vote is none, as in scikit-learn
    missed_aim: str = ""  # why the threshold is not the one asked for; it goes into a note, and is not saved

    def probabilities(self, matrix: np.ndarray) -> np.ndarray:
        """Returns the probability of a paraphrase, (pairs,), from the features, (pairs, width)."""
        if self.kind == "forest":
            return self._vote(matrix)
        if self.kind == "entailment":
            return matrix[:, 0].astype(np.float64)
        return np.exp(-np.logaddexp(0, -self.logits(matrix)))  # a sigmoid that can't overflow

    def logits(self, matrix: np.ndarray) -> np.ndarray:
        """Returns the log-odds, which a forest doesn't have."""
        for layer in range(len(self.arrays) // 2):
            activations = np.maximum(matrix, 0) if layer else matrix
            matrix = activations @ self.arrays[f"weights.{layer}"] + self.arrays[f"bias.{layer}"]
        return matrix[:, 0].astype(np.float64)

    def calibrated(self, scaling: "Classifier") -> "Classifier":
        """Returns one regression that does the work of this one and then of `scaling`, with the latter's threshold."""
        slope, shift = scaling.arrays["weights.0"].item(), scaling.arrays["bias.0"]
        arrays = {"weights.0": slope * self.arrays["weights.0"], "bias.0": slope * self.arrays["bias.0"] + shift}
        return replace(scaling, arrays=arrays)

    def _vote(self, matrix: np.ndarray) -> np.ndarray:
        left, right, feature, threshold = (self.arrays[name] for name in ("left", "right", "feature", "threshold"))
        total = np.zeros(len(matrix))
        for root in self.arrays["roots"]:
            nodes = np.full(len(matrix), root)
            # A child comes after its parent, so every walk ends.
            while len(rows := np.flatnonzero((left[nodes] > nodes) & (right[nodes] > nodes))):
                at = nodes[rows]
                nodes[rows] = np.where(matrix[rows, feature[at]] <= threshold[at], left[at], right[at])
            total += self.arrays["probability"][nodes]
        return total / len(self.arrays["roots"])


UNSCALED = Classifier("logistic", {"weights.0": np.ones((1, 1)), "bias.0": np.zeros(1)})  # a scaling that does nothing


def certain_of_copies(probabilities: np.ndarray, pairs: Iterable[Pair], as_typed: bool = False) -> np.ndarray:
    """Returns the probabilities with 1 where the texts are copies, which training data seldom teaches."""
    if as_typed:
        return np.where([normalise(pair.text1) == normalise(pair.text2) for pair in pairs], 1.0, probabilities)
    return np.where([are_copies(pair.text1, pair.text2) for pair in pairs], 1.0, probabilities)


Costly = Callable[[np.ndarray], np.ndarray]  # some rows of the pairs → their COSTLY features


@dataclass(frozen=True, eq=False)
class Cascade:
    """Two logistic regressions. The second has the costly features too, and judges the pairs that lie in the band.

    A stack has more cheap features, is calibrated, and takes no notice of which text is the first. A user's
    estimator is the first stage of a stack that has no second.
    """

    kind: ClassifierKind
    frequencies: Frequencies
    first: "Classifier | Estimator"
    band: float  # the first stage's log-odds are nearer to 0 than this
    second: Classifier | None = None  # None where the band is empty
    veto_level: float = 1.0  # a pair with more doubt is vetoed

    @property
    def threshold(self) -> float:
        return self.first.threshold

    @property
    def missed_aim(self) -> str:
        return self.first.missed_aim

    def uncertain(self, cheap: np.ndarray, slack: float = 0.0) -> np.ndarray:
        """Returns whether each row lies in the band."""
        if not self.band:
            return np.zeros(len(cheap), bool)
        return np.abs(self.first.logits(cheap)) < self.band + slack

    def pairs_in_band(self, pairs: Sequence[Pair], cheap: Features) -> list[Pair]:
        """Returns the pairs in the band or just outside it, each as the second stage is shown it."""
        uncertain = self.uncertain(CheapFeatures(self.kind, pairs, cheap).matrix(self.frequencies), SLACK)
        return [as_scored(self.kind, pairs[row], cheap.as_typed) for row in np.flatnonzero(uncertain).tolist()]

    def second_features(self, cheap: np.ndarray, costly: np.ndarray) -> np.ndarray:
        """Returns the second stage's input. A stack's features are too many for a band, so its verdict stands in."""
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
        lexical, first, second = (_arrays_under(prefix, arrays) for prefix in ("lexical.", "first.", "second."))
        later = Classifier("logistic", second) if second else None
        level = float(arrays["veto_level"][0]) if "veto_level" in arrays else 1.0
        return cls(kind, lexical, Classifier("logistic", first, threshold), float(arrays["band"][0]), later, level)


def _arrays_under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


class CheapFeatures:
    """The first stage's features of some pairs. Only the lexical ones depend on the training pairs."""

    def __init__(self, kind: ClassifierKind, pairs: Sequence[Pair], features: Features) -> None:
        self.lexical = Lexical(pairs)
        if kind == "stack":
            shown = pairs if features.as_typed else list(map(_in_ordinary_case, pairs))  # or all words would be names
            self._fixed = np.hstack([features.values["alignment"], agreement_matrix(shown)])
        else:
            self._fixed = features.values["source_cosine"]
        self.cosines = self._fixed[:, 0]
        self._custom = list(features.custom.values())

    def matrix(self, frequencies: Frequencies) -> np.ndarray:
        return np.hstack([self._fixed, self.lexical.matrix(frequencies), *self._custom])


def stack_width(extractor: Extractor) -> int:
    """Returns how many numbers a stack's first stage gets for a pair."""
    (step,) = extractor.only(["alignment"], custom=False).steps
    cheap = CheapFeatures(
        "stack", [Pair("", "a", "b")], Features({"alignment": np.zeros((1, alignment_width(step)))}, ())
    )
    return cheap.matrix(cheap.lexical.frequencies(np.arange(1))).shape[1] + sum(step.width for step in extractor.custom)


def as_scored(kind: ClassifierKind, pair: Pair, as_typed: bool = False) -> Pair:
    """Returns the pair as the cross-encoder is shown it. It minds the order, so a stack sorts the two texts."""
    if kind != "stack":
        return pair
    first, second = sorted(texts_of(pair if as_typed else _in_ordinary_case(pair)))
    return replace(pair, text1=first, text2=second)


def _in_ordinary_case(pair: Pair) -> Pair:
    return replace(pair, text1=in_ordinary_case(pair.text1), text2=in_ordinary_case(pair.text2))


class FineTuned:
    """A fine-tuned network, and the calibration of its log-odds."""

    kind: ClassVar[ClassifierKind] = "fine-tuned"

    def __init__(self, network: "Network", scaling: Classifier) -> None:
        self.network, self._scaling = network, scaling
        self.arrays, self.threshold = scaling.arrays, scaling.threshold

    def probabilities(self, network_logits: np.ndarray) -> np.ndarray:
        return self._scaling.probabilities(network_logits[:, None])


@dataclass(frozen=True, eq=False)
class Joined:
    """What follows a stack that fine-tuning helps: a regression on the log-odds of the stack and of the network."""

    network: "Network"
    regression: Classifier

    def probabilities(self, of_the_stack: np.ndarray, network_logits: np.ndarray) -> np.ndarray:
        return self.regression.probabilities(both_scores(of_the_stack, network_logits))

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {_PREFIX + name: array for name, array in self.regression.arrays.items()}

    @classmethod
    def of(cls, network: "Network", scaling: Classifier, regression: Classifier) -> "Joined":
        """Returns the two for a regression that was fitted to the network's log-odds as `scaling` calibrates them."""
        slopes, shift = regression.arrays["weights.0"], regression.arrays["bias.0"]
        arrays = {
            "weights.0": slopes * [[1.0], [scaling.arrays["weights.0"].item()]],
            "bias.0": shift + slopes[1] * scaling.arrays["bias.0"],
        }
        return cls(network, replace(regression, arrays=arrays))

    @classmethod
    def from_arrays(cls, network: "Network", arrays: Mapping[str, np.ndarray], threshold: float) -> "Joined":
        return cls(network, Classifier("logistic", _arrays_under(_PREFIX, arrays), threshold))


def both_scores(stack_probabilities: np.ndarray, network_logits: np.ndarray) -> np.ndarray:
    return np.column_stack([logit(stack_probabilities.clip(_SUREST, 1 - _SUREST)), network_logits])
