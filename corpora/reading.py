"""One corpus from all the files that a user names."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from corpora.corpus import Corpus, Item
from corpora.errors import InputError
from corpora.forms import EmptyFile, read_table
from corpora.options import Layout, Options
from corpora.sources import files_of
from corpora.table import Table

_MOST_NOTES = 10


def read(
    source: str | Path,
    options: Options,
    understand: Callable[[Table, Options], Corpus[Item]],
    *,
    may_be_empty: bool = False,
    plain_layout: Layout | None = None,
) -> Corpus[Item]:
    files, clutter = files_of(source)
    items: list[Item] = []
    notes: list[str] = []
    forms, skipped = [], Counter({"file that is not data": clutter})
    for number, file in enumerate(files, 1):
        try:
            table = read_table(file, options, plain_layout)
            corpus = understand(table, options)
        except EmptyFile:
            if len(files) == 1:
                raise
            skipped["empty file"] += 1
            continue
        except MemoryError:
            raise InputError(f"{file.name}: does not fit into the memory, where files are read whole.") from None
        notes += [f"{Path(file.name).name}: {note}" for note in table.notes + corpus.notes]
        forms.append(corpus.form)
        skipped.update(corpus.skipped)
        if file.member and table.form == "text" and len(corpus.items) == 1:
            items.append(replace(corpus.items[0], id=file.member))
        else:  # each file counts its records from 1
            items += (
                corpus.items if len(files) == 1 else [replace(one, id=f"{number}:{one.id}") for one in corpus.items]
            )
    if not items and not may_be_empty:
        raise InputError(f"{files[0].name if len(files) == 1 else source}: every record is empty or has an empty text.")
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"and {len(notes) - _MOST_NOTES} more notes on other files"]
    return Corpus(tuple(items), "+".join(dict.fromkeys(forms)), dict(+skipped), tuple(notes))
