"""The figures of a user's metrics, kept beside the predictions that they were computed from."""

from dataclasses import asdict, dataclass

from jobs.store.location import Damaged, Location

_FORMAT = 1


@dataclass(frozen=True)
class OwnMetric:
    value: float
    # The jackknife's pseudo-value for each of some groups of items. Their mean is `value`, and a report draws its
    # intervals from them, so that it never has to run the user's code.
    groups: list[float]


OwnMetrics = dict[str, dict[str, OwnMetric]]  # by split and then by name


def read_own_metrics(outputs: Location, digest: str) -> OwnMetrics:
    """Empty if they are yet to be computed, or have to be again."""
    try:
        splits = _file(outputs, digest).read_json(_FORMAT)["splits"]
    except (FileNotFoundError, Damaged):
        return {}
    return {split: {name: OwnMetric(**found) for name, found in own.items()} for split, own in splits.items()}


def write_own_metrics(outputs: Location, digest: str, metrics: OwnMetrics) -> None:
    splits = {split: {name: asdict(found) for name, found in own.items()} for split, own in metrics.items()}
    _file(outputs, digest).write_json({"splits": splits}, _FORMAT)


def _file(outputs: Location, digest: str) -> Location:
    return outputs / f"metrics-{digest}.json"
