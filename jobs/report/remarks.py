"""What a reader of the figures must be told: failures, gaps and the trials' own notes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from jobs.results import Entry, Experiment, finished
from jobs.trials import trial_label


def remarks(experiment: Experiment, entries: Sequence[Entry]) -> list[str]:
    """Each remark once, with the trials that it concerns unless it concerns them all."""
    concerned = defaultdict(list)
    for entry in entries:
        for text in _about(entry):
            concerned[text].append(trial_label(entry["model"], entry["dataset"], entry["seed"]))
    lines = [f"{name}: {note}" for name, data in experiment.datasets.items() for note in data["notes"]]
    lines += [
        text if len(labels) == len(entries) else f"{text} [{'; '.join(labels)}]" for text, labels in concerned.items()
    ]
    if unfinished := sum(entry["status"] == "unfinished" for entry in entries):
        lines.append(f"{unfinished} of {len(entries)} trials are unfinished. Run the same command to go on.")
    lost = [entry["id"] for entry in finished(entries) if not entry["model_path"]]
    if lost and experiment.spec["keep_models"] == "all":
        lines.append(
            f"The saved models of the trials {', '.join(lost)} were removed. Their figures stand. "
            f"To train one again, delete its folder in {experiment.storage / 'trials'}."
        )
    return lines


def _about(entry: Entry) -> Iterator[str]:
    if entry["status"] == "failed":
        yield f"FAILED: {entry['error']}"
    yield from entry.get("notes", ())
    for split in ("dev", "test"):
        if trimmed := (entry.get(split) or {}).get("trimmed_documents"):
            yield f"{trimmed} of {entry[split]['documents']} {split} documents were trimmed to fit the encoder."
