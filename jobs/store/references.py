"""What an experiment uses of the storage, and the history of what its earlier specs used and its results named."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from os.path import realpath
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from jobs.store.experiment import RESULTS, Experiment
from jobs.store.location import Damaged, Location
from jobs.store.trials import trial_id

HISTORY = "history"
_FORMAT = 1
_OF_A_FINGERPRINT = 32  # characters that start the name of each file made from a split

Kind = Literal[
    "trial",  # by its id: its folder, with its result
    "model",  # by its trial's id
    "checkpoint",  # by its trial's id
    "data",  # by its fingerprint, or the start of that: a split, and its tokens
    "pretrained",  # by its revision: the copy of a model folder
    "metrics",  # by their digest: the code of a user's metrics
    "given",  # by its file's name: data that `sentlab.run` was given in memory
    "path",  # whatever a path or glob leads to
]
# A history and a heartbeat store these kinds, under these keys. The others follow from a plan's trials or from paths.
_STORED: dict[Kind, str] = {
    "trial": "trials",
    "data": "data",
    "pretrained": "revisions",
    "metrics": "metrics",
    "path": "paths",
}


class Ref(NamedTuple):
    """Anything that is stored."""

    kind: Kind
    digest: str


@dataclass(frozen=True)
class References:
    refs: frozenset[Ref] = frozenset()

    @classmethod
    def to(cls, kind: Kind, digests: Iterable[str]) -> Self:
        return cls(frozenset(Ref(kind, digest) for digest in digests))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(frozenset(Ref(kind, digest) for kind, key in _STORED.items() for digest in stored[key]))

    def as_json(self) -> dict[str, list[str]]:
        return {key: sorted(self.digests(kind)) for kind, key in _STORED.items()}

    def __or__(self, other: "References") -> "References":
        return References(self.refs | other.refs)

    def __sub__(self, other: "References") -> "References":
        return References(self.refs - other.refs)

    def digests(self, kind: Kind) -> frozenset[str]:
        return frozenset(ref.digest for ref in self.refs if ref.kind == kind)

    @cached_property
    def trials(self) -> frozenset[str]:
        return self.digests("trial")

    @cached_property
    def paths(self) -> frozenset[str]:
        return self.digests("path")

    def holds(self, ref: Ref) -> bool:
        """Returns whether `ref` is among them."""
        if ref.kind == "data":
            return ref.digest.startswith(tuple(data[:_OF_A_FINGERPRINT] for data in self.digests("data") if data))
        if ref.kind == "given":
            return any(path.endswith(f"inputs/given/{ref.digest}") for path in self.paths)
        return ref in self.refs

    def names(self, place: str) -> bool:
        """Returns whether a path or glob leads to `place`, such as trials/ID, or into it.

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
    return References(frozenset(ref for part in parts for ref in part.refs))


def references_of(experiment: Experiment) -> References:
    """Returns all that the plan uses."""
    trials = experiment.trials
    records = [*experiment.datasets.values(), *experiment.tests.values()]
    data = {fingerprint for record in records for fingerprint in record.fingerprints.values()}
    # Of a variant's own training data, a plan has only the start of the fingerprint.
    data |= {trial.settings["data"]["train"].rpartition(" ")[2] for trial in trials if "data" in trial.settings}
    data |= {trial.settings["pretrain"]["data"] for trial in trials if "pretrain" in trial.settings}
    parents = [trial.parent for trial in trials if trial.parent]
    models = {model for trial in trials for model in trial.pretrained.values()}
    specs = [experiment.spec, *experiment.variants.values()]
    values = [value for spec in specs for key, value in spec.items() if key not in ("storage", "folder")]
    paths = {text for text in _texts([values, [model.name for model in models]]) if "/" in text}
    paths |= {realpath(path) for path in paths if Path(path).is_absolute()}
    return (
        References.to("trial", (trial.id for trial in [*trials, *parents]))
        | References.to("data", data)
        | References.to("pretrained", (model.revision for model in models))
        | References.to("metrics", filter(None, [experiment.metrics_digest]))
        | References.to("path", paths)
    )


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


def add_to_history(folder: Location, references: References) -> None:
    """Adds to the history in an experiment's folder. Each entry is a file, so that two writers lose nothing."""
    if any((entry := references.as_json()).values()):
        (folder / HISTORY / f"{trial_id(entry)}.json").write_json(entry, _FORMAT)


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
    """Returns the models that an experiment's results tell the user to take."""
    return References.to("path", (best["model_path"] for best in results["best"].values() if best.get("model_path")))


def last_best_models(folder: Location) -> References:
    """Returns those of the experiment's results.json, which an earlier release wrote without adding to the history."""
    try:
        return best_models(json.loads((folder / RESULTS).read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError):  # the next report replaces a damaged one
        return References()
