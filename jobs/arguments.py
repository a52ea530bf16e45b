"""The arguments that several commands take."""

import re
from collections.abc import Callable, Collection
from enum import StrEnum
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer

from corpora.errors import InputError
from corpora.options import LabelMap, Layout, Options


class Device(StrEnum):
    cpu = "cpu"
    cuda = "cuda"


class Precision(StrEnum):
    auto = "auto"
    fp32 = "fp32"


Storage = Annotated[str, typer.Option(envvar="SENTLAB_STORAGE", help="A folder, or an s3:// or gs:// URI.")]
Model = Annotated[str, typer.Argument(help="A model's folder, URI or hub id, or an experiment's name for its best.")]
File = Annotated[str, typer.Argument(help="A file, folder, glob or hf:// address; - is standard input.")]
PrecisionOption = Annotated[Precision, typer.Option(help="auto may take half precision or int8, and says so.")]
TrustCode = Annotated[bool, typer.Option("--trust-code", help="Run the code that came with the model.")]

Columns = Annotated[list[str] | None, typer.Option("--column", help="A text's name, a.b path or number. Repeatable.")]
IdColumn = Annotated[str | None, typer.Option(help="The column of ids.")]
LabelColumn = Annotated[str | None, typer.Option(help="The column of labels or scores, by name, a.b path or number.")]
Threshold = Annotated[float | None, typer.Option(help="The lowest graded score that is a paraphrase.")]
TextLayout = Annotated[Layout | None, typer.Option(help="What the lines of plain text are.")]
Language = Annotated[str | None, typer.Option(help="Of running text, such as de. Default: detected.")]
Sheet = Annotated[str | None, typer.Option(help="The sheet of a workbook that has several.")]
Encoding = Annotated[str | None, typer.Option(help="Such as mac_roman or cp850. Default: detected.")]
Header = Annotated[bool | None, typer.Option("--header/--no-header", help="Whether the first row names the columns.")]
LabelNames = Annotated[
    list[str] | None, typer.Option("--label-map", help="NAME=1, NAME=0 or NAME=null, for each label. Repeatable.")
]

_LABELS = {"1": 1, "0": 0, "null": None}


def label_map_of(entries: list[str] | None) -> LabelMap | None:
    label_map: dict[str | int, int | None] = {}
    for entry in entries or ():
        name, _, label = (part.strip() for part in entry.rpartition("="))
        if not name or label not in _LABELS or re.search(r"=(1|0|null)\s*[,; ]", name):
            raise InputError(f"Each --label-map takes one NAME=1, NAME=0 or NAME=null, not {entry!r}.")
        if label_map.setdefault(name, _LABELS[label]) != _LABELS[label]:
            raise InputError(f"--label-map gives {name!r} two different labels.")
    return label_map or None


# By the fields of Options, in the order of the help.
_READING = {
    "columns": Columns,
    "id_column": IdColumn,
    "label_column": LabelColumn,
    "threshold": Threshold,
    "layout": TextLayout,
    "language": Language,
    "sheet": Sheet,
    "encoding": Encoding,
    "header": Header,
    "label_map": LabelNames,
}
LABEL_OPTIONS = ("label_column", "threshold", "label_map")

Command = Callable[..., None]


def reading_options(without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Returns a decorator that gives a command the reading options, which it gets as one `options: Options`."""
    names = [name for name in _READING if name not in without]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def call(**given: Any) -> None:
            reading = {name: given.pop(name) for name in names}
            reading |= {"columns": reading["columns"] or (), "label_map": label_map_of(reading.get("label_map"))}
            command(**given, options=Options(**reading))

        own = [parameter for parameter in signature(command).parameters.values() if parameter.name != "options"]
        added = [Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=_READING[name]) for name in names]
        call.__signature__ = Signature([*own, *added])  # type: ignore[attr-defined]
        return call

    return decorate
