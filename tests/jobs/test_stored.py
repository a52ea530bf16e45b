"""What earlier versions stored opens whole: results, caches and models."""

import json
import os
import re
import shutil
from pathlib import Path
from unittest.mock import Mock

import pyarrow.parquet as pq
import pytest

import coherence
import paraphrase
import sentlab
from corpora import read_documents, read_pairs
from corpora.pretrained import resolve
from encoder_kit.checkpoint import TrainingState
from jobs.cluster.shared_models import share
from jobs.results.plans import open_experiment
from jobs.store.job_files import JobFiles
from jobs.store.location import Location
from jobs.store.tables import write_predictions
from jobs.tasks.paraphrase.cache import load_features
from jobs.tracking.experiments import Identity
from paraphrase.fine_tuning import Trained
from paraphrase.saved import read_model
from tests.jobs.lab import AS_THEN, ROOT
from tests.jobs.made_up import Planned

EXPERIMENTS = [
    ("format-1", "tiny", "ordering.yaml"),
    ("format-1", "pairs", "paraphrase.yaml"),
    ("format-2", "pairs", "paraphrase.yaml"),
]


def stored_records(lab, spec):
    """As the stored plan lists them. A run would plan paraphrase trials anew, as their folds were not sound."""
    return open_experiment(Location(str(lab.storage)), "pairs" if spec == "paraphrase.yaml" else "tiny").records()


def restated(listed):
    """Each split of an ordering trial gains `long_from`. No stored document is long, so the figures stay."""
    if not isinstance(listed, dict):
        return listed
    gained = {"long_from": 10} if "long_documents" in listed else {}
    return {key: restated(value) for key, value in listed.items()} | gained


@pytest.mark.parametrize(("version", "name", "spec"), EXPERIMENTS)
def test_the_results_and_predictions_are_the_same(stored, command_line, version, name, spec):
    lab = stored(version)
    before = lab.results(name)
    status, _, notes = command_line("run", spec) if name == "tiny" else command_line("report", name)
    assert status == 0 and (name != "tiny" or ("0 to run" in notes and "is in MLflow as models:/" in notes))
    added = {"variant": None, "tests": {}, "cost": None}
    assert lab.results(name)["trials"] == [restated(trial) | added for trial in before["trials"]]
    expected = {data: {**best, "variant": None} for data, best in before["best"].items()}
    if name == "pairs":
        tables = lab.storage / "experiments" / name / "tables"
        assert "grouped by their first sentence alone" in (tables / "grouped-folds.md").read_text()
        assert not any("grouped" in file.read_text() for file in tables.glob("*-f1-comparisons.csv"))
    assert lab.results(name)["best"] == expected

    for trial in before["trials"]:
        rows = pq.read_table(Path(trial["outputs"], "predictions-test.parquet")).to_pylist()
        command, file, answer, figure = (
            ("order", "test.jsonl", "order", "confidence")
            if name == "tiny"
            else ("predict", "new-pairs.jsonl", "label", "probability")
        )
        lines = list(map(json.loads, command_line(command, trial["model_path"], file)[1].splitlines()))
        assert [(line["id"], line[answer]) for line in lines] == [(row["id"], row[answer]) for row in rows]
        assert [line[figure] for line in lines] == pytest.approx([row[figure] for row in rows], abs=0.011)


def test_a_stored_stack_reads_capitals_as_it_did_and_says_that_it_leans_on_shared_words(stored):
    (path,) = [own["model_path"] for own in stored("format-2").results("pairs")["trials"] if own["model"] == "stack"]
    with pytest.warns(UserWarning, match="leans on shared words"):
        model = paraphrase.load(path)
    pairs = [("EL GATO COME PAN.", "el gato come pan"), ("EL GATO COME PAN.", "LA SOPA COME PAN.")]
    assert [own.probability for own in model.predict(pairs)] == pytest.approx(
        [0.96365, 0.65259], abs=1e-4
    )  # as release f7ccc94 has it


def test_an_ordering_trial_with_checksums_is_done_and_its_model_gives_its_orders(stored):
    lab = stored("format-3")
    (record,) = Planned(lab.folder / "ordering.yaml").experiment.records()
    assert record.status == "finished"
    model = coherence.load(record.model_path)
    orders = pq.read_table(record.predictions("test").path)["order"].to_pylist()
    assert [model.order(document.sentences) for document in read_documents("test.jsonl").items] == orders


@pytest.mark.parametrize("version", ["format-1", "format-2"])
def test_the_feature_cache_still_serves(stored, version):
    lab = stored(version)
    model = read_model(lab.results("pairs")["trials"][0]["model_path"])
    features = load_features(read_pairs("pairs.jsonl").items, model.extractor, Location(str(lab.storage)))
    assert len(features.matrix(model.extractor.features)) == 120


@pytest.mark.parametrize(
    ("recipe", "trial_id", "problem"),
    [("best", "2a5ebb9379a2ef54", "5a35ed5d48b124be"), ("paper", "cc04f448fecca143", "1202e349f91e40b3")],
)
def test_a_trial_that_a_gpu_trained_in_fp16_does_not_run_again(stored, recipe, trial_id, problem):
    """The ids are those that release 5556db0 gives this spec on a GPU."""
    lab = stored("format-1", as_then=recipe == "best")
    (lab.storage / "trials" / lab.results()["trials"][0]["id"]).rename(lab.storage / "trials" / trial_id)
    plan = Planned(lab.folder / "ordering.yaml", f"recipe={recipe}", "train.precision=fp16", gpus=1)
    assert [(trial.id, trial.problem) for trial in plan.trials] == [(trial_id, problem)]
    assert not plan.experiment.pending()


def test_a_readme_in_a_pretrained_folder_changes_no_paraphrase_trial_or_model(stored):
    lab = stored("format-2")
    before = Planned(lab.folder / "paraphrase.yaml", "veto=false").trials
    for folder in (lab.folder / "models").iterdir():
        (folder / "README.md").write_text("Ours.")
    assert Planned(lab.folder / "paraphrase.yaml", "veto=false").trials == before
    assert all(read_model(trial["model_path"]).system == trial["model"] for trial in lab.results("pairs")["trials"])


@pytest.mark.parametrize(("name", "file", "answer"), [("tiny", "test", "order"), ("pairs", "new-pairs", "label")])
def test_a_model_that_a_release_logged_to_mlflow_still_serves(stored, name, file, answer):
    """tests/stored/mlflow-1 has what release 5556db0 logs for format-1. Its MLmodel files name our loader."""
    import mlflow.pyfunc
    import pandas as pd

    lab = stored("format-1")
    folder = shutil.copytree(ROOT / "tests" / "stored" / "mlflow-1" / name, lab.folder / "logged")
    for record in folder.glob("*.json"):
        record.write_text(record.read_text().replace("{LAB}", str(lab.folder)))
    served = mlflow.pyfunc.load_model(str(folder))
    texts = pd.read_json(f"{file}.jsonl", lines=True)[served.metadata.signature.inputs.input_names()]
    outputs = Path(lab.results(name)["best_model"]).parent
    assert (
        list(served.predict(texts)[answer]) == pq.read_table(outputs / "predictions-test.parquet")[answer].to_pylist()
    )


def test_a_variant_with_a_users_head_metric_and_further_test_set_opens_whole(stored):
    lab = stored("format-4")
    (before,), experiment = lab.results()["trials"], open_experiment(Location(str(lab.storage)), "tiny")
    (record,), before = experiment.records(), restated(before)
    assert record.as_json() == before and before["tests"]["again"]["count"] == 30
    assert Planned(lab.folder / "ordering.yaml").experiment.records()[0].as_json()["tests"] == before["tests"]
    model = coherence.load(record.model_path, trust_code=True)
    orders = pq.read_table(record.predictions("test").path)["order"].to_pylist()
    assert [model.order(document.sentences) for document in read_documents("test.jsonl").items] == orders


def test_stored_long_figures_follow_the_papers_table_without_training_again(stored, command_line):
    lab = stored("format-4")
    orders = [list(range(9)), [1, 0, *range(2, 10)], list(range(15))]
    for file in lab.storage.glob("trials/*/*/predictions-test.parquet"):
        write_predictions(file.parent, "test", [{"order": order} for order in orders])
    next(lab.storage.glob("trials/*/*/predictions-dev.parquet")).unlink()
    planned = Planned(lab.folder / "ordering.yaml").experiment
    assert not planned.pending()
    for experiment in (planned, open_experiment(planned.storage, "tiny")):
        (record,) = experiment.records()
        evaluated = json.loads(command_line("evaluate", "tiny", "test.jsonl", "--trust-code")[1])
        for found in (record.metrics_on("test"), record.metrics_on("tests.again"), evaluated):
            assert [found[f"long_{name}"] for name in ("from", "documents", "acc", "pmr")] == [10, 2, 92, 50]
        assert record.metrics_on("dev")["long_documents"] is None and record.metrics_on("dev")["acc"] > 0


def test_a_run_resamples_an_old_metric_and_outlasts_one_that_raises(stored, command_line, blank_report, monkeypatch):
    monkeypatch.setattr("jobs.run.driver.Tracker", Mock())  # its database takes seconds
    lab = stored("format-4")

    def count():
        return open_experiment(Location(str(lab.storage)), "tiny").records()[0].custom_metrics("tests.again")["count"]

    assert count().value == 30 and not count().has_interval
    status, _, notes = command_line("run", "ordering.yaml")
    assert status == 0 and "0 to run" in notes and count().value == 30 and count().has_interval

    source = "def fragile(p, gold): return 1 / (len(gold) == 5)\ndef size(p, gold): return len(gold)\n"
    (lab.folder / "mine.py").write_text(source)
    status, summary, notes = command_line("run", "ordering.yaml", "evaluate.metrics=[mine:fragile, mine:size]")
    assert status == 2 and "The metric mine:fragile failed on dev, test: " in notes and "ZeroDivisionError" in notes
    assert "Best on day" in summary and lab.results()["trials"][0]["tests"]["again"]["size"] == 30
    status, figures, notes = command_line("evaluate", "tiny", "dev.jsonl", "--trust-code")
    assert status == 2 and json.loads(figures)["size"] == 30 and "mine:fragile failed" in notes


def test_fine_tuning_from_a_stored_models_network_says_so_in_its_label(stored):
    lab = stored("format-5")
    network = next(lab.storage.glob("trials/*/outputs-*/model/network"))
    planned = Planned(lab.folder / "paraphrase.yaml", "models=[fine-tuned]", f"fine_tuning.encoder={network}")
    assert planned.trials[0].label.startswith("fine-tuned (from a trained model) / ")


@pytest.mark.parametrize("version", AS_THEN)
def test_a_rerun_under_moved_defaults_gives_the_overrides_that_keep_the_stored_trials(stored, command_line, version):
    stored(version, as_then=False)
    _, plan, notes = command_line("run", "ordering.yaml", "--dry-run")
    overrides = {
        word for found in re.findall(r"To keep the stored ones, add (.+)\.\n", notes) for word in found.split()
    }
    assert overrides == {f"{key}={str(value).lower()}" for key, value in AS_THEN[version].items()} and "0 done" in plan
    assert "0 to run" in command_line("run", "ordering.yaml", *overrides, "--dry-run")[1]


@pytest.mark.parametrize("version", ["format-2", "format-7"])
def test_paraphrase_trials_on_folds_by_first_sentence_run_again(stored, version):
    plan = Planned(stored(version).folder / "paraphrase.yaml", "veto=false")
    assert len(plan.experiment.pending()) == len(plan.trials)


def test_pretrained_seeds_their_ensemble_and_a_rival_open_whole(stored):
    lab = stored("format-5")
    records = Planned(lab.folder / "ordering.yaml").experiment.records()
    assert [record.status for record in records] == ["finished"] * 4
    documents = read_documents("test.jsonl").items[:10]
    for record in records:
        model, rows = coherence.load(record.model_path), pq.read_table(record.predictions("test").path).to_pylist()[:10]
        found = [model.best_orders(document.sentences)[0] for document in documents]
        assert [own.order for own in found] == [row["order"] for row in rows]
        assert [own.confidence for own in found] == pytest.approx([row["confidence"] for row in rows], abs=1e-3)


def test_a_model_with_sentence_positions_and_an_intruder_head_gives_its_orders_and_false_alarms(stored):
    lab = stored("format-10")
    (record,) = stored_records(lab, "ordering.yaml")
    model, rows = coherence.load(record.model_path), pq.read_table(record.predictions("dev").path).to_pylist()
    texts = [document.sentences for document in read_documents("dev.jsonl").items]
    found = [model.best_orders(sentences)[0] for sentences in texts]
    assert [own.order for own in found] == [row["order"] for row in rows]
    assert [own.confidence for own in found] == pytest.approx([row["confidence"] for row in rows], abs=1e-3)
    assert sum(model.score(sentences).intruder is not None for sentences in texts) in (2, 3)  # a tenth of 30


def test_a_network_with_marks_is_done_and_gives_its_probabilities(stored, command_line):
    lab = stored("format-5")
    (record,) = stored_records(lab, "paraphrase.yaml")
    lines = map(json.loads, command_line("predict", record.model_path, "new-pairs.jsonl")[1].splitlines())
    expected = pq.read_table(record.predictions("test").path)["probability"].to_pylist()
    assert [line["probability"] for line in lines] == pytest.approx(expected, abs=1e-3)


def test_a_plugins_experiment_is_done_and_its_model_opens_without_the_project(stored):
    lab = stored("format-11")
    assert not Planned(lab.folder / "project" / "toy.yaml").experiment.pending()
    shutil.rmtree(lab.folder / "project")
    assert sentlab.results("toy").trials.status.tolist() == ["finished"]
    assert sentlab.load("toy", trust_code=True).value == pytest.approx(3 * (1 - 0.5**8))


@pytest.mark.parametrize(
    ("version", "variant", "formats"),
    [
        ("format-6", "joined", [5, 5]),
        ("format-6", "own", [3, 4]),
        ("format-11", "joined", [8, 8]),
        ("format-11", "own", [8, 8]),
    ],
)
def test_a_joined_stack_and_a_users_feature_open_as_saved_and_as_exported(stored, version, variant, formats):
    lab = stored(version)
    records = stored_records(lab, "paraphrase.yaml")
    (record,) = [record for record in records if record.trial.variant == variant]
    assert record.status == "finished"
    folders = [Path(record.model_path), lab.folder / f"exported-{variant}"]
    assert [json.loads((folder / "model.json").read_text())["format"] for folder in folders] == formats
    assert (folders[0] / "network").exists() == (variant == "joined")
    expected = pq.read_table(record.predictions("test").path)["probability"].to_pylist()
    for folder in folders:
        found = paraphrase.load(folder, trust_code=True).predict(read_pairs("new-pairs.jsonl").items)
        assert [one.probability for one in found] == pytest.approx(expected, abs=1e-3)


def test_a_stack_with_a_veto_entailment_and_a_users_resampled_metric_are_done_and_open(stored):
    lab = stored("format-8")
    (ordering,) = Planned(lab.folder / "ordering.yaml").experiment.records()
    assert ordering.status == "finished" and ordering.metrics_on("test")["count"] == 40
    records = stored_records(lab, "paraphrase.yaml")
    assert [record.trial.model for record in records] == ["stack", "entailment"]
    for record in records:
        expected = pq.read_table(record.predictions("test").path)["probability"].to_pylist()
        found = paraphrase.load(record.model_path).predict(read_pairs("new-pairs.jsonl").items)
        assert [one.probability for one in found] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("spec", "command", "file", "figure"),
    [
        ("ordering.yaml", "order", "test.jsonl", "confidence"),
        ("paraphrase.yaml", "predict", "new-pairs.jsonl", "probability"),
    ],
)
def test_a_model_that_was_checked_in_int8_is_done_and_opens_with_its_record(
    stored, command_line, spec, command, file, figure
):
    lab = stored("format-7")
    (record,) = stored_records(lab, spec)
    assert spec == "paraphrase.yaml" or not Planned(lab.folder / spec).experiment.pending()
    assert record.status == "finished"
    assert (coherence.load if command == "order" else read_model)(record.model_path).inference.cpu == "int8"
    lines = map(json.loads, command_line(command, record.model_path, file)[1].splitlines())
    expected = pq.read_table(record.predictions("test").path)[figure].to_pylist()
    assert [line[figure] for line in lines] == pytest.approx(expected, abs=1e-3)


def test_a_pruned_adaptive_search_is_done_and_keeps_its_proposals(stored, command_line, blank_report, monkeypatch):
    monkeypatch.setattr("jobs.run.driver.Tracker", Mock())
    lab = stored("format-9")
    before, (proposals,) = lab.results(), lab.storage.glob("experiments/tiny/proposals/*")
    status, _, notes = command_line("run", "ordering.yaml")
    assert status == 0 and "0 to run" in notes
    assert [(trial["status"], trial["steps"]) for trial in before["trials"]] == [("pruned", 20), ("finished", 30)]
    for key in ("id", "status", "point", "steps", "curve", "cost"):
        assert [trial[key] for trial in lab.results()["trials"]] == [trial[key] for trial in before["trials"]]
    assert list(proposals.parent.iterdir()) == [proposals]


def test_a_failure_a_dead_driver_and_an_interrupted_removal_are_told(stored, command_line):
    lab = stored("format-9")
    (heartbeat,) = (lab.storage / "drivers").iterdir()
    os.utime(heartbeat, (1, 1))
    listed = {own["name"]: own for own in json.loads(command_line("list", "--json")[1])["experiments"]}
    states = {name: own["status"] for name, own in listed.items()}
    assert states == {"tiny": "finished", "failed": "partly removed", "pairs": "dead"}
    assert [driver["stage"] for driver in listed["pairs"]["drivers"]] == ["training"]
    (trial,) = json.loads(command_line("status", "failed", "--json")[1])["trials"]
    assert trial["status"] == "failed" and "made to fail" in trial["error"]


def test_a_checkpoint_with_a_finished_network_opens_with_its_halt_and_cost(stored):
    lab = stored("format-9")
    (file,) = lab.checkpoints()
    state, files = TrainingState.read(file), JobFiles(Location(str(lab.storage)), file.parent.name)
    (finished,) = [Trained(*values.values()) for values in state.earlier]
    assert len(finished.held_out) == 24 and len(finished.curve) == 10
    assert state.weights and state.optimizer and state.progress.skipped == []
    assert files.halted_at() == state.progress.step > 0 and files.cost_so_far().seconds > 0


def test_a_storage_keeps_its_id_and_its_copy_of_a_model(stored, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "")  # as the fixture has it
    monkeypatch.setattr("jobs.cluster.shared_models.cluster_address", lambda: "127.0.0.1:1")
    lab = stored("format-9")
    storage, (identity,) = Location(str(lab.storage)), (lab.storage / "identity").iterdir()
    assert Identity(storage).current == identity.stem
    copies = list((lab.storage / "inputs" / "models").iterdir())
    assert Path(share(resolve("encoder"), storage).copy.path) in copies
