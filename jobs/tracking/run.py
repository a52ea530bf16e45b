"""One run in MLflow. It remembers what the run holds and writes only what differs, so a rerun costs no requests."""

import math
import sys
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

_NOTE = "mlflow.note.content"
_OUR_NOTE = "sentlab.note"  # the note as we wrote it, which tells it from one that a user has written or edited
_BATCH = 900
_PARAM_BATCH = 100
_LONGEST_TAG = 5000
_LONGEST_NAME = 250


class Value(NamedTuple):
    name: str
    value: float
    step: int = 0
    seconds: float | None = None  # when it was measured, if not just now


class Run:
    def __init__(self, client: Any, found: Any) -> None:
        self._client = client
        self.id: str = found.info.run_id
        self.name: str = found.info.run_name
        self.status: str = found.info.status
        self.start: int = found.info.start_time  # in milliseconds, as is the end
        self._end: int | None = found.info.end_time
        self.params: dict[str, str] = dict(found.data.params)
        self.metrics: dict[str, float] = dict(found.data.metrics)
        self.tags: dict[str, str] = dict(found.data.tags)

    def rename(self, name: str) -> None:
        if fitted_name(name) != self.name:
            self._client.update_run(self.id, name=fitted_name(name))
            self.name = fitted_name(name)

    def set_status(self, status: str, end: int | None = None) -> None:
        """Without `end`, a run that ends does so now."""
        if status == self.status and end in (None, self._end):
            return
        if status in ("RUNNING", "SCHEDULED"):
            self._client.update_run(self.id, status=status)
        else:
            self._client.set_terminated(self.id, status, end)
        self.status, self._end = status, end

    def add_params(self, params: Mapping[str, str]) -> None:
        """Those that it lacks. MLflow lets none change."""
        from mlflow.entities import Param

        new = [Param(name, value) for name, value in params.items() if name not in self.params]
        for start in range(0, len(new), _PARAM_BATCH):
            self._client.log_batch(self.id, params=new[start : start + _PARAM_BATCH])
        self.params = {**params, **self.params}

    def set_tags(self, tags: Mapping[str, Any]) -> None:
        from mlflow.entities import RunTag

        texts = {name: tag_text(value) for name, value in tags.items()}
        changed = {name: text for name, text in texts.items() if text != self.tags.get(name, "")}
        if changed:
            self._client.log_batch(self.id, tags=[RunTag(name, text) for name, text in changed.items()])
            self.tags |= changed

    def set_note(self, text: str) -> None:
        """A user's own note stays."""
        if tag_text(text) == self.tags.get(_OUR_NOTE, self.tags.get(_NOTE, "")):
            return
        note = self._client.get_run(self.id).data.tags.get(_NOTE, "")  # it may have been written a moment ago
        self.tags[_NOTE] = note
        # Earlier releases did not mark their notes, which were a trial's error or the first of its notes.
        is_ours = note in ("", self.tags.get(_OUR_NOTE), self.tags.get("error")) or text.startswith(note)
        if is_ours:
            self.set_tags({_OUR_NOTE: text, _NOTE: text})

    def set_metrics(self, metrics: Mapping[str, float]) -> None:
        """A metric can't be removed, so NaN stands for one that is gone."""
        self.log(Value(name, value) for name, value in metrics.items() if not self._has(name, value))

    def log(self, values: Iterable[Value]) -> None:
        from mlflow.entities import Metric

        metrics = [Metric(own.name, float(own.value), milliseconds(own.seconds), own.step) for own in values]
        for start in range(0, len(metrics), _BATCH):
            self._client.log_batch(self.id, metrics=metrics[start : start + _BATCH])
        self.metrics |= {metric.key: metric.value for metric in metrics}

    def steps_of(self, name: str) -> set[int]:
        return {metric.step for metric in self._client.get_metric_history(self.id, name)}

    def _has(self, name: str, value: float) -> bool:
        known = self.metrics.get(name, math.nan)
        if math.isinf(value):  # a database keeps the largest number in its place
            return known in (value, math.copysign(sys.float_info.max, value))
        return known == value or (math.isnan(known) and math.isnan(value))


def tag_text(value: Any) -> str:
    return "" if value is None else str(value)[:_LONGEST_TAG]


def fitted_name(name: str) -> str:
    """Too long a name loses its middle, as its end has the seed."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


def milliseconds(seconds: float | None = None) -> int:
    return int(1000 * (seconds or time.time()))
