"""Flags paraphrase answers that are all of one class, or no better than the better constant answer."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from jobs.store.records import TESTS, TrialRecord
from jobs.store.tables import UnreadableTable, read_table
from jobs.tasks.paraphrase.report.baselines import better_answer
from jobs.tasks.paraphrase.report.splits import has_leaky_groups
from paraphrase.metrics import measure

_SECTIONS = ("cv_grouped", "cv", "holdout", "dev", "test")
LEAKY = "was judged on pairs grouped by their first sentence alone, which may flatter it. Run the experiment again"
_CLASSES = ("not a paraphrase", "paraphrase")


def majority_flags(record: TrialRecord, splits: list[str]) -> Iterator[str]:
    """For a finished trial, whose data set has these splits. Unlabelled ones can still get one class only."""
    sections = defaultdict(list)
    for section in (*_SECTIONS, *(TESTS + name for name in record.tests)):
        if record.metrics_on(section) or section in splits:
            try:
                faults = list(answer_faults(read_table(record.predictions(section)), section))
            except UnreadableTable:
                faults = ["can't be checked against a constant answer, as its predictions can't be read"]
            for fault in faults:
                sections[fault].append(section)
    for fault, names in sections.items():
        yield f"WARNING: on {', '.join(names)} the system {fault}."


def answer_faults(predictions: pa.Table, split: str) -> Iterator[str]:
    """Each completes "The system …"."""
    if has_leaky_groups(predictions, split):
        yield LEAKY
    answers = predictions["label"].to_numpy()
    gold = None if predictions["gold"].null_count else predictions["gold"].to_numpy()
    if gold is not None and np.array_equal(answers, gold):
        return
    if len(answers) > 1 and len(set(answers)) == 1:
        yield f'gives one class only: it answers "{_CLASSES[answers[0]]}" for every pair'
    if gold is None or len(set(gold)) == 1:
        return
    unbeaten = []
    for metric, heading in (("f1", "F1"), ("accuracy", "accuracy")):
        answer = better_answer(gold, metric)
        constant = getattr(measure(gold, np.full(len(gold), answer)), metric)
        if getattr(measure(gold, answers), metric) <= constant:
            unbeaten.append(f'always answering "{_CLASSES[answer]}" has {heading} {constant:.3f}')
    if unbeaten:
        yield f"does not beat a constant answer: {', and '.join(unbeaten)}"
