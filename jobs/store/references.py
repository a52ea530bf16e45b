"""What an experiment uses of the storage, and the record of what its earlier specs used and its results named."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from fnmatch import fnmatchcase
from os.path import realpath
from pathlib import Path
from typing import Any

from jobs.store.experiment import RESULTS, Experiment
from jobs.store.location import Damaged, Location
from jobs.store.trials import trial_id

_FORMAT = 1
HISTORY = "history"


@dataclass(frozen=True)
class References:
    trials: frozenset[str] = frozenset()
    data: frozenset[str] = frozenset()  # fingerprints; of a variant's own training data, a plan has only the start
    revisions: frozenset[str] = frozenset()  # of pretrained models
    metrics: frozenset[str] = frozenset()  # digests
    paths: frozenset[str] = frozenset()  # any of which may lead into the storage, as to a trained model

    @classmethod
    def of(cls, experiment: Experiment) -> "References":
        records = [*experiment.datasets.values(), *experiment.tests.values()]
        data = {fingerprint for record in records for fingerprint in record.fingerprints.values()}
        own_data = [trial.settings["data"]["train"] for trial in experiment.trials if "data" in trial.settings]
        data |= {described.rpartition(" ")[2] for described in own_data}
        data |= {trial.settings["pretrain"]["data"] for trial in experiment.trials if "pretrain" in trial.settings}
        stages = [trial.stage for trial in experiment.trials if trial.stage]
        models = {model for trial in experiment.trials for model in trial.pretrained.values()}
        specs = [experiment.spec, *experiment.variants.values()]
        values = [value for spec in specs for key, value in spec.items() if key not in ("storage", "folder")]
        paths = {text for text in _texts([values, [model.name for model in models]]) if "/" in text}
        paths |= {realpath(path) for path in paths if Path(path).is_absolute()}
        return cls(
            frozenset(trial.id for trial in [*experiment.trials, *stages]),
            frozenset(data),
            frozenset(model.revision for model in models),
            frozenset([experiment.metrics_digest] if experiment.metrics_digest else []),
            frozenset(paths),
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "References":
        return cls(*(frozenset(stored[kind.name]) for kind in fields(cls)))

    def as_json(self) -> dict[str, list[str]]:
        return {kind: sorted(values) for kind, values in vars(self).items()}

    def __or__(self, other: "References") -> "References":
        return References(**{kind: values | getattr(other, kind) for kind, values in vars(self).items()})

    def __sub__(self, other: "References") -> "References":
        return References(**{kind: values - getattr(other, kind) for kind, values in vars(self).items()})

    def names(self, place: str) -> bool:
        """Whether a path or glob leads to `place`, such as trials/ID, or into it.

        What stands before `place` is not compared, as another machine may mount the storage elsewhere.
        """
        first, *wanted = place.split("/")
        for parts in (Path(path).parts for path in self.paths if first in path):
            for start in (index + 1 for index, part in enumerate(parts[:-1]) if part == first):
                pairs = zip(wanted, parts[start:], strict=False)
                if all(name == part or fnmatchcase(name, part) for name, part in pairs):
                    return True
        return False


def together(parts: Iterable[References]) -> References:
    whole = References()
    for part in parts:
        whole |= part
    return whole


def add_to_history(folder: Location, uses: References) -> None:
    """`folder` is an experiment's. Each entry is a file of its own, so that two writers lose nothing."""
    if uses != References():
        (folder / HISTORY / f"{trial_id(uses.as_json())}.json").write_json(uses.as_json(), _FORMAT)


def read_history(folder: Location) -> References:
    entries = []
    for file in (folder / HISTORY).children():
        if file.name.endswith(".json") and not file.name.startswith("."):
            try:
                entries.append(References.from_json(file.read_json(_FORMAT)))
            except (KeyError, TypeError) as error:
                raise Damaged(file, repr(error)) from error
    return together(entries)


def best_models(results: Mapping[str, Any]) -> References:
    """Those that an experiment's results tell the user to take."""
    return References(
        paths=frozenset(best["model_path"] for best in results["best"].values() if best.get("model_path"))
    )


def last_best_models(folder: Location) -> References:
    """By the experiment's results.json, which an earlier release wrote without adding to the history."""
    try:
        return best_models(json.loads((folder / RESULTS).read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError):  # the next report replaces a damaged one
        return References()


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


def references_of(experiment: Experiment) -> References:
    return References.of(experiment)
