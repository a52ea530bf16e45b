"""What a trial records for bulk inference, and what the model commands make of it."""

import json

import pyarrow.parquet as pq
import pytest

from encoder_kit import devices, inference
from jobs.tasks.paraphrase.cache import StepCache
from jobs.tasks.paraphrase.runners import ParaphraseScorer
from paraphrase.features.steps import Output, Step
from paraphrase.saved import read_record
from tests.jobs.lab import write_lines
from tests.tiny_paraphrase import make_pairs

PAIRS = make_pairs(210, seed=5)
DATA = "datasets.made-up={train: pairs.jsonl, dev: many.jsonl}"


@pytest.fixture(autouse=True)
def many(lab):
    write_lines(lab.folder / "many.jsonl", PAIRS)
    return lab.folder / "many.jsonl"


def test_predict_and_mine_take_the_int8_that_held_and_evaluate_does_not(
    run_here, many, storage, computed, command_line
):
    done, _ = run_here("models=[stack]", "seeds=[0, 1]", DATA)
    checked = read_record(done.model).inference
    assert (checked.cpu, checked.pairs, checked.split) == ("int8", 210, "validation")
    assert checked.f1["fp32"] == done.metrics["dev"]["f1"]
    assert [title for title, _ in computed] == ["token alignments"] * 2  # once in each precision, for both seeds
    of_trial = pq.read_table(done.model.parent / "predictions-dev.parquet")["probability"].to_pylist()

    def predict(*arguments, stdin=""):
        _, out, notes = command_line("predict", done.model, *arguments, stdin=stdin)
        return [json.loads(line)["probability"] for line in out.splitlines()], notes

    exact, notes = predict(many, "--precision", "fp32")
    assert exact == pytest.approx(of_trial, rel=1e-3) and "computing in" not in notes
    few, notes = predict(stdin="\n".join(many.read_text().splitlines()[:99]))
    assert few == pytest.approx(of_trial[:99], rel=1e-3) and "computing in" not in notes
    scored = ParaphraseScorer().score(done.model, PAIRS, done.trial.settings, "cpu", storage, trust_code=False)
    assert [row["probability"] for row in scored.predictions] == of_trial

    if not inference.has_fast_int8(devices.usable_device("cpu")):
        pytest.skip("this CPU gains nothing by int8")
    lowered, notes = predict(many)
    assert notes.count("computing in int8, in which the model kept its F1 on 210 validation pairs") == 1
    assert lowered != pytest.approx(of_trial, rel=1e-3) and lowered == pytest.approx(of_trial, abs=0.2)
    texts = "\n".join(pair.text2 for pair in PAIRS[:100])
    assert "computing in int8" in command_line("mine", done.model, "--neighbours", 1, stdin=texts)[2]


@pytest.mark.parametrize("override", ["recipe=paper", "precision=fp32"])
def test_an_exact_model_is_neither_checked_nor_lowered(run_here, many, computed, command_line, monkeypatch, override):
    monkeypatch.setattr(devices, "has_bf16", lambda device: True)
    tuning = "fine_tuning={encoder: models/source, epochs: 1, refit: false}"
    cosine, network = run_here("models=[es-cosine, fine-tuned]", tuning, DATA, override)
    assert network.metrics["precision"] == "fp32" and len(computed) == 1
    assert read_record(cosine.model).inference is read_record(network.model).inference is None
    status, _, notes = command_line("predict", cosine.model, many)
    assert status == 0 and "computing in" not in notes


def test_too_few_pairs_or_a_band_leave_a_cpu_in_fp32(run_here):
    for done in (*run_here("models=[es-cosine]"), *run_here("models=[cascade]", DATA)):
        checked = read_record(done.model).inference
        assert (checked.cpu, checked.pairs) == ("fp32", 0)


def test_evaluate_reads_the_tf32_features_of_a_trial_that_had_them(run_here, storage):
    (done,) = run_here("models=[es-cosine]")
    (step,), pair = read_record(done.model).extractor.steps, PAIRS[1]
    alike = {(text,): Output([1.0, 0.0]) for text in (pair.text1, pair.text2)}
    StepCache(storage, Step(step.role, step.pretrained, precision="tf32")).add(alike)
    in_tf32, in_fp32 = (
        ParaphraseScorer().score(done.model, [pair], settings, "cpu", storage, trust_code=False).predictions[0]
        for settings in ({"tf32": ["source_encoder"]}, {})
    )
    assert in_tf32["probability"] > in_fp32["probability"]


@pytest.mark.parametrize("override", ["recipe=paper", "precision=fp32"])
def test_an_exact_run_takes_no_lowered_trial(planned, override):
    spec = "models=[es-cosine, fine-tuned]", "fine_tuning.encoder=models/source"
    spec += (
        "threshold.aim=f1",
        "classifier.standardise=true",
        "evaluate.grouped_curve=true",
    )

    def ids(*more):
        return {trial.id for trial in planned(*spec, *more).trials}

    assert len(ids() | ids(override)) == 4
