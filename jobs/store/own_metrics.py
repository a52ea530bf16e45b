"""The figures of a user's metrics, kept beside the predictions that they were computed from."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from jobs.store.location import Damaged, Location

_FORMAT = 2  # 1 has no faults, and a jackknife over unrelated items in place of replicates, which is not read
OWN_REPLICATES = 200  # each costs one more call of the metric
_MOST_UNDEFINED = 0.05  # of the replicates


@dataclass(frozen=True)
class OwnMetric:
    """With its value on resamples of the items, so that a report can test it and never runs the user's code."""

    value: float
    draws: str = ""  # the digest of the resamples; empty if there are none
    replicates: list[float | None] = field(default_factory=list)  # None where the metric gave no number
    crossing_replicates: list[float | None] = field(default_factory=list)

    @property
    def has_interval(self) -> bool:
        undefined = max(self.replicates.count(None), self.crossing_replicates.count(None))
        return bool(self.replicates) and undefined <= _MOST_UNDEFINED * len(self.replicates)


OwnMetrics = dict[str, dict[str, OwnMetric]]  # by split and then by name


def read_own_metrics(outputs: Location, digest: str) -> tuple[OwnMetrics, list[str]]:
    """With a sentence on each metric that failed. Both are empty if all are yet to be computed."""
    try:
        stored = _file(outputs, digest).read_json(_FORMAT)
    except (FileNotFoundError, Damaged):
        return {}, []
    metrics = {
        split: {
            name: OwnMetric(found["value"]) if stored["format"] == 1 else OwnMetric(**found)
            for name, found in own.items()
        }
        for split, own in stored["splits"].items()
    }
    return metrics, stored.get("faults", [])


def write_own_metrics(outputs: Location, digest: str, metrics: OwnMetrics, faults: Sequence[str] = ()) -> None:
    splits = {split: {name: asdict(found) for name, found in own.items()} for split, own in metrics.items()}
    _file(outputs, digest).write_json({"splits": splits, "faults": list(faults)}, _FORMAT)


def _file(outputs: Location, digest: str) -> Location:
    return outputs / f"metrics-{digest}.json"
