"""`predict` and `mine`."""

import sys
from dataclasses import asdict
from enum import StrEnum
from typing import Annotated

import typer

from corpora import reading
from corpora.documents import read_sentences
from corpora.options import Options
from corpora.pairs import as_unlabelled_pairs
from jobs.terminal.arguments import (
    Columns,
    Device,
    Encoding,
    File,
    IdColumn,
    Model,
    Sheet,
    Storage,
    TrustCode,
)
from jobs.terminal.output import noted_items, print_lines


class Form(StrEnum):
    jsonl = "jsonl"
    parmex = "parmex"


def predict(
    model: Model,
    file: File = "-",
    form: Annotated[Form, typer.Option("--format", help="parmex: the shared task's submission file.")] = Form.jsonl,
    device: Device = Device.cpu,
    storage: Storage = "runs",
    trust_code: TrustCode = False,
    columns: Columns = None,
    id_column: IdColumn = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
) -> None:
    """Say for each pair in a file whether it is a paraphrase. A large file's features are cached in the storage."""
    from jobs.tasks.paraphrase import inference

    options = Options(columns or (), id_column, sheet=sheet, encoding=encoding)
    pairs = noted_items(reading.read(file, options, as_unlabelled_pairs))
    answers = inference.predict(model, pairs, storage, device.value, trust_code=trust_code)
    if form is Form.parmex:
        sys.stdout.write(inference.submission(pairs, answers))
    else:
        print_lines({"id": pair.id, **asdict(answer)} for pair, answer in zip(pairs, answers, strict=True))


def mine(
    model: Model,
    file: File = "-",
    neighbours: Annotated[int, typer.Option(min=1, max=1000, help="Candidates for each sentence.")] = 5,
    encoder: Annotated[str | None, typer.Option(help="Finds the candidates. Default: the model's own.")] = None,
    device: Device = Device.cpu,
    storage: Storage = "runs",
    trust_code: TrustCode = False,
    columns: Columns = None,
    id_column: IdColumn = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
) -> None:
    """Find the paraphrase pairs among a list of sentences. A large list's features are cached in the storage."""
    from jobs.tasks.paraphrase import inference

    sentences = noted_items(read_sentences(file, Options(columns or (), id_column, sheet=sheet, encoding=encoding)))
    print_lines(inference.mine(model, sentences, neighbours, encoder, storage, device.value, trust_code=trust_code))
