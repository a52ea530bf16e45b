"""What a run prints on stdout. Nothing is wrapped or cut, so that figures and paths survive a pipe."""

from collections.abc import Mapping, Sequence
from typing import Any

from jobs.report.remarks import remarks
from jobs.report.tables import Table, tables
from jobs.results import Entry, Experiment
from jobs.trials import Trial


def table_text(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(table.header, *table.rows, strict=True)]
    lines = [
        "  ".join(
            cell.ljust(width) if index < table.labels else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in (table.header, tuple("-" * width for width in widths), *table.rows)
    ]
    return "\n".join([table.title, *lines])


def summary_text(experiment: Experiment, entries: Sequence[Entry], results: Mapping[str, Any], mlflow: str) -> str:
    blocks = [table_text(table) for table in tables(experiment.task, entries)[:1]]
    blocks.append("\n".join(remarks(experiment, entries)))
    places = [
        f"Best on {dataset}: {best['model']}, by {best['chosen_on']}"
        + (f", without seeds {best['missing_seeds']}" if best["missing_seeds"] else "")
        + f"\n  {best['model_path'] or 'Its saved model was removed.'}"
        for dataset, best in results["best"].items()
    ]
    places += [f"Results: {experiment.folder / 'results.json'}", f"Report:  {experiment.folder / 'report.html'}"]
    blocks.append("\n".join([*places, f"MLflow:  {mlflow}"]))
    return "\n\n".join(filter(None, blocks))


def plan_text(experiment: Experiment, pending: Sequence[Trial]) -> str:
    ids = {trial.id for trial in pending}
    rows = tuple(
        (
            trial.id,
            trial.model,
            trial.dataset,
            str(trial.seed),
            "to run" if trial.id in ids else "done",
            _size(trial.disk),
        )
        for trial in experiment.trials
    )
    table = Table(f"Trials of {experiment.name}", ("id", "model", "dataset", "seed", "state", "disk"), rows, labels=5)
    total = f"{len(pending)} to run, {len(experiment.distinct_trials) - len(pending)} done."
    if pending:
        total += (
            f" Their models take about {_size(sum(trial.disk for trial in pending))} of disk in {experiment.storage}"
        )
        if experiment.task == "ordering":
            total += f", and a running trial's checkpoint up to {_size(4 * max(trial.disk for trial in pending))} more"
        total += "."
    return f"{table_text(table)}\n\n{total}"


def _size(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 1):.0f} MB"
