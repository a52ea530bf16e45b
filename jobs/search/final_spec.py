"""final.yaml: the search's spec with each model's best point in place of the search."""

from collections.abc import Sequence

from jobs.search.standings import winners
from jobs.spec.points import Tunable
from jobs.spec.yaml_text import as_yaml
from jobs.store.experiment import Experiment
from jobs.store.records import TrialRecord

FINAL_SPEC = "final.yaml"
_HEADER = (
    "# The best settings that the search found. Running this reuses the search's own trials.\n"
    "# Each report writes this file anew: to add seeds or data sets, use overrides or edit a copy.\n"
)


def final_spec(experiment: Experiment, records: Sequence[TrialRecord], tunable: Tunable) -> bytes | None:
    """None until a point has finished. A model that has no such point is left out."""
    if not (best := winners(records)):
        return None
    located = experiment.located
    spec = {key: value for key, value in experiment.spec.items() if key not in ("search", "per_model")}
    spec |= {
        "name": f"{experiment.name[:94]}-final",
        "storage": str(experiment.storage),
        "models": list(dict.fromkeys(located["models"][model] for model in best)),
        "datasets": located["datasets"],
    }
    points = {
        located["models"][model]: {**experiment.spec["per_model"].get(model, {}), **standing.point}
        for model, standing in best.items()
    }
    first = next(iter(points.values()))
    if all(point == first for point in points.values()):
        for name, value in first.items():
            section = tunable.section_of[name]
            spec[section] = {**spec[section], name: value}
    else:
        spec["per_model"] = points
    return (_HEADER + as_yaml(spec)).encode()
