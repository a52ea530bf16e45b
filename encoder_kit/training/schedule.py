"""The learning rate of each step, and when training stops. Imports no torch."""

from collections.abc import Sequence


def learning_rate(step: int, total_steps: int, peak: float, warmup: float, power: float = 1.0) -> float:
    """Linear warm-up from zero, then polynomial decay to zero. `step` counts the steps already taken."""
    warmup_steps = round(warmup * total_steps)
    if step < warmup_steps:
        return peak * step / warmup_steps
    left = (total_steps - step) / (total_steps - warmup_steps)
    return peak * left**power


def best_epoch(scores: Sequence[float]) -> int:
    """The first epoch with the highest validation score, counted from 1."""
    return scores.index(max(scores)) + 1


def is_out_of_patience(scores: Sequence[float], patience: int, min_gain: float) -> bool:
    """Whether the last `patience` epochs brought no gain. Scores run from 0 to 100, and `min_gain` from 0 to 1."""
    # A gain is measured from the last epoch that counted as one, so small gains can add up to one.
    last_gain = 0
    for epoch, score in enumerate(scores):
        gain = round((score - scores[last_gain]) / 100, 12)  # rounded, so that exactly `min_gain` counts
        if gain > 0 and gain >= min_gain:
            last_gain = epoch
    return len(scores) - 1 - last_gain >= patience
