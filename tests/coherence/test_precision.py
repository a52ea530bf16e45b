"""Training and inference in other precisions than fp32."""

import math

import pytest
import torch

from coherence.evaluation import Bulk, check_inference, is_no_worse, shuffle_documents
from coherence.loading import build, load
from coherence.saved import Inference
from coherence.settings import NetworkSettings
from coherence.training import JointObjective
from corpora.errors import SentlabError
from encoder_kit import devices, inference
from encoder_kit.checkpoint import Checkpoints, DamagedCheckpoint, TrainingState
from jobs.tasks.ordering.inference import ordered, rated
from tests.coherence.fitting import DEV, FEW, fit, judge
from tests.tiny_encoders import learnable_documents

MANY = learnable_documents(120, 5)


@pytest.fixture(scope="module")
def trained(new_model, tmp_path_factory):
    model, folder = new_model(head="pairs"), tmp_path_factory.mktemp("trained")
    fit(model, learnable_documents(100, 0), precision="fp32")
    model.inference = checked(model, MANY)
    model.save(folder)
    return folder


def checked(model, documents):
    return check_inference(model, shuffle_documents(model, documents), judge(model, documents))


def orders(model, documents, exact=False):
    notes = []
    return list(ordered(model, documents, notes.append, exact=exact)), notes


def dense_types(model):
    """Collects the types of the encoder's wide states, by whether the model was training."""
    seen = {True: set(), False: set()}
    activation = model.encoder.encoder.layer[0].intermediate.intermediate_act_fn
    activation.register_forward_hook(lambda module, _, output: seen[model.training].add(output.dtype))
    return seen


def test_a_cpu_with_bf16_trains_in_it_validates_in_fp32_and_keeps_to_its_own_checkpoints(new_model, monkeypatch):
    monkeypatch.setattr(devices, "has_bf16", lambda device: True)
    model, states = new_model(head="pairs", match_tokens=True, dropout=0.0), []
    seen = dense_types(model)
    outcome = fit(model, checkpoints=Checkpoints(math.inf, states.append))
    assert outcome.precision == "bf16" and seen == {True: {torch.bfloat16}, False: {torch.float32}}
    in_fp32 = fit(new_model(head="pairs", match_tokens=True, dropout=0.0), precision="fp32")
    assert outcome.history[0].train_loss == pytest.approx(in_fp32.history[0].train_loss, rel=0.02)
    monkeypatch.setattr(devices, "has_bf16", lambda device: False)
    with pytest.raises(DamagedCheckpoint):
        fit(new_model(head="pairs", match_tokens=True), checkpoints=Checkpoints(math.inf, id, states[0]))


def test_int8_is_allowed_only_on_enough_documents_that_keep_their_accuracy(trained, monkeypatch):
    model = load(trained)
    assert (model.inference.cpu, model.inference.documents) == ("int8", 120)
    assert model.inference.acc == pytest.approx(dict.fromkeys(("fp32", "int8"), judge(model, MANY).metrics["acc"]))
    assert checked(model, MANY[:99]) == Inference("fp32", 0, {})
    monkeypatch.setattr(devices, "has_bf16", lambda device: False)
    monkeypatch.setattr(inference, "_HIGHEST_INPUT", 0.4)  # every input becomes its lowest value
    spoilt = checked(model, MANY)
    assert spoilt.cpu == "fp32" and spoilt.acc["int8"] < spoilt.acc["fp32"] - 1


def test_accuracy_holds_only_if_the_documents_show_it():
    exact = [50.0] * 400
    assert is_no_worse([70, 30] * 10 + exact[20:], exact)
    assert not is_no_worse([100, 0] * 100 + exact[200:], exact)  # the same mean, but too unsure
    assert not is_no_worse([48.9] * 400, exact)


@pytest.mark.skipif(not inference.has_fast_int8(torch.device("cpu")), reason="this CPU gains nothing by int8")
def test_many_documents_are_ordered_in_int8_with_a_note(trained):
    model = load(trained, bare=True)
    (found, notes), (expected, no_notes) = orders(model, MANY), orders(model, MANY, exact=True)
    assert "in int8" in notes[0] and "120 validation documents" in notes[0] and not no_notes
    assert found != expected and [line["order"] for line in found] == [line["order"] for line in expected]
    assert list(rated(model, MANY, notes.append, exact=False)) != list(rated(model, MANY, id)) and len(notes) == 2
    assert orders(model, MANY[:99]) == orders(model, MANY[:99], exact=True)
    model.inference = None
    assert orders(model, MANY) == (expected, [])


def test_two_threads_give_the_answers_of_one_and_leave_torch_as_it_was(trained):
    model = load(trained)
    parts = [model.show([document.sentences for document in MANY[start : start + 10]]) for start in (0, 10, 20)]
    alone = Bulk(model, "int8", id).map(model.rank, parts)
    torch.set_num_threads(2)
    try:
        bulk = Bulk(model, "int8", id)
        assert bulk.threads == 2 and bulk.map(model.rank, parts) == alone and torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


@pytest.mark.parametrize("exact", [False, True])
def test_a_gpu_validates_in_half_precision_unless_it_is_to_be_exact(new_model, gpu, exact):
    model = new_model()
    seen = dense_types(model)
    outcome = fit(model, FEW[:4], DEV[:4], device=gpu, precision="fp16", max_epochs=1, exact=exact)
    assert seen[False] == {torch.float32 if exact else torch.float16}
    assert (outcome.dev is not None) == exact  # the trial's figures are always computed in fp32


def test_a_gpu_orders_in_half_precision_with_a_note(trained, gpu):
    model = load(trained, gpu, bare=True)
    (found, notes), (expected, _) = orders(model, DEV), orders(model, DEV, exact=True)
    assert f"computing in {devices.precision_on(model.device, 'auto')};" in notes[0]
    assert found != expected and [line["order"] for line in found] == [line["order"] for line in expected]


def test_documents_that_overflow_in_fp16_are_scored_in_fp32(new_model, gpu):
    model, notes = new_model(), []
    model.encoder.encoder.layer[0].intermediate.dense.bias.data.fill_(1e5)
    expected = judge(model, DEV[:3], gpu)
    assert Bulk(model, "fp16", notes.append).run(lambda: judge(model, DEV[:3], gpu)) == expected
    assert "overflowed in fp16" in notes[0]


def test_bersons_lstm_is_never_left_to_tf32(encoder_folder):
    model, seen = build(str(encoder_folder()), NetworkSettings(hidden_size=8), seed=0, method="berson"), []

    def look(*_):
        seen.append(torch.backends.cudnn.rnn.fp32_precision)
        assert not torch.backends.cudnn.allow_tf32

    model.lstm.register_forward_hook(look)
    model.lstm.weight_ih_l0.register_hook(look)
    fit(model, FEW[:2], DEV[:2], max_epochs=1)
    assert set(seen) == {"ieee"} and torch.backends.cudnn.rnn.fp32_precision == "tf32"


@pytest.fixture
def overflowing(new_model, gpu, monkeypatch):
    """Trains in fp16 for ten steps an epoch, with a loss that is not finite at the given steps."""

    def run(steps, **options):
        summed_loss, taken = JointObjective.summed_loss, iter(range(1, 1000))
        with monkeypatch.context() as patch:
            patch.setattr(
                JointObjective,
                "summed_loss",
                lambda *given: summed_loss(*given) * (math.nan if next(taken) in steps else 1),
            )
            model = new_model()
            return model, fit(model, dev=DEV[:2], device=gpu, precision="fp16", batch_size=2, graphs=False, **options)

    return run


def test_under_fp16_a_few_non_finite_losses_are_skipped_and_counted_across_a_resume(overflowing, tmp_path):
    states = []
    model, outcome = overflowing({2, 3}, max_epochs=1, checkpoints=Checkpoints(0, states.append))
    assert all(weight.isfinite().all() for weight in model.parameters())
    assert math.isfinite(outcome.history[0].train_loss) and "at 2 of 10 steps" in outcome.notes[0]
    states[-1].write(tmp_path / "state")
    _, resumed = overflowing((), max_epochs=1, checkpoints=Checkpoints(0, id, TrainingState.read(tmp_path / "state")))
    assert resumed.notes == outcome.notes


@pytest.mark.parametrize(("steps", "message"), [({2, 3, 4}, "3 of the first 4"), ({1, 3, 5, 7}, "4 of the first 7")])
def test_but_they_fail_the_trial_when_they_repeat(overflowing, steps, message):
    with pytest.raises(SentlabError, match=f"{message} steps.*set train.precision"):
        overflowing(steps, max_epochs=1)


@pytest.mark.parametrize(("unsaved", "steps"), [(0, [3]), (200, [1, 4])])
def test_a_gpu_waits_for_checkpoint_seconds_beyond_a_minute(new_model, gpu, monkeypatch, unsaved, steps):
    clock, states = [0.0], []
    monkeypatch.setattr("encoder_kit.loop.time.monotonic", lambda: clock[0])

    def takes_100_seconds(epoch):
        clock[0] += 100

    checkpoints = Checkpoints(250, states.append, unsaved_seconds=unsaved)
    fit(new_model(), FEW[:2], DEV[:2], device=gpu, max_epochs=5, on_epoch=takes_100_seconds, checkpoints=checkpoints)
    assert [state.progress.step for state in states] == steps
