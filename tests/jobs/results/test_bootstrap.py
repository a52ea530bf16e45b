from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from corpora.user_code import find_code
from jobs.results import bootstrap
from jobs.results.bootstrap import Groups, difference, holm
from tests.connected import topics
from tests.simulated_runs import compare, compare_accuracy, compare_own_metric, paired, related_items, simulate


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


@pytest.mark.parametrize(("crossing", "sharing"), [(0, 1), (0.8, 1), (0.8, 0)])
def test_equal_systems_on_related_pairs_are_rejected_about_5_percent_of_the_time(few_replicates, crossing, sharing):
    rng = np.random.default_rng(0)
    found = [compare_accuracy(*related_items(rng, 30, 120, crossing, sharing), rng).p for _ in range(150)]
    assert 0.01 <= np.mean(np.array(found) < 0.05) <= 0.07


def test_the_bootstrap_draws_a_large_topic_as_one():
    pairs = topics([20, 15, 12, 9, 8, 7, 6])
    groups = Groups.of_split(pa.Table.from_pylist([asdict(pair) for pair in pairs]))
    assert len(groups) == 7 and groups.effective == 6


def test_crossing_pairs_that_share_nothing_have_the_variance_of_unrelated_ones():
    rng = np.random.default_rng(0)
    numbers, margins = related_items(rng, 200, 1000, crossing=1, sharing=0)
    found, expected = compare_accuracy(numbers, margins, rng), stats.ttest_rel(*(1.0 * (margins > 0)))
    assert found.high - found.low == pytest.approx(np.ptp(expected.confidence_interval()), rel=0.2)


@pytest.mark.parametrize("metric", ["sum(margin > 0 for margin in margins) / len(gold)", "median(margins)"])
def test_so_are_they_by_a_users_metric(few_replicates, monkeypatch, tmp_path, metric):
    monkeypatch.setattr("jobs.results.custom_metrics.CUSTOM_REPLICATES", 40)
    (tmp_path / "mine.py").write_text(f"from statistics import median\ndef own(margins, gold): return {metric}")
    code, rng = find_code("mine:own", [tmp_path]), np.random.default_rng(0)
    found = [compare_own_metric(code, *related_items(rng, 20, 80, 0, sharing=2), rng).p for _ in range(100)]
    assert 0.01 <= np.mean(np.array(found) < 0.05) <= 0.08


def test_holm_on_a_worked_example():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])
