"""The schedule and early stopping. tests/coherence/test_training.py runs the whole loop."""

import pytest
import torch
from transformers import get_polynomial_decay_schedule_with_warmup

from encoder_kit.loop import best_epoch, is_out_of_patience, learning_rate


@pytest.mark.parametrize(("warmup", "warmup_steps", "power"), [(0.2, 10, 1), (0.1, 5, 2), (0, 0, 0.5), (1, 50, 1)])
def test_the_rate_equals_that_of_transformers(warmup, warmup_steps, power):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.1)
    reference = get_polynomial_decay_schedule_with_warmup(optimizer, warmup_steps, 50, lr_end=0, power=power)
    for step in range(50):
        assert learning_rate(step, 50, 0.1, warmup, power) == pytest.approx(0.1 * reference.lr_lambdas[0](step))


@pytest.mark.parametrize(
    "accuracies",
    [
        [50, 50, 50],
        [50, 50.05, 50.09],  # gains under the minimum
        [50.2, 40, 50.3, 40, 40],  # a gain of exactly the minimum
        [50, 50.06, 50.12, 50.12, 50.12],  # small gains that add up
        [10, 20, 30, 40, 40, 40],
    ],
)
def test_training_stops_at_the_last_of_these_epochs_and_no_sooner(accuracies):
    stops = [is_out_of_patience(accuracies[:end], 2, 1e-3) for end in range(1, len(accuracies) + 1)]
    assert stops == [False] * (len(accuracies) - 1) + [True]


def test_the_best_epoch_is_the_first_with_the_highest_accuracy():
    assert best_epoch([50, 50.01, 50.01, 20]) == 2
