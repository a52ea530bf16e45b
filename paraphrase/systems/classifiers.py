"""Fitted classifiers as plain arrays, so that a saved one needs neither pickle nor a version of scikit-learn."""

from dataclasses import dataclass

import numpy as np

from paraphrase.systems.catalogue import ClassifierKind


@dataclass(frozen=True, eq=False)
class Classifier:
    """`arrays` holds, for

    - "logistic" and "mlp": `weights.N` (inputs, outputs) and `bias.N` (outputs,) for each layer N;
    - "forest": the nodes of all trees in `left`, `right` (-1 at a leaf), `feature`, `threshold` and `probability`,
      each (nodes,), and each tree's first node in `roots`.
    """

    kind: ClassifierKind
    arrays: dict[str, np.ndarray]
    threshold: float = 0.5  # a probability above this is a paraphrase

    def probabilities(self, matrix: np.ndarray) -> np.ndarray:
        """matrix: (pairs, features). Returns the probability of a paraphrase, (pairs,)."""
        if len(matrix) == 0:
            return np.empty(0)
        if self.kind == "forest":
            return self._vote(matrix)
        return sigmoid(self.logits(matrix))

    def logits(self, matrix: np.ndarray) -> np.ndarray:
        """The log-odds, which a forest doesn't have."""
        for layer in range(len(self.arrays) // 2):
            inputs = np.maximum(matrix, 0) if layer else matrix
            matrix = inputs @ self.arrays[f"weights.{layer}"] + self.arrays[f"bias.{layer}"]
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


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))  # this form can't overflow


def decide(probabilities: np.ndarray, threshold: float = 0.5) -> np.ndarray:
    """Labels. An even vote gives 0, as in scikit-learn."""
    return (probabilities > threshold).astype(int)
