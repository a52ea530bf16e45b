"""The commands. Each imports what it needs when it runs, so that help and spec errors come at once."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from corpora.errors import InputError
from corpora.options import Options
from jobs.arguments import (
    Device,
    File,
    Model,
    Storage,
    TrustCode,
    reading_options,
)
from jobs.terminal import note, print_lines, printable

if TYPE_CHECKING:
    from jobs.store.location import Location

_LIST_FORMAT = 1

Name = Annotated[str, typer.Argument(help="An experiment.")]
SpecName = Annotated[str, typer.Argument(help="A YAML file, or the name of a bundled spec.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Dotted spec keys.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def _location(storage: str) -> "Location":
    from jobs.store.location import Location

    return Location.parse(storage)


def run(
    spec: SpecName,
    overrides: Overrides = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the trials and their disk use; run none.")] = False,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Time a few steps, and print the run's time, cost and disk use as JSON.")
    ] = False,
    download: Annotated[bool, typer.Option("--download", help="Fetch every model that it needs; run nothing.")] = False,
) -> None:
    """Run the trials of an experiment that have no result yet, and report on all."""
    from jobs.registry import load_spec
    from jobs.spec.loading import find_spec

    if dry_run and estimate:
        raise InputError("Give either --dry-run or --estimate.")
    if download and (dry_run or estimate):
        raise InputError("Give --download without --dry-run and --estimate.")
    path = find_spec(spec)
    settings = load_spec(path, overrides or ())
    if download:
        from jobs.run.download import download_models

        download_models(settings, path.parent)
        return
    if estimate:
        from jobs.run.estimate import estimate as print_estimate

        print_estimate(settings, path.parent)
        return

    from jobs.run import driver

    if ending := driver.run(settings, path.parent, dry_run=dry_run):
        sys.exit(int(ending))


def items(spec: SpecName, overrides: Overrides = None) -> None:
    """Print the test items as a model sees them, with no gold, as JSON lines. Their answers go under `answers`."""
    from jobs.plan.answers import items_to_answer
    from jobs.registry import load_spec
    from jobs.spec.loading import find_spec

    path = find_spec(spec)
    print_lines(items_to_answer(load_spec(path, overrides or ()), path.parent))


def report(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="Experiments.")],
    storage: Storage = "runs",
) -> None:
    """Rebuild results.json, the report and MLflow from the storage. Several names give one report over all."""
    from jobs.run.publish import rebuild

    print(printable(str(rebuild(_location(storage), names, note))))


def ui(storage: Storage = "runs", port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Open MLflow on the storage."""
    from jobs.tracking.backend import TrackingBackend
    from jobs.tracking.ui import serve

    serve(TrackingBackend.of(_location(storage)), port)


def list_experiments(storage: Storage = "runs", as_json: AsJson = False) -> None:
    """List the experiments in the storage, and where each stands."""
    from jobs.results.status import list_text, statuses

    location = _location(storage)
    found = statuses(location)
    if as_json:
        experiments = [own.as_json(with_trials=False) for own in found]
        print_lines([{"format": _LIST_FORMAT, "storage": str(location), "experiments": experiments}])
    elif found:
        print(printable(list_text(found)))
    if not found:
        note(f"The storage {location} has no experiments. Run one, or set --storage.")


def status(name: Name, storage: Storage = "runs", as_json: AsJson = False) -> None:
    """Show an experiment's trials, its progress and its time left."""
    from jobs.results.status import status_of, status_text

    found = status_of(_location(storage), name)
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
    from jobs.run.remove import carry_out, plan_removal, removal_text

    removal = plan_removal(_location(storage), name)
    print(printable(removal_text(removal)), flush=True)
    if not yes and not (sys.stdin and sys.stdin.isatty()):
        raise InputError("Nothing is removed, as there is no terminal to ask on. Add --yes.")
    if not yes and not typer.confirm("Remove these for good?", err=True):
        note("Nothing is removed.")
        sys.exit(1)
    carry_out(removal)
    print(printable(f"Removed {removal.name}."))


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
    """Copies all of the files or none, so that the command can be given again."""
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


@reading_options()
def evaluate(
    model: Model,
    file: File = "-",
    device: Device = Device.cpu,
    storage: Storage = "runs",
    trust_code: TrustCode = False,
    *,
    options: Options,
) -> None:
    """Print a model's metrics on a file as one JSON object, with the keys of a trial's `test`."""
    from jobs.run.evaluate import MetricsFailed, evaluate

    try:
        print_lines([evaluate(model, file, options, _location(storage), device.value, trust_code=trust_code)])
    except MetricsFailed as error:
        print_lines([error.metrics])
        raise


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
    from jobs.models.export import export

    print(printable(str(export(model, folder, _location(storage), not_secret or ()))))


def bundle(
    name: Name,
    folder: Annotated[Path, typer.Argument(help="A new or empty folder on this machine.")],
    storage: Storage = "runs",
    with_data: Annotated[bool, typer.Option("--with-data", help="Add the data, answers and local models.")] = False,
) -> None:
    """Write what reruns an experiment elsewhere: its spec, code, versions, hashes, results and tables."""
    from jobs.run.bundle import write_bundle

    write_bundle(_location(storage), name, folder.expanduser().resolve(), with_data=with_data, note=note)
    print(printable(str(folder)))


def verify(
    folder: Annotated[Path, typer.Argument(help="A folder that `bundle` wrote.")],
    overrides: Overrides = None,
    tolerance: Annotated[float, typer.Option(min=0, help="Relative to a metric, and absolute below 1.")] = 0.01,
    trust_code: Annotated[bool, typer.Option("--trust-code", help="Run the code that the bundle names.")] = False,
    storage: Annotated[str | None, typer.Option(help="A new storage to keep, in place of a temporary one.")] = None,
) -> None:
    """Run a bundle again in a fresh storage, and compare every metric."""
    from jobs.run.verify import verify

    verify(folder.expanduser().resolve(), overrides or (), storage, tolerance, trust_code=trust_code)


def doctor(storage: Storage = "runs", as_json: AsJson = False) -> None:
    """Check this machine or cluster: driver, GPUs, storage, MLflow, the hub, and the training step."""
    from jobs.cli.doctor import examine

    diagnosis = examine(_location(storage))
    print(json.dumps(diagnosis.as_json()) if as_json else printable(diagnosis.as_text()))
    if not diagnosis.is_healthy:
        sys.exit(1)
