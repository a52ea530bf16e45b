"""Finds the texts that are copies or near copies of each other, in time that grows with their number alone."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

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
