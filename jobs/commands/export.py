"""`export`."""

from typing import Annotated

import typer

from jobs.terminal.arguments import Model, Storage
from jobs.terminal.printable import printable


def export(
    model: Model,
    folder: Annotated[str, typer.Argument(help="A new or empty folder on this machine.")],
    storage: Storage = "runs",
    not_secret: Annotated[
        list[str] | None,
        typer.Option(metavar="PLACE", help="A place that export took for a secret and that holds none. Repeatable."),
    ] = None,
) -> None:
    """Write a model to a folder that needs no storage, with a model card, in the hub's layout."""
    from jobs.export.folder import export
    from jobs.store.location import Location

    print(printable(str(export(model, folder, Location.parse(storage), not_secret or ()))))
