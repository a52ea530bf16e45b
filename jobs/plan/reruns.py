"""Says why trials that an experiment has had before are to run again."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from jobs.results.plans import as_last_run
from jobs.store.experiment import Experiment
from jobs.store.trials import Trial, dotted


def rerun_notes(experiment: Experiment, pending: Sequence[Trial]) -> list[str]:
    """A line for each reason. A trial is known by its row, data set, seed and point in the spec as last run."""
    if not pending or not (last := as_last_run(experiment)):
        return []
    known = {_cell(trial): trial for trial in last.trials}
    pairs = [(known[_cell(trial)], trial) for trial in pending if _cell(trial) in known]
    reasons: Counter[str] = Counter()
    for (old, new), record in zip(pairs, last.records(old for old, _ in pairs), strict=True):
        if old.id != new.id:
            changes = [*_data_changes(last, experiment, new.dataset), *_setting_changes(old, new)]
            reasons["; ".join(changes) or "this version of sentlab computes it differently"] += 1
        elif record.failure:
            reasons["the last attempt failed"] += 1
    return [
        f"{count} known {'trial runs' if count == 1 else 'trials run'} again: {reason}."
        for reason, count in reasons.items()
    ]


def _cell(trial: Trial) -> tuple[str, str, int | None, str]:
    return trial.row, trial.dataset, trial.seed, json.dumps(trial.point, sort_keys=True)


def _data_changes(last: Experiment, experiment: Experiment, dataset: str) -> Iterator[str]:
    old, new = last.datasets[dataset].fingerprints, experiment.datasets[dataset].fingerprints
    if splits := [split for split in old | new if old.get(split) != new.get(split)]:
        yield f"{dataset} has other {', '.join(splits)} data (the files, the limit, or how they are read)"


def _setting_changes(old: Trial, new: Trial) -> Iterator[str]:
    before, now = _as_stored(old), _as_stored(new)
    for key in before | now:
        if before.get(key) == now.get(key):
            continue
        if not key.startswith("pretrained."):
            yield f"{key} was {json.dumps(before.get(key))} and is {json.dumps(now.get(key))}"
        elif key.endswith(".revision"):  # a name alone decides nothing
            yield f"the {key.split('.')[1]} has other files or a new revision"


def _as_stored(trial: Trial) -> dict[str, Any]:
    return dotted(json.loads(json.dumps(trial.settings)))
