"""An alias's defaults hold only where the user says nothing."""

import shutil

import pytest

from corpora.pretrained import resolve
from tests.jobs.made_up import Planned


@pytest.fixture
def trial(lab, monkeypatch):
    """The tiny encoder answers for every hub id."""
    tiny, config = resolve(str(lab.folder / "encoder")), lab.folder / "encoder" / "config.json"
    monkeypatch.setattr("corpora.pretrained._hub_config", lambda *_, **__: config)
    monkeypatch.setattr("jobs.tasks.ordering.plan.starts_trained", lambda model: False)
    monkeypatch.setattr("jobs.tasks.ordering.plan.read_config", lambda _: {"model_type": "bert"})
    monkeypatch.setattr("coherence.encoders.read_config", lambda _: {"model_type": tiny.name})

    def first(*overrides):
        planned = Planned(lab.folder / "ordering.yaml", f"storage={lab.storage}", "train={}", *overrides)
        first.experiment, first.notes = planned.experiment, planned.notes
        return planned.trials[0]

    return first


def rate(trial):
    return trial.settings["train"]["learning_rate"]


def test_an_alias_brings_its_defaults_and_the_stored_spec_says_so(trial):
    assert trial("models=modernbert").settings["network"]["max_tokens"] == 8192
    large = trial("models=roberta-large")
    assert large.pretrained["encoder"].name == "FacebookAI/roberta-large" and rate(large) == 1e-5
    assert trial.experiment.spec["per_model"] == {"roberta-large": {"learning_rate": 1e-5}}


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("train.learning_rate=5e-5", 5e-5),
        ("per_model={roberta-large: {learning_rate: 3e-5}}", 3e-5),
        ("variants={own: {train.learning_rate: 4e-5}}", 4e-5),
        ("recipe=paper", 2e-6),
        ("models=FacebookAI/roberta-large", 5e-5),
    ],
)
def test_what_the_user_says_goes_first(trial, override, expected):
    assert rate(trial("models=roberta-large", override)) == expected


def test_a_folder_of_that_name_is_no_alias(trial, lab):
    shutil.copytree(lab.folder / "encoder", lab.folder / "modernbert")
    assert trial("models=modernbert").id == trial().id


MINILM = "models=sentence-transformers/all-MiniLM-L6-v2"


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([MINILM], "sentence"),
        ([MINILM, "recipe=best"], "sentence"),
        ([MINILM, "recipe=paper"], None),
        ([MINILM, "network.positions=document"], None),
        ([MINILM, "network={}", "method=bert4so"], None),
        (["models=roberta", "recipe=best"], None),
    ],
)
def test_the_recipes_take_sentence_positions_only_where_they_pay(trial, overrides, expected):
    assert trial(*overrides).settings["network"].get("positions") == expected


def test_only_fast_freezes_layers_and_it_does_so_for_every_encoder_alike(trial):
    cases = ([MINILM], [MINILM, "recipe=best"], [MINILM, "train.frozen_layers=0"], ["models=roberta"])
    assert [trial(*case).settings["train"].get("frozen_layers") for case in cases] == [0.5, None, None, 0.5]


def test_a_search_over_shuffles_that_the_model_cannot_see_says_so(trial):
    for positions, is_noted in (("sentence", True), ("document", False)):
        trial(MINILM, "search.reshuffle=[0, 100]", f"network.positions={positions}")
        assert any("only a second pass" in note for note in trial.notes) == is_noted
