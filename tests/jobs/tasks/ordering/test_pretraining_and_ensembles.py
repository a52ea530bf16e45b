"""Trials that build on others: after a pretraining, and an ensemble after its seeds."""

import json
import shutil

import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import load_file

import coherence
import sentlab
from coherence.encoders import encoder_size
from corpora import InputError
from corpora.errors import SentlabError
from corpora.pretrained import resolve
from jobs.cluster.job import Context
from jobs.cluster.resources import Allocation, Capacity, Nodes
from jobs.registry import load_spec
from jobs.results.files import final_spec
from jobs.run.estimate import remaining
from jobs.run.remove import plan_removal
from jobs.store.job_files import Failure, JobFiles
from jobs.store.location import Location
from jobs.tasks.ordering.plan import OrderingPlanner
from jobs.tasks.ordering.spec import TUNABLE
from tests.jobs.lab import ALL_HEADS, write_lines
from tests.jobs.made_up import Planned, finish
from tests.tiny_encoders import learnable_documents

PRETRAIN = "datasets.day.pretrain=more.jsonl"


@pytest.fixture
def plan(lab):
    write_lines(lab.folder / "more.jsonl", learnable_documents(60, 7))
    return lambda *overrides: Planned(lab.folder / "ordering.yaml", f"storage={lab.storage}", *overrides)


def pretrainings(planned):
    return [trial.parent.id for trial in planned.trials]


def ids(planned):
    return [trial.id for trial in planned.trials]


def test_trials_that_differ_only_afterwards_share_a_pretraining(plan):
    first = plan(PRETRAIN)
    assert len(set(pretrainings(first))) == 2
    for later in ("train.max_epochs=1", "train.max_steps=3", "augment.remove=5", "limit.train=9", "limit.dev=9"):
        other = plan(PRETRAIN, later)
        assert pretrainings(other) == pretrainings(first) and not set(ids(other)) & set(ids(first))
    for earlier in ("train.learning_rate=1e-3", "train.pretrain_epochs=2", "limit.pretrain=9", *ALL_HEADS):
        other = plan(PRETRAIN, earlier)
        assert not set(pretrainings(other)) & set(pretrainings(first)) and not set(ids(other)) & set(ids(first))


def test_without_a_pass_there_is_no_pretraining(plan):
    assert plan(PRETRAIN, "train.pretrain_epochs=0").trials == plan().trials == plan("train.pretrain_epochs=3").trials
    assert "changes nothing" in plan("train.pretrain_epochs=3").notes[0]
    assert [trial.parent.steps for trial in plan(PRETRAIN, "train.pretrain_epochs=3").trials] == [45, 45]


def test_test_documents_among_the_pretraining_data_are_left_out(plan):
    planned = plan("datasets.day.pretrain=[train.jsonl, test.jsonl]")
    assert planned.datasets["day"].notes == ["left out 40 of 140 in pretrain, as they also stand in test"]
    assert planned.trials[0].settings["pretrain"]["items"] == 100


def test_a_trial_fails_with_the_cause_that_its_pretraining_had(plan, lab):
    planned, storage = plan(PRETRAIN), Location(str(lab.storage))
    trial = planned.trials[0]
    JobFiles(storage, trial.parent.id).fail(Failure("The loss became non-finite.", ""))
    runner = planned.runners(storage, [trial])[trial.id]
    with pytest.raises(SentlabError, match="Its pretraining failed: The loss became non-finite"):
        runner._start(Context(JobFiles(storage, trial.id), Allocation(1, 0, "cpu"), print)).__enter__()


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


def test_an_estimate_counts_the_pretraining_of_points_to_come_only_if_they_have_their_own(plan):
    def pretrainings_left(setting):
        planned = plan(PRETRAIN, f"search={{{setting}: {{low: 0.1, high: 0.5}}, points: 3, batch: 1}}")
        batches = remaining(planned.grid, planned.experiment).batches
        return sum(own.dataset == "day pretraining" for batch in batches for own in batch)

    assert (pretrainings_left("remove"), pretrainings_left("warmup")) == (2, 6)


def test_a_search_beside_an_ensemble_has_a_final_spec(plan, lab):
    planned = plan("variants={searched: {search: {remove: [0, 5]}}, joined: {ensemble: true}}")
    for trial in planned.trials:
        finish(JobFiles(planned.experiment.storage, trial.id), {"dev": {"acc": 50.0}})
    (lab.folder / "final.yaml").write_bytes(final_spec(planned.experiment, planned.experiment.records(), TUNABLE))
    final = Planned(lab.folder / "final.yaml")
    assert [bool(trial.members) for trial in final.trials] == [False] * 4 + [True] and not final.experiment.pending()


def test_an_ensemble_of_many_seeds_shares_a_machine_with_fewer_others(lab):
    overrides = [f"storage={lab.storage}", "ensemble=true", "resources={}", f"seeds={list(range(12))}"]
    spec = load_spec(lab.folder / "ordering.yaml", overrides)
    size = encoder_size(resolve(str(lab.folder / "encoder")))
    planned = OrderingPlanner(spec, lab.folder, Capacity((Nodes(4, 0, 2 * size.training_memory),), "this machine"))
    first, *_, ensemble = planned.trials_at("encoder", {})
    assert (planned.allocation_of(first).cpu, planned.allocation_of(ensemble).cpu) == (2, 4)


@pytest.fixture(scope="module")
def ran(new_lab, shared_ray):
    lab = new_lab()
    write_lines(lab.folder / "more.jsonl", learnable_documents(150, 7))
    variants = "variants={joined: {ensemble: true}, pretrained: {train.max_epochs: 0, seeds: [0]}}"
    settings = (PRETRAIN, *ALL_HEADS, "train.max_epochs=1", "train.pretrain_epochs=2")
    process = lab.sentlab("run", "ordering.yaml", variants, *settings, environment=shared_ray)
    return lab, process, lab.results()["trials"]


def test_each_pretraining_runs_once_and_its_trials_start_from_it(ran):
    lab, process, (first, _, _, pretrained) = ran
    assert process.stderr.count("day pretraining / seed 0: started") == 1
    assert pretrained["steps"] == 0 and pretrained["pretrain_steps"] == 75 and pretrained["test"]["tau"] > 0.5
    assert first["pretrain_seconds"] == pretrained["train_seconds"] < first["train_seconds"]
    assert first["cost"]["seconds"] > first["train_seconds"]
    assert "pretrained (extra data)" in process.stdout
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


def test_a_table_that_is_copied_from_the_report_names_the_rows_with_extra_data(ran):
    for table in ("main", "table2-results"):
        text = (ran[0].storage / "experiments" / "tiny" / "tables" / f"{table}.md").read_text()
        assert all(f"| {row} (extra data) |" in text for row in ("joined", "joined ensemble", "pretrained"))


def test_python_finds_the_ensemble_by_name_and_keeps_seeds_whole_numbers(ran):
    assert list(sentlab.results("tiny/ensemble", storage=ran[0].storage).trials["model"]) == ["encoder ensemble"]
    assert list(map(str, sentlab.results("tiny", storage=ran[0].storage).trials["seed"])) == ["0", "1", "<NA>", "0"]


def test_the_exported_ensemble_gives_the_rows_metrics_and_is_not_trained_further(ran, command_line, tmp_path):
    lab, _, (_, _, ensemble, _) = ran
    target = tmp_path / "exported"
    assert command_line("export", "tiny/ensemble", target, "--storage", lab.storage)[0] == 0
    card = (target / "README.md").read_text()
    assert "ensemble of 2 models" in card and "0, 1 (this model)" in card and "| pretrain" in card
    assert json.loads(command_line("evaluate", target, lab.folder / "test.jsonl")[1]) == ensemble["test"]
    assert coherence.load(target).calibration.temperature == ensemble["calibration"]["temperature"]
    assert json.loads((target / "ordering.json").read_text())["had_extra_data"]
    assert any(name.startswith("others.0.encoder.") for name in load_file(target / "head.safetensors"))
    with pytest.raises(InputError, match="is an ensemble"):
        Planned(lab.folder / "ordering.yaml", f"models={target}", f"storage={tmp_path}")


def test_removing_the_experiment_takes_its_pretrainings_and_their_data(ran, tmp_path):
    storage = shutil.copytree(ran[0].storage, tmp_path / "runs")
    removal = plan_removal(Location(str(storage)), "tiny")
    assert len(removal.trials) == len(list(storage.glob("trials/*"))) == 6
    assert len(removal.inputs) == len(list(storage.glob("inputs/*/*")))
