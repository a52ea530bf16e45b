"""Which pairs of a list of sentences are worth classifying. Memory grows with the list, not with its square."""

from collections.abc import Callable, Sequence

import numpy as np
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from paraphrase.copies import first_copies, in_ordinary_case


def candidate_pairs(texts: Sequence[str], embed: Callable[[list[str]], np.ndarray], neighbours: int) -> np.ndarray:
    """(pairs, 2) indices into `texts`, sorted, the lower first: each text with its nearest by cosine, found exactly.

    A repeated text is paired with its first copy alone, which stands for it in all other pairs.
    """
    firsts = first_copies(texts)
    copies = [(first, row) for row, first in enumerate(firsts) if first != row]
    found = np.array(copies, int).reshape(-1, 2)
    if len(rows := np.unique(firsts)) > 1:
        vectors = embed([in_ordinary_case(texts[row]) for row in rows])
        # Between unit vectors distance ranks as the cosine does, and scikit-learn's search by distance works in blocks.
        search = NearestNeighbors(n_neighbors=min(neighbours, len(rows) - 1), algorithm="brute")
        nearest = search.fit(normalize(vectors, copy=False)).kneighbors(return_distance=False)
        found = np.vstack([found, np.column_stack([rows.repeat(nearest.shape[1]), rows[nearest].ravel()])])
    return np.unique(np.sort(found, axis=1), axis=0)
