"""What MLflow shows of made-up experiments, in a real database."""

import json
import math
import shutil
import sqlite3
import threading
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import pytest

from jobs.store.location import Location
from jobs.store.trial_files import Failure, TrialFiles
from jobs.tracking.runs import Runs
from jobs.tracking.store import Store
from jobs.tracking.tracker import Tracker
from tests.jobs.lab import ROOT, Lab
from tests.jobs.made_up_grid import finish_with, planned

NOTE = "mlflow.note.content"


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    store = Store.of(Location(str(tmp_path_factory.mktemp("mlflow"))))
    store.client()
    return store.database


class Tracked(Lab):
    def __init__(self, folder):
        super().__init__(folder)
        self.location, self.notes = Location(str(self.storage)), []

    def tracker(self, experiment):
        return Tracker(Store.of(self.location), experiment, self.notes.append)

    def track(self, experiment, tracker=None):
        """As the end of a run does, and `report`."""
        experiment.write("plan.json")
        (attachments := self.folder / "attachments").mkdir(exist_ok=True)
        (tracker or self.tracker(experiment)).close(experiment, experiment.records(), attachments)
        assert not [note for note in self.notes if "not up to date" in note or "stay in MLflow" in note]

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


def test_the_link_opens_on_rows_with_means_and_deviations_and_their_seeds_beneath(lab):
    odd = 'it\'s `a` & "b"'
    grid = planned(lab.location, "grid", variants={"ours": "best", odd: "paper"}, seeds=(0, 1, 2))
    for trial, acc in zip(grid.trials, (50, 52, 57, 70, 74), strict=False):
        finish_with(grid, trial, acc)
    TrialFiles(lab.location, grid.trials[-1].id).fail(Failure("out of memory", ""))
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

    state, names = lab.view(grid)
    assert names[:2] == ["grid: bert / ours / day", f"grid: bert / {odd} / day"] and len(names) == 2 + 6 + 1
    wanted = {f"metrics.`{name}{end}`" for name in ("dev_acc", "test_acc", "test_tau") for end in ("", "_sd")}
    assert wanted < set(state["selectedColumns"])
    assert lab.view(grid, "sentlab-ranking")[1] == names[1::-1]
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
    assert lab.view(one)[1] == ["grid: bert / day", "grid: bert / day / seed 1", "grid"]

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
        TrialFiles(lab.location, trial.id).fail(Failure("out of memory", ""))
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


def test_one_copy_of_the_best_model_stays_for_each_data_set_beside_registered_ones(lab):
    def run(rate, failing=None):
        grid = planned(lab.location, "grid", datasets=("day", "night"), seeds=(0,), rate=rate)
        for trial in grid.trials:
            if trial.dataset == failing:
                TrialFiles(lab.location, trial.id).fail(Failure("out of memory", ""))
            elif not grid.record(trial).result:
                finish_with(grid, trial, 50, model=True)
        lab.track(grid)
        return [trial.id for trial in grid.trials]

    def copies():
        logged = client.search_logged_models([client.get_experiment_by_name("grid").experiment_id])
        ours = {model.tags["sentlab.trial"]: model for model in logged if model.name != "mine"}
        assert {file.read_text() for file in lab.storage.glob("mlflow-artifacts/**/weights")} == set(ours)
        return ours

    client = lab.mlflow()
    registered, _ = run(0.1)
    client.create_registered_model("served")
    client.create_model_version("served", copies()[registered].artifact_location)
    mine = client.create_logged_model(client.get_experiment_by_name("grid").experiment_id, "mine")
    _, night = second = run(0.2)
    assert set(copies()) == {registered, *second}
    day, _ = run(0.3, failing="night")
    assert set(copies()) == {registered, day, night}
    run(0.2)
    assert set(copies()) == {registered, *second} and client.get_logged_model(mine.model_id)


@pytest.mark.usefixtures("blank_report")
def test_another_storages_copy_and_that_of_a_dropped_data_set_stay(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{lab.storage / 'mlflow.db'}")
    other, expected = Tracked(tmp_path / "other"), set()
    other.folder.mkdir()
    for own, datasets, rate in ((lab, ("day", "night"), 0.1), (lab, ("day",), 0.1), (other, ("day",), 0.2)):
        grid = planned(own.location, "grid", datasets=datasets, seeds=(0,), rate=rate)
        for trial in grid.pending():
            finish_with(grid, trial, 50, model=True)
            expected.add(trial.id)
        own.track(grid)
    client = lab.mlflow()
    logged = client.search_logged_models([client.get_experiment_by_name("grid").experiment_id])
    assert {model.tags["sentlab.trial"] for model in logged} == expected and len(expected) == 3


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
