"""Whole runs on a GPU: graphs and what happens when they fail, resuming, and the life of each kind of model."""

import math
from functools import partial

import pytest
import torch

from coherence.calibration import calibrate
from coherence.loading import build, load
from coherence.rivals import RIVALS
from coherence.settings import METHODS, NetworkSettings, RivalSettings, TrainSettings
from coherence.training import Optimizer
from corpora.values import Document
from encoder_kit import devices, graphs
from encoder_kit.checkpoint import Checkpoints, Paused, TrainingState
from tests import cuda_stand_in
from tests.coherence.fitting import DEV, FEW, fit, judge, limit_memory
from tests.coherence.plain_loop import prepared
from tests.tiny_encoders import learnable_documents


@pytest.fixture
def fit_on_gpu(gpu):
    return partial(fit, device=gpu, precision="fp32")


def assert_same_training(model, outcome, expected_model, expected):
    """A real GPU sums in no fixed order; the stand-in must agree to the bit."""
    tolerance = 0 if cuda_stand_in.is_in_use() else 1e-3
    losses = [[epoch.train_loss for epoch in own.history] for own in (outcome, expected)]
    assert losses[0] == pytest.approx(losses[1], rel=tolerance, abs=0)
    found, wanted = (own.perceptron[0].weight for own in (model, expected_model))
    assert (found - wanted).norm() <= tolerance * wanted.norm()


@pytest.mark.parametrize("head", ["scalar", "pairs"])
def test_graphs_change_nothing_but_the_path_even_with_dropout(new_model, fit_on_gpu, head):
    replayed, eager = new_model(head=head), new_model(head=head)
    outcome, expected = fit_on_gpu(replayed), fit_on_gpu(eager, graphs=False)
    assert (outcome.forward_path, expected.forward_path) == ("graphed", "packed")
    assert_same_training(replayed, outcome, eager, expected)


def test_an_encoder_without_a_packed_path_takes_the_stock_one(new_model, fit_on_gpu):
    assert fit_on_gpu(new_model("mpnet"), max_steps=3).forward_path == "stock"


def test_a_resumed_or_paused_run_equals_an_undisturbed_one(new_model, fit_on_gpu, tmp_path):
    calm, states = new_model(head="pairs"), []
    expected = fit_on_gpu(calm, checkpoints=Checkpoints(0, states.append))
    with pytest.raises(Paused):
        fit_on_gpu(new_model(head="pairs"), checkpoints=Checkpoints(math.inf, states.append, pause_at=7))
    assert [state.progress.step for state in states] == [*range(1, 10), 7]
    for state in (states[0], states[2], states[4], states[-1]):
        state.write(tmp_path / "state")
        model, resume = new_model(head="pairs"), TrainingState.read(tmp_path / "state")
        outcome = fit_on_gpu(model, checkpoints=Checkpoints(math.inf, lambda _: None, resume))
        assert outcome.forward_path == "graphed"
        assert_same_training(model, outcome, calm, expected)


def test_quick_epochs_are_not_each_checkpointed(new_model, fit_on_gpu):
    states = []
    outcome = fit_on_gpu(new_model(), checkpoints=Checkpoints(3600, states.append))
    assert len(outcome.history) == 2 and states == []


def test_a_step_that_cannot_be_recorded_goes_on_eagerly_and_says_why(new_model, fit_on_gpu):
    model, eager, heard = new_model(), new_model(), []
    model.perceptron.register_forward_hook(lambda module, inputs, output: output.sum().item() and None)
    outcome, expected = fit_on_gpu(model, on_note=heard.append), fit_on_gpu(eager, graphs=False)
    assert outcome.forward_path.startswith("eager: the step could not be recorded (")
    assert [note for note in heard if "graphs" in note] == [outcome.notes[0]]
    assert outcome.forward_path.removeprefix("eager: ") in heard[0]
    assert_same_training(model, outcome, eager, expected)
    assert fit_on_gpu(new_model()).forward_path == "graphed"  # as the next trial of this worker would


@pytest.mark.parametrize(("frozen", "cause"), [("gold_BN", "a loss of"), ("rate", "an update of another size")])
def test_a_graph_that_keeps_an_old_input_is_caught_at_its_first_replay(
    new_model, fit_on_gpu, monkeypatch, frozen, cause
):
    whole_step, first = Optimizer._whole_step, {}

    def with_a_fault(self, layout, flat):
        """Stands for a value that the host read while it recorded."""
        kept = first.setdefault(len(flat), (layout, layout.split(flat.clone())[frozen]))
        if layout is kept[0]:
            flat = flat.clone()
            layout.split(flat)[frozen].copy_(kept[1])
        return whole_step(self, layout, flat)

    model, eager = new_model(), new_model()
    for own in (model, eager):
        prepared(own)
    expected = fit_on_gpu(eager, graphs=False)
    monkeypatch.setattr(Optimizer, "_whole_step", with_a_fault)
    outcome = fit_on_gpu(model)
    assert outcome.forward_path.startswith(f"eager: the replayed step disagreed with the eager one ({cause}")
    assert_same_training(model, outcome, eager, expected)


def test_out_of_memory_gives_up_graphs_and_then_splits_the_batch(new_model, fit_on_gpu):
    roomy, tight, states = new_model(dropout=0.0), new_model(dropout=0.0), []
    limit_memory(tight, 3)  # with the made-up document
    expected = fit_on_gpu(roomy, batch_size=7)
    outcome = fit_on_gpu(tight, batch_size=7, checkpoints=Checkpoints(0, states.append))
    assert outcome.forward_path == "eager: the GPU ran out of memory" and "micro-batches of 2" in outcome.notes[1]
    assert [e.train_loss for e in outcome.history] == pytest.approx([e.train_loss for e in expected.history], rel=1e-4)
    resumed = fit_on_gpu(new_model(dropout=0.0), batch_size=7, checkpoints=Checkpoints(0, states.append, states[0]))
    assert resumed.forward_path == outcome.forward_path


def test_fp16_skips_steps_that_overflow_and_proves_its_graph_on_one_that_does_not(new_model, gpu, monkeypatch):
    monkeypatch.setattr("encoder_kit.optimizer._FIRST_LOSS_SCALE", 2.0**24)
    checked, proofs = graphs.checked, []
    monkeypatch.setattr(graphs, "checked", lambda *given: proofs.append(checked(*given)) or proofs[-1])
    model = new_model().to(gpu).train()
    corpus, (batch, *_) = prepared(model)
    optimizer = Optimizer(model, corpus, TrainSettings(), "fp16")
    losses = [optimizer.step(batch, 3e-3).item() for _ in range(30)]
    *vain, last = [proven for _, proven in proofs]
    assert vain and not any(vain) and last
    assert optimizer.forward_path == "graphed" and optimizer.copy_state()["scaler"]["scale"] < 2**24
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize(
    ("family", "head", "precision"),
    [
        ("roberta", "pairs", "auto"),
        ("distilbert", "pairs", "fp16"),
        ("mpnet", "scalar", "auto"),
        ("mpnet", "scalar", "fp16"),
    ],
)
def test_half_precision_learns_with_dropout_and_stops_early(new_model, gpu, precision, family, head):
    model = new_model(family, head=head)
    settings = {"precision": precision, "max_epochs": 20, "patience": 2, "warmup": 0.01, "batch_size": 8}
    outcome = fit(model, learnable_documents(100, 0), device=gpu, **settings)
    assert outcome.forward_path == ("stock" if family == "mpnet" else "graphed") and len(outcome.history) < 20
    assert outcome.precision == devices.precision_on(model.device, precision)
    assert not any("Flash" in note for note in outcome.notes)
    assert judge(model, learnable_documents(30, 2)).metrics["tau"] > 0.7


def test_one_trial_after_another_takes_no_more_of_the_gpu(new_model, gpu):
    def held_after_a_trial():
        fit(new_model(head="pairs"), device=gpu)
        devices.free_memory()
        return torch.cuda.memory_reserved()

    first = held_after_a_trial()
    assert max(held_after_a_trial() for _ in range(3)) <= first


# It has too many sentences for an exact search, so it takes the beam.
LONG = Document("long", tuple(f"{letter} {letter}" for letter in "abcdefghijklmn"))
JUDGED = [*DEV[:3], LONG]
MODELS = {
    "paper": ("roberta", "fp16", {"readout": "marker", "head": "scalar"}),
    "best": ("distilbert", "auto", {"head": "pairs", "match_tokens": True}),
    "by sentence": ("bert", "fp16", {"head": "pairs", "positions": "sentence", "intruder_head": True}),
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
