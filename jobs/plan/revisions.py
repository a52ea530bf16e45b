"""The revisions of pretrained models that a storage's trials were made with."""

import re
from collections.abc import Iterator

from jobs.registry import tasks
from jobs.store.experiment import PLAN, experiment_names
from jobs.store.job_files import stored_job_ids
from jobs.store.location import Location

_REVISION = re.compile(rb'"revision": "([0-9a-f]{40})"')


def stored_revisions(storage: Location, experiment: str) -> Iterator[str]:
    """Those of this experiment, then of the others, then of saved models. Reads no more than is asked."""
    for name in dict.fromkeys([experiment, *experiment_names(storage)]):
        yield from _named_in(storage / "experiments" / name / PLAN)
    for trial_id in sorted(stored_job_ids(storage)):
        for outputs in (storage / "trials" / trial_id).children():
            if outputs.name.startswith("outputs"):
                for task in tasks().values():
                    yield from _named_in(outputs / "model" / task.model_record)


def _named_in(file: Location) -> list[str]:
    """By the text, so that a damaged file of another experiment doesn't stop this one."""
    return [found.decode() for found in _REVISION.findall(file.read_bytes())] if file.exists() else []
