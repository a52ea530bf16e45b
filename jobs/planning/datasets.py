"""From a spec's data set to the splits that trials get."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path
from typing import Any

from corpora import Corpus, InputError
from corpora.corpus import Item
from corpora.options import Options
from corpora.reading import read, with_file_place
from corpora.splits import fingerprint, sample, shared, split
from corpora.table import Table
from jobs.planning.paths import find_files
from jobs.spec.schema import Dataset, Limit
from jobs.store.splits import Splits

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
    """Reads, splits and samples. With `needs_dev`, a tenth of train serves where the spec gives no dev."""
    notes: list[str] = []
    items: dict[str, tuple[Item, ...]] = {}
    entry_of: dict[str, dict[str, str]] = {}  # by part: the entry of the spec's list that each item's id is from
    for part, patterns in dataset.parts.items():
        what = f"The {part} split of {name}"
        items[part], entry_of[part] = _read_part(what, patterns, dataset, spec_folder, understand, notes)

    earlier = items.pop("pretrain", ())
    trained = "file" if "file" in items else "train"
    whole = len(items[trained])
    if "file" in items:
        items = dict(zip(_SPLITS, split(items["file"], (0.8, 0.1, 0.1)), strict=True))
    elif needs_dev and "dev" not in items:
        items["train"], items["dev"] = split(items["train"], (0.9, 0.1))
    for part in items:
        if not items[part]:
            raise InputError(
                f"The {part} split of {name} is empty: {whole} items are too few to split by content hash. "
                "Give more, or name train, dev and test files."
            )

    limits = limit.model_dump()
    items = {part: sample(items[part], limits[part] or len(items[part])) for part in _SPLITS if part in items}
    for first, second in combinations(items, 2):
        if count := shared(items[first], items[second]):
            notes.append(f"{count} of {len(items[second])} in {second} also occur in {first}")
    pretrain = None
    if earlier:
        earlier = sample(earlier, limit.pretrain or len(earlier))
        pretrain = Splits({"train": earlier}, {"train": fingerprint(earlier)}, ())
        for part in (part for part in items if part != "train"):
            if count := shared(earlier, items[part]):
                notes.append(f"{count} of {len(items[part])} in {part} also occur in pretrain")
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
    """The further test sets, each as a split of its own name. They are read and sampled as `test` is."""
    notes: list[str] = []
    items = {}
    for test, patterns in dataset.tests.items():
        found, _ = _read_part(f"The test set {test} of {name}", patterns, dataset, spec_folder, understand, notes)
        items[test] = sample(found, limit.test or len(found))
        for where, trained_on in training_sets.items():
            if count := shared(trained_on, items[test]):
                notes.append(f"{count} of {len(items[test])} in the test set {test} also occur in {where}")
    return Splits(items, {test: fingerprint(items[test]) for test in items}, tuple(notes))


def _read_part(
    what: str,
    patterns: Sequence[str],
    dataset: Dataset,
    spec_folder: Path,
    understand: Understand[Item],
    notes: list[str],
) -> tuple[tuple[Item, ...], dict[str, str]]:
    """The items and, if there are several patterns, the pattern of each id. Adds to `notes`."""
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
