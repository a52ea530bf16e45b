"""What a user can say about a file where its content leaves doubt."""

import codecs
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, get_args

from corpora.errors import InputError

Layout = Literal["paragraphs", "lines", "sentences"]
Column = str | int  # a name, a dotted path, or a number from 1
LabelMap = Mapping[str | int, int | None]  # a file's label → 1, 0, or None for no label


@dataclass(frozen=True)
class Options:
    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

    columns: Sequence[Column] = ()  # of the texts, in order
    id_column: Column | None = None
    label_column: Column | None = None
    threshold: float | None = None  # a score this high or higher is a paraphrase
    layout: Layout | None = None  # of plain text
    language: str | None = None  # of running text; None: detected
    sheet: str | None = None  # of a workbook
    encoding: str | None = None  # None: detected
    label_map: LabelMap | None = None
    header: bool | None = None  # whether the first row names the columns; None: told from the rows

    def __post_init__(self) -> None:
        if isinstance(self.columns, str | int):
            object.__setattr__(self, "columns", (self.columns,))
        if self.layout not in (None, *get_args(Layout)):
            raise InputError(f"layout must be one of {', '.join(get_args(Layout))}, not {self.layout!r}.")
        if self.header and self.layout:
            raise InputError("A header belongs to a table, and a layout to plain text. Give only one of the two.")
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise InputError(f"threshold must be a finite number, not {self.threshold}.")
        if self.language is not None and not (self.language.isalpha() and len(self.language) in (2, 3)):
            raise InputError(f"language must be an ISO 639 code such as en or es, not {self.language!r}.")
        if self.encoding is not None:
            object.__setattr__(self, "encoding", _codec_name(self.encoding))
        for name, label in (self.label_map or {}).items():
            if label not in (0, 1, None):
                raise InputError(f"label_map must give each label 1, 0 or null, but gives {name!r} {label!r}.")

    def refuse(self, kind: str, *names: str) -> None:
        if given := [name for name in names if getattr(self, name) is not None]:
            raise InputError(f"{option(given[0])} does not apply to {kind}.")

    @property
    def names(self) -> list[str]:
        """Returns the columns that are given by name, which the file's header must therefore have."""
        given = (*self.columns, self.id_column, self.label_column)
        return [column for column in given if isinstance(column, str) and not column.isdecimal()]


def _codec_name(encoding: str) -> str:
    try:
        "a".encode(encoding)  # some codecs, such as hex, are not for text
    except (LookupError, ValueError):
        raise InputError(
            f"encoding must be a name such as utf-8, cp1252, mac_roman or cp850, not {encoding!r}."
        ) from None
    return codecs.lookup(encoding).name


def option(name: str) -> str:
    """Returns an option's name for a message, as it is spelt on the command line and in a spec."""
    if name == "no_header":
        return "--no-header (in a spec, the data set's read.header: false)"
    flag = "column" if name == "columns" else name.replace("_", "-")
    return f"--{flag} (in a spec, the data set's read.{name})"
