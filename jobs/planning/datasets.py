"""From a spec's data set to the splits that trials get."""

from collections.abc import Callable, Sequence
from itertools import combinations
from pathlib import Path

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


def load_splits(
    name: str,
    dataset: Dataset,
    limit: Limit,
    spec_folder: Path,
    understand: Callable[[Table, Options], Corpus[Item]],
    *,
    needs_dev: bool,
) -> Splits[Item]:
    """Reads, splits and samples. With `needs_dev`, a tenth of train serves where the spec gives no dev."""
    notes: list[str] = []
    items: dict[str, tuple[Item, ...]] = {}
    for part, patterns in dataset.parts.items():
        files = list(dict.fromkeys(file for pattern in patterns for file in find_files(pattern, spec_folder)))
        items[part], skipped = _read_all(files, dataset.read or Options(), understand)
        notes += skipped
        if not items[part]:
            raise InputError(f"The {part} split of {name} is empty ({'; '.join(skipped) or files[0]}).")

    whole = len(items.get("file") or items["train"])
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
    return Splits(items, {part: fingerprint(items[part]) for part in items}, tuple(notes))


def _read_all(
    files: Sequence[Path | str], options: Options, understand: Callable[[Table, Options], Corpus[Item]]
) -> tuple[tuple[Item, ...], list[str]]:
    items: list[Item] = []
    notes = []
    for number, file in enumerate(files, 1):
        corpus = read(file, options, understand, may_be_empty=True)
        notes += [f"{Path(file).name}: left out {count} ({reason})" for reason, count in corpus.skipped.items()]
        notes += corpus.notes
        items += with_file_place(corpus.items, number, len(files))
    return tuple(items), notes
