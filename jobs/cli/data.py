"""`read` and `fetch`."""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from corpora import Corpus, public, reading
from corpora.documents import as_documents, read_sentences
from corpora.errors import InputError
from corpora.options import Options
from corpora.pairs import as_pairs
from corpora.public import PUBLIC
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
    mirror: Annotated[str | None, typer.Option(help="A server that has the same paths as the data's host.")] = None,
) -> None:
    """Download a public data set to where the bundled specs look for it, and print its files' paths."""
    from jobs.spec.schema import suggestion
    from jobs.terminal import Display

    spellings = {known.replace("-", ""): known for known in PUBLIC}
    name = spellings.get(name.lower().replace("-", ""), name)
    if name not in PUBLIC:
        raise InputError(f"There is no data set {name}. Choose from {', '.join(PUBLIC)}.{suggestion(name, PUBLIC)}")
    data = PUBLIC[name]
    if not data.files:
        raise InputError(f"{name} can't be downloaded. {data.credit} {data.terms}")
    note(f"{data.credit}\n{data.terms}")
    folder = to.expanduser() / name
    with Display() as display:
        verdicts = public.fetch(data, folder, mirror, lambda file, *count: display.count(f"bytes of {file}", *count))
        for file, verdict in verdicts.items():
            display.note(f"{file}: {verdict}")
    print("\n".join(str((folder / file).resolve()) for file in data.files))
