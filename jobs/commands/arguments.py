"""The arguments that several commands take."""

from enum import StrEnum
from typing import Annotated

import typer

from corpora.options import Layout


class Device(StrEnum):
    cpu = "cpu"
    cuda = "cuda"


Storage = Annotated[str, typer.Option(envvar="SENTLAB_STORAGE", help="A folder, or an s3:// or gs:// URI.")]
Model = Annotated[str, typer.Argument(help="A saved model's folder or URI, or an experiment's name for its best.")]
File = Annotated[str, typer.Argument(help="A file, folder, glob or hf:// address; - is standard input.")]

Columns = Annotated[list[str] | None, typer.Option("--column", help="A column of text, by name or number. Repeatable.")]
IdColumn = Annotated[str | None, typer.Option(help="The column of ids.")]
LabelColumn = Annotated[str | None, typer.Option(help="The column of labels or scores.")]
Threshold = Annotated[float | None, typer.Option(help="The lowest graded score that is a paraphrase.")]
TextLayout = Annotated[Layout | None, typer.Option(help="What the lines of plain text are.")]
Language = Annotated[str | None, typer.Option(help="Of running text, such as de. Default: en or es, by its words.")]
Sheet = Annotated[str | None, typer.Option(help="The sheet of a workbook that has several.")]
