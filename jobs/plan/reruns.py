"""Says why trials that an experiment has had before are to run again."""

import json
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jobs.results.plans import as_last_run
from jobs.spec.schema import Spec
from jobs.spec.search import value_text
from jobs.store.experiment import Experiment
from jobs.store.trials import Trial, dotted


def rerun_notes(experiment: Experiment, pending: Sequence[Trial], specs: Mapping[str | None, Spec]) -> list[str]:
    """Returns a line for each reason. A trial is known by its row, data set, seed and point in the spec as last run."""
    if not pending or not (last := as_last_run(experiment)):
        return []
    known = {_cell(trial): trial for trial in last.trials}
    pairs = [(known[_cell(trial)], trial) for trial in pending if _cell(trial) in known]
    variants = {trial.variant for trial in experiment.trials}
    needed = {(new.variant, text) for old, new in pairs for text in _overrides_back(old, new, specs[new.variant])}

    def scoped(override: str, variant: str | None) -> str:
        """Confines an override to its variant, unless all need it. It could move another's trials, or be refused."""
        is_for_all = all((other, override) in needed for other in variants)
        return shlex.quote(override if is_for_all else f"variants.{variant}.{override}")

    reasons: Counter[str] = Counter()
    for (old, new), record in zip(pairs, last.records(old for old, _ in pairs), strict=True):
        if old.id != new.id:
            changes = [*_data_changes(last, experiment, new.dataset), *_setting_changes(old, new)]
            reason = "; ".join(changes) or "this version of sentlab computes it differently"
            if overrides := [scoped(text, new.variant) for text in _overrides_back(old, new, specs[new.variant])]:
                reason += f". To keep the stored ones, add {' '.join(overrides)}"
            reasons[reason] += 1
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


def _overrides_back(old: Trial, new: Trial, spec: Spec) -> Iterator[str]:
    """Yields an override for each setting that a recipe or a default has moved, and that the user does not give."""
    before, now, given = _as_stored(old), _as_stored(new), dotted(spec.given)
    for key in before | now:
        section, _, name = key.partition(".")
        settings = getattr(spec, section, None)
        if key in given or before.get(key) == now.get(key) or not hasattr(settings, name):
            continue
        # A trial does not list a setting that has its neutral value, which is its class's default.
        value = before[key] if key in before else getattr(type(settings)(), name)
        if value != now.get(key):
            text = f"[{','.join(map(value_text, value))}]" if isinstance(value, list) else value_text(value)
            yield f"{key}={text}"


def _as_stored(trial: Trial) -> dict[str, Any]:
    return dotted(json.loads(json.dumps(trial.settings)))
