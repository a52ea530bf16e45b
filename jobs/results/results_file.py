"""results.json, which gathers what an experiment's trials came to."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from jobs.registry import task_named
from jobs.report.sources import source_figures
from jobs.results import standings
from jobs.results.best import best_by_dataset
from jobs.store.experiment import RESULTS, Experiment
from jobs.store.records import TrialRecord
from jobs.store.references import add_to_history, best_models, last_best_models

_FORMAT = 1


def save_results(experiment: Experiment, records: Sequence[TrialRecord]) -> dict[str, Any]:
    reporter = task_named(experiment.task).reporter()

    def listed(record: TrialRecord) -> dict[str, Any]:
        sources = source_figures(record, experiment.datasets[record.trial.dataset], reporter)
        return {**record.as_json(), "sources": sources} if sources else record.as_json()

    best = {dataset: asdict(choice) for dataset, choice in best_by_dataset(experiment, records).items()}
    if points := {row: standing.point for row, standing in standings.winners(records).items()}:
        best = {dataset: {**choice, "points": points} for dataset, choice in best.items()}
    results: dict[str, Any] = {
        "name": experiment.name,
        "task": experiment.task,
        "trials": [listed(record) for record in records if record.status != "unfinished"],
        "unfinished": [record.as_json() for record in records if record.status == "unfinished"],
        "best": best,
    }
    if len(experiment.datasets) == 1:
        results["best_model"] = next(iter(best.values()), {}).get("model_path")
    results |= reporter.extra_results(experiment, records)
    if experiment.has_search:
        results["search"] = standings.summary(records)
    results["datasets"] = {name: asdict(data) for name, data in experiment.datasets.items()}
    for name, data in experiment.tests.items():
        results["datasets"][name]["tests"] = asdict(data)
    results["variants"] = experiment.variants
    results["spec"] = experiment.spec
    for named in (last_best_models(experiment.folder), best_models(results)):  # `keep_models: best` spares these
        add_to_history(experiment.folder, named)
    (experiment.folder / RESULTS).write_json(results, _FORMAT)
    return results
