"""final.yaml: the search's spec with each model's best point in place of the search."""

from collections.abc import Sequence
from typing import Any

from jobs.results.standings import chosen, winners
from jobs.spec.loading import OF_THE_WHOLE_SPEC, as_yaml
from jobs.spec.search import Tunable
from jobs.store.experiment import Experiment
from jobs.store.records import TrialRecord

FINAL_SPEC = "final.yaml"
_HEADER = (
    "# The best settings that the search found. Running this reuses the search's own trials.\n"
    "# Each report writes this file anew: to add seeds or data sets, use overrides or edit a copy.\n"
)


def final_name(name: str) -> str:
    return f"{name[:94]}-final"


def final_spec(experiment: Experiment, records: Sequence[TrialRecord], tunable: Tunable) -> bytes | None:
    """None until a point has finished. A model or variant that has no such point is left out."""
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
        spec = _without_own_settings(spec, list(finals.values()), tunable)
        spec["variants"] = {
            name: {key: value for key, value in own.items() if key not in OF_THE_WHOLE_SPEC and value != spec.get(key)}
            for name, own in finals.items()
        }
        spec["reference"] = experiment.spec["reference"] if experiment.spec["reference"] in finals else None
    elif spec["reference"] not in spec["models"]:
        spec["reference"] = None
    return (_HEADER + as_yaml(spec)).encode()


def _without_own_settings(spec: dict[str, Any], variants: Sequence[dict[str, Any]], tunable: Tunable) -> dict[str, Any]:
    """A variant would inherit a setting that only another variant has, and be refused for it."""
    shared = dict(spec)
    for name, section in tunable.section_of.items():
        if section in shared and any(name not in variant.get(section, ()) for variant in variants):
            shared[section] = {key: value for key, value in shared[section].items() if key != name}
    return {key: value for key, value in shared.items() if value or key not in tunable.section_of.values()}


def _at_best_points(part: Experiment, records: Sequence[TrialRecord], tunable: Tunable) -> dict[str, Any]:
    """The spec of one variant, or of an experiment that has none."""
    located = part.located.get("variants", {}).get(records[0].trial.variant, part.located) if records else part.located
    points = {
        located["models"][trial.base_model]: {**part.spec["per_model"].get(trial.base_model, {}), **trial.point}
        for trial in (record.trial for record in chosen(records))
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
