"""Flags paraphrase answers that are all of one class, or no better than always giving the commoner class."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from jobs.store.parquet import UnreadableTable, read_table
from jobs.store.records import TrialRecord
from paraphrase.evaluation.metrics import measure

_SECTIONS = ("cv", "cv_grouped", "holdout", "dev", "test")
_CLASSES = ("not a paraphrase", "paraphrase")


def majority_flags(record: TrialRecord, splits: list[str]) -> Iterator[str]:
    """For a finished trial, whose data set has these splits. Unlabelled ones can still get one class only."""
    sections = defaultdict(list)
    for section in _SECTIONS:
        if record.metrics(section) or section in splits:
            try:
                faults = list(answer_faults(read_table(record.predictions(section))))
            except UnreadableTable:
                faults = ["can't be checked against the majority class, as its predictions can't be read"]
            for fault in faults:
                sections[fault].append(section)
    for fault, names in sections.items():
        yield f"WARNING: on {', '.join(names)} the system {fault}."


def answer_faults(predictions: pa.Table) -> Iterator[str]:
    """Each completes "The system …"."""
    answers = predictions["label"].to_numpy()
    gold = None if predictions["gold"].null_count else predictions["gold"].to_numpy()
    if gold is not None and np.array_equal(answers, gold):
        return
    if len(answers) > 1 and len(set(answers)) == 1:
        yield f'gives one class only: it answers "{_CLASSES[answers[0]]}" for every pair'
    if gold is None or len(set(gold)) == 1:
        return
    commoner = int(gold.mean() >= 0.5)
    ours, constant = measure(gold, answers), measure(gold, np.full(len(gold), commoner))
    if ours.accuracy <= constant.accuracy or ours.f1 <= constant.f1:
        yield (
            f'does not beat the majority class: always answering "{_CLASSES[commoner]}" has '
            f"accuracy {constant.accuracy:.3f} and F1 {constant.f1:.3f}"
        )
