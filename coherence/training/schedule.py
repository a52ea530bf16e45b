"""How many steps there are, the learning rate of each, and when training stops (section 4.5)."""

import math
from collections.abc import Sequence

from coherence.settings import AugmentSettings, Settings, TrainSettings
from encoder_kit.training import schedule
from encoder_kit.training.schedule import best_epoch as best_epoch

# Runs of consecutive training documents: how many, and how often an epoch holds each. Empty: all once.
Weights = tuple[tuple[int, float], ...]


def share(documents: int, percentage: float) -> int:
    return int(documents * percentage / 100 + 0.5)


def weighted(documents: int, weight: float) -> int:
    """How many of a source's documents an epoch holds. No source is rounded away."""
    return max(1, int(documents * weight + 0.5))


def documents_per_epoch(documents: int, weights: Weights) -> int:
    return sum(weighted(count, weight) for count, weight in weights) if weights else documents


def examples_per_epoch(documents: int, settings: AugmentSettings) -> int:
    return documents + share(documents, settings.reshuffle) + share(documents, settings.remove)


def steps_per_epoch(documents: int, settings: Settings) -> int:
    return math.ceil(examples_per_epoch(documents, settings.augment) / settings.train.batch_size)


def planned_steps(documents: int, settings: Settings) -> int:
    """The length of the schedule. Early stopping may end training before."""
    if settings.train.max_epochs == 0:
        return 0
    return settings.train.max_steps or steps_per_epoch(documents, settings) * settings.train.max_epochs


def learning_rate(step: int, total_steps: int, settings: TrainSettings) -> float:
    """Linear warm-up from zero, then polynomial decay to zero. `step` counts the steps already taken."""
    return schedule.learning_rate(step, total_steps, settings.learning_rate, settings.warmup, settings.schedule_power)


def should_stop(accuracies: Sequence[float], settings: TrainSettings) -> bool:
    """Whether training ends after epochs with these validation accuracies (0 to 100)."""
    last_epoch = settings.max_steps is None and len(accuracies) >= settings.max_epochs
    return last_epoch or schedule.is_out_of_patience(accuracies, settings.patience, settings.min_gain)
