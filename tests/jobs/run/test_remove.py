"""`remove` takes all that is the experiment's alone, and nothing else."""

import io
import itertools
import json
import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

import pytest

from corpora.errors import InputError
from jobs.registry import task_named
from jobs.results.plans import open_experiment, save_plan
from jobs.results.status import statuses
from jobs.run.garbage import remove_unwanted_models
from jobs.run.remove import carry_out, plan_removal
from jobs.store.drivers import Beat, new_heartbeat_file
from jobs.store.experiment import scoring_id
from jobs.store.job_files import JobFiles
from jobs.store.location import Location
from jobs.store.records import best_seed
from jobs.store.references import references_of
from jobs.store.tables import DataRecord, split_file
from jobs.store.trials import Trial
from jobs.tracking.backend import TrackingBackend
from tests.jobs.made_up import finish, made_up_experiment


def finished(storage, key, **figures):
    files = JobFiles(storage, key)
    if not files.result():
        (files.folder / "outputs-1/model/weights").write_bytes(b"w" * 2000)
        finish(files, {"dev": {"acc": len(key)}, **figures}, "outputs-1")


def planned(storage, name, trials, data, model="encoder", tests=()):
    """Its data, model copy, metrics and given file are all called after `data`."""
    settings = {"pretrained": {"encoder": {"name": model, "revision": f"rev{data}"}}}
    spec = {
        "task": "ordering",
        "keep_models": "best",
        "datasets": {"day": {"train": [f"/mnt/inputs/given/{data}.json"]}},
    }
    listed = [Trial(key, model, "day", seed, settings, 1, 1) for seed, key in enumerate(trials)]
    experiment = made_up_experiment(storage, name, spec, {"day": DataRecord({}, {"train": data * 64}, [])}, listed)
    further = {"day": DataRecord({}, {test: test * 64 for test in tests}, [])}
    return replace(experiment, tests=further, metrics_digest=f"digest{data}")


def ran(storage, name, trials, data, model="encoder", tests=()):
    experiment = planned(storage, name, trials, data, model, tests)
    save_plan(experiment)
    for key in trials:
        finished(storage, key)
        for test in tests:
            finished(storage, scoring_id(key, "outputs-1", test * 64))
    for own in (data, *tests):
        split_file(storage, own * 64).write_bytes(b"split")
    inputs = [f"tokens/{data * 32}-bpe-gold.v1.arrow", f"models/rev{data}.json", f"models/rev{data}-1/weights"]
    for place in (*inputs, f"metrics/digest{data}/ideas.py", f"given/{data}.json"):
        (storage / "inputs" / place).write_bytes(b"input")
    for file in ("results.json", "tables/main.md"):
        (experiment.folder / file).write_bytes(b"{}")
    return experiment


def beat(experiment, references):
    file = new_heartbeat_file(experiment.storage, experiment.name)
    Beat("preparing" if references else "planning", "far-away", time.time(), 1.0, references=references).write(file)
    return file


def contents(storage):
    return {name for name in storage.files() if "/history/" not in name}


def two_experiments(storage):
    """Returns the files that the storage had before `mine` came."""
    ran(storage, "other", ["shared", "theirs"], "b", tests="y")
    finished(storage, "cachedshared", scored_trial="shared")
    for place in ("features/step/1.parquet", "reports/other+mine2/report.html", "trials/nobodys/checkpoint.pt"):
        (storage / place).write_bytes(b"1")
    before = contents(storage)
    ran(storage, "mine", ["oldest"], "c")
    ran(storage, "mine", ["older"], "d")
    ran(storage, "mine", ["shared", "own"], "a", tests="xy")
    finished(storage, "cachedown", scored_trial="own")
    (storage / "reports/other+mine/report.html").write_bytes(b"1")
    return before


@pytest.fixture(params=["folder", "bucket"])
def storage(request, tmp_path, bare_bucket, monkeypatch):
    if request.param == "folder":
        return Location(str(tmp_path / "runs"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/none.db")
    return Location("gs://bucket/runs")


@pytest.fixture(autouse=True)
def no_waits_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture
def remove(storage, command_line):
    return lambda name, *flags: command_line("remove", name, "--storage", storage, *(flags or ["--yes"]))


def test_it_leaves_the_storage_as_it_was_before_the_experiment(storage, remove):
    before = two_experiments(storage)
    status, out, _ = remove("mine")
    assert status == 0 and contents(storage) == before
    assert "trial 2.4 kB trials/own" in " ".join(out.split()) and "as other uses or has used them: 1" in out
    assert remove("other")[0] == 0
    assert set(storage.files()) == {"features/step/1.parquet", "trials/nobodys/checkpoint.pt"}


class Terminal(io.TextIOWrapper):
    def isatty(self):
        return True


def test_it_asks_and_without_a_terminal_refuses(storage, command_line, monkeypatch):
    ran(storage, "mine", ["own"], "a")
    before = storage.files()
    status, out, notes = command_line("remove", "mine", "--storage", storage, stdin="y\n")
    assert status == 2 and "trials/own" in out and "Add --yes" in notes

    monkeypatch.setattr("io.TextIOWrapper", Terminal)
    assert command_line("remove", "mine", "--storage", storage, stdin="\n")[0] == 1
    assert storage.files() == before
    assert command_line("remove", "mine", "--storage", storage, stdin="y\n")[0] == 0 and not storage.files()


def test_no_name_reaches_outside_the_experiment(storage, remove, command_line):
    ran(storage, "mine", ["own"], "a")
    before = storage.files()
    for name in ("", ".", "..", "mine/", "mine/tables", "../experiments/mine", "../trials", "/", "*", "min"):
        for status, _, notes in (remove(name), command_line("status", name, "--storage", storage)):
            assert status == 2 and "has no experiment" in notes
    assert storage.files() == before


def test_a_link_goes_and_what_it_leads_to_stays(tmp_path):
    storage, elsewhere = Location(str(tmp_path / "runs")), tmp_path / "elsewhere"
    ran(storage, "mine", ["own", "../../elsewhere"], "a")
    shutil.rmtree(tmp_path / "runs/trials/own")
    (tmp_path / "runs/trials/own").symlink_to(elsewhere)
    (tmp_path / "runs/experiments/mine/link").symlink_to(elsewhere)
    carry_out(plan_removal(storage, "mine"))
    assert not storage.files() and (elsewhere / "result.json").exists()


def test_an_earlier_plan_a_trained_start_and_a_driver_each_keep_a_trial(storage, remove, monkeypatch):
    monkeypatch.setattr("jobs.results.damage.model_fault", lambda *_: None)
    mine = ran(storage, "mine", ["earlier", "base", "claimed", "own"], "a")
    planned(storage, "changed", ["earlier"], "b").write("earlier-plan.json")
    planned(storage, "changed", ["new"], "b").write("plan.json")
    ran(storage, "tuned", ["tuned"], "c", model="/another/mount/trials/base/outputs-1/model")
    starting = planned(storage, "starting", ["claimed"], "a")
    beat(starting, references_of(starting))
    remove_unwanted_models(mine, mine.records())
    assert [record.trial.id for record in mine.records() if not record.model_path] == ["own"]

    assert remove("mine")[0] == 0
    assert {own.name for own in (storage / "trials").children()} == {"earlier", "base", "claimed", "tuned"}
    assert split_file(storage, "a" * 64).exists() and (storage / "inputs/given/a.json").exists()
    assert remove("tuned")[0] == 0
    assert {own.name for own in (storage / "trials").children()} == {"earlier", "claimed"}


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("running", "mine is running on far-away"),
        ("starting", "other has just started"),
        ("other/plan.json", "what other uses is unknown"),
        ("other/earlier-plan.json", "what other uses is unknown"),
        ("mine/plan.json", "what mine uses is unknown"),
        ("lost plan", "has results and no plan.json"),
        ("experiments", "is incomplete"),
        ("trials", "is incomplete"),
        ("drivers", "can't be written to or listed"),
    ],
)
def test_nothing_goes_while_it_runs_or_anything_is_unknown(storage, remove, monkeypatch, fault, cause):
    mine, other, listed = ran(storage, "mine", ["own"], "a"), ran(storage, "other", ["theirs"], "b"), Location.children
    if fault == "running":
        beat(mine, references_of(mine))
    elif fault == "starting":
        beat(other, None)
    elif fault == "lost plan":
        (other.folder / "plan.json").remove()
    elif fault.endswith(".json"):
        (storage / "experiments" / fault).write_bytes(b"{")
    else:
        monkeypatch.setattr(Location, "children", lambda own: [] if own.name == fault else listed(own))
    before = storage.files()
    status, _, notes = remove("mine")
    assert status == 2 and cause in notes and storage.files() == before


def test_what_another_experiment_takes_up_during_the_question_stays(storage):
    ran(storage, "mine", ["wanted", "own"], "a")
    shown = plan_removal(storage, "mine")
    ran(storage, "other", ["wanted"], "b")
    carry_out(shown)
    assert [own.name for own in (storage / "trials").children()] == ["wanted"]

    shown = plan_removal(storage, "other")
    ran(storage, "other", ["unlisted"], "b")
    with pytest.raises(InputError, match="has changed"):
        carry_out(shown)


def test_neither_remove_nor_keep_models_takes_a_model_while_it_is_evaluated(stored, command_line, monkeypatch):
    lab = stored("format-5")
    experiment = open_experiment(Location(str(lab.storage)), "tiny")
    experiment = replace(experiment, spec={**experiment.spec, "keep_models": "best"})
    seeds = [record for record in experiment.records() if record.trial.row == experiment.trials[0].row]
    (loser,) = {record.model_path for record in seeds} - {best_seed(seeds).model_path}
    scorer = type(task_named("ordering").scorer())
    score, states = scorer.score, {own.name: own.state for own in statuses(experiment.storage)}

    def score_beside_the_others(*arguments, **options):
        with pytest.raises(InputError, match="`evaluate` is running on the model of tiny's trial"):
            plan_removal(experiment.storage, "tiny")
        remove_unwanted_models(experiment, seeds)
        assert {own.name: own.state for own in statuses(experiment.storage)} == states
        return score(*arguments, **options)

    monkeypatch.setattr(scorer, "score", score_beside_the_others)
    status, out, _ = command_line("evaluate", loser, "dev.jsonl")
    assert status == 0 and "acc" in json.loads(out)
    remove_unwanted_models(experiment, seeds)
    assert not Path(loser).exists() and command_line("remove", "tiny", "--yes")[0] == 0


def test_no_model_goes_while_a_live_drivers_heartbeat_is_unreadable(storage, monkeypatch):
    monkeypatch.setattr("jobs.results.damage.model_fault", lambda *_: None)
    mine, notes = ran(storage, "mine", ["better", "own"], "a"), []
    new_heartbeat_file(storage, "other").write_bytes(b'{"format": 99}')
    remove_unwanted_models(mine, mine.records(), notes.append)
    assert all(record.model_path for record in mine.records()) and "other is running" in notes[0]


class Killed(BaseException):
    pass


def test_after_a_kill_at_any_deletion_the_storage_opens_and_the_command_finishes(storage, bare_bucket, monkeypatch):
    ran(storage, "other", ["shared"], "b")
    wanted = contents(storage)
    ran(storage, "mine", ["older"], "a")
    ran(storage, "mine", ["shared", "own"], "a")
    finished(storage, "cached", scored_trial="own")
    (storage / "reports/other+mine/report.html").write_bytes(b"1")
    whole = {name: (storage / name).read_bytes() for name in storage.files()}
    plain = Location.remove

    def remove_until_killed(place):
        if "/drivers/" in place.uri:
            return plain(place)
        if not storage.is_remote and not place.is_file():  # a kill may fall between any two files of a folder
            for name in place.files():
                remove_until_killed(place / name)
        if place.exists() and next(deletions) >= fatal:
            raise Killed
        return plain(place)

    for fatal in itertools.count():
        deletions = itertools.count()
        plain(storage)
        for name, content in whole.items():
            (storage / name).write_bytes(content)
        with monkeypatch.context() as patched:
            patched.setattr(Location, "remove", remove_until_killed)
            try:
                carry_out(plan_removal(storage, "mine"))
                break
            except Killed:
                pass
        assert {own.name: own.state for own in statuses(storage)} in [
            {"other": "finished", "mine": state} for state in ("finished", "partly removed", "stopped")
        ]
        for folder in (storage / "trials").children():
            assert (folder / "outputs-1/model/weights").exists() or not (folder / "result.json").exists()
        carry_out(plan_removal(storage, "mine"))
        assert contents(storage) == wanted, fatal
    assert fatal > 20 and contents(storage) == wanted


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    """Making one takes seconds."""
    backend = TrackingBackend.inside(Location(str(tmp_path_factory.mktemp("mlflow"))))
    backend.client()
    return backend.database


@pytest.fixture
def tracked(stored, command_line, blank_report, empty_database):
    """What an earlier release stored, with MLflow filled in."""
    lab = stored("format-1")
    shutil.copy(empty_database, lab.storage)
    assert command_line("report", "tiny", "pairs")[0] == 0
    return lab


def run_ids(lab, name="tiny"):
    client = lab.mlflow()
    return {run.info.run_id for run in client.search_runs([client.get_experiment_by_name(name).experiment_id])}


def test_mlflow_loses_all_but_a_registered_model_and_the_name_starts_afresh(tracked, command_line, tmp_path):
    lab, client = tracked, tracked.mlflow()
    old, theirs = run_ids(lab), run_ids(lab, "pairs")
    (model,) = client.search_logged_models([client.get_experiment_by_name("pairs").experiment_id])
    client.create_registered_model("served")
    client.create_model_version("served", model.artifact_location)
    assert command_line("evaluate", "tiny", "dev.jsonl")[0] == 0
    copy = shutil.copytree(lab.storage, tmp_path / "copy")
    assert command_line("remove", "tiny", "--yes", "--storage", copy)[0] == 0
    assert list(lab.storage.glob("mlflow-artifacts/tiny/models/*/artifacts/MLmodel")), "the original's stay"
    assert not (copy / "mlflow-artifacts/tiny").exists() and len(list(copy.glob("trials/*"))) == 4

    before = shutil.copytree(lab.storage, tmp_path / "before", ignore=shutil.ignore_patterns("mlflow*"))
    assert command_line("remove", "tiny", "--yes")[0] == 0
    assert not client.get_experiment_by_name("tiny") and run_ids(lab, "pairs") == theirs
    status, out, _ = command_line("remove", "pairs", "--yes")
    assert status == 0 and f"{model.model_uri} stays" in out
    left = {name.partition("/")[0] for name in Location(str(lab.storage)).files()}
    assert left - {"mlflow.db.lock"} == {"features", "mlflow.db", "mlflow-artifacts"}
    assert list(lab.storage.glob(f"mlflow-artifacts/pairs/models/{model.model_id}/artifacts/model.json"))

    shutil.copytree(before, lab.storage, dirs_exist_ok=True)
    for command, name, gone in ((("run", "ordering.yaml"), "tiny", old), (("report", "pairs"), "pairs", theirs)):
        assert command_line(*command)[0] == 0 and list(lab.storage.glob(f"mlflow-artifacts/{name}/models/*"))
        assert len(run_ids(lab, name)) == len(gone) and not run_ids(lab, name) & gone
    assert command_line("remove", "pairs", "--yes")[0] == 0
    assert [own.name for own in lab.storage.glob("mlflow-artifacts/pairs/*/*") if own.name != "artifacts"] == [
        model.model_id
    ]


def test_a_kill_at_each_step_in_mlflow_is_made_up_for_and_finds_trials_of_earlier_specs(tracked, monkeypatch):
    from mlflow import MlflowClient

    storage, plan = Location(str(tracked.storage)), tracked.storage / "experiments/tiny/plan.json"
    (trial,) = json.loads(plan.read_text())["trials"]
    plan.write_text(plan.read_text().replace(trial["id"], "changed"))  # as a release without a history left it

    def dying_after(step):
        def call(*arguments):
            step(*arguments)
            raise Killed

        return call

    for name in ("delete_logged_model_tag", "delete_run", "delete_logged_model", "rename_experiment"):
        with monkeypatch.context() as patched, pytest.raises(Killed):
            patched.setattr(MlflowClient, name, dying_after(getattr(MlflowClient, name)))
            carry_out(plan_removal(storage, "tiny"))
    carry_out(plan_removal(storage, "tiny"))
    assert {own.name for own in tracked.mlflow().search_experiments()} == {"Default", "pairs"}
    assert not Path(storage.path, "trials", trial["id"]).exists() and not (storage / "mlflow-artifacts/tiny").exists()


def test_a_users_own_run_and_another_storages_stay_in_a_shared_mlflow(tracked, command_line, monkeypatch, tmp_path):
    client = tracked.mlflow()
    experiment = client.get_experiment_by_name("tiny").experiment_id
    tags = {"sentlab.trial": "far", "model_path": "s3://far/trials/far/outputs/model"}
    running = {"sentlab.trial": "begun", "storage": "s3://far"}
    others = {client.create_run(experiment, tags=own).info.run_id for own in ({}, tags, running)}
    (ours,) = [run.info.run_id for run in client.search_runs([experiment], "tags.status = 'finished'")]
    shared = (tracked.storage / "mlflow.db").rename(tmp_path / "shared.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{shared}")
    status, out, _ = command_line("remove", "tiny", "--yes")
    left = {run.info.run_id for run in tracked.mlflow(f"sqlite:///{shared}").search_runs([experiment])}
    assert status == 0 and "The MLflow experiment stays" in out and others <= left and ours not in left
