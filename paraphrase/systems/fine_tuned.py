"""A fine-tuned network's answers: by themselves, or joined with a stack's. This imports no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from scipy.special import logit

from paraphrase.systems.catalogue import ClassifierKind
from paraphrase.systems.classifiers import Classifier

if TYPE_CHECKING:
    from paraphrase.tuning.network import Network

_PREFIX = "joined."
_SUREST = 1e-6  # a stack is certain of copies, whose log-odds would be infinite


class FineTuned:
    """The network, and the calibration of its log-odds."""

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
        """For a regression that reads the network's log-odds as `scaling` calibrates them."""
        slopes, shift = regression.arrays["weights.0"], regression.arrays["bias.0"]
        arrays = {
            "weights.0": slopes * [[1.0], [scaling.arrays["weights.0"].item()]],
            "bias.0": shift + slopes[1] * scaling.arrays["bias.0"],
        }
        return cls(network, replace(regression, arrays=arrays))

    @classmethod
    def from_arrays(cls, network: "Network", arrays: Mapping[str, np.ndarray], threshold: float) -> "Joined":
        own = {name.removeprefix(_PREFIX): array for name, array in arrays.items() if name.startswith(_PREFIX)}
        return cls(network, Classifier("logistic", own, threshold))


def both_scores(stack_probabilities: np.ndarray, network_logits: np.ndarray) -> np.ndarray:
    return np.column_stack([logit(stack_probabilities.clip(_SUREST, 1 - _SUREST)), network_logits])
