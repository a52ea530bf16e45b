"""The whole life of each kind of model on a GPU: it trains, pauses, resumes, is saved and loaded, and answers."""

import math

import pytest

from coherence.calibration import calibrate
from coherence.loading import build, load
from coherence.rivals import RIVALS
from coherence.settings import METHODS, NetworkSettings, RivalSettings
from corpora.values import Document
from encoder_kit import devices
from encoder_kit.checkpoint import Checkpoints, Paused, TrainingState
from tests.coherence.fitting import DEV, FEW, fit, judge

# It has too many sentences for an exact search, so it takes the beam.
LONG = Document("long", tuple(f"{letter} {letter}" for letter in "abcdefghijklmn"))
JUDGED = [*DEV[:3], LONG]
MODELS = {
    "paper": ("roberta", "fp16", {"readout": "marker", "head": "scalar"}),
    "best": ("distilbert", "auto", {"head": "pairs", "match_tokens": True}),
    "modernbert": ("modernbert", "auto", {}),
    "stock": ("mpnet", "auto", {}),
}


def trained_with_a_pause(new, device, precision, folder):
    options = {"documents": FEW[:1] * 8, "dev": DEV[:2], "device": device, "precision": precision, "max_epochs": 1}
    with pytest.raises(Paused):
        fit(
            new(), checkpoints=Checkpoints(math.inf, lambda state: state.write(folder / "state"), pause_at=1), **options
        )
    model, resume = new(), TrainingState.read(folder / "state")
    outcome = fit(model, checkpoints=Checkpoints(math.inf, lambda state: None, resume), **options)
    assert model.device.type == "cuda" and math.isfinite(outcome.history[-1].train_loss)
    assert outcome.precision == (precision if precision != "auto" else half_precision_of(model.device))
    assert not any("Flash" in note for note in outcome.notes)
    return model, outcome


def half_precision_of(device):
    return "bf16" if devices.is_ampere_or_later(device) else "fp16"


def assert_answers_as_on_a_cpu(folder, method, device):
    on_gpu, on_cpu = load(folder, device), load(folder, "cpu")
    short, long = list(LONG.sentences[:4]), list(LONG.sentences)
    assert on_gpu.device.type == "cuda" and on_gpu.score(short) == pytest.approx(on_cpu.score(short), abs=1e-3)
    assert sorted(on_gpu.order(long)) == sorted(on_cpu.order(long))
    if METHODS[method].gives_runners_up:
        assert [len(on_gpu.best_orders(sentences, 3)) for sentences in (short, long)] == [3, 3]


@pytest.mark.parametrize("kind", MODELS)
def test_our_models_train_in_half_precision_and_answer_as_on_a_cpu(new_model, each_gpu, tmp_path, kind):
    family, precision, network = MODELS[kind]
    model, outcome = trained_with_a_pause(lambda: new_model(family, **network), each_gpu, precision, tmp_path)
    assert outcome.forward_path == ("stock" if kind == "stock" else "graphed")
    alone = judge(model, JUDGED, each_gpu)
    model.calibration = calibrate(alone)
    model.save(tmp_path / "model")
    assert_answers_as_on_a_cpu(tmp_path / "model", "marker", each_gpu)

    with_its_copy = judge(model.joined_by([load(tmp_path / "model", each_gpu)]), JUDGED, each_gpu)
    assert with_its_copy.metrics["tau"] == alone.metrics["tau"]


@pytest.mark.parametrize("method", RIVALS)
def test_so_do_the_rivals(encoder_folder, each_gpu, tmp_path, method):
    def new():
        folder = encoder_folder("bart" if METHODS[method].needs_bart else "bert")
        network = NetworkSettings(hidden_size=32, attention_dropout=None)
        return build(str(folder), network, seed=0, method=method, rival=RivalSettings())

    model, _ = trained_with_a_pause(new, each_gpu, "auto", tmp_path)
    model.save(tmp_path / "model")
    assert_answers_as_on_a_cpu(tmp_path / "model", method, each_gpu)
