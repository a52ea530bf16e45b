"""A cascade: cheap features settle the clear pairs, and only the others are translated and cross-encoded."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from paraphrase.classifiers import Classifier
from paraphrase.lexical import Frequencies, Lexical
from paraphrase.systems import ClassifierKind

Costly = Callable[[np.ndarray], np.ndarray]  # some rows of the pairs → their COSTLY features


@dataclass(frozen=True, eq=False)
class Cascade:
    """Two logistic regressions. The second has the costly features too, and judges the pairs that lie in the band."""

    kind: ClassVar[ClassifierKind] = "cascade"

    frequencies: Frequencies
    first: Classifier
    band: float  # the first stage's log-odds are nearer to 0 than this
    second: Classifier | None = None  # None where the band is empty

    def uncertain(self, cheap: np.ndarray, slack: float = 0.0) -> np.ndarray:
        """Whether each row lies in the band."""
        return np.abs(self.first.logits(cheap)) < (self.band + slack if self.band else 0)

    def probabilities(self, cheap: np.ndarray, costly: Costly) -> np.ndarray:
        probabilities = self.first.probabilities(cheap)
        if self.second and len(rows := np.flatnonzero(self.uncertain(cheap))):
            probabilities[rows] = self.second.probabilities(np.hstack([cheap[rows], costly(rows)]))
        return probabilities

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        parts = {
            "lexical": self.frequencies,
            "first": self.first.arrays,
            "second": self.second.arrays if self.second else {},
        }
        named = {f"{part}.{name}": array for part, arrays in parts.items() for name, array in arrays.items()}
        return {**named, "band": np.array([self.band])}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Cascade":
        lexical, first, second = (
            {name.removeprefix(part): array for name, array in arrays.items() if name.startswith(part)}
            for part in ("lexical.", "first.", "second.")
        )
        later = Classifier("logistic", second) if second else None
        return cls(lexical, Classifier("logistic", first), float(arrays["band"][0]), later)


def cheap_matrix(lexical: Lexical, frequencies: Frequencies, cosines: np.ndarray) -> np.ndarray:
    """cosines: the CHEAP features, (pairs, 1)."""
    return np.hstack([cosines, lexical.matrix(frequencies)])
