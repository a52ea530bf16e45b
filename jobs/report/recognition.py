"""Recognises the papers' data by its content, from hashes of a few items that each task lists in a CSV file."""

import csv
import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import pyarrow as pa

from corpora import Document, Pair
from corpora.splits import sample
from corpora.values import Item
from jobs.results.results import Results

_KNOWN = 32  # marks of each kind that a known data set has
_PROBED = 16  # fewer, so that they are all known even if half of the data is gone


def published_data(results: Results, dataset: str, split: str, known: Path) -> str | None:
    """Which of a paper's data sets this is, by the spec or else by the split that the paper's figures are from."""
    if split not in results.datasets[dataset].sizes:
        return None
    if dataset not in results.published:
        texts = results.texts(dataset, split)
        results.published[dataset] = texts is not None and (recognise(texts, known) or False)
    return str(results.published[dataset]) if results.published[dataset] else None


def recognise(texts: pa.Table, known: Path) -> str | None:
    """The published data set that most of this stored split is from."""
    probes = _probes(texts, _PROBED)
    for name, marks in _known_marks(known).items():
        if any(2 * len(probe & marks) > len(probe) for probe in probes):
            return name
    return None


def marks_of(texts: pa.Table) -> list[str]:
    """What `known_data.csv` lists for a split."""
    return sorted(set.union(*_probes(texts, _KNOWN)))


def _probes(texts: pa.Table, count: int) -> list[set[str]]:
    if "sentences" in texts.column_names:
        return _chosen([Document("", tuple(own)) for own in texts["sentences"].to_pylist()], count)
    sides = zip(texts["text1"].to_pylist(), texts["text2"].to_pylist(), strict=True)
    return _chosen([Pair("", first, second, None) for first, second in sides], count)


def _chosen(items: Sequence[Item], count: int) -> list[set[str]]:
    """The lowest marks, which another tokenisation leaves alone, and those of the items that any `limit` keeps."""
    return [set(sorted(set(map(_mark, items)))[:count]), set(map(_mark, sample(items, count)))]


def _mark(item: Document | Pair) -> str:
    """Of the letters alone, so that case, spacing and sentence boundaries play no part."""
    text = "".join(item.sentences) if isinstance(item, Document) else item.text1 + item.text2
    return hashlib.sha256(re.sub("[^a-z]", "", text.lower()).encode()).hexdigest()[:12]


@cache
def _known_marks(known: Path) -> Mapping[str, set[str]]:
    marks: dict[str, set[str]] = defaultdict(set)
    with known.open(newline="") as file:
        for row in csv.DictReader(file):
            marks[row["dataset"]].update(row["marks"].split())
    return marks
