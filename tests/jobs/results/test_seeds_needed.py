from dataclasses import replace

import numpy as np
import pytest

from jobs.report.comparisons import seeds_cell
from jobs.results import bootstrap
from tests.simulated_runs import compare

DOCUMENTS = 100


@pytest.fixture(autouse=True)
def few_replicates(monkeypatch):
    monkeypatch.setattr(bootstrap, "REPLICATES", 300)


def runs(rng, seeds, gain, seed_sd, noise_sd, suit_sd):
    """The documents stay the same from call to call, and the first model's true lead on them is `gain`."""
    suit = np.random.default_rng(0).normal(size=DOCUMENTS)
    suit = suit_sd * (suit - suit.mean()) / suit.std()
    first, second = rng.normal(0, seed_sd, (2, seeds, 1)) + rng.normal(0, noise_sd, (2, seeds, DOCUMENTS))
    return compare(first + suit + gain, second, rng)


@pytest.mark.parametrize(("seed_sd", "noise_sd", "suit_sd"), [(2, 2, 1), (1, 5, 6), (0, 15, 2)])
def test_that_many_seeds_find_the_difference_about_four_times_in_five(seed_sd, noise_sd, suit_sd):
    rng, spread = np.random.default_rng(1), (seed_sd, noise_sd, suit_sd)
    answers = [seeds_cell(replace(runs(rng, 4, 2, *spread), value=2), 0.05) for _ in range(41)]
    seeds = int(np.median([getattr(answer, "value", np.inf) for answer in answers]))
    power = np.mean([runs(rng, seeds, 2, *spread).p < 0.05 for _ in range(200)])
    assert seeds > 5 and 0.65 < power < 0.92


def test_more_seeds_cannot_make_up_for_too_few_items():
    rng = np.random.default_rng(1)
    assert seeds_cell(runs(rng, 3, 2, 0.2, 2, 20), 0.05) == "more seeds can't"
    assert runs(rng, 300, 2, 0.2, 2, 20).p > 0.05


def test_one_seed_tells_nothing_of_how_many_are_needed():
    assert seeds_cell(runs(np.random.default_rng(1), 1, 2, 1, 2, 20), 0.05) == "unknown with one seed"
