"""What MLflow shows of made-up experiments, in a real database."""

import json
import math
import os
import shutil
import sqlite3
import tempfile
import threading
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import pytest

from jobs.run.garbage import remove_unwanted_models
from jobs.run.remove import carry_out, plan_removal
from jobs.store.job_files import Failure, JobFiles
from jobs.store.location import Location
from jobs.tracking.backend import TrackingBackend
from jobs.tracking.experiments import Identity, Owner, follow_moves
from jobs.tracking.models import download
from jobs.tracking.runs import Index, Runs
from jobs.tracking.tracker import Tracker
from tests.jobs.lab import ROOT, Lab, free_port
from tests.jobs.made_up import finish
from tests.jobs.made_up_grid import finish_with, planned

NOTE = "mlflow.note.content"


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    backend = TrackingBackend.of(Location(str(tmp_path_factory.mktemp("mlflow"))))
    backend.client()
    return backend.database


class Tracked(Lab):
    def __init__(self, folder):
        super().__init__(folder)
        self.location, self.notes = Location(str(self.storage)), []

    def tracker(self, experiment):
        return Tracker(TrackingBackend.of(self.location), experiment, self.notes.append)

    def track(self, experiment, tracker=None):
        """As the end of a run does, and `report`."""
        experiment.write("plan.json")
        (attachments := self.folder / "attachments").mkdir(exist_ok=True)
        (tracker or self.tracker(experiment)).close(experiment, experiment.records(), attachments)
        assert not [note for note in self.notes if "not up to date" in note]

    def view(self, experiment, key=None):
        """The state of the view that the printed link names, and the names of the runs that it lists."""
        key = key or self.tracker(experiment).directions.rpartition("viewStateShareKey=")[2]
        found = self.mlflow().get_experiment_by_name(experiment.name)
        state = json.loads(json.loads(found.tags[f"mlflow.sharedViewState.{key}"])["state"])
        order = f"{state['orderByKey']} {'ASC' if state['orderByAsc'] else 'DESC'}"
        runs = self.mlflow().search_runs([found.experiment_id], state["searchFilter"], order_by=[order])
        return state, [run.info.run_name for run in runs]

    def history(self, run, name):
        return [(point.step, point.value) for point in self.mlflow().get_metric_history(run.info.run_id, name)]


@pytest.fixture
def lab(tmp_path, empty_database):
    lab = Tracked(tmp_path)
    lab.storage.mkdir()
    shutil.copy(empty_database, lab.storage)
    return lab


def dump(lab):
    with closing(sqlite3.connect(lab.storage / "mlflow.db")) as database:
        return list(database.iterdump())


def wait_for(tracker):
    done = threading.Event()
    tracker._thread.submit(done.set)
    done.wait()


def test_a_new_database_is_a_copy_that_names_no_other_folder_and_a_damaged_original_is_made_anew(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "cache"))

    def default_artifacts(name):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        (default,) = TrackingBackend.of(Location(str(tmp_path / name))).client().search_experiments()
        return default.artifact_location

    default_artifacts("first")
    with patch("alembic.command.upgrade", side_effect=AssertionError("it migrates again")):
        assert str(tmp_path / "second") in default_artifacts("second")
    (original,) = (tmp_path / "cache").glob("sentlab/mlflow/*")
    original.write_bytes(original.read_bytes()[:5000])
    assert str(tmp_path / "third") in default_artifacts("third") and original.stat().st_size > 5000


def test_the_views_have_rows_with_means_and_deviations_ranked_or_above_their_seeds(lab):
    odd = 'it\'s `a` & "b"'
    grid = planned(lab.location, "grid", variants={"ours": "best", odd: "paper"}, seeds=(0, 1, 2))
    for trial, acc in zip(grid.trials, (50, 52, 57, 70, 74), strict=False):
        finish_with(grid, trial, acc)
    JobFiles(lab.location, grid.trials[-1].id).fail(Failure("out of memory", ""))
    lab.track(grid)

    rows, trials = lab.rows("grid"), lab.runs("grid")[1]
    ours, other = rows["bert / ours / day"], rows[f"bert / {odd} / day"]
    assert [ours.data.metrics[name] for name in ("seeds", "dev_acc", "test_acc")] == [3, 53, 52]
    assert ours.data.metrics["test_acc_sd"] == pytest.approx(math.sqrt((9 + 1 + 16) / 2))
    assert (ours.info.status, ours.info.end_time - ours.info.start_time) == ("FINISHED", 180_000)
    assert (other.info.status, other.data.metrics["seeds"], other.data.metrics["dev_acc"]) == ("FAILED", 2, 72)
    assert (ours.data.params["recipe"], other.data.params["recipe"]) == ("best", "paper")
    assert "seed" not in ours.data.params and "mlflow.parentRunId" not in ours.data.tags
    for label, run in trials.items():
        row = rows[label.rpartition(" / ")[0]]
        assert run.data.tags["mlflow.parentRunId"] == row.info.run_id and run.info.run_name == f"grid: {label}"
        assert run.data.params["recipe"] == row.data.params["recipe"]

    state, names = lab.view(grid, "sentlab")
    assert names[:2] == ["grid: bert / ours / day", f"grid: bert / {odd} / day"] and len(names) == 2 + 6 + 1
    wanted = {f"metrics.`{name}{end}`" for name in ("dev_acc", "test_acc", "test_tau") for end in ("", "_sd")}
    assert wanted < set(state["selectedColumns"])
    assert lab.view(grid)[1] == names[1::-1]
    before = dump(lab)
    lab.track(grid)
    assert dump(lab) == before


def test_a_row_follows_its_seeds_and_makes_way_for_one_with_other_settings(lab):
    both = planned(lab.location, "grid")
    for trial, acc in zip(both.trials, (50, 60), strict=True):
        finish_with(both, trial, acc)
    lab.track(both)
    first = lab.rows("grid")["bert / day"].info.run_id

    lab.track(one := planned(lab.location, "grid", seeds=(1,)))
    row = lab.rows("grid")["bert / day"]
    assert (row.info.run_id, row.data.metrics["dev_acc"]) == (first, 60) and math.isnan(row.data.metrics["dev_acc_sd"])
    assert lab.view(one, "sentlab")[1] == ["grid: bert / day", "grid: bert / day / seed 1", "grid"]

    lab.track(planned(lab.location, "grid", rate=0.5))
    row = lab.rows("grid")["bert / day"]
    assert row.info.run_id != first and (row.info.status, row.data.metrics) == ("KILLED", {"seeds": 0})
    assert lab.mlflow().get_run(first).data.metrics["dev_acc"] == 60


def test_seeds_that_were_trained_in_different_precisions_share_a_row(lab):
    grid = planned(lab.location, "grid")
    trials = [
        replace(own, settings={"precision": name}) for own, name in zip(grid.trials, ("fp16", "bf16"), strict=True)
    ]
    lab.track(replace(grid, trials=trials))
    assert "precision" not in lab.rows("grid")["bert / day"].data.params


def test_another_recipe_that_comes_to_the_same_trial_keeps_its_run(lab):
    grid = planned(lab.location, "grid", seeds=(0,))
    finish_with(grid, grid.trials[0], 50)
    lab.track(grid)
    before = lab.runs("grid")[1]["bert / day / seed 0"]
    lab.track(replace(grid, spec={**grid.spec, "recipe": "paper"}))
    assert lab.runs("grid")[1]["bert / day / seed 0"].info.run_id == before.info.run_id
    assert lab.rows("grid")["bert / day"].data.params["recipe"] == "paper"


def test_a_search_has_parallel_coordinates_of_params_and_a_score_that_its_rows_hold(lab):
    points = [{"remove": 0, "reshuffle": 50}, {"remove": 20, "reshuffle": 100}]
    search = planned(lab.location, "search", datasets=("day", "night"), seeds=(0,), points=points)
    for trial, acc in zip(search.trials, (50, 60, 70, 90), strict=True):
        finish_with(search, trial, acc)
    lab.track(search)

    (chart,) = lab.view(search)[0]["compareRunCharts"]
    (score,) = chart["selectedMetrics"]
    rows = [row.data for row in lab.rows("search").values()]
    lines = {(*(row.params[name] for name in chart["selectedParams"]), row.metrics[score]) for row in rows}
    assert chart["type"] == "PARALLEL" and lines == {("0", "50", 55), ("20", "100", 80)}


def test_rows_are_there_from_the_start_and_fill_as_trials_end(lab):
    grid = planned(lab.location, "grid", models=("bert", "roberta"))
    tracker = lab.tracker(grid)
    tracker.begin(grid)
    for trial in grid.trials[:2]:
        tracker.later(lambda runs, trial=trial: runs.start(trial))
    finish_with(grid, grid.trials[0], 50)
    tracker.later(lambda runs: runs.record(grid.record(grid.trials[0])))
    wait_for(tracker)
    shown = {label: (row.info.status, row.data.metrics.get("dev_acc")) for label, row in lab.rows("grid").items()}
    assert shown == {"bert / day": ("RUNNING", 50), "roberta / day": ("SCHEDULED", None)}


def test_a_resumed_trial_logs_no_step_twice_in_any_variant_that_shares_it(lab):
    grid = planned(lab.location, "grid", variants={"a": "fast", "b": "fast"}, seeds=(0,))
    grid = replace(grid, trials=[replace(trial, id="shared") for trial in grid.trials])
    for steps in ([10, 20, 30, 20, 30, 40], [30, 40, 50]):  # a worker dies, and then the driver
        tracker = lab.tracker(grid)
        for step in steps:
            tracker.add_step(grid.trials[0], step, {"loss": 1 / step, "gpu_memory": 2e9})
        lab.track(grid, tracker)
    runs = lab.runs("grid")[1].values()
    assert [sorted(lab.history(run, "step/loss")) for run in runs] == [[(n, 1 / n) for n in range(10, 60, 10)]] * 2


def test_steps_wait_for_a_stalled_server_in_little_room_and_outlast_its_failure(lab):
    grid = planned(lab.location, "grid", seeds=(0,))
    tracker, answer = lab.tracker(grid), threading.Event()

    def stall(runs):
        answer.wait()
        raise TimeoutError

    tracker.later(stall)
    for step in range(1, 10_001):
        tracker.add_step(grid.trials[0], step, {"loss": 1.0})
    waiting = tracker._thread._work_queue.qsize()
    answer.set()
    lab.track(grid, tracker)
    steps = [step for step, _ in lab.history(lab.runs("grid")[1]["bert / day / seed 0"], "step/loss")]
    assert waiting <= 2 and 100 <= len(steps) <= 200 and (min(steps), max(steps)) == (1, 10_000)
    assert max(later - earlier for earlier, later in pairwise(sorted(steps))) <= 200


def test_our_note_follows_the_trial_and_a_users_note_stays(lab):
    grid = planned(lab.location, "grid")
    for trial in grid.trials:
        JobFiles(lab.location, trial.id).fail(Failure("out of memory", ""))
    lab.track(grid)
    tracker = lab.tracker(grid)
    tracker.later(Runs.show_plan)
    wait_for(tracker)
    lab.mlflow().set_tag(lab.runs("grid")[1]["bert / day / seed 1"].info.run_id, NOTE, "ask Ana")
    for trial in grid.trials:
        tracker.later(lambda runs, trial=trial: runs.start(trial))
        finish_with(grid, trial, 50, notes=["at chance"])
    wait_for(tracker)
    lab.track(grid, tracker)
    assert [run.data.tags[NOTE] for _, run in sorted(lab.runs("grid")[1].items())] == ["at chance", "ask Ana"]


def finished_grid(storage, acc, rate=0.1, seeds=(0,)):
    """Its trials have the same ids in every storage. Each model's weights are its accuracy."""
    grid = planned(storage, "grid", seeds=seeds, rate=rate)
    for trial in grid.pending():
        files = JobFiles(storage, trial.id)
        outputs = files.new_outputs()
        (outputs / "model" / "model.json").write_bytes(str(acc - trial.seed).encode())
        finish(files, {"dev": {"acc": acc - trial.seed}}, outputs.name)
    return grid


def reported(grid):
    """The URI that the end of a run prints."""
    notes = []
    (attachments := Path(grid.folder.path, "attached")).mkdir(exist_ok=True)
    (attachments / "report.html").write_text(str(grid.records()[0].score))
    Tracker(TrackingBackend.of(grid.storage), grid, notes.append).close(grid, grid.records(), attachments)
    assert all("may be another storage's" in note for note in notes[:-1])
    return notes[-1].partition("is in MLflow as ")[2]


def weights(storage, uri, tmp_path):
    with patch.dict(os.environ):
        return int(
            (download(TrackingBackend.of(storage), uri, tempfile.mkdtemp(dir=tmp_path)) / "model.json").read_text()
        )


def moved(grid, folder, move=shutil.move):
    from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

    move(grid.storage.path, folder)
    _artifact_repos_cache.clear()  # as for the next command, which is another process
    return replace(grid, storage=Location(str(folder)))


def test_a_printed_uri_outlasts_a_new_best_a_new_training_and_a_move(lab, tmp_path):
    first = reported(finished_grid(lab.location, 50))
    lab.mlflow().delete_logged_model_tag(first.removeprefix("models:/"), "sentlab.outputs")  # as a release logged it
    assert reported(finished_grid(lab.location, 50)) == first
    second = reported(finished_grid(lab.location, 60, rate=0.2))
    lab.mlflow().delete_logged_model_tag(second.removeprefix("models:/"), "sentlab.outputs")
    lab.mlflow().create_registered_model("served")
    with patch.dict(os.environ, MLFLOW_TRACKING_URI=lab.mlflow().tracking_uri):
        lab.mlflow().create_model_version("served", second)
    shutil.rmtree(lab.storage / "trials")
    grid = moved(finished_grid(lab.location, 70, rate=0.2), tmp_path / "100% new")
    assert weights(grid.storage, first, tmp_path) == 50
    uris = (second, "models:/served/1", reported(grid))
    assert [weights(grid.storage, uri, tmp_path) for uri in uris] == [60, 60, 70]
    assert [file.read_text() for file in tmp_path.glob("*/mlflow-artifacts/**/report.html")] == ["70.0"]
    assert not lab.storage.exists()


def test_a_registered_model_stays_and_none_goes_while_mlflow_cannot_be_asked(lab, monkeypatch):
    monkeypatch.setattr("jobs.results.damage.model_fault", lambda *_: None)
    grid = finished_grid(lab.location, 50, seeds=(0, 1, 2))
    grid = replace(grid, spec={**grid.spec, "keep_models": "best"})
    lab.mlflow().create_registered_model("served")
    lab.mlflow().create_model_version("served", Path(grid.records()[2].model_path).as_uri())
    with monkeypatch.context() as patched:
        patched.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
        patched.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        remove_unwanted_models(grid, grid.records(), lab.notes.append)
    assert all(record.has_model for record in grid.records()) and "does not answer" in lab.notes[0]
    remove_unwanted_models(grid, grid.records())
    assert [record.has_model for record in grid.records()] == [True, False, True]


def test_a_run_keeps_its_notes_when_the_spec_renames_its_model(lab):
    grid = planned(lab.location, "grid", seeds=(0,))
    finish_with(grid, grid.trials[0], 50)
    lab.track(grid)
    (before,) = lab.runs("grid")[1].values()
    lab.track(renamed := replace(grid, trials=[replace(grid.trials[0], model="mine")]))
    assert lab.mlflow().get_run(before.info.run_id).info.lifecycle_stage == "active"
    assert set(lab.view(renamed, "sentlab")[1]) == {"grid", "grid: mine / day", "grid: mine / day / seed 0"}


@pytest.fixture
def shared(lab, monkeypatch):
    """The client of an MLflow outside the storages."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{lab.storage / 'mlflow.db'}")
    return lab.mlflow()


def accuracies(client):
    """Of each run that has a trial's, by the run's id."""
    runs = client.search_runs([own.experiment_id for own in client.search_experiments()], "params.seed != ''")
    return {run.info.run_id: run.data.metrics["dev_acc"] for run in runs}


def unmark(lab, one_experiment=False):
    """Leaves what a release would have."""
    with closing(sqlite3.connect(lab.storage / "mlflow.db")) as database, database:
        for table in ("tags", "experiment_tags"):
            database.execute(f"delete from {table} where key = 'sentlab.storage'")
        for table in ("runs", "logged_models", "logged_model_tags") if one_experiment else ():
            database.execute(f"update {table} set experiment_id = 1")
        if one_experiment:
            database.execute("update experiments set name = 'unused' where experiment_id = 2")


@pytest.mark.parametrize("by_a_release", [False, True])
def test_two_storages_keep_their_own_runs_and_files_through_a_move_and_a_removal(lab, shared, tmp_path, by_a_release):
    ours, theirs = finished_grid(Location(str(tmp_path / "a")), 50), finished_grid(Location(str(tmp_path / "b")), 60)
    uris = [reported(ours), reported(theirs)]
    before = accuracies(shared)
    assert sorted(before.values()) == [50, 60] == [weights(ours.storage, uri, tmp_path) for uri in uris]
    if by_a_release:
        unmark(lab, one_experiment=True)
        for grid in (ours, theirs):
            (grid.storage / "identity").remove()
        assert reported(theirs) == uris[1]
    theirs = moved(theirs, tmp_path / "c")
    assert reported(theirs) == uris[1] and accuracies(shared) == before

    carry_out(plan_removal(ours.storage, "grid"))
    assert accuracies(shared).items() < before.items() and list(accuracies(shared).values()) == [60]
    assert weights(theirs.storage, uris[1], tmp_path) == 60
    assert [file.read_text() for file in lab.storage.rglob("report.html")] == ["60.0"]
    carry_out(plan_removal(theirs.storage, "grid"))
    assert not accuracies(shared)


@pytest.mark.parametrize("by_a_release", [False, True])
def test_a_copy_leaves_the_originals_runs_alone_and_another_mount_finds_them(lab, shared, tmp_path, by_a_release):
    grid = finished_grid(Location(str(tmp_path / "a")), 50)
    uri, before = reported(grid), accuracies(shared)
    if by_a_release:
        unmark(lab)
        (grid.storage / "identity").remove()
    carry_out(plan_removal(moved(grid, tmp_path / "copy", shutil.copytree).storage, "grid"))
    assert accuracies(shared) == before
    assert reported(moved(grid, tmp_path / "mount", os.symlink)) == uri and accuracies(shared) == before


@pytest.mark.parametrize("by_a_release", [False, True])
def test_a_copy_that_cannot_see_the_original_leaves_its_runs_and_files_alone(lab, shared, tmp_path, by_a_release):
    grid = finished_grid(Location(str(tmp_path / "a")), 50)
    uri = reported(grid)
    if by_a_release:
        unmark(lab)
        (grid.storage / "identity").remove()
    before = [run.to_dictionary() for run in shared.search_runs(["1"])]
    copy = moved(grid, tmp_path / "copy", shutil.copytree)
    moved(grid, tmp_path / "out of sight")
    assert reported(copy) != uri
    carry_out(plan_removal(copy.storage, "grid"))
    assert [run.to_dictionary() for run in shared.search_runs(["1"])] == before and len(accuracies(shared)) == 1
    assert weights(grid.storage, uri, tmp_path) == 50


def test_another_machine_has_a_storages_ids_in_the_same_folder_but_not_in_a_copy_at_its_path(tmp_path, monkeypatch):
    storage = Location(str(tmp_path / "a"))
    key = Identity(storage).current
    monkeypatch.setattr("socket.gethostname", lambda: "laptop")
    assert Identity(storage).has(key)
    shutil.copytree((tmp_path / "a").rename(tmp_path / "out of sight"), tmp_path / "a")
    assert not Identity(storage).has(key)


def test_reading_changes_no_run_and_remove_spares_a_trial_that_the_storage_never_had(lab, shared, tmp_path):
    grid = finished_grid(Location(str(tmp_path / "a")), 50)
    reported(grid)
    owner = Owner(TrackingBackend.of(grid.storage))
    for trial in ("of a clone", grid.trials[0].id):
        shared.create_run("1", tags={"sentlab.trial": trial, **owner.tags})
    before = dump(lab)
    Index(shared, "1", grid.storage, owner)
    assert dump(lab) == before
    carry_out(plan_removal(grid.storage, "grid"))
    assert {run.data.tags.get("sentlab.trial") for run in shared.search_runs(["1"])} == {"of a clone", "parent", None}


def test_a_users_own_artifacts_do_not_follow_the_storage(lab, tmp_path):
    client = lab.mlflow()
    run = client.create_run(client.create_experiment("own", (tmp_path / "data/mlflow-artifacts/own").as_uri()))
    before = dump(lab)
    follow_moves(client, TrackingBackend.of(lab.location))
    assert dump(lab) == before
    for _ in range(2):  # a spec of that name logs there
        lab.tracker(planned(lab.location, "own"))
    assert client.get_run(run.info.run_id).info.artifact_uri == run.info.artifact_uri


def test_remove_on_databricks_asks_for_each_models_versions_and_deletes_no_artifact(lab, tmp_path, monkeypatch):
    """The mock refuses what MLflow's own stores for Unity Catalog and DBFS refuse."""
    from mlflow import MlflowClient
    from mlflow.utils._unity_catalog_oss_utils import parse_model_name

    class Workspace(MlflowClient):
        def search_model_versions(self, filter_string=None, **options):
            parse_model_name(filter_string or "")
            return super().search_model_versions(filter_string, **options)

    def refuse(uri, **_):
        raise NotImplementedError(uri)

    client = Workspace(f"sqlite:///{lab.storage / 'mlflow.db'}")
    monkeypatch.setattr(TrackingBackend, "client", lambda _: client)
    monkeypatch.setattr("mlflow.store.artifact.artifact_repository_registry.get_artifact_repository", refuse)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    monkeypatch.setenv("SENTLAB_MLFLOW_FOLDER", "/Users/me")
    grid = finished_grid(Location(str(tmp_path / "a")), 50, seeds=(0, 1))
    experiment = client.create_experiment("/Users/me/grid", "dbfs:/databricks/mlflow-tracking/1")
    run = client.create_run(experiment, tags={"sentlab.trial": "parent", "storage": grid.storage.uri})
    client.create_registered_model("main.nlp.served")
    client.create_model_version("main.nlp.served", grid.records()[1].model_path)
    carry_out(plan_removal(grid.storage, "grid"))
    assert [record.has_model for record in grid.records()] == [False, True]
    assert client.get_run(run.info.run_id).info.lifecycle_stage == "deleted"


def test_report_brings_the_runs_of_a_release_up_to_date(stored, command_line, empty_database):
    """runs.json has what release 5556db0 logs for format-1."""
    from mlflow.entities import Metric, Param

    lab = stored("format-1")
    shutil.copy(empty_database, lab.storage)
    client, ids = lab.mlflow(), {}
    experiment = client.create_experiment("tiny", (lab.storage / "mlflow-artifacts" / "tiny").as_uri())
    logged = (ROOT / "tests" / "stored" / "mlflow-1" / "runs.json").read_text().replace("{LAB}", str(lab.folder))
    parent, trial = json.loads(logged)
    dropped = {**trial, "name": "old / day / seed 0", "tags": {**trial["tags"], "sentlab.trial": "dropped"}}
    for run in (parent, trial, dropped):
        tags = run["tags"] | {"mlflow.runName": run["name"], "owner": "Ana", NOTE: "looks good"}
        if ids:
            tags["mlflow.parentRunId"] = ids["tiny"]
        ids[run["name"]] = run_id = client.create_run(experiment, tags=tags, run_name=run["name"]).info.run_id
        metrics = [Metric(name, value, 1, step) for name, step, value in run["metrics"]]
        client.log_batch(run_id, metrics, [Param(*param) for param in run["params"].items()])
        client.set_terminated(run_id)

    assert command_line("report", "tiny")[0] == 0
    own, runs = lab.runs()
    assert {label: run.info.run_id for label, run in {"tiny": own, **runs}.items()} == ids
    assert all((run.data.tags["owner"], run.data.tags[NOTE]) == ("Ana", "looks good") for run in (own, *runs.values()))
    assert all(run.info.run_name.startswith("tiny: ") for run in runs.values())
    run, (row,) = runs[trial["name"]], lab.rows().values()
    assert run.data.params == {**trial["params"], "recipe": "best"}
    assert run.data.tags["mlflow.parentRunId"] == row.info.run_id
    assert row.data.metrics["test_acc"] == lab.results()["trials"][0]["test"]["acc"]
    points = [point for name in run.data.metrics for point in client.get_metric_history(run.info.run_id, name)]
    assert sorted([point.key, point.step, point.value] for point in points) == sorted(trial["metrics"])
    before = dump(lab)
    assert command_line("report", "tiny")[0] == 0 and dump(lab) == before
