from dataclasses import replace

import pytest

from corpora import InputError
from tests.jobs.lab import write_lines
from tests.tiny_paraphrase import make_pairs


@pytest.fixture(autouse=True)
def two_files(lab):
    """The second labels its pairs the wrong way round, so the heavier file decides what is learnt."""
    for name, seed, is_flipped in (("right", 0, False), ("wrong", 3, True), ("other", 6, False)):
        pairs = [replace(pair, text2=pair.text2 + " z z" * pair.label) for pair in make_pairs(90, seed)]
        write_lines(lab.folder / f"{name}.jsonl", [replace(pair, label=pair.label ^ is_flipped) for pair in pairs])


def data(weights):
    return f"datasets.made-up={{train: [right.jsonl, wrong.jsonl], dev: other.jsonl, weights: {weights}}}"


def test_the_heavier_file_decides_and_metrics_count_each_pair_once(run_here):
    (right,), (wrong,) = (run_here("models=[stack]", data(own)) for own in ([50, 1], [1, 50]))
    assert right.metrics["dev"]["accuracy"] > 0.7 and wrong.metrics["dev"]["accuracy"] < 0.4
    assert 0.3 < right.metrics["cv"]["accuracy"] < 0.7


def test_weights_are_in_the_id_and_the_settings_unless_all_are_one(planned):
    none, ones, some, others = (planned(data(own)).trials[0] for own in ("null", [1, 1], [2, 1], [1, 2]))
    assert none == ones and "data_weights" not in none.settings
    assert len({none.id, some.id, others.id}) == 3 and some.settings["data_weights"] == [2, 1]


def test_an_estimator_that_takes_no_weights_is_refused_in_the_plan(planned):
    neighbours = "models=[sklearn.neighbors:KNeighborsClassifier]"
    planned(neighbours, data([1, 1]))
    with pytest.raises(InputError, match="takes no sample_weight"):
        planned(neighbours, data([2, 1]))
