"""Trials that build on others: after a stage of pretraining, and an ensemble after its seeds."""

import json
import shutil

import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import load_file

import coherence
from corpora import InputError
from corpora.errors import SentlabError
from jobs.cluster.attempt import Attempt
from jobs.cluster.capacity import Allocation
from jobs.engine.removal_plan import plan_removal
from jobs.store.location import Location
from jobs.store.trial_files import Failure, TrialFiles
from tests.jobs.lab import write_lines
from tests.jobs.made_up import Planned
from tests.tiny_encoders import learnable_documents

PRETRAIN = "datasets.day.pretrain=more.jsonl"


@pytest.fixture
def plan(lab):
    write_lines(lab.folder / "more.jsonl", learnable_documents(60, 7))
    return lambda *overrides: Planned(lab.folder / "ordering.yaml", f"storage={lab.storage}", *overrides)


def stages(planned):
    return [trial.stage.id for trial in planned.trials]


def ids(planned):
    return [trial.id for trial in planned.trials]


def test_trials_that_differ_only_afterwards_share_a_stage(plan):
    first = plan(PRETRAIN)
    assert len(set(stages(first))) == 2
    for later in ("train.max_epochs=1", "train.max_steps=3", "augment.remove=5", "limit.train=9", "limit.dev=9"):
        other = plan(PRETRAIN, later)
        assert stages(other) == stages(first) and not set(ids(other)) & set(ids(first))
    for earlier in ("train.learning_rate=1e-3", "train.pretrain_epochs=2", "limit.pretrain=9", "recipe=best"):
        other = plan(PRETRAIN, earlier)
        assert not set(stages(other)) & set(stages(first)) and not set(ids(other)) & set(ids(first))


def test_without_a_pass_there_is_no_pretraining(plan):
    assert plan(PRETRAIN, "train.pretrain_epochs=0").trials == plan().trials == plan("train.pretrain_epochs=3").trials
    assert "changes nothing" in plan("train.pretrain_epochs=3").notes[0]
    assert [trial.stage.steps for trial in plan(PRETRAIN, "train.pretrain_epochs=3").trials] == [45, 45]


def test_test_documents_among_the_pretraining_data_are_noted(plan):
    notes = plan("datasets.day.pretrain=test.jsonl").experiment.datasets["day"].notes
    assert "40 of 40 in test also occur in pretrain" in notes


def test_a_trial_fails_with_the_cause_that_its_stage_had(plan, lab):
    planned, storage = plan(PRETRAIN), Location(str(lab.storage))
    trial = planned.trials[0]
    TrialFiles(storage, trial.stage.id).fail(Failure("The loss became non-finite.", ""))
    runner = planned.prepare([trial], storage, None)[trial.id]
    with pytest.raises(SentlabError, match="Its pretraining failed: The loss became non-finite"):
        runner._start(Attempt(TrialFiles(storage, trial.id), Allocation(1, 0, "cpu"), print)).__enter__()


@pytest.mark.parametrize(
    ("override", "cause"),
    [("seeds=[0]", "only one"), ("keep_models=best", "must be all"), ("search.remove=[0, 5]", "final.yaml")],
)
def test_an_ensemble_that_cant_be_made_is_refused(plan, override, cause):
    with pytest.raises(InputError, match=cause):
        plan("ensemble=true", override)


def test_an_ensemble_changes_no_seeds_id_and_has_its_own_for_each_set_of_seeds(plan):
    *seeds, ensemble = ids(plan("ensemble=true"))
    assert seeds == ids(plan())
    assert ensemble == ids(plan("ensemble=true", "seeds=[1, 0]"))[-1] != ids(plan("ensemble=true", "seeds=[0, 2]"))[-1]


@pytest.fixture(scope="module")
def ran(new_lab, shared_ray):
    lab = new_lab()
    write_lines(lab.folder / "more.jsonl", learnable_documents(150, 7))
    variants = "variants={joined: {ensemble: true}, pretrained: {train.max_epochs: 0, seeds: [0]}}"
    settings = (PRETRAIN, "recipe=best", "train.head_rate=1", "train.max_epochs=1", "train.pretrain_epochs=2")
    process = lab.sentlab("run", "ordering.yaml", variants, *settings, environment=shared_ray)
    return lab, process, lab.results()["trials"]


def test_each_stage_runs_once_and_its_trials_start_from_it(ran):
    lab, process, (first, _, _, pretrained) = ran
    assert process.stderr.count("day pretraining / seed 0: started") == 1
    assert pretrained["steps"] == 0 and pretrained["pretrain_steps"] == 75 and pretrained["test"]["tau"] > 0.5
    assert first["pretrain_seconds"] == pretrained["train_seconds"] < first["train_seconds"]
    assert first["cost"]["seconds"] > first["train_seconds"]
    assert "Extra data: pretrained in 2 passes over 150 further documents" in process.stdout
    assert len(lab.runs()[1]) == 4


def test_the_ensemble_is_a_row_with_the_mean_of_its_seeds_scores_and_the_sum_of_their_costs(ran):
    _, process, (*seeds, ensemble, _) = ran
    assert (ensemble["model"], ensemble["seed"]) == ("encoder ensemble", None)
    assert "joined ensemble" in process.stdout and "2 joined" in process.stdout
    first, second, joined = (
        torch.tensor(
            pq.read_table(f"{own['outputs']}/predictions-test.parquet")["scores"].combine_chunks().values.to_pylist()
        )
        for own in (*seeds, ensemble)
    )
    torch.testing.assert_close(joined, (first + second) / 2, atol=1e-4, rtol=1e-4)
    assert ensemble["train_seconds"] == pytest.approx(sum(own["train_seconds"] for own in seeds))
    assert ensemble["cost"]["cpu_hours"] > sum(own["cost"]["cpu_hours"] for own in seeds)


def test_the_exported_ensemble_gives_the_rows_figures_and_is_not_trained_further(ran, command_line, tmp_path):
    lab, _, (_, _, ensemble, _) = ran
    target = tmp_path / "exported"
    assert command_line("export", "tiny/ensemble", target, "--storage", lab.storage)[0] == 0
    card = (target / "README.md").read_text()
    assert "ensemble of 2 models" in card and "0, 1 (this model)" in card and "| pretrain" in card
    assert json.loads(command_line("evaluate", target, lab.folder / "test.jsonl")[1]) == ensemble["test"]
    assert coherence.load(target).calibration.temperature == ensemble["calibration"]["temperature"]
    assert any(name.startswith("others.0.encoder.") for name in load_file(target / "head.safetensors"))
    with pytest.raises(InputError, match="is an ensemble"):
        Planned(lab.folder / "ordering.yaml", f"models={target}", f"storage={tmp_path}")


def test_removing_the_experiment_takes_its_stages_and_their_data(ran, tmp_path):
    storage = shutil.copytree(ran[0].storage, tmp_path / "runs")
    removal = plan_removal(Location(str(storage)), "tiny")
    assert len(removal.trials) == len(list(storage.glob("trials/*"))) == 6
    assert len(removal.inputs) == len(list(storage.glob("inputs/*/*")))
