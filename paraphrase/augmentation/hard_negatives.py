"""Hard negatives: texts that lie near each other, and that no chain of paraphrases joins."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from corpora.values import Pair
from paraphrase.augmentation.added import Added
from paraphrase.augmentation.draws import draw

_NEIGHBOURS = 32  # of each text
_BLOCK = 4_000_000  # similarities in memory at once
# Unit vectors are rounded to whole numbers on this scale, whose products float32 sums exactly. So the machine that
# computes the added pairs' features finds the same neighbours as the one that trains on them.
_SCALE = 2048


class Neighbours:
    def __init__(self, pairs: Sequence[Pair], embeddings: Mapping[str, np.ndarray], seed: int) -> None:
        self._texts = sorted(embeddings, key=lambda text: draw(seed, "hard_negatives", text))
        numbers = {text: number for number, text in enumerate(self._texts)}
        self._sides = np.array([(numbers[pair.text1], numbers[pair.text2]) for pair in pairs])  # (pairs, 2)
        self._is_paraphrase = np.array([pair.label == 1 for pair in pairs])
        vectors = np.stack([embeddings[text] for text in self._texts]).astype(np.float64)
        lengths = np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        units = np.round(_SCALE * vectors / lengths).astype(np.float32)
        self._within_pairs = np.einsum("ij,ij->i", units[self._sides[:, 0]], units[self._sides[:, 1]])
        self._nearest, self._similarities = _nearest(units)

    def negatives(self, in_training: np.ndarray) -> Iterator[Added]:
        """Among the training pairs' texts, in a random order: each with its nearest, then each with its next.

        Two texts that are as near as the median paraphrase are too likely to be one, and are passed over.
        """
        count, paraphrases = len(self._texts), in_training & self._is_paraphrase
        if not paraphrases.any():
            return
        row_of = np.full(count, -1)  # the last training pair that has each text
        rows = np.flatnonzero(in_training)
        np.maximum.at(row_of, self._sides[rows], rows[:, None])
        links = self._sides[paraphrases]
        graph = sparse.coo_matrix((np.ones(len(links)), (links[:, 0], links[:, 1])), (count, count))
        _, meaning = connected_components(graph, directed=False)
        usable = (row_of[:, None] >= 0) & (row_of[self._nearest] >= 0) & (meaning[:, None] != meaning[self._nearest])
        usable &= self._similarities < np.median(self._within_pairs[paraphrases])
        ranks = np.where(usable, usable.cumsum(axis=1), 0)
        for rank in range(1, ranks.max() + 1):
            for text, place in np.argwhere(ranks == rank).tolist():
                other = self._nearest[text, place]
                sources = (int(row_of[text]), int(row_of[other]))
                yield Added(self._texts[text], self._texts[other], 0, "hard_negatives", sources)


def _nearest(units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of each text's neighbours, itself among them, and their similarities. The nearest is first."""
    count = len(units)
    kept, step = min(_NEIGHBOURS + 1, count), max(1, _BLOCK // count)
    blocks = []
    for start in range(0, count, step):
        # One number for both, so that a tie always falls the same way.
        keys = (units[start : start + step] @ units.T).astype(np.int64) * count + np.arange(count)
        blocks.append(np.sort(np.partition(keys, -kept, axis=1)[:, -kept:], axis=1)[:, ::-1])
    similarities, numbers = np.divmod(np.vstack(blocks), count)
    return numbers, similarities
