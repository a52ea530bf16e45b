"""`read` and `fetch`."""

from dataclasses import asdict
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from corpora import reading
from corpora.documents import as_documents, read_sentences
from corpora.errors import InputError
from corpora.options import Options
from corpora.pairs import as_pairs
from corpora.public import HOST, PUBLIC
from jobs.terminal.arguments import (
    Columns,
    Encoding,
    File,
    IdColumn,
    LabelColumn,
    LabelNames,
    Language,
    Sheet,
    TextLayout,
    Threshold,
    label_map_of,
)
from jobs.terminal.output import note, note_skipped, print_lines


class Kind(StrEnum):
    documents = "documents"
    pairs = "pairs"
    sentences = "sentences"


def read(
    kind: Annotated[Kind, typer.Option("--as", help="What the file holds.")],
    file: File = "-",
    columns: Columns = None,
    id_column: IdColumn = None,
    label_column: LabelColumn = None,
    threshold: Threshold = None,
    layout: TextLayout = None,
    language: Language = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    label_map: LabelNames = None,
) -> None:
    """Print what was understood of a data file, a JSON line each."""
    options = Options(
        columns or (), id_column, label_column, threshold, layout, language, sheet, encoding, label_map_of(label_map)
    )
    if kind is Kind.sentences:
        sentences = read_sentences(file, options)
        records = [{"id": item.id, "text": item.sentences[0]} for item in sentences.items]
        form, skipped, notes = sentences.form, sentences.skipped, sentences.notes
    else:
        corpus = (
            reading.read(file, options, as_pairs) if kind is Kind.pairs else reading.read(file, options, as_documents)
        )
        records = [asdict(item) for item in corpus.items]
        form, skipped, notes = corpus.form, corpus.skipped, corpus.notes
    print_lines(records)
    note(f"{len(records)} {kind}, read as {form}")
    note_skipped(skipped)
    for text in notes:
        note(text)


def fetch(
    name: Annotated[str, typer.Argument(help=f"One of {', '.join(PUBLIC)}.")],
    to: Annotated[Path, typer.Option(envvar="SENTLAB_DATA", help="The folder to put NAME/ in.")] = Path(),
    mirror: Annotated[str, typer.Option(help="A server that has the same paths.")] = HOST,
) -> None:
    """Download a public data set to where the bundled specs look for it, and print its files' paths."""
    from corpora.download import download, is_present
    from jobs.spec.messages import suggestion
    from jobs.terminal.display import Display

    name = name.lower().replace("-", "")
    if name not in PUBLIC:
        raise InputError(f"There is no data set {name}. Choose from {', '.join(PUBLIC)}.{suggestion(name, PUBLIC)}")
    data = PUBLIC[name]
    if not data.files:
        raise InputError(f"{name} can't be downloaded. {data.credit} {data.terms}")
    note(f"{data.credit}\n{data.terms}")
    with Display() as display:
        for file, sha256 in data.files.items():
            target = to.expanduser() / name / file
            if not is_present(target, sha256):
                download(
                    f"{mirror.rstrip('/')}/{data.folder}/{file}",
                    target,
                    sha256,
                    partial(display.count, f"bytes of {file}"),
                )
            display.note(f"{file}: " + ("checksum verified" if sha256 else "not verified, as we know no checksum"))
    print("\n".join(str((to.expanduser() / name / file).resolve()) for file in data.files))
