"""Trials as results.json lists them: which have finished, and which is best on validation data."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from jobs.store.trials import Entry


def by_model_and_dataset(entries: Iterable[Entry]) -> dict[tuple[str, str], list[Entry]]:
    """The seeds of each model × dataset, finished or not."""
    groups = defaultdict(list)
    for entry in entries:
        groups[entry["model"], entry["dataset"]].append(entry)
    return dict(groups)


def finished(entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry["status"] == "finished"]


def has_arrived(entry: Entry) -> bool:
    """Whether the trial has gone as far as it may for now."""
    return entry["status"] == "finished" or "dev_acc_at_stop" in entry


def has_model(entry: Entry) -> bool:
    return bool(entry["model_path"]) and not entry.get("model_damaged")


def best_seed(entries: Iterable[Entry]) -> Entry | None:
    """Of those that still have their model, if any has."""
    return max(finished(entries), key=lambda entry: (has_model(entry), score(entry)), default=None)


def chosen_on(entry: Mapping[str, Any]) -> tuple[str, str]:
    """The figure of a finished trial that picks a best model or seed. Test data plays no part."""
    return ("dev", "acc") if "cv" not in entry else ("cv" if entry["cv"] else "holdout", "f1")


def score(entry: Mapping[str, Any]) -> float:
    split, metric = chosen_on(entry)
    return float(entry[split][metric])


def merit(seeds: Sequence[Entry]) -> tuple[bool, float]:
    """Of a model, by its finished seeds. One hold-out can't be set against cross-validation, so it comes last."""
    return chosen_on(seeds[0])[0] != "holdout", fmean(map(score, seeds))


def best_model(entries: Sequence[Entry]) -> dict[str, Any] | None:
    """The model with the best mean over its finished seeds, and its best seed."""
    models = [seeds for seeds in by_model_and_dataset(entries).values() if finished(seeds)]
    seeds = max(models, key=lambda seeds: merit(finished(seeds)), default=[])
    if not (winner := best_seed(seeds)):
        return None
    return {
        "model": winner["model"],
        "chosen_on": " ".join(chosen_on(winner)),
        "score": merit(finished(seeds))[1],
        "seeds": [entry["seed"] for entry in finished(seeds)],
        "missing_seeds": [entry["seed"] for entry in seeds if entry["status"] != "finished"],
        "trial": winner["id"],
        "model_path": winner["model_path"] if has_model(winner) else None,
    }
