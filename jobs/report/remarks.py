"""What a reader of the figures must be told: failures, gaps and the trials' own notes."""

from collections import defaultdict
from collections.abc import Sequence

from jobs.results import Entry
from jobs.trials import trial_label


def remarks(entries: Sequence[Entry]) -> list[str]:
    """Each remark once, with the trials that it concerns unless it concerns them all."""
    concerned = defaultdict(list)
    for entry in entries:
        texts = [f"FAILED: {entry['error']}"] if entry["status"] == "failed" else entry.get("notes", ())
        for text in texts:
            concerned[text].append(trial_label(entry["model"], entry["dataset"], entry["seed"]))
    lines = [
        text if len(labels) == len(entries) else f"{text} [{'; '.join(labels)}]" for text, labels in concerned.items()
    ]
    if unfinished := sum(entry["status"] == "unfinished" for entry in entries):
        lines.append(f"{unfinished} of {len(entries)} trials are unfinished. Run the same command to go on.")
    return lines
