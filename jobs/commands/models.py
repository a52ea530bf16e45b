"""`order`, `score`, `predict` and `mine`."""

import sys
from dataclasses import asdict
from enum import StrEnum
from typing import Annotated

import typer

from corpora import Corpus, reading
from corpora.corpus import Item
from corpora.documents import as_documents, read_sentences
from corpora.options import Options
from corpora.pairs import as_unlabelled_pairs
from jobs.terminal.arguments import (
    Columns,
    Device,
    Encoding,
    File,
    IdColumn,
    Language,
    Model,
    Sheet,
    Storage,
    TextLayout,
)
from jobs.terminal.output import note, note_skipped, print_lines


class Form(StrEnum):
    jsonl = "jsonl"
    parmex = "parmex"


def order(
    model: Model,
    file: File = "-",
    device: Device = Device.cpu,
    storage: Storage = "runs",
    columns: Columns = None,
    id_column: IdColumn = None,
    layout: TextLayout = None,
    language: Language = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
) -> None:
    """Put each document's sentences in order, with a confidence."""
    from jobs.tasks.ordering import inference as use

    options = Options(columns or (), id_column, layout=layout, language=language, sheet=sheet, encoding=encoding)
    loaded = use.load(model, storage, device.value)
    print_lines(use.ordered(loaded, _items(reading.read(file, options, as_documents)), note))


def score(
    model: Model,
    file: File = "-",
    device: Device = Device.cpu,
    storage: Storage = "runs",
    columns: Columns = None,
    id_column: IdColumn = None,
    layout: TextLayout = None,
    language: Language = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
) -> None:
    """Rate each document's coherence as written, and point to the sentence most out of place."""
    from jobs.tasks.ordering import inference as use

    options = Options(columns or (), id_column, layout=layout, language=language, sheet=sheet, encoding=encoding)
    loaded = use.load(model, storage, device.value)
    print_lines(use.rated(loaded, _items(reading.read(file, options, as_documents)), note))


def predict(
    model: Model,
    file: File = "-",
    form: Annotated[Form, typer.Option("--format", help="parmex: the shared task's submission file.")] = Form.jsonl,
    device: Device = Device.cpu,
    storage: Storage = "runs",
    columns: Columns = None,
    id_column: IdColumn = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
) -> None:
    """Say for each pair in a file whether it is a paraphrase. A large file's features are cached in the storage."""
    from jobs.tasks.paraphrase import inference as use

    options = Options(columns or (), id_column, sheet=sheet, encoding=encoding)
    pairs = _items(reading.read(file, options, as_unlabelled_pairs))
    answers = use.predict(model, pairs, storage, device.value)
    if form is Form.parmex:
        sys.stdout.write(use.submission(pairs, answers))
    else:
        print_lines({"id": pair.id, **asdict(answer)} for pair, answer in zip(pairs, answers, strict=True))


def mine(
    model: Model,
    file: File = "-",
    neighbours: Annotated[int, typer.Option(min=1, max=1000, help="Candidates for each sentence.")] = 5,
    encoder: Annotated[str | None, typer.Option(help="Finds the candidates. Default: the model's own.")] = None,
    device: Device = Device.cpu,
    storage: Storage = "runs",
    columns: Columns = None,
    id_column: IdColumn = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
) -> None:
    """Find the paraphrase pairs among a list of sentences. A large list's features are cached in the storage."""
    from jobs.tasks.paraphrase import inference as use

    sentences = _items(read_sentences(file, Options(columns or (), id_column, sheet=sheet, encoding=encoding)))
    print_lines(use.mine(model, sentences, neighbours, encoder, storage, device.value))


def _items(corpus: Corpus[Item]) -> tuple[Item, ...]:
    note_skipped(corpus.skipped)
    for text in corpus.notes:
        note(text)
    return corpus.items
