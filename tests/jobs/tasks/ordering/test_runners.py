"""Plans, and their trials run in this process: a user's code, the untrained row, weights, and the scorer."""

import json
import os
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import coherence
from coherence.loading import build
from coherence.settings import NetworkSettings
from corpora import InputError, read_documents
from jobs.cluster.job import Context
from jobs.cluster.resources import Allocation
from jobs.plan.reruns import rerun_notes
from jobs.results.plans import save_plan
from jobs.run.publish import publish
from jobs.store.job_files import Environment, JobFiles, Result
from jobs.store.location import Location
from jobs.store.tables import read_table
from jobs.tasks.ordering.scorer import OrderingScorer
from jobs.tasks.ordering.task import TASK
from tests.jobs.lab import ALL_HEADS, ROOT, Lab, write_lines, write_ordering
from tests.jobs.made_up import Planned, preparation
from tests.tiny_encoders import learnable_documents, tiny_encoder

SHORT = ("train.max_steps=3", "limit.dev=5")


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())  # a trial hides the GPUs
    tiny_encoder(tmp_path / "encoder")
    write_ordering(tmp_path)
    shutil.copy(ROOT / "tests/coherence/ideas.py", tmp_path)
    threads = torch.get_num_threads()
    yield Lab(tmp_path)
    torch.set_num_threads(threads)


@pytest.fixture
def plan(lab):
    return lambda *overrides: Planned(lab.folder / "ordering.yaml", f"storage={lab.storage}", "seeds=[0]", *overrides)


def run(planned):
    """The metrics and the outputs of its one trial."""
    (trial,), storage = planned.trials, planned.experiment.storage
    runner = pickle.loads(pickle.dumps(planned.runners(storage, [trial])[trial.id]))
    context = Context(JobFiles(storage, trial.id), Allocation(1, 0, "cpu"), lambda event: None)
    metrics = runner.run(context)
    context.files.finish(Result(metrics, Environment(), context.outputs))
    return metrics, Path(context.outputs.path)


def test_the_scorer_gives_a_trials_own_test_metrics_and_predictions(plan, lab):
    planned, scorer = plan(*SHORT, *ALL_HEADS, "evaluate.long_document=3"), OrderingScorer()
    metrics, outputs = run(planned)
    items, storage = read_documents(lab.folder / "test.jsonl").items, planned.experiment.storage
    scored = scorer.score(outputs / "model", items, planned.trials[0].settings, "cpu", storage, trust_code=False)
    stored = read_table(Location(str(outputs / "predictions-test.parquet")))
    assert scored.metrics == metrics["test"] and tuple(scored.metrics) == scorer.metric_names
    assert json.loads(json.dumps(scored.predictions)) == stored.to_pylist()
    orders, gold = scorer.answers(stored)
    assert 100 * sum(map(list.__eq__, orders, gold)) / 40 == pytest.approx(metrics["test"]["pmr"])
    models = [Location(str(outputs / "model")), Location(str(outputs / "lost"))]
    assert scorer.prepare(models, items, preparation(storage)) == [Allocation(2, 0, "cpu")] * 2


def test_a_trial_runs_the_code_as_planned_keeps_it_and_loads_freely_without_a_head(plan, lab):
    planned = plan(*SHORT, "train.loss=ideas:margin", "augment.custom=ideas:lengthen")
    source = (lab.folder / "ideas.py").read_text()
    (lab.folder / "ideas.py").write_text("raise ValueError")
    _, outputs = run(planned)
    assert (outputs / "code/ideas.py").read_text() == source and not (outputs / "model/code").exists()
    assert sorted(coherence.load(outputs / "model").order(["a", "b"])) == [0, 1]


def test_every_way_to_use_a_model_with_a_users_head_asks_for_trust(plan, lab, command_line):
    _, outputs = run(plan(*SHORT, "network.head=ideas:Centred"))
    model, file = outputs / "model", lab.folder / "dev.jsonl"
    for command in ("order", "score", "evaluate"):
        status, out, err = command_line(command, model, file)
        assert (status, out) == (2, "") and "--trust-code" in err
        status, out, _ = command_line(command, model, file, "--trust-code")
        assert not status and out
    with pytest.raises(InputError, match="SENTLAB_TRUST_CODE"):
        TASK.serve(model, trust_code=False)
    assert sorted(TASK.serve(model, trust_code=True)([{"sentences": ["a", "b"]}])[0]["order"]) == [0, 1]


def test_an_edit_makes_new_trials_of_the_points_that_use_the_module_and_says_so(plan, lab):
    search = ('search={loss: [listmle, "ideas:margin"], custom: [null, "ideas:lengthen"]}',)
    before = plan(*search)
    save_plan(before.experiment)
    with (lab.folder / "ideas.py").open("a") as file:
        file.write("# edited\n")
    after = plan(*search)
    assert {own.id for own in before.trials} & {own.id for own in after.trials} == {plan().trials[0].id}
    assert any("own_code.loss was" in note for note in rerun_notes(after.experiment, after.trials, after.grid.specs))


def test_a_data_file_makes_new_trials_of_the_code_that_reads_it_and_only_a_heads_goes_with_the_model(plan, lab):
    files = "code_files={'ideas:margin': margins.txt, 'ideas:Centred': config.json}"
    (lab.folder / "config.json").write_text(config := '{"words_file": "a/b"}')
    ids = []
    for margin in "12":
        (lab.folder / "margins.txt").write_text(margin)
        ids.append([plan(files, own).trials[0].id for own in ("train.loss=ideas:margin", "network.head=ideas:Centred")])
    assert ids[0][0] != ids[1][0] and ids[0][1] == ids[1][1]
    _, outputs = run(plan(*SHORT, files, "train.loss=ideas:margin", "network.head=ideas:Centred"))
    TASK.manifest(outputs / "model").export(exported := lab.folder / "exported")
    TASK.manifest(exported).check()
    assert {file.name for file in (exported / "code").iterdir()} == {"ideas.py", "config.json"}
    assert (exported / "code/config.json").read_text() == config and (outputs / "code/margins.txt").exists()


def test_the_plan_tries_the_code_of_every_point_and_model(plan):
    for override in ('search={loss: [listmle, "ideas:detached"]}', 'per_model={encoder: {head: "ideas:Unsqueezed"}}'):
        with pytest.raises(InputError, match=r"ideas\.py, line \d+"):
            plan(override)
    with pytest.raises(InputError, match="'listmle', or your own code as module:name"):
        plan("train.loss=margin")
    assert "averaged with that head's own loss" in plan("network.head=pairs", "train.loss=ideas:margin").notes[0]


def test_no_epochs_give_the_untrained_model_scored_saved_and_reported(plan, lab):
    planned = plan("train.max_epochs=0", "train.max_steps=50")
    metrics, outputs = run(planned)
    assert (planned.trials[0].steps, metrics["steps"], metrics["best_epoch"], metrics["curve"]) == (0, 0, 0, [])
    assert planned.trials[0].cost > 0
    assert (metrics["dev"]["documents"], metrics["test"]["documents"]) == (30, 40)
    fresh = build(str(lab.folder / "encoder"), NetworkSettings(hidden_size=32), seed=0)
    torch.testing.assert_close(coherence.load(outputs / "model").state_dict(), fresh.state_dict(), atol=0, rtol=0)
    assert "report.html" in publish(planned.experiment, planned.experiment.records()).files


def test_steps_cost_and_id_follow_the_weights_unless_all_are_one(plan, lab):
    write_lines(lab.folder / "more.jsonl", [replace(own, id=f"m{own.id}") for own in learnable_documents(10, 7)])
    mixed = ("datasets.day.train=[train.jsonl, more.jsonl]", "train.max_epochs=1", "limit.dev=5")
    (plain,) = plan(*mixed).trials
    assert plan(*mixed, "datasets.day.weights=[1, 1]").trials == [plain]
    planned = plan(*mixed, "datasets.day.weights=[0.05, 1.5]")
    (trial,) = planned.trials
    assert trial.id != plain.id and trial.settings["data_weights"] == {"documents": [100, 10], "weights": [0.05, 1.5]}
    assert trial.steps == run(planned)[0]["steps"] == 2 * (5 + 15) / 4
    assert trial.cost / plain.cost == pytest.approx(20 / 110, rel=0.2)


def test_a_runner_measures_its_memory_on_a_gpu(plan, gpu):
    planned = plan(*SHORT)
    (runner,) = planned.runners(planned.experiment.storage, planned.trials).values()
    footprint = runner.measure(planned.experiment.storage)
    assert 0 < footprint.gpu < footprint.free and footprint.host > 0
