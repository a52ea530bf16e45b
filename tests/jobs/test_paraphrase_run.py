"""`sentlab run` and `predict` on a paraphrase spec, with real Ray, MLflow and transformers."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from statistics import median

import pyarrow.parquet as pq
import pytest
from sklearn.metrics import f1_score

import paraphrase
from corpora import InputError, Pair
from jobs.tasks.paraphrase.inference import LARGE
from tests.jobs.lab import write_lines
from tests.tiny_paraphrase import make_pairs

SYSTEMS = "en-concat-mlp es-concat-mlp en-cosine es-cosine cross-encoder ensemble-logreg ensemble-forest"


@pytest.fixture(scope="module")
def ran(new_lab, shared_ray):
    lab = new_lab()
    lab.sentlab("run", "paraphrase.yaml", environment=shared_ray)
    return lab, {trial["model"]: trial for trial in lab.results("pairs")["trials"]}


def predictions(trial, split):
    return pq.read_table(Path(trial["outputs"], f"predictions-{split}.parquet")).to_pylist()


def test_all_seven_systems_report_the_median_of_their_folds(ran):
    lab, trials = ran
    assert " ".join(trials) == SYSTEMS
    for trial in trials.values():
        for kind in ("cv", "cv_grouped"):
            folds = [[row for row in predictions(trial, kind) if row["fold"] == fold] for fold in range(3)]
            scores = [f1_score([row["gold"] for row in rows], [row["label"] for row in rows]) for rows in folds]
            assert trial[kind]["f1"] == pytest.approx(median(scores))
        assert set(trial["cv"]) == set(trial["dev"]) == {"f1", "accuracy", "precision", "recall"}
        assert trial["test"] is None and len(predictions(trial, "test")) == 9
    best = max(trials.values(), key=lambda trial: trial["cv_grouped"]["f1"])
    assert lab.results("pairs")["best_model"] == best["model_path"]


def test_a_result_names_the_models_that_made_it_and_no_others(ran):
    assert set(ran[1]["es-cosine"]["pretrained"]) == {"source_encoder"}
    assert set(ran[1]["cross-encoder"]["pretrained"]) == {"translator", "cross_encoder"}


def test_the_figures_are_in_the_report_and_in_mlflow(ran):
    lab, trials = ran
    parent, children = lab.runs("pairs")
    assert {file.path for file in lab.mlflow().list_artifacts(parent.info.run_id, "figures")} == {
        f"figures/made-up-{name}.{form}"
        for name in ("score-densities", "learning-curves", "precision-recall", "dev-by-length-lines")
        for form in ("svg", "pdf")
    } | {"figures/accuracy-by-cost.svg", "figures/accuracy-by-cost.pdf"}
    assert (lab.storage / "experiments" / "pairs" / "report.html").read_text().count("<img") == 5
    assert children["ensemble-logreg / made-up / seed 0"].data.metrics["cv_f1"] == trials["ensemble-logreg"]["cv"]["f1"]


def test_a_changed_translation_setting_reruns_only_the_systems_that_translate(ran, warm_python):
    plan = ran[0].sentlab("run", "paraphrase.yaml", "translation.beams=2", "--dry-run", environment=warm_python)
    assert "5 to run, 2 done" in plan.stdout


def test_predict_on_raw_pairs_gives_what_the_trial_found(ran):
    lab, trials = ran
    trial = trials["ensemble-logreg"]
    lines = list(map(json.loads, lab.sentlab("predict", trial["model_path"], "test pairs.jsonl").stdout.splitlines()))
    expected = predictions(trial, "test")
    assert [(line["id"], line["label"]) for line in lines] == [(row["id"], row["label"]) for row in expected]
    assert [line["probability"] for line in lines] == pytest.approx([row["probability"] for row in expected], abs=1e-4)
    assert set(lines[0]) == {"id", "label", "probability"}


def test_predict_writes_the_shared_tasks_submission_file(ran, sentlab_here):
    trial = ran[1]["es-concat-mlp"]
    status, out, _ = sentlab_here("predict", trial["model_path"], "test pairs.jsonl", "--format", "parmex")
    names = {0: "NP", 1: "P"}
    assert status == 0
    assert out == "".join(
        f'"ParaphraseIdentification"\t"{row["id"]}"\t"{names[row["label"]]}"\n' for row in predictions(trial, "test")
    )


def test_a_large_file_goes_through_ray_data_and_keeps_its_order(ran, shared_ray):
    lab, trials = ran
    some = make_pairs(50, seed=5)
    pairs = [Pair(f"p{row}", some[row % 50].text1, some[row % 49].text2) for row in range(LARGE)]
    write_lines(lab.folder / "large.jsonl", pairs)
    arguments = ("predict", trials["es-cosine"]["model_path"], "large.jsonl", "--storage", "cache")
    process = lab.sentlab(*arguments, environment=shared_ray)
    lines = list(map(json.loads, process.stdout.splitlines()))
    expected = paraphrase.load(trials["es-cosine"]["model_path"]).predict(pairs)
    assert list((lab.folder / "cache").glob("features/*/*.parquet"))
    assert [line["id"] for line in lines] == [pair.id for pair in pairs]
    assert [line["probability"] for line in lines] == pytest.approx([row.probability for row in expected], abs=1e-4)


def test_our_systems_compute_costly_features_for_a_band_alone_and_predict_as_they_were_scored(lab, shared_ray):
    noisy = [replace(pair, label=1 - pair.label) if row % 14 == 0 else pair for row, pair in enumerate(make_pairs(300))]
    unseen = make_pairs(30, seed=3)
    write_lines(lab.folder / "pairs.jsonl", noisy)
    write_lines(lab.folder / "unseen.jsonl", unseen)
    lab.sentlab(
        *("run", "paraphrase.yaml", "models=[cascade, stack, fine-tuned]", "fine_tuning.encoder=models/source"),
        *("cascade.mistakes=0.75", "fine_tuning.stack_below=1", "datasets.made-up.test=unseen.jsonl"),
        environment=shared_ray,
    )
    trial, stack, tuned = lab.results("pairs")["trials"]
    scored = sum(pq.read_metadata(file).num_rows for file in lab.storage.glob("features/cross-encoding-*/*.parquet"))
    assert 0 < trial["band"]["held_out"] <= trial["band"]["scored"] < 0.9 and 20 <= scored < 280
    assert trial["cascade"] == {"mistakes": 0.75} and trial["cv"]["f1"] > 0.8
    for one in (trial, stack, tuned):
        expected = [row["probability"] for row in predictions(one, "test")]
        found = paraphrase.load(one["model_path"]).predict(unseen)
        assert [row.probability for row in found] == pytest.approx(expected, abs=1e-3)
        assert [row.label for row in found] == [row.probability > one["threshold"] for row in found]

    held_out = predictions(tuned, "holdout")
    assert tuned["holdout"]["f1"] == pytest.approx(f1_score(*([row[k] for row in held_out] for k in ("gold", "label"))))
    assert [point["epoch"] for point in tuned["curve"]] == [1, 2, 3] * 2 and tuned["forward_path"] == "packed"
    assert stack["joining"]["network_auc"] > 0.5 and stack["curve"][0]["metrics"]["first_half_train_loss"] > 0
    assert tuned["overlap"]["holdout"]["first"] == 0
    Path(tuned["model_path"], "network", "tokenizer.json").unlink()
    with pytest.raises(InputError, match="damaged"):
        paraphrase.load(tuned["model_path"])
    assert tuned["cv"] is None and lab.results("pairs")["best"]["made-up"]["chosen_on"] == "cv_grouped f1"


def test_recipe_paper_refuses_int8(sentlab_here):
    status, _, error = sentlab_here("run", "paraphrase.yaml", "int8=[translator]")
    assert status == 2 and "recipe paper never uses it" in error


def test_a_driver_killed_amid_the_features_leaves_the_rest_to_a_rerun(lab, shared_ray, warm_python):
    write_lines(lab.folder / "pairs.jsonl", make_pairs(6000))
    arguments = ("run", "paraphrase.yaml", "models=[es-cosine]", "evaluate.curve_step=null")
    with lab.start(*arguments, environment=shared_ray) as driver:
        driver.wait_for(lambda: list(lab.storage.glob("features/*/*.parquet")), "a cached batch")
        driver.end()
    cached = sum(pq.read_metadata(file).num_rows for file in lab.storage.glob("features/*/*.parquet"))
    total = int(driver.stderr.split("source embeddings: ")[1].split()[0])
    assert 0 < cached < total

    rerun = lab.sentlab(*arguments, environment=warm_python)  # so that a paraphrase run starts a private Ray, too
    assert f"source embeddings: {total - cached} to do" in rerun.stderr
    (trial,) = lab.results("pairs")["trials"]
    moved = shutil.copytree(trial["model_path"], lab.folder / "moved")
    expected = paraphrase.load(moved).predict(make_pairs(12, seed=1))
    found = [row["probability"] for row in predictions(trial, "dev")]
    assert found == pytest.approx([row.probability for row in expected], abs=1e-4)
