"""`init`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from corpora.errors import InputError
from jobs.terminal.output import note


def init(
    bundled: Annotated[str, typer.Argument(help="The name of a bundled spec. Without one, lists them.")] = "",
) -> None:
    """Write a bundled spec, and the bundled data that it names, into the current folder."""
    from corpora.public import how_to_get
    from jobs.registry import load_spec

    spec = _bundled_spec(bundled)
    datasets = load_spec(spec).datasets.values()
    named = [name for own in datasets for files in (*own.parts.values(), *own.tests.values()) for name in files]
    data = [spec.parent / name for name in dict.fromkeys(named) if (spec.parent / name).is_file()]
    files = [spec, *(file for file in data if not _is_here(file))]
    if taken := [file.name for file in files if os.path.lexists(file.name)]:
        raise InputError(f"This folder already has {' and '.join(taken)}, and init overwrites nothing. Use another.")
    _copy_here(files)
    print(*(file.name for file in files), sep="\n")
    if advice := "".join(dict.fromkeys(map(how_to_get, named))):
        note(f"Its data is not bundled.{advice}")
    note(f"Edit it, and start it with: sentlab run {spec.name}")


def _bundled_spec(name: str) -> Path:
    from jobs.spec.loading import BUNDLED
    from jobs.spec.schema import suggestion

    specs = {file.stem: file for file in sorted(BUNDLED.glob("*.yaml"))}
    if name not in specs:
        problem = f"There is no bundled spec {name}.{suggestion(name, specs)}" if name else "Name a bundled spec."
        raise InputError(f"{problem} Choose from {', '.join(specs)}.")
    return specs[name]


def _is_here(file: Path) -> bool:
    here = Path(file.name)
    return here.is_file() and here.read_bytes() == file.read_bytes()


def _copy_here(files: Sequence[Path]) -> None:
    """All or none, so that the command can be given again."""
    written = []
    try:
        for file in files:
            with Path(file.name).open("xb") as copy:
                written.append(Path(file.name))
                copy.write(file.read_bytes())
    except BaseException:
        for path in written:
            path.unlink()
        raise
