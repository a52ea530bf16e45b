"""Fitted classifiers as plain arrays, so that a saved one needs neither pickle nor a version of scikit-learn."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from corpora.table import normalise
from corpora.values import Pair
from paraphrase.copies import are_copies
from paraphrase.systems.catalogue import ClassifierKind


@dataclass(frozen=True, eq=False)
class Classifier:
    """`arrays` holds, for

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
        """matrix: (pairs, features). Returns the probability of a paraphrase, (pairs,)."""
        if self.kind == "forest":
            return self._vote(matrix)
        if self.kind == "entailment":
            return matrix[:, 0].astype(np.float64)
        return np.exp(-np.logaddexp(0, -self.logits(matrix)))  # a sigmoid that can't overflow

    def logits(self, matrix: np.ndarray) -> np.ndarray:
        """The log-odds, which a forest doesn't have."""
        for layer in range(len(self.arrays) // 2):
            activations = np.maximum(matrix, 0) if layer else matrix
            matrix = activations @ self.arrays[f"weights.{layer}"] + self.arrays[f"bias.{layer}"]
        return matrix[:, 0].astype(np.float64)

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


def certain_of_copies(probabilities: np.ndarray, pairs: Iterable[Pair], as_typed: bool = False) -> np.ndarray:
    """1 where the texts are copies: training data seldom teaches that."""
    if as_typed:
        return np.where([normalise(pair.text1) == normalise(pair.text2) for pair in pairs], 1.0, probabilities)
    return np.where([are_copies(pair.text1, pair.text2) for pair in pairs], 1.0, probabilities)
