import numpy as np
import pytest
from scipy import stats

from jobs.report import bootstrap
from jobs.report.bootstrap import difference, holm
from tests.simulated_runs import compare, paired, simulate


@pytest.fixture
def few_replicates(monkeypatch):
    monkeypatch.setattr(bootstrap, "REPLICATES", 300)


@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize("seed_sd", [0, 2, 20])
def test_equal_models_are_rejected_about_5_percent_of_the_time_or_less(few_replicates, seeds, seed_sd):
    rng = np.random.default_rng(0)
    found = [simulate(rng, seeds, seed_sd) for _ in range(500)]
    assert np.mean([one.p < 0.05 for one in found]) <= 0.065
    assert all((one.p < 0.05) == (one.low > 0 or one.high < 0) for one in found)


def test_a_seed_that_is_lucky_on_several_data_sets_counts_once(few_replicates):
    rng = np.random.default_rng(0)
    rejected = 0
    for _ in range(300):
        luck = rng.normal(0, 10, (2, 3, 1))
        rejected += difference([paired(*(luck + rng.normal(0, 5, (2, 3, 30))), rng) for _ in range(3)]).p < 0.05
    assert rejected / 300 <= 0.065


def test_a_planted_difference_is_found_and_covered(few_replicates):
    rng = np.random.default_rng(0)
    found = [simulate(rng, 3, 0.5, gain=4, documents=400) for _ in range(400)]
    assert np.mean([one.p < 0.05 and one.value > 0 for one in found]) >= 0.9
    assert np.mean([one.low < 4 < one.high for one in found]) >= 0.95


def test_with_one_seed_it_is_the_paired_t_test_and_says_so():
    rng = np.random.default_rng(1)
    first = rng.normal(50, 20, (1, 300))
    second = first + rng.normal(0.4, 5, (1, 300))
    found, expected = compare(first, second, rng), stats.ttest_rel(first[0], second[0])
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval(), abs=0.03)
    assert found.p == pytest.approx(expected.pvalue, rel=0.3) and found.single_seed


def test_when_only_seeds_differ_it_is_welchs_test():
    first, second = np.array([60.0, 62, 65]), np.array([55.0, 55.5, 57, 58])
    found = compare(*(np.repeat(seeds[:, None], 100, 1) for seeds in (first, second)), np.random.default_rng(0))
    expected = stats.ttest_ind(first, second, equal_var=False)
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval(), abs=0.1)
    assert found.p == pytest.approx(expected.pvalue, rel=0.1) and not found.single_seed


def test_identical_systems_and_two_documents_prove_nothing():
    rng = np.random.default_rng(0)
    same = rng.normal(size=(1, 50))
    assert compare(same, same, rng).p == 1
    assert compare(np.ones((2, 2)), np.zeros((2, 2)), rng).p == 0.5


def test_holm_on_a_worked_example():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])
