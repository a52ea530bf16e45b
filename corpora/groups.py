"""Groups of items that a shared sentence or a near copy connects. Splits, folds and the bootstrap keep them together.

A model that has seen one item of a group knows something about the others, and their errors are not independent.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from corpora.near_copies import TextNumbers, components, text_numbers
from corpora.values import Document, Pair, texts_of

Items = Sequence[Document] | Sequence[Pair]

MOST = 0.5  # a component with more of the pairs leaves too few to learn from while it is held out
LARGE = 0.1  # of the items
_FEW = 4  # items, which may always be one group


def group_numbers(items: Items, largest: float = LARGE, piece: float = LARGE / 4) -> np.ndarray:
    """Returns [items, 2], numbered from 0. The columns differ only for a pair that crosses between two groups.

    Where connected pairs are more than the share `largest` of all, their sentences are cut into groups of at most the
    share `piece`. A stock sentence joins nothing: one that most pairs have, or one that would make a group of more
    than the share `piece` of the documents.
    """
    if not items:
        return np.zeros((0, 2), np.int64)
    numbers = text_numbers([text for item in items for text in texts_of(item)])
    if isinstance(items[0], Pair):
        groups = _of_pairs(items, numbers.family.reshape(-1, 2), largest, piece)
    else:
        groups = np.repeat(_of_documents(items, numbers, piece), 2)
    return np.unique(groups, return_inverse=True)[1].reshape(-1, 2)


def _of_pairs(pairs: Sequence[Any], ends: np.ndarray, largest: float, piece: float) -> np.ndarray:
    """`ends` is [pairs, 2], the families of the texts. Paraphrases stay together first, and then rare sentences."""
    is_stock = np.bincount(ends.ravel())[ends] > max(2 * _FEW, MOST * len(pairs))
    ends = np.where(is_stock & ~is_stock[:, ::-1], ends[:, ::-1], ends)
    component = components(ends, ends.max() + 1)[ends]
    is_cut = np.bincount(component[:, 0])[component[:, 0]] > max(_FEW, largest * len(pairs))
    if not is_cut.any():
        return component
    uses = np.bincount(ends.ravel())

    def strongest_first(row: int) -> tuple[Any, ...]:
        return pairs[row].label != 1, uses[ends[row]].sum(), sorted(texts_of(pairs[row]))

    links = ends[sorted(np.flatnonzero(is_cut).tolist(), key=strongest_first)].tolist()
    pieces = _joined(links, (uses / 2).tolist(), max(_FEW, piece * len(pairs)))
    return np.where(is_cut[:, None], len(uses) + pieces[ends], component)


def _of_documents(documents: Sequence[Any], numbers: TextNumbers, piece: float) -> np.ndarray:
    """Copies of a document are always one group. Then the rarest sentences join first."""
    node_of: dict[tuple[int, ...], int] = {}
    nodes = np.array([node_of.setdefault(key, len(node_of)) for key in _wordings_of(documents, numbers)])
    owners = np.repeat(nodes, [len(document.sentences) for document in documents])
    sentences = [sentence for document in documents for sentence in document.sentences]
    holders = defaultdict(set)
    least: dict[int, str] = {}  # each family's first wording in the alphabet, which breaks ties
    for place in np.flatnonzero(np.bincount(numbers.family)[numbers.family] > 1).tolist():
        family = int(numbers.family[place])
        holders[family].add(int(owners[place]))
        least[family] = min(sentences[place], least.get(family, sentences[place]))
    links = (holders[family] for family in sorted(holders, key=lambda family: (len(holders[family]), least[family])))
    return _joined(links, np.bincount(nodes).tolist(), max(_FEW, piece * len(documents)))[nodes]


def _joined(links: Iterable[Iterable[int]], sizes: list[float], most: float) -> np.ndarray:
    """Returns each node's group. Each link in turn joins its nodes, unless their group would be larger than `most`."""
    parents = list(range(len(sizes)))

    def root_of(node: int) -> int:
        while parents[node] != node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    for link in links:
        roots = set(map(root_of, link))
        if (size := sum(sizes[root] for root in roots)) <= most:
            first = max(roots, key=sizes.__getitem__)
            sizes[first] = size
            for root in roots:
                parents[root] = first
    return np.array([root_of(node) for node in range(len(sizes))])


def in_proportion(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the first of `rows` in each class, as many as give the classes the shares that they have in `labels`.

    Far more other pairs than paraphrases cross between groups, so what remains of a part would flatter F1.
    """
    totals = np.bincount(labels)
    kept = (np.bincount(labels[rows], minlength=len(totals))[totals > 0] / totals[totals > 0]).min()
    by_class = [rows[labels[rows] == label][: int(np.ceil(kept * total - 1e-9))] for label, total in enumerate(totals)]
    return np.sort(np.concatenate(by_class))


class Overlap:
    """What the items of several lists have in common."""

    def __init__(self, lists: Mapping[str, Sequence[Any]]) -> None:
        items = [item for own in lists.values() for item in own]
        numbers = text_numbers([text for item in items for text in texts_of(item)])
        wordings, families = _wordings_of(items, numbers), [set(own) for own in _by_item(items, numbers.family)]
        self._are_pairs = isinstance(items[0], Pair)
        uses = Counter(family for own in families for family in own)
        most = len(items) if self._are_pairs else max(_FEW, LARGE * len(items))
        self._sizes = [len(own) for own in families]
        self._wordings = wordings
        self._repeated = [[family for family in own if 1 < uses[family] <= most] for own in families]
        ends = np.cumsum([len(own) for own in lists.values()])
        self._rows = {name: range(end - len(own), end) for (name, own), end in zip(lists.items(), ends, strict=True)}

    def copies(self, name: str, of: str) -> np.ndarray:
        """Says for each item of the list `name` whether it stands in the list `of`.

        A pair does if both its texts have the wording of another's. A document does if over half of its sentences,
        or of the other's, are copies or near copies of those of one other document. Stock sentences don't count.
        """
        known = {self._wordings[row] for row in self._rows[of]}
        holders = defaultdict(list)
        for row in () if self._are_pairs else self._rows[of]:
            for family in self._repeated[row]:
                holders[family].append(row)

        def is_copy(row: int) -> bool:
            others = [other for family in self._repeated[row] for other in holders.get(family, ())]
            shared = Counter(others).items() if others else ()
            is_near = any(2 * count > min(self._sizes[row], self._sizes[other]) for other, count in shared)
            return is_near or self._wordings[row] in known

        return np.array([is_copy(row) for row in self._rows[name]], bool)

    def with_a_sentence(self, name: str, of: str, among: np.ndarray) -> int:
        """Counts the items of the list `name` that share a sentence with one of those of `of` that `among` marks."""
        known = {family for row in np.array(self._rows[of])[among] for family in self._repeated[row]}
        return sum(not known.isdisjoint(self._repeated[row]) for row in self._rows[name])


def _wordings_of(items: Sequence[Any], numbers: TextNumbers) -> list[tuple[int, ...]]:
    """Returns a key for each item that is equal for copies, in whatever order their texts stand."""
    return [tuple(sorted(own)) for own in _by_item(items, numbers.wording)]


def _by_item(items: Sequence[Any], numbers: np.ndarray) -> Iterable[list[int]]:
    flat, start = numbers.tolist(), 0
    for item in items:
        end = start + len(texts_of(item))
        yield flat[start:end]
        start = end
