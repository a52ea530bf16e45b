"""Groups of items that a shared sentence or a near copy connects. Splits, folds and the bootstrap keep them together.

A model that has seen one item of a group knows something about the others, and their errors are not independent.
"""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from corpora.values import Document, Example, Pair, content_of, draw, texts_of

# Near copies, found in time that grows with the number of texts alone

_ALIKE = 0.8  # the share of two texts' distinct words that both must have
# A family of near copies with more wordings than this number and this share comes from a template, and is no family.
_MOST_WORDINGS, _MOST_OF_ALL = 20, 0.025
_BANDS, _HASHES_IN_A_BAND = 12, 5  # MinHash then proposes 99% of the pairs that are just alike enough
_CHUNK = 50_000  # texts, which bounds the copies that each step of pyarrow makes
_WITHOUT_SPACES = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"


class TextNumbers(NamedTuple):
    """Each has a number for each text, from 0."""

    wording: np.ndarray  # equal for texts that differ only in case, punctuation and spacing
    family: np.ndarray  # equal for near copies too


def text_numbers(texts: Sequence[str]) -> TextNumbers:
    """Returns the texts' numbers. Which texts get equal ones does not depend on their order."""
    chunks = (pa.array(texts[start : start + _CHUNK], pa.large_string()) for start in range(0, len(texts), _CHUNK))
    wordings = pa.chunked_array(map(_wordings, chunks)).dictionary_encode().combine_chunks()
    count = len(wordings.dictionary)
    family = components(_near_copies(wordings.dictionary), count)
    is_template = np.bincount(family)[family] > max(_MOST_WORDINGS, _MOST_OF_ALL * count)
    family = np.unique(np.where(is_template, count + np.arange(count), family), return_inverse=True)[1]
    wording = wordings.indices.to_numpy().astype(np.int64)
    return TextNumbers(wording, family[wording])


def components(links: np.ndarray, nodes: int) -> np.ndarray:
    """Returns the connected component of each node. `links` is [links, 2]."""
    graph = coo_array((np.ones(len(links), bool), (links[:, 0], links[:, 1])), shape=(nodes, nodes))
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)


def _wordings(texts: pa.Array) -> pa.Array:
    """Returns lower-case words with single spaces. In a script without spaces, each character is a word."""
    lowered = pc.utf8_lower(pc.utf8_normalize(texts, "NFKC"))
    spaced = pc.replace_substring_regex(lowered, _WITHOUT_SPACES, r" \0 ")
    # A single space is not matched, as replacing each by itself would take most of the time.
    words = pc.utf8_trim(pc.replace_substring_regex(spaced, r"[^\pL\pM\pN]{2,}|[^\pL\pM\pN ]", " "), " ")
    return pc.if_else(pc.equal(words, ""), lowered, words)


def _near_copies(wordings: pa.Array) -> np.ndarray:
    """Returns [links, 2]. MinHash proposes pairs of texts, and their words decide."""
    has_word, words = _word_matrix(wordings)
    sizes = np.diff(has_word.indptr)
    hashes = np.array([zlib.crc32(word.encode()) for word in words], np.uint64)
    in_fixed_order = np.argsort(np.add.reduceat(hashes[has_word.indices], has_word.indptr[:-1]))

    links = []
    for _ in range(_BANDS):
        band = np.zeros(len(wordings), np.uint64)
        for _ in range(_HASHES_IN_A_BAND):
            hashes = _mixed(hashes)
            band += np.minimum.reduceat(hashes.astype(np.uint32).take(has_word.indices), has_word.indptr[:-1])
        order = in_fixed_order[np.argsort(band[in_fixed_order], kind="stable")]
        places = np.flatnonzero(band[order[:-1]] == band[order[1:]])
        first, second = order[places], order[places + 1]
        common = has_word[first].multiply(has_word[second]).sum(axis=1)
        is_alike = common >= _ALIKE * (sizes[first] + sizes[second] - common) - 1e-9
        links.append(np.column_stack([first[is_alike], second[is_alike]]))
    return np.concatenate(links)


def _word_matrix(wordings: pa.Array) -> tuple[csr_array, list[str]]:
    """Returns [texts, words], which says whether a text has a word, and the words."""
    column_of: dict[str, int] = {}
    columns, lengths = [], [np.zeros(1, np.int32)]
    for start in range(0, len(wordings), _CHUNK):
        lists = pc.split_pattern(wordings[start : start + _CHUNK], " ")
        words = lists.flatten().dictionary_encode()
        own = np.array([column_of.setdefault(word, len(column_of)) for word in words.dictionary.to_pylist()], np.int32)
        columns.append(own[words.indices.to_numpy()])
        lengths.append(lists.value_lengths().to_numpy())
    starts = np.concatenate(lengths).cumsum(dtype=np.int32)
    has_word = csr_array((np.ones(starts[-1], bool), np.concatenate(columns), starts))
    has_word.sum_duplicates()
    return has_word, list(column_of)


def _mixed(hashes: np.ndarray) -> np.ndarray:
    """Returns new hashes by a step of SplitMix64, which unlike a library's generator is the same in every version."""
    hashes = hashes + np.uint64(0x9E3779B97F4A7C15)
    hashes = (hashes ^ (hashes >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    hashes = (hashes ^ (hashes >> 27)) * np.uint64(0x94D049BB133111EB)
    return hashes ^ (hashes >> 31)


# Groups

MOST = 0.5  # a component with more of the pairs leaves too few to learn from while it is held out
LARGE = 0.1  # of the items
_FEW = 4  # items, which may always be one group
_VERSION = 3  # sentences that versions of a document share at least, as fewer may be a greeting and a close
_STOCK = 100  # a sentence of more documents than this, or than a large share, makes none a copy of another

# Tried in turn until every part has half of its share: the largest group that stays whole, and the power of the
# shares that the groups are dealt by. Where nearly all pairs cross, a part keeps the square of its share of sentences.
_ATTEMPTS = ((MOST, 1.0), (LARGE, 1.0), (LARGE, 0.5))
_SMALL, _FEW_ITEMS = 0.01, 4  # a group up to this share of the items, or of this many, is placed by its hash alone


Items = Sequence[Document] | Sequence[Pair] | Sequence[Example]  # examples are grouped as documents are


def group_numbers(items: Items, largest: float = MOST, piece: float = LARGE / 4) -> np.ndarray:
    """Returns [items, 2], numbered from 0. The columns differ only for a pair that crosses between two groups.

    Where connected pairs are more than the share `largest` of all, their sentences are cut into groups of at most the
    share `piece`. A stock sentence joins nothing: one that most pairs have, or one that would make a group of more
    than the share `piece` of the documents.
    """
    if not items:
        return np.zeros((0, 2), np.int64)
    numbers = _numbers_of(items)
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
    """Copies and versions of a document are always one group. Then the rarest sentences join first."""
    nodes = _numbers_of_copies(documents, numbers)
    holders = _counts(documents, numbers.family).tocsc()  # [documents, families]
    uses = np.diff(holders.indptr)
    least: dict[int, str] = {}  # each shared family's first text in the alphabet, which breaks ties
    sentences = (sentence for document in documents for sentence in texts_of(document))
    is_shared = uses[numbers.family] > 1
    for sentence, family in zip(compress(sentences, is_shared), numbers.family[is_shared].tolist(), strict=True):
        least[family] = min(sentence, least.get(family, sentence))
    links = (
        nodes[holders.indices[holders.indptr[family] : holders.indptr[family + 1]]].tolist()
        for family in sorted(least, key=lambda family: (uses[family], least[family]))
    )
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
        numbers = _numbers_of(items)
        self._are_pairs, self._copies = isinstance(items[0], Pair), _numbers_of_copies(items, numbers)
        has = _counts(items, numbers.family).astype(bool).astype(np.int32)  # [items, families]
        self._sizes, uses = has.sum(axis=1), has.sum(axis=0)
        most = len(items) if self._are_pairs else np.clip(LARGE * len(items), _FEW, _STOCK)
        self._has = has[:, (uses > 1) & (uses <= most)]
        ends = np.cumsum([len(own) for own in lists.values()])
        self._rows = {name: slice(end - len(own), end) for (name, own), end in zip(lists.items(), ends, strict=True)}

    def copies(self, name: str, of: str) -> np.ndarray:
        """Says for each item of the list `name` whether it stands in the list `of`.

        A pair does if both its texts have the wording of another's. A document does if over half of its sentences,
        or of the other's, are copies or near copies of those of one other document. Stock sentences don't count.
        """
        ours, theirs = self._rows[name], self._rows[of]
        is_copy = np.isin(self._copies[ours], self._copies[theirs])
        if not self._are_pairs:
            shared = (self._has[ours] @ self._has[theirs].T).tocoo()
            shorter = np.minimum(self._sizes[ours][shared.row], self._sizes[theirs][shared.col])
            is_copy[shared.row[2 * shared.data > shorter]] = True
        return is_copy

    def with_a_sentence(self, name: str, of: str, among: np.ndarray) -> int:
        """Counts the items of the list `name` that share a sentence with one of those of `of` that `among` marks."""
        known = self._has[self._rows[of]][among].sum(axis=0)
        return int(np.count_nonzero(self._has[self._rows[name]] @ known))


def _numbers_of(items: Sequence[Any]) -> TextNumbers:
    return text_numbers([text for item in items for text in texts_of(item)])


def _counts(items: Sequence[Any], numbers: np.ndarray) -> csr_array:
    """Returns [items, numbers]: how many of an item's texts have each number."""
    owners = np.repeat(np.arange(len(items)), [len(texts_of(item)) for item in items])
    return csr_array((np.ones(len(numbers), np.int64), (owners, numbers)), shape=(len(items), len(numbers)))


def _numbers_of_copies(items: Sequence[Any], numbers: TextNumbers) -> np.ndarray:
    """Returns a number for each item, from 0, that is equal for copies in any order, and for versions of a document."""
    codes = np.random.default_rng(0).integers(2**63, size=len(numbers.wording))
    copies = np.unique(_counts(items, numbers.wording) @ codes, return_inverse=True)[1]
    if isinstance(items[0], Pair):
        return copies
    return components(copies[_versions(items, numbers)], copies.max() + 1)[copies]


def _versions(documents: Sequence[Any], numbers: TextNumbers) -> np.ndarray:
    """Returns [links, 2]: documents that share most of their sentences, however many of them there are.

    Each is compared only with the first holder of each of its sentences. Those of a quarter of all are boilerplate.
    """
    has = _counts(documents, numbers.family).astype(bool)
    sizes, uses = has.sum(axis=1), has.sum(axis=0)
    has = has[:, (uses > 1) & (uses <= max(_FEW, len(documents) / 4))]
    mostly_shared = np.flatnonzero((has.sum(axis=1) >= _VERSION) & (2 * has.sum(axis=1) > sizes)).tolist()
    rows = np.array(sorted(mostly_shared, key=lambda row: texts_of(documents[row])), int)
    holders = has[rows].tocsc()
    holders.sort_indices()
    first_holders = holders.indices[np.repeat(holders.indptr[:-1], np.diff(holders.indptr))]
    first, second = np.unique(rows[np.array([first_holders, holders.indices])], axis=1)
    shared = has[first].multiply(has[second]).sum(axis=1)
    return np.column_stack([first, second])[
        (shared >= _VERSION) & (2 * shared > np.maximum(sizes[first], sizes[second]))
    ]


# The parts of a split


def divide(items: Sequence[Any], shares: Sequence[float]) -> list[np.ndarray]:
    """Returns the rows of each part."""
    tried = []
    for largest, power in _ATTEMPTS:
        parts = _parts(items, group_numbers(items, largest), shares, power)
        kept = max(1, sum(map(len, parts)))
        fullness = min(len(rows) / kept / share for rows, share in zip(parts, shares, strict=True) if share)
        tried.append((fullness, parts))
        if fullness >= 0.5:
            break
    return max(tried, key=lambda attempt: attempt[0])[1]


def _parts(items: Sequence[Any], groups: np.ndarray, shares: Sequence[float], power: float) -> list[np.ndarray]:
    least: dict[int, tuple[str, ...]] = {}
    for item, ends in zip(items, groups.tolist(), strict=True):
        content = content_of(item)
        for group in ends:
            least[group] = min(content, least.get(group, content))
    draws = np.array([draw("split", least[group]) for group in range(len(least))])
    part_of = np.searchsorted(np.cumsum(shares)[:-1], draws, side="right")
    sizes = np.bincount(groups.ravel()) / 2
    large = np.flatnonzero(sizes > max(_FEW_ITEMS, _SMALL * len(items)))
    large = large[np.lexsort((sizes[large], draws[large]))]
    part_of[large] = _first_fit(sizes[large].tolist(), [share**power for share in shares])

    first, second = part_of[groups].T
    parts = [np.flatnonzero((first == part) & (second == part)) for part in range(len(shares))]
    labels = [getattr(item, "label", None) for item in items]
    if (first == second).all() or None in labels:
        return parts

    def thinned(rows: np.ndarray) -> np.ndarray:
        shuffled = rows[np.argsort([draw("thin", content_of(items[row])) for row in rows], kind="stable")]
        return in_proportion(shuffled, np.array(labels))

    return list(map(thinned, parts))


def _first_fit(sizes: Sequence[float], shares: Sequence[float]) -> np.ndarray:
    """Returns a part for each of the sizes: the smallest that has room for half of it, or else the emptiest."""
    room, parts = np.array(shares) / sum(shares) * sum(sizes), []
    smallest_first = np.argsort(shares, kind="stable")
    for size in sizes:
        part = next((part for part in smallest_first if room[part] >= size / 2), np.argmax(room))
        room[part] -= size
        parts.append(part)
    return np.array(parts, np.int64)
