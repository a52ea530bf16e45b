"""`sentlab run` on an ordering spec, with real Ray, MLflow and transformers."""

import json
import shutil
import urllib.request
from pathlib import Path
from statistics import fmean, stdev

import pyarrow.parquet as pq
import pytest
from safetensors.torch import load_file, save_file
from scipy.stats import kendalltau

import coherence
from tests.jobs.lab import figures, free_port
from tests.tiny_encoders import learnable_documents

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def laptop_run(new_lab):
    """The same as `first_run`, with nothing warm or shared: new processes, and a private Ray."""
    lab = new_lab()
    return lab, lab.sentlab("run", "ordering.yaml")


def test_results_list_each_trial_and_the_best_by_validation(first_run):
    results = first_run[0].results()
    trials = results["trials"]
    assert results["format"] == 1
    assert [(t["model"], t["dataset"], t["seed"], t["status"]) for t in trials] == [
        ("encoder", "day", 0, "finished"),
        ("encoder", "day", 1, "finished"),
    ]
    assert all(trial["test"]["tau"] > 0.8 and trial["train_seconds"] > 0 for trial in trials)
    assert results["best_model"] == max(trials, key=lambda trial: trial["dev"]["acc"])["model_path"]
    assert results["best_augment"] == trials[0]["augment"] == {"reshuffle": 100, "remove": 0}
    assert (trials[0]["environment"]["device"], trials[0]["environment"]["threads"]) == ("cpu", 1)


def test_the_saved_model_and_predictions_give_the_reported_figures(first_run):
    trial = first_run[0].results()["trials"][0]
    rows = pq.read_table(Path(trial["outputs"], "predictions-test.parquet")).to_pylist()
    model = coherence.load(trial["model_path"])
    assert [row["order"] for row in rows] == [model.order(doc.sentences) for doc in learnable_documents(40, 2)]
    taus = [kendalltau(row["order"], sorted(row["order"])).statistic for row in rows]
    assert trial["test"]["tau"] == pytest.approx(fmean(taus))


def test_a_finished_trial_keeps_no_optimiser_state(first_run):
    assert not list(first_run[0].storage.glob("trials/*/checkpoint*"))


def test_a_run_on_a_laptop_gives_the_figures_of_one_on_a_cluster(laptop_run, first_run):
    assert figures(laptop_run[0].results()) == figures(first_run[0].results())


def test_piped_output_is_plain_and_ends_with_the_table_and_where_to_look(laptop_run):
    lab, process = laptop_run
    taus = [trial["test"]["tau"] for trial in lab.results()["trials"]]
    assert f"{fmean(taus):.3f} ± {stdev(taus):.3f}" in process.stdout
    assert str(lab.storage / "experiments" / "tiny" / "report.html") in process.stdout
    assert "encoder / day / seed 1: epoch 4" in process.stderr
    assert not any(noise in process.stdout + process.stderr for noise in ("\x1b", "\r", "INFO", "WARNING", "Warning"))


def test_mlflow_has_a_child_for_each_trial_with_params_curves_and_metrics(first_run):
    lab = first_run[0]
    parent, children = lab.runs()
    assert parent.info.status == "FINISHED"
    assert {"report.html", "results.json"} <= {file.path for file in lab.mlflow().list_artifacts(parent.info.run_id)}
    assert not (lab.folder / "mlruns").exists()
    assert len(children) == 2
    for trial in lab.results()["trials"]:
        run = children[f"encoder / day / seed {trial['seed']}"]
        assert run.info.status == "FINISHED"
        assert (run.data.params["model"], run.data.params["train.learning_rate"]) == ("encoder", "0.003")
        assert run.data.metrics["test_tau"] == trial["test"]["tau"]
        curve = lab.mlflow().get_metric_history(run.info.run_id, "epoch/train_loss")
        assert [(point.step, point.value) for point in curve] == [
            (point["epoch"], point["metrics"]["train_loss"]) for point in trial["curve"]
        ]
        # Logged as each epoch ended, and not together afterwards.
        assert len({point.timestamp for point in curve}) > 1


def test_running_again_trains_nothing_and_adding_a_seed_adds_one_trial(finished_lab, warm_python, shared_ray):
    lab = finished_lab
    before, runs = lab.results(), lab.runs()[1]

    again = lab.sentlab("run", "ordering.yaml", environment=warm_python)
    assert "0 to run, 2 done" in again.stderr and "is in MLflow as" in again.stderr  # though this lab is a copy
    assert [trial["environment"] for trial in lab.results()["trials"]] == [t["environment"] for t in before["trials"]]

    more = lab.sentlab("run", "ordering.yaml", "seeds=[0, 1, 2]", environment=shared_ray)
    assert more.stderr.count(": started") == 1
    assert figures(before).items() < figures(lab.results()).items()
    assert set(lab.runs()[1]) - set(runs) == {"encoder / day / seed 2"}


def test_another_experiment_shares_the_trials_whatever_it_calls_things(finished_lab, warm_python):
    lab = finished_lab
    shutil.copytree(lab.folder / "encoder", lab.folder / "copy")
    renamed = ("name=other", "models=[copy, encoder]", "resources.cpu=2")
    process = lab.sentlab("run", "ordering.yaml", *renamed, environment=warm_python)
    assert "0 to run, 2 done" in process.stderr
    assert figures(lab.results("other")) == figures(lab.results())
    assert len(lab.results("other")["trials"]) == 4
    assert len(lab.runs("other")[1]) == 2


def test_editing_the_data_reuses_nothing(finished_lab, warm_python):
    def plan():
        return finished_lab.sentlab("run", "ordering.yaml", "--dry-run", environment=warm_python).stdout

    assert "0 to run, 2 done" in plan()
    file = finished_lab.folder / "train.jsonl"
    file.write_text(file.read_text().replace("the ", "a ", 1))
    assert "2 to run, 0 done" in plan()


def test_a_failing_trial_fails_once_with_its_cause_and_the_others_finish(lab, first_run, shared_ray):
    weights_file = shutil.copytree(lab.folder / "encoder", lab.folder / "diverged") / "model.safetensors"
    save_file({name: value * float("nan") for name, value in load_file(weights_file).items()}, weights_file)

    command = ("run", "ordering.yaml", "models=[diverged, encoder]", "seeds=[0]")
    process = lab.sentlab(*command, status=1, environment=shared_ray)

    failed, sound = lab.results()["trials"]
    assert (failed["status"], failed["model_path"]) == ("failed", None)
    assert "non-finite" in failed["error"] and "non-finite" in process.stdout
    assert "trying again" not in process.stderr and "Traceback" not in process.stderr
    assert sound["test"] == first_run[0].results()["trials"][0]["test"]
    assert lab.results()["best_model"] == sound["model_path"]
    parent, children = lab.runs()
    run = children["diverged / day / seed 0"]
    assert (parent.info.status, run.info.status, run.data.tags["error"]) == ("FAILED", "FAILED", failed["error"])
    assert "1 to run, 1 done" in lab.sentlab(*command, "--dry-run", environment=shared_ray).stdout


def test_a_trial_that_stays_at_chance_says_so_in_its_log_and_result(finished_lab, shared_ray):
    unable = ("seeds=[0]", "train.max_epochs=1", "train.learning_rate=1e-9")
    process = finished_lab.sentlab("run", "ordering.yaml", *unable, environment=shared_ray)
    assert "seed 0: the loss stayed at chance in epoch 1. Try" in process.stderr
    (note,) = finished_lab.results()["trials"][0]["notes"]
    assert "at chance in 1 of 1 epochs" in note and "train.learning_rate" in note


def test_report_rebuilds_everything_from_the_trials_files(finished_lab, warm_python):
    lab, before = finished_lab, figures(finished_lab.results())
    for name in ("mlflow.db", "experiments/tiny/results.json", "experiments/tiny/report.html"):
        (lab.storage / name).unlink()
    report = Path(lab.sentlab("report", "tiny", environment=warm_python).stdout.strip())
    assert "Sentence ordering" in report.read_text()
    assert figures(lab.results()) == before
    run = lab.runs()[1]["encoder / day / seed 1"]
    assert len(lab.mlflow().get_metric_history(run.info.run_id, "epoch/dev_acc")) == 4


def test_ui_serves_the_runs_at_the_link_that_it_prints(finished_lab, warm_python):
    port = free_port()

    def experiment():
        try:
            url = f"http://127.0.0.1:{port}/api/2.0/mlflow/experiments/get-by-name?experiment_name=tiny"
            with urllib.request.urlopen(url) as answer:
                return json.load(answer)["experiment"]
        except OSError:
            return None

    with finished_lab.start("ui", "--port", port, environment=warm_python) as server:
        found = server.wait_for(experiment, "the server's answer")
        assert f"tiny: http://127.0.0.1:{port}/#/experiments/{found['experiment_id']}/runs" in server.stdout
        assert "is taken" in finished_lab.sentlab("ui", "--port", port, status=2, environment=warm_python).stderr
