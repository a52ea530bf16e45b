"""From a spec's data set to the splits that trials get."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from corpora import Corpus, InputError, Pair
from corpora.groups import Overlap
from corpora.options import Options
from corpora.reading import read, with_file_place
from corpora.splits import fingerprint, sample, split
from corpora.table import Table
from corpora.values import Item
from jobs.spec.paths import find_files
from jobs.spec.schema import Dataset, Limit
from jobs.store.tables import Splits

_SPLITS = ("train", "dev", "test")

Understand = Callable[[Table, Options], Corpus[Item]]
_already_read: list[dict[Any, Corpus[Any]]] = []


@contextmanager
def reading_once() -> Iterator[None]:
    """Within the block, a file that several variants name is read once, and they share its items."""
    _already_read.append({})
    try:
        yield
    finally:
        _already_read.pop()


def load_splits(
    name: str, dataset: Dataset, limit: Limit, spec_folder: Path, understand: Understand[Item], *, needs_dev: bool
) -> Splits[Item]:
    """Reads, splits and samples. With `needs_dev`, dev chooses the model, and is a tenth of train if none is given."""
    notes: list[str] = []
    items: dict[str, tuple[Item, ...]] = {}
    entry_of: dict[str, dict[str, str]] = {}  # by part: the entry of the spec's list that each item's id is from
    for part, patterns in dataset.parts.items():
        what = f"The {part} split of {name}"
        items[part], entry_of[part] = _read_part(what, patterns, dataset, spec_folder, understand, notes)

    trained = "file" if "file" in items else "train"
    if "file" in items:
        items |= _divided(name, items.pop("file"), {"train": 0.8, "dev": 0.1, "test": 0.1}, notes)
    elif needs_dev and "dev" not in items:
        items |= _divided(name, items["train"], {"train": 0.9, "dev": 0.1}, notes)
    held_out = [part for part in ("test", "dev") if part in items]
    barred = {part: held_out for part in ("train", "pretrain") if part in items}
    if needs_dev and "test" in items:
        barred["dev"] = ["test"]
    items |= _without_copies(name, items, barred, notes)

    limits = limit.model_dump()
    items = {part: sample(own, limits[part] or len(own)) for part, own in items.items()}
    earlier = items.get("pretrain")
    pretrain = Splits({"train": earlier}, {"train": fingerprint(earlier)}, ()) if earlier else None
    items = {part: items[part] for part in _SPLITS if part in items}
    sources = {
        part: dict(Counter(entries[item.id] for item in items[part]))
        for part in items
        if (entries := entry_of.get(part, entry_of[trained]))
    }
    weight_of = dict(zip(dataset.parts[trained], dataset.weights or (), strict=False))
    weights = tuple((count, weight_of.get(entry, 1.0)) for entry, count in sources.get("train", {}).items())
    if dataset.weights and not sources.get("train"):
        weights = ((len(items["train"]), dataset.weights[0]),)
    if all(weight == 1 for _, weight in weights):
        weights = ()
    return Splits(items, {part: fingerprint(items[part]) for part in items}, tuple(notes), sources, weights, pretrain)


def load_tests(
    name: str,
    dataset: Dataset,
    limit: Limit,
    spec_folder: Path,
    understand: Understand[Item],
    training_sets: Mapping[str, Sequence[Item]],
) -> Splits[Item]:
    """Returns the extra test sets, each as a split of its own name. They are read and sampled as `test` is.

    Adding one must train nothing, so here the test set gives up the items that it shares with the training data.
    """
    notes: list[str] = []
    lists, barred = dict(training_sets), {}
    titles = {test: f"the test set {test}" for test in dataset.tests}
    for test, patterns in dataset.tests.items():
        found, _ = _read_part(f"The test set {test} of {name}", patterns, dataset, spec_folder, understand, notes)
        # The report knows dev under another name by its fingerprint, and tests nothing on it.
        is_dev = sample(found, limit.test or len(found)) == training_sets.get("dev")
        lists[titles[test]] = found
        barred[titles[test]] = [other for other in training_sets if not (is_dev and other == "dev")]
    kept = _without_copies(name, lists, barred, notes)
    items = {test: sample(kept[title], limit.test or len(kept[title])) for test, title in titles.items()}
    return Splits(items, {test: fingerprint(items[test]) for test in items}, tuple(notes))


def _divided(
    name: str, items: Sequence[Item], shares: dict[str, float], notes: list[str]
) -> dict[str, tuple[Item, ...]]:
    parts = dict(zip(shares, split(items, list(shares.values())), strict=True))
    left_out = len(items) - sum(map(len, parts.values()))
    for part, own in parts.items():
        if not own:
            fault = "share too many sentences" if left_out else "are too few"
            raise InputError(
                f"The {part} split of {name} is empty: {len(items)} items {fault} to split by content. "
                "Give more, or name train, dev and test files."
            )
    if left_out:
        notes.append(
            f"left out {left_out} of {len(items)} pairs, so that no sentence is in two splits and each split keeps "
            "the share of paraphrases"
        )
    return parts


def _without_copies(
    name: str, lists: Mapping[str, Sequence[Item]], barred: Mapping[str, Sequence[str]], notes: list[str]
) -> dict[str, tuple[Item, ...]]:
    """Returns each list that `barred` names, without the items that stand in those it gives. Adds to `notes`."""
    if not any(barred.values()):
        return {}
    overlap, kept = Overlap(lists), {}
    for part, others in barred.items():
        stays = np.ones(len(lists[part]), bool)
        for other in others:
            copies = overlap.copies(part, of=other) & stays
            stays &= ~copies
            if not stays.any():
                raise InputError(
                    f"In the data set {name}, nothing is left of {part} without the items that also stand in {other}, "
                    "which would flatter the figures. Give each split its own items, or give one `file` to split."
                )
            if copies.any():
                notes.append(f"left out {copies.sum()} of {len(stays)} in {part}, as they also stand in {other}")
        kept[part] = tuple(compress(lists[part], stays))
        # Two documents may well share a sentence, but a pair's label may follow from those of its sentences' pairs.
        for other in others if isinstance(lists[part][0], Pair) else ():
            if count := overlap.with_a_sentence(other, of=part, among=stays):
                notes.append(f"{count} of {len(lists[other])} in {other} share a sentence with {part}")
    return kept


def _read_part(
    what: str,
    patterns: Sequence[str],
    dataset: Dataset,
    spec_folder: Path,
    understand: Understand[Item],
    notes: list[str],
) -> tuple[tuple[Item, ...], dict[str, str]]:
    """Returns the items and, if there are several patterns, the pattern of each id. Adds to `notes`."""
    files: dict[Path | str, str] = {}
    for pattern in patterns:
        for file in find_files(pattern, spec_folder):
            files.setdefault(file, pattern)
    items: list[Item] = []
    pattern_of: dict[str, str] = {}
    own_notes: list[str] = []
    for place, (file, pattern) in enumerate(files.items(), 1):
        corpus = _read(file, dataset.read or Options(), understand)
        own_notes += [f"{Path(file).name}: left out {count} ({reason})" for reason, count in corpus.skipped.items()]
        own_notes += corpus.notes
        own = with_file_place(corpus.items, place, len(files))
        items += own
        if len(patterns) > 1:
            pattern_of |= dict.fromkeys((item.id for item in own), pattern)
    if not items:
        raise InputError(f"{what} is empty ({'; '.join(own_notes) or next(iter(files))}).")
    notes += own_notes
    return tuple(items), pattern_of


def _read(file: Path | str, options: Options, understand: Understand[Item]) -> Corpus[Item]:
    known, key = _already_read[-1] if _already_read else {}, (file, repr(options), understand)
    if key not in known:
        known[key] = read(file, options, understand, may_be_empty=True)
    return known[key]
