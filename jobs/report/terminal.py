"""What a run prints on stdout. Nothing is wrapped or cut, so that figures and paths survive a pipe."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from jobs.report.remarks import remarks
from jobs.report.seed_tables import headline
from jobs.report.table import Table
from jobs.report.visible import visible, visible_line
from jobs.search.final_spec import FINAL_SPEC
from jobs.spec.points import point_label
from jobs.store.experiment import Experiment
from jobs.store.trials import Entry, Trial


def table_text(table: Table) -> str:
    header, *rows = [tuple(visible_line(str(cell)) for cell in row) for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [
        "  ".join(
            cell.ljust(width) if index < table.labels else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in (header, tuple("-" * width for width in widths), *rows)
    ]
    return "\n".join([visible_line(table.title), *lines])


def summary_text(experiment: Experiment, entries: Sequence[Entry], results: Mapping[str, Any], mlflow: str) -> str:
    table = headline(experiment.task, entries)
    blocks = [table_text(table) if table else ""]
    blocks.append("\n".join(remarks(experiment, entries)))
    places = [
        f"Best on {dataset}: {best['model']}, by {best['chosen_on']}"
        + (f", without seeds {best['missing_seeds']}" if best["missing_seeds"] else "")
        + f"\n  {best['model_path'] or 'Its saved model was removed, or is damaged.'}"
        for dataset, best in results["best"].items()
    ]
    places += [f"Results: {experiment.folder / 'results.json'}", f"Report:  {experiment.folder / 'report.html'}"]
    if "search" in results and results["best"]:
        places.append(f"Final sweep: {experiment.folder / FINAL_SPEC}")
    blocks.append("\n".join([*places, f"MLflow:  {mlflow}"]))
    return visible("\n\n".join(filter(None, blocks)))


def plan_text(experiment: Experiment, pending: Sequence[Trial]) -> str:
    ids, search = {trial.id for trial in pending}, experiment.spec.get("search")
    states = {
        trial.id: "to run" if trial.id in ids else "pruned" if trial.pruned else "paused" if trial.stop else "done"
        for trial in experiment.trials
    }
    rows = tuple(
        (
            trial.id,
            trial.model,
            trial.dataset,
            *([point_label(trial.point)] if search else []),
            str(trial.seed),
            states[trial.id],
            _size(trial.disk),
        )
        for trial in experiment.trials
    )
    header = ("id", "model", "dataset", *(["point"] if search else []), "seed", "state", "disk")
    table = Table(f"Trials of {experiment.name}", header, rows, labels=len(header) - 1)
    counts = Counter(states.values())
    total = f"{len(pending)} to run, {counts['done']} done"
    total += "".join(f", {counts[state]} {state}" for state in ("paused", "pruned") if counts[state]) + "."
    if pending:
        total += (
            f" Their models take about {_size(sum(trial.disk for trial in pending))} of disk in {experiment.storage}"
        )
        if experiment.task == "ordering":
            total += f", and a running trial's checkpoint up to {_size(4 * max(trial.disk for trial in pending))} more"
        total += "."
    if search and search["points"] and pending:
        most = search["points"] * math.prod(len(experiment.spec[key]) for key in ("models", "datasets", "seeds"))
        total += f" Further points follow from these, up to {most} trials in all." * (most > len(experiment.trials))
    return f"{table_text(table)}\n\n{visible(total)}"


def _size(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 1):.0f} MB"
