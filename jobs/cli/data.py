"""`read` and `fetch`."""

from dataclasses import asdict
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from corpora import Corpus, reading
from corpora.documents import as_documents, read_sentences
from corpora.errors import InputError
from corpora.options import Options
from corpora.pairs import as_pairs
from corpora.public import HOST, PUBLIC
from jobs.arguments import File, reading_options
from jobs.terminal import note, note_skipped, print_lines


class Kind(StrEnum):
    documents = "documents"
    pairs = "pairs"
    sentences = "sentences"


@reading_options()
def read(
    kind: Annotated[Kind, typer.Option("--as", help="What the file holds.")], file: File = "-", *, options: Options
) -> None:
    """Print what was understood of a data file, a JSON line each."""
    corpus: Corpus[Any]
    if kind is Kind.sentences:
        corpus = read_sentences(file, options)
        print_lines([{"id": item.id, "text": item.sentences[0]} for item in corpus.items])
    else:
        corpus = reading.read(file, options, as_pairs if kind is Kind.pairs else as_documents)
        print_lines([asdict(item) for item in corpus.items])
    note(f"{len(corpus.items)} {kind}, read as {corpus.form}")
    note_skipped(corpus.skipped)
    for text in corpus.notes:
        note(text)


def fetch(
    name: Annotated[str, typer.Argument(help=f"One of {', '.join(PUBLIC)}.")],
    to: Annotated[Path, typer.Option(envvar="SENTLAB_DATA", help="The folder to put NAME/ in.")] = Path(),
    mirror: Annotated[str, typer.Option(help="A server that has the same paths.")] = HOST,
) -> None:
    """Download a public data set to where the bundled specs look for it, and print its files' paths."""
    from corpora.public import download, is_present
    from jobs.spec.schema import suggestion
    from jobs.terminal import Display

    name = name.lower().replace("-", "")
    if name not in PUBLIC:
        raise InputError(f"There is no data set {name}. Choose from {', '.join(PUBLIC)}.{suggestion(name, PUBLIC)}")
    data = PUBLIC[name]
    if not data.files:
        raise InputError(f"{name} can't be downloaded. {data.credit} {data.terms}")
    note(f"{data.credit}\n{data.terms}")
    folder = to.expanduser() / name
    with Display() as display:
        for file, sha256 in data.files.items():
            if not is_present(folder / file, sha256):
                url = f"{mirror.rstrip('/')}/{data.folder}/{file}"
                download(url, folder / file, sha256, partial(display.count, f"bytes of {file}"))
            display.note(f"{file}: " + ("checksum verified" if sha256 else "not verified, as we know no checksum"))
    print("\n".join(str((folder / file).resolve()) for file in data.files))
