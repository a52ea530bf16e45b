"""`run`, `report` and `ui`."""

import sys
from typing import Annotated

import typer

from corpora.errors import InputError
from jobs.terminal.arguments import Storage
from jobs.terminal.output import note
from jobs.terminal.printable import printable


def run(
    spec: Annotated[str, typer.Argument(help="A YAML file, or the name of a bundled spec.")],
    overrides: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Dotted spec keys.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the trials and their disk use; run none.")] = False,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Time a few steps, and print the run's time, cost and disk use as JSON.")
    ] = False,
) -> None:
    """Run the trials of an experiment that have no result yet, and report on all."""
    from jobs.registry import load_spec
    from jobs.spec.loading import find_spec

    if dry_run and estimate:
        raise InputError("Give either --dry-run or --estimate.")
    path = find_spec(spec)
    settings = load_spec(path, overrides or ())
    if estimate:
        from jobs.run.estimate import estimate as print_estimate

        print_estimate(settings, path.parent)
        return

    from jobs.run import driver as engine

    if ending := engine.run(settings, path.parent, dry_run=dry_run):
        sys.exit(int(ending))


def report(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="Experiments.")],
    storage: Storage = "runs",
) -> None:
    """Rebuild results.json, the report and MLflow from the storage. Several names give one report over all."""
    from jobs.run.publish import rebuild
    from jobs.store.location import Location

    print(printable(str(rebuild(Location.parse(storage), names, note))))


def ui(storage: Storage = "runs", port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Open MLflow on the storage."""
    from jobs.store.location import Location
    from jobs.tracking.store import Store
    from jobs.tracking.ui import serve

    serve(Store.of(Location.parse(storage)), port)
