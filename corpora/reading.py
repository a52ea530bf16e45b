"""One corpus from all the files that a user names."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from corpora.columns import with_paths
from corpora.errors import InputError
from corpora.formats import EmptyFile, read_table
from corpora.options import Layout, Options
from corpora.sources import files_of
from corpora.table import Table
from corpora.values import Corpus, Item

_MOST_NOTES = 10


def read(
    source: str | Path,
    options: Options,
    understand: Callable[[Table, Options], Corpus[Item]],
    *,
    may_be_empty: bool = False,
    plain_layout: Layout | None = None,
    empty_text_file: Callable[[str], Item] | None = None,
) -> Corpus[Item]:
    """Returns the items that `understand` makes of each file's table.

    In a folder of plain texts a file is a record, so `empty_text_file` may make an item of an empty one's name.
    """
    files, clutter = files_of(source)
    items: list[Item] = []
    notes: list[str] = []
    empty_members: list[tuple[int, str]] = []  # each with the number of items before it
    formats, skipped = [], Counter({"file that is not data": clutter})
    for place, file in enumerate(files, 1):
        try:
            table = read_table(file, options, plain_layout)
            corpus = understand(with_paths(table, options.names), options)
        except EmptyFile:
            if len(files) == 1:
                raise
            skipped["empty file"] += 1
            if file.member:
                empty_members.append((len(items), file.member))
            continue
        except MemoryError:
            raise InputError(f"{file.name}: does not fit into the memory, where files are read whole.") from None
        notes += [f"{Path(file.name).name}: {note}" for note in table.notes + corpus.notes]
        formats.append(corpus.form)
        skipped.update(corpus.skipped)
        if file.member and table.format == "text" and len(corpus.items) == 1:
            items.append(replace(corpus.items[0], id=file.member))
        else:
            items += with_file_place(corpus.items, place, len(files))
    if empty_text_file and set(formats) == {"text"}:
        for before, name in reversed(empty_members):
            items.insert(before, empty_text_file(name))
        skipped["empty file"] -= len(empty_members)
    if not items and not may_be_empty:
        raise InputError(f"{files[0].name if len(files) == 1 else source}: every record is empty or has an empty text.")
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"and {len(notes) - _MOST_NOTES} more notes on other files"]
    return Corpus(tuple(items), "+".join(dict.fromkeys(formats)), dict(+skipped), tuple(notes))


def with_file_place(items: Sequence[Item], place: int, file_count: int) -> Sequence[Item]:
    """Keeps the ids of several files apart by a file's place, from 1, as its name must not reach a trial's id."""
    return items if file_count == 1 else [replace(item, id=f"{place}:{item.id}") for item in items]
