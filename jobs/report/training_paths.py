"""What sets rows' times apart besides their methods: CUDA graphs, which rivals lack, and the precision of training."""

from collections.abc import Callable, Sequence

from jobs.report.provenance import precision_of
from jobs.results.results import Results
from jobs.store.records import TrialRecord

Column = Callable[[Sequence[TrialRecord]], str]  # gives the cell of a row's trials

GRAPHS, PRECISION = "CUDA graphs", "training precision"
GRAPHS_NOTE = "CUDA graphs shorten a training step on a GPU, so rows with and without them differ by more than method."


def path_columns(results: Results, records: Sequence[TrialRecord]) -> dict[str, Column]:
    """By heading, those that a table of these trials' times needs: none for fp32 on CPUs."""
    by_id = {record.trial.id: record for record in results.records if record.result}

    def trained(trials: Sequence[TrialRecord]) -> list[TrialRecord]:
        """An ensemble's time is that of its seeds."""
        return [by_id.get(own.id, record) for record in trials for own in record.trial.members or [record.trial]]

    def graphs(trials: Sequence[TrialRecord]) -> str:
        had = [record.metrics.get("forward_path") == "graphed" for record in trained(trials)]
        return "yes" if all(had) else f"{sum(had)} of {len(had)} trials" if any(had) else "no"

    def precisions(trials: Sequence[TrialRecord]) -> str:
        return ", ".join(sorted(set(filter(None, map(precision_of, trained(trials))))))

    columns: dict[str, Column] = {}
    if any(record.environment.device == "cuda" for record in trained(records)):
        columns[GRAPHS] = graphs
    if precisions(records) not in ("", "fp32"):
        columns[PRECISION] = precisions
    return columns


def path_label(row: str, trials: Sequence[TrialRecord], columns: dict[str, Column]) -> str:
    """For a legend, as a figure's own file has no caption."""
    parts = []
    if GRAPHS in columns:
        had = columns[GRAPHS](trials)
        parts.append({"yes": GRAPHS, "no": f"no {GRAPHS}"}.get(had, f"{GRAPHS} in {had}"))
    if PRECISION in columns and (precisions := columns[PRECISION](trials)):
        parts.append(precisions)
    return f"{row} ({', '.join(parts)})" if parts else row
