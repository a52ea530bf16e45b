"""Checks that pairs can be cross-validated or scored, before any time is spent on their features."""

from collections.abc import Sequence

from corpora.errors import InputError
from corpora.values import Pair


def check_all_or_none(pairs: Sequence[Pair], source: str) -> None:
    """Figures on the labelled part alone would pass for those of the whole."""
    unlabelled = [pair.id for pair in pairs if pair.label is None]
    if 0 < len(unlabelled) < len(pairs):
        raise InputError(
            f"{source} has no label for {len(unlabelled)} of its {len(pairs)} pairs "
            f"(the first has id {unlabelled[0]}). Label all of them or none."
        )


def check_labels(pairs: Sequence[Pair], folds: int, source: str = "The training data") -> None:
    """`source` opens the message: a file's or a data set's name."""
    if not pairs:
        raise InputError(f"{source} has no pairs.")
    if unlabelled := [pair.id for pair in pairs if pair.label is None]:
        raise InputError(
            f"{source} has no label for {len(unlabelled)} of its {len(pairs)} pairs (the first has id "
            f"{unlabelled[0]}). Every training pair needs one: 1 for a paraphrase, 0 for none."
        )
    if unknown := next((pair for pair in pairs if pair.label not in (0, 1)), None):
        raise InputError(f"{source} has the unknown label {unknown.label!r} at id {unknown.id}. Labels are 0 or 1.")
    positives = sum(pair.label == 1 for pair in pairs)
    fewest, kind = min((positives, "positive"), (len(pairs) - positives, "negative"))
    if fewest == 0:
        raise InputError(
            f"{source} has only one class: every pair has label {pairs[0].label}. "
            "Training needs both paraphrases (1) and other pairs (0)."
        )
    if fewest < folds:
        fix = f"Add some, or set evaluate.folds={fewest}." if fewest > 1 else "Add some."
        raise InputError(f"{source} has fewer {kind} pairs ({fewest}) than folds ({folds}). {fix}")
