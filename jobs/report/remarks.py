"""What a reader of the figures must be told: failures, gaps and the trials' own notes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from jobs.search.standings import standings, step_counts, winners
from jobs.spec.points import point_label
from jobs.store.experiment import Experiment
from jobs.store.records import finished
from jobs.store.trials import Entry, short_name, trial_label
from jobs.tasks.ordering.trained_start import lost_its_heads
from jobs.tasks.paraphrase.report.majority import majority_flags

_TELLING_DROP = 0.1  # in F1


def remarks(experiment: Experiment, entries: Sequence[Entry]) -> list[str]:
    """Each remark once, with the trials that it concerns unless it concerns them all."""
    concerned = defaultdict(list)
    for entry in entries:
        for text in _about(experiment, entry):
            concerned[text].append(trial_label(entry["model"], entry["dataset"], entry["seed"], entry.get("point")))
    lines = [f"{name}: {note}" for name, data in experiment.datasets.items() for note in data["notes"]]
    lines += [
        text if len(labels) == len(entries) else f"{text} [{'; '.join(labels)}]" for text, labels in concerned.items()
    ]
    if experiment.spec.get("search"):
        lines += _about_the_search(experiment, entries)
    if unfinished := sum(entry["status"] == "unfinished" for entry in entries):
        lines.append(f"{unfinished} of {len(entries)} trials are unfinished. Run the same command to go on.")
    lost = [entry["id"] for entry in finished(entries) if not entry["model_path"]]
    if lost and experiment.spec["keep_models"] == "all":
        lines.append(
            f"The saved models of the trials {', '.join(lost)} were removed. Their figures stand. "
            f"To train one again, delete its folder in {experiment.storage / 'trials'}."
        )
    return lines


def _about_the_search(experiment: Experiment, entries: Sequence[Entry]) -> Iterator[str]:
    best, budget = winners(entries), experiment.spec["search"]["points"]
    for model, points in standings(entries).items():
        name = short_name(model)
        if model not in best:
            yield f"{name} has no best point: none has finished on every data set and seed."
            continue
        score = best[model].score or 0.0
        so_far = " so far" * any(standing.status == "unfinished" for standing in points)
        yield f"The best point for {name}{so_far} is {point_label(best[model].point)}, with dev acc {score:.2f}."
        if budget and len(points) < budget:
            yield f"{name} has had {len(points)} of its {budget} points."
        for standing in points:
            if standing.status == "failed":
                ahead = f" Its other trials average {standing.partial_score or 0:.2f}, above the best point."
                yield (
                    f"{name} at {point_label(standing.point)} can't win, as a trial of it failed."
                    + ahead * ((standing.partial_score or 0) > score)
                )
    if len(experiment.spec["seeds"]) == 1:
        yield "With one seed, the best point may be just the luckiest."
    lengths = {(entry["model"], entry["dataset"], entry["planned_steps"]) for entry in entries}
    on_purpose = experiment.spec["search"].get("max_steps") or experiment.spec["search"].get("max_epochs")
    if len(lengths) > len({length[:2] for length in lengths}) and not on_purpose:
        yield "The points train for different numbers of steps. To hold those equal, set train.max_steps."
    stopped_early = any(entry["steps"] < entry["planned_steps"] for entry in finished(entries))
    if stopped_early and experiment.spec["train"]["max_steps"]:
        yield "Some trials stopped early, so the steps were not equal. To prevent that, raise train.patience."
    steps = step_counts(entries)
    if steps["pruned"]:
        whole = steps["taken"] + steps["pruned"]
        fewer = " Early stopping would have cut some of them too." * stopped_early
        yield f"Pruning cut {steps['pruned']:,} of {whole:,} optimiser steps ({steps['pruned'] / whole:.0%}).{fewer}"


def _about(experiment: Experiment, entry: Entry) -> Iterator[str]:
    if entry["status"] == "failed":
        yield f"FAILED: {entry['error']}"
    yield from entry.get("notes", ())
    if experiment.task == "paraphrase" and entry["status"] == "finished":
        yield from majority_flags(entry, list(experiment.datasets[entry["dataset"]]["sizes"]))
    if lost_its_heads(entry):
        yield (
            "WARNING: an earlier release started from the trained model's encoder alone, with new heads. "
            "Run the experiment again to start from all of its weights."
        )
    if entry.get("cv_grouped") and entry["cv"]["f1"] - entry["cv_grouped"]["f1"] > _TELLING_DROP:
        yield (
            "F1 falls steeply on folds grouped by first sentence, so the system relies on sentences that it has seen. "
            "For new text, choose by the grouped figure."
        )
    for split in ("dev", "test"):
        if trimmed := (entry.get(split) or {}).get("trimmed_documents"):
            yield f"{trimmed} of {entry[split]['documents']} {split} documents were trimmed to fit the encoder."
