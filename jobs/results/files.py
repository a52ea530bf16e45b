"""Writes results.json, and final.yaml, which is a search's spec with the best points in place of the search."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from jobs.results.best import best_by_dataset, chosen, search_summary, winners
from jobs.results.results import Results
from jobs.spec.loading import OF_THE_WHOLE_SPEC, as_yaml
from jobs.spec.search import Tunable
from jobs.store.experiment import RESULTS, Experiment
from jobs.store.records import TrialRecord
from jobs.store.references import add_to_history, best_models, last_best_models

_FORMAT = 1

FINAL_SPEC = "final.yaml"
_HEADER = (
    "# The best settings that the search found. Running this reuses the search's own trials.\n"
    "# Each report writes this file anew: to add seeds or data sets, use overrides or edit a copy.\n"
)


def save_results(experiment: Experiment, records: Sequence[TrialRecord]) -> dict[str, Any]:
    tables = Results([(experiment, records)])

    def listed(record: TrialRecord) -> dict[str, Any]:
        sources = {
            split: tables.by_source(predictions[0], counts)
            for split, counts in tables.mixed_splits(experiment.datasets[record.trial.dataset]).items()
            if (predictions := tables.predictions([record], split))
        }
        return {**record.as_json(), "sources": sources} if sources else record.as_json()

    best = {dataset: asdict(choice) for dataset, choice in best_by_dataset(experiment, records).items()}
    if points := {row: standing.point for row, standing in winners(records).items()}:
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
    results |= tables.reporter.extra_results(experiment, records)
    if experiment.has_search:
        results["search"] = search_summary(records)
    results["datasets"] = {name: asdict(data) for name, data in experiment.datasets.items()}
    for name, data in experiment.tests.items():
        results["datasets"][name]["tests"] = asdict(data)
    results["variants"] = experiment.variants
    results["spec"] = experiment.spec
    for named in (last_best_models(experiment.folder), best_models(results)):  # `keep_models: best` spares these
        add_to_history(experiment.folder, named)
    (experiment.folder / RESULTS).write_json(results, _FORMAT)
    return results


def final_name(name: str) -> str:
    return f"{name[:94]}-final"


def final_spec(experiment: Experiment, records: Sequence[TrialRecord], tunable: Tunable) -> bytes | None:
    """Returns None until a point has finished. A model or variant that has no such point is left out."""
    if not winners(records):
        return None
    parts = {
        variant: _at_best_points(part, [record for record in records if record.trial.variant == variant], tunable)
        for variant, part in experiment.parts().items()
    }
    finals = {variant: spec for variant, spec in parts.items() if spec["models"]}
    spec = next(iter(finals.values())) | {"name": final_name(experiment.name), "storage": str(experiment.storage)}
    spec["folder"] = experiment.located.get("folder")  # for the user's modules
    validation = experiment.primary_metric.splits[0]
    searched = {data.fingerprint_of(validation) for data in experiment.datasets.values()}
    spec["tuned_on"] = sorted(searched.union(experiment.spec.get("tuned_on", ())))
    spec["reference"] = experiment.located["models"].get(experiment.spec.get("reference"))
    if experiment.variants:
        spec.pop("per_model", None)  # it would be merged into each variant's
        spec = _without_variants_settings(spec, list(finals.values()), tunable)
        spec["variants"] = {
            name: {key: value for key, value in part.items() if key not in OF_THE_WHOLE_SPEC and value != spec.get(key)}
            for name, part in finals.items()
        }
        spec["reference"] = experiment.spec["reference"] if experiment.spec["reference"] in finals else None
    elif spec["reference"] not in spec["models"]:
        spec["reference"] = None
    if experiment.spec.get("reference") in experiment.spec.get("answers", ()):
        spec["reference"] = experiment.spec["reference"]
    return (_HEADER + as_yaml(spec)).encode()


def _without_variants_settings(
    spec: dict[str, Any], variants: Sequence[dict[str, Any]], tunable: Tunable
) -> dict[str, Any]:
    """A variant would inherit a setting that only another variant has, and be refused for it."""
    shared = dict(spec)
    for name, section in tunable.section_of.items():
        if section in shared and any(name not in variant.get(section, ()) for variant in variants):
            shared[section] = {key: value for key, value in shared[section].items() if key != name}
    return {key: value for key, value in shared.items() if value or key not in tunable.section_of.values()}


def _at_best_points(part: Experiment, records: Sequence[TrialRecord], tunable: Tunable) -> dict[str, Any]:
    """Returns the spec of one variant, or of an experiment that has none."""
    located = part.located.get("variants", {}).get(records[0].trial.variant, part.located) if records else part.located
    points = {
        located["models"][trial.base_model]: {**part.spec["per_model"].get(trial.base_model, {}), **trial.point}
        for trial in (record.trial for record in chosen(records))
        if not trial.is_answers
    }
    spec = {key: value for key, value in part.spec.items() if key not in ("search", "per_model")}
    spec |= {"models": list(points), "datasets": located["datasets"]}
    first = next(iter(points.values()), {})
    if any(point != first for point in points.values()):
        return {**spec, "per_model": points}
    for name, value in first.items():
        section = tunable.section_of[name]
        spec[section] = {**spec[section], name: value}
    return spec
