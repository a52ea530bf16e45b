"""`list`, `status` and `remove`."""

import sys
from typing import Annotated

import typer

from corpora.errors import InputError
from jobs.terminal.arguments import Storage
from jobs.terminal.output import note, print_lines
from jobs.terminal.printable import printable

_FORMAT = 1

Name = Annotated[str, typer.Argument(help="An experiment.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def list_experiments(storage: Storage = "runs", as_json: AsJson = False) -> None:
    """List the experiments in the storage, and where each stands."""
    from jobs.results.status import statuses
    from jobs.run.status_text import list_text
    from jobs.store.location import Location

    location = Location.parse(storage)
    found = statuses(location)
    if as_json:
        experiments = [own.as_json(with_trials=False) for own in found]
        print_lines([{"format": _FORMAT, "storage": str(location), "experiments": experiments}])
    elif found:
        print(printable(list_text(found)))
    if not found:
        note(f"The storage {location} has no experiments. Run one, or set --storage.")


def status(name: Name, storage: Storage = "runs", as_json: AsJson = False) -> None:
    """Show an experiment's trials, its progress and its time left."""
    from jobs.results.status import status_of
    from jobs.run.status_text import status_text
    from jobs.store.location import Location

    found = status_of(Location.parse(storage), name)
    if as_json:
        print_lines([found.as_json(with_trials=True)])
    else:
        print(printable(status_text(found)))


def remove(
    name: Name,
    storage: Storage = "runs",
    yes: Annotated[bool, typer.Option("--yes", help="Remove without asking.")] = False,
) -> None:
    """Remove an experiment, with the trials, inputs and MLflow runs that no other uses. It lists them and asks."""
    from jobs.run.removal_plan import plan_removal
    from jobs.run.remove import carry_out, removal_text
    from jobs.store.location import Location

    removal = plan_removal(Location.parse(storage), name)
    print(printable(removal_text(removal)), flush=True)
    if not yes and not (sys.stdin and sys.stdin.isatty()):
        raise InputError("Nothing is removed, as there is no terminal to ask on. Add --yes.")
    if not yes and not typer.confirm("Remove these for good?", err=True):
        note("Nothing is removed.")
        sys.exit(1)
    carry_out(removal)
    print(printable(f"Removed {removal.name}."))
