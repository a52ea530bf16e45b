"""The choice of a best model, the tables, and which models stay, on made-up results."""

from dataclasses import replace

import pytest

from jobs.report.metric_tables import summary_tables
from jobs.report.remarks import remarks
from jobs.results.files import save_results
from jobs.results.plans import save_plan
from jobs.results.results import Results
from jobs.run.garbage import remove_unwanted_models
from jobs.store.job_files import Failure, JobFiles
from jobs.store.location import Location
from jobs.store.tables import DataRecord
from jobs.store.trials import Trial
from tests.jobs.made_up import finish, made_up_experiment

# (model, seed): (dev acc, test acc). On test, and on its best seed, `lucky` wins. On mean dev, `steady` does.
SCORES = {("steady", 0): (60, 50), ("steady", 1): (62, 40), ("lucky", 0): (70, 90), ("lucky", 1): (40, 90)}


def experiment(storage, name="study", keep="all", cells=SCORES):
    trials = [
        Trial(
            f"{model}{seed}", model, "data", seed, {"pretrained": {"encoder": {"name": model, "revision": "1"}}}, 1, 1
        )
        for model, seed in cells
    ]
    spec = {"task": "ordering", "models": ["steady", "lucky"], "keep_models": keep}
    made = made_up_experiment(storage, name, spec, {"data": DataRecord({}, {}, [])}, trials)
    save_plan(made)
    return made


@pytest.fixture(params=["folder", "bucket without folders"])
def storage(request, tmp_path, bare_bucket, monkeypatch):
    monkeypatch.setattr("jobs.results.damage.model_fault", lambda *_: None)  # the models are made up too
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/none.db")
    storage = Location(str(tmp_path) if request.param == "folder" else "gs://bucket/runs")
    for (model, seed), (dev, test) in SCORES.items():
        files = JobFiles(storage, f"{model}{seed}")
        (files.folder / "outputs-1" / "model" / "weights").write_bytes(b"1")
        result = {"dev": {"acc": dev}, "test": {"acc": test}}
        finish(files, result, "outputs-1")
    return storage


def kept(study):
    return {record.trial.id for record in study.records() if record.model_path}


def test_the_best_model_has_the_best_mean_on_dev(storage):
    study = experiment(storage)
    results = save_results(study, study.records())
    assert (results["best"]["data"]["model"], results["best"]["data"]["score"]) == ("steady", 61)
    assert results["best_model"] == f"{storage}/trials/steady1/outputs-1/model"


def test_a_win_without_a_failed_seed_says_so(storage):
    files = JobFiles(storage, "lucky1")
    files.folder.remove()
    files.fail(Failure("it broke", ""))
    study = experiment(storage)
    best = save_results(study, study.records())["best"]["data"]
    assert (best["model"], best["missing_seeds"]) == ("lucky", [1])
    assert [tuple(map(str, row)) for row in next(summary_tables(Results([(study, study.records())]))).rows] == [
        ("data", "steady", "2", "61.00 ± 1.41", "45.00 ± 7.07"),
        ("data", "lucky", "1 of 2", "70.00", "90.00"),
    ]
    assert remarks(study, study.records()) == ["FAILED: it broke [lucky / data / seed 1]"]


def test_keeping_the_best_leaves_one_model_a_cell_and_every_result(storage):
    study = experiment(storage, keep="best")
    remove_unwanted_models(study, study.records())
    assert kept(study) == {"steady1", "lucky0"}
    assert not (storage / "trials/steady0/outputs-1/model").exists()
    assert [record.status for record in study.records()] == ["finished"] * 4


def test_a_model_that_another_experiment_points_to_stays(storage):
    experiment(storage, name="other", cells=[("steady", 0)])
    study = experiment(storage, keep="best")
    remove_unwanted_models(study, study.records())
    assert kept(study) == {"steady0", "steady1", "lucky0"}


@pytest.mark.parametrize("whose", ["a variant", "an earlier spec", "another experiment's earlier spec"])
def test_a_model_that_a_spec_starts_from_or_started_from_stays(storage, whose):
    study = experiment(storage, keep="best")
    start = {"tuned": {"models": [f"{storage}/trials/steady0/outputs-1/model"]}}
    if whose == "a variant":
        study = replace(study, variants=start)
    else:
        plain = study if whose == "an earlier spec" else experiment(storage, name="other", cells=[("lucky", 0)])
        save_plan(replace(plain, variants=start))
        save_plan(plain)
    remove_unwanted_models(study, study.records())
    assert kept(study) == {"steady0", "steady1", "lucky0"}


@pytest.mark.parametrize("is_from_a_release", [False, True])
@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_model_that_was_given_as_the_best_stays_when_a_further_seed_beats_it(storage, is_from_a_release, is_replaced):
    first = experiment(storage, keep="best", cells=[("steady", 0)])
    printed = save_results(first, first.records())["best_model"]
    if is_from_a_release:
        (first.folder / "history").remove()
    study = experiment(storage, keep="best")
    if is_replaced:
        assert save_results(study, study.records())["best_model"] != printed
    remove_unwanted_models(study, study.records())
    assert kept(study) == {"steady0", "steady1", "lucky0"} and Location(printed).exists()


@pytest.mark.parametrize("fault", ["empty listing", "lost plan", "damaged plan"])
def test_no_model_goes_while_it_is_unknown_what_other_experiments_need(storage, monkeypatch, fault):
    other, study, notes = experiment(storage, name="other"), experiment(storage, keep="best"), []
    save_results(other, other.records())
    if fault == "empty listing":
        monkeypatch.setattr(Location, "children", lambda _: [])
    elif fault == "lost plan":
        (other.folder / "plan.json").remove()
    else:
        (other.folder / "plan.json").write_bytes(b"{")
    remove_unwanted_models(study, study.records(), notes.append)
    assert len(kept(study)) == 4 and notes[0].startswith("No model is removed")


def test_a_removed_model_leaves_its_figures_and_is_not_named_as_the_best(storage):
    study = experiment(storage)
    (storage / "trials/steady1/outputs-1/model").remove()
    assert study.pending() == []
    best = save_results(study, study.records())["best"]["data"]
    assert (best["score"], best["trial"]) == (61, "steady0")
    assert "steady1 were removed" in remarks(study, study.records())[0]


def test_a_later_attempt_never_replaces_a_finished_trial(storage):
    files = JobFiles(storage, "lucky0")
    (files.folder / "outputs-2" / "model" / "weights").write_bytes(b"2")
    finish(files, {"dev": {"acc": 0}}, "outputs-2")
    assert files.result().metrics["dev"] == {"acc": 70}
    assert [child.name for child in files.folder.children()] == ["outputs-1", "result.json"]
