"""Words what a run prints on stdout. Nothing is wrapped or cut, so that numbers and paths survive a pipe."""

import math
from collections import Counter
from collections.abc import Sequence

from jobs.cluster.resources import Budget
from jobs.report.metric_tables import summary_tables
from jobs.report.remarks import remarks
from jobs.report.table import Table, plain_text, visible
from jobs.results.best import best_by_dataset, untested, winners
from jobs.results.files import FINAL_SPEC
from jobs.results.results import Results
from jobs.spec.search import point_label
from jobs.store.experiment import RESULTS, Experiment
from jobs.store.records import TrialRecord
from jobs.store.trials import Trial, head_start


def summary_text(experiment: Experiment, records: Sequence[TrialRecord], mlflow: str) -> str:
    places = []
    for dataset, best in best_by_dataset(experiment, records).items():
        without = f", without seeds {best.missing_seeds}" if best.missing_seeds else ""
        row = f"{best.model} / {best.variant}" if best.variant else best.model
        row += head_start([record.trial for record in records if record.trial.id == best.trial][:1])
        places.append(f"Best on {dataset}: {row}, by {best.chosen_on}{without}")
        places.append(f"  {best.model_path or 'Its saved model was removed, or is damaged.'}")
    places += [f"Results: {experiment.folder / RESULTS}", f"Report:  {experiment.folder / 'report.html'}"]
    if experiment.has_search and winners(records):
        places.append(f"Final sweep: {experiment.folder / FINAL_SPEC}")
    places.append(f"MLflow:  {mlflow}")
    tables = map(plain_text, summary_tables(Results([(experiment, records)])))
    blocks = [*tables, "\n".join(remarks(experiment, records)), "\n".join(places)]
    return visible("\n\n".join(filter(None, blocks)))


def budget_text(budget: Budget, limit: str) -> str:
    cost = f", at a cost of {budget.money:.4g}" if budget.price else ""
    return (
        f"The budget stopped this run: {limit} is reached. It took {budget.hours:.3g} hours{cost}. "
        "Run the same command to go on; each command has the whole budget anew."
    )


def plan_text(experiment: Experiment, pending: Sequence[Trial], checkpoint_size: int) -> str:
    ids = {trial.id for trial in pending}
    states = {trial.id: "to run" if trial.id in ids else _state(trial) for trial in experiment.trials}
    rows = tuple(
        (
            own.id,
            own.model + head_start([own]),
            own.variant or "",
            own.dataset,
            point_label(own.point),
            "" if own.is_answers else "all" if own.seed is None else str(own.seed),
            states[own.id],
            _size(own.disk),
        )
        for own in experiment.trials
    )
    header = ("id", "model", "variant", "dataset", "point", "seed", "state", "disk")
    table = Table(f"Trials of {experiment.name}", header, rows, labels=7).without_empty_columns()

    counts = Counter(states.values())
    total = f"{len(pending)} to run, {counts['done']} done"
    total += "".join(f", {counts[state]} {state}" for state in ("paused", "pruned") if counts[state]) + "."
    if pending:
        pretrainings = experiment.pretrainings(pending)
        if count := len(pretrainings):
            total += f" Pretraining comes first, {count} {'time' if count == 1 else 'times'}."
        sizes = [trial.disk for trial in [*pretrainings, *pending]]
        total += f" Their models take about {_size(sum(sizes))} of disk in {experiment.storage}"
        if checkpoint_size and (trained := [trial.disk for trial in pending if not trial.members]):
            total += f", and a running trial's checkpoint up to {_size(checkpoint_size * max(trained))} more"
        total += "."
    most = sum(map(_most_trials, experiment.parts().values()))
    if pending and most > len(experiment.trials):
        total += f" Further points follow from these, up to {most} trials in all."
    if wanted := untested(experiment.records()):
        total += f" {len(wanted)} scorings of finished models on extra test sets are to do."
    return f"{plain_text(table)}\n\n{visible(total)}"


def _most_trials(part: Experiment) -> int:
    if not part.search.get("points"):
        return len(part.trials)
    return int(part.search["points"]) * math.prod(len(part.spec[key]) for key in ("models", "datasets", "seeds"))


def _state(trial: Trial) -> str:
    if trial.pruned:
        return "pruned"
    return "paused" if trial.stop else "done"


def _size(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 1):.0f} MB"
