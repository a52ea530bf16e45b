"""Training on a CPU: learning, early stopping, checkpoints and a lack of memory."""

import copy
import math
import random
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch

import coherence
from corpora.errors import SentlabError
from corpora.values import Document
from encoder_kit.checkpoint import Checkpoints, DamagedCheckpoint, Paused, TrainingState
from tests.coherence.fitting import DEV, FEW, assert_same_weights, fit, judge, limit_memory
from tests.tiny_encoders import PACKED_FAMILIES, learnable_documents


@pytest.mark.parametrize(
    ("family", "head"), [*((family, "scalar") for family in (*PACKED_FAMILIES, "mpnet")), ("distilbert", "pairs")]
)
def test_each_architecture_learns_and_reloads(new_model, family, head, tmp_path):
    model, test = new_model(family, head=head), learnable_documents(30, 2)
    outcome = fit(model, learnable_documents(100, 0))
    assert outcome.forward_path == ("stock" if family == "mpnet" else "packed")
    assert outcome.notes == () and outcome.dev == judge(model, DEV)
    model.save(tmp_path)
    loaded = coherence.load(tmp_path)
    assert_same_weights(loaded.state_dict(), model.state_dict())
    metrics = judge(loaded, test).metrics
    assert metrics == judge(model, test).metrics and metrics["tau"] > 0.7
    in_order = [loaded.order(document.sentences) == list(range(len(document.sentences))) for document in test]
    assert sum(in_order) >= 12  # chance gives 2 of the 30


def test_head_rate_scales_the_steps_of_both_heads_and_not_the_encoders(new_model):
    def moves(head_rate):
        model = new_model(head="pairs")
        start = copy.deepcopy(model.state_dict())
        fit(model, max_steps=1, warmup=0, head_rate=head_rate)
        return {name: (weight - start[name]).abs().max().item() for name, weight in model.state_dict().items()}

    slow, quick = moves(1), moves(10)
    for name, factor in (
        ("perceptron.0.weight", 10),
        ("pair_head.both.weight", 10),
        ("encoder.embeddings.LayerNorm.bias", 1),
    ):
        assert quick[name] == pytest.approx(factor * slow[name], rel=1e-3) and slow[name] > 0


@pytest.mark.parametrize("head", ["scalar", "pairs"])
def test_a_model_trained_on_randomly_ordered_documents_is_at_chance_and_says_so(new_model, head):
    rng = random.Random(0)
    documents = [Document(d.id, tuple(rng.sample(d.sentences, 3))) for d in learnable_documents(1300, 0)]
    model, heard = new_model(head=head), []
    outcome = fit(model, documents[:300], max_epochs=1, learning_rate=1e-3, batch_size=15, on_note=heard.append)
    assert outcome.history[0].train_loss == pytest.approx(math.log(6), abs=0.05)
    assert "stayed at chance" in outcome.notes[0] and outcome.history[-1].at_chance
    assert len(heard) == 1 and "stayed at chance in epoch 1" in heard[0]
    metrics = judge(model, documents[300:]).metrics
    assert metrics["tau"] == pytest.approx(0, abs=0.08)  # four standard errors
    assert metrics["acc"] == pytest.approx(100 / 3, abs=4.2)


def test_the_seed_alone_decides_the_result(new_model):
    first, again, other = new_model(), new_model(), new_model()
    state = torch.get_rng_state()
    history = fit(first).history
    assert torch.equal(state, torch.get_rng_state())
    torch.rand(1)
    assert fit(again).history == history
    assert_same_weights(again.state_dict(), first.state_dict())
    assert fit(other, seed=1).history != history


def test_progress_and_epochs_are_reported_as_they_happen(new_model):
    events = []
    outcome = fit(new_model(), remove=50, warmup=0, on_progress=lambda *at: events.append(at), on_epoch=events.append)
    first, second = outcome.history  # 25 examples an epoch make 7 steps
    assert events == [*((n, 14) for n in range(1, 8)), first, *((n, 14) for n in range(8, 15)), second]
    assert (first.epoch, first.step, second.epoch, outcome.steps) == (1, 7, 2, 14)
    assert second.learning_rate == pytest.approx(3e-3 / 14)
    assert None not in first.dev.values()


def test_the_settings_shape_the_schedule(new_model):
    rates = []
    settings = {"max_steps": 4, "learning_rate": 0.01, "warmup": 0.5, "schedule_power": 2}
    fit(new_model(), dev=DEV[:2], on_step=lambda loss, documents, rate: rates.append(rate), **settings)
    assert rates == pytest.approx([0, 0.005, 0.01, 0.0025])


def test_training_stops_early_and_keeps_the_best_weights(new_model):
    model, weights = new_model(), []
    backwards = [Document(document.id, document.sentences[::-1]) for document in DEV]  # so learning can't help
    outcome = fit(
        model,
        dev=backwards,
        max_epochs=20,
        patience=2,
        on_epoch=lambda _: weights.append(copy.deepcopy(model.state_dict())),
    )
    accuracies = [epoch.dev["acc"] for epoch in outcome.history]
    assert len(accuracies) == outcome.best_epoch + 2 < 20
    assert judge(model, backwards).metrics["acc"] == max(accuracies)
    assert_same_weights(model.state_dict(), weights[outcome.best_epoch - 1])


def test_only_the_embedding_rows_that_occur_are_trained_and_checkpointed(new_model):
    model, states = new_model(), []
    before = model.encoder.get_input_embeddings().weight.clone()
    fit(model, dev=[Document("unseen tokens", ("Q", "Z"))], checkpoints=Checkpoints(math.inf, states.append))
    seen = {token for document in FEW for text in document.sentences for token in model.tokenizer.encode(text)}
    changed = (model.encoder.get_input_embeddings().weight != before).any(dim=1)
    assert set(changed.nonzero().flatten().tolist()) == seen
    assert len(states[0].weights["seen_rows"]) == len(seen)


def test_documents_over_capacity_are_counted(new_model):
    odd = [Document("many", ("the cat runs",) * 90), Document("long", ("a " * 300,) * 2)]
    outcome = fit(new_model(), [*FEW, *odd], max_epochs=1)
    assert (outcome.shortened, outcome.steps) == (2, 6)


def test_a_non_finite_loss_fails_before_it_is_checkpointed(new_model):
    states = []
    with pytest.raises(SentlabError, match="loss became non-finite"):
        fit(new_model(), learning_rate=1e30, checkpoints=Checkpoints(0, states.append))
    assert all(math.isfinite(state.progress.loss_sum) for state in states)


@pytest.mark.parametrize(("family", "head", "decay"), [("roberta", "scalar", 0), ("mpnet", "pairs", 0.1)])
def test_resuming_from_any_checkpoint_gives_identical_results(new_model, tmp_path, family, head, decay):
    settings = {"max_epochs": 3, "batch_size": 8, "remove": 20, "weight_decay": decay, "head_rate": 2}
    new_model = partial(new_model, head=head)
    undisturbed, states = new_model(family), []
    expected = fit(undisturbed, **settings)
    fit(new_model(family), checkpoints=Checkpoints(0, states.append), **settings)
    assert [state.progress.step for state in states] == list(range(1, 9))

    for state in states:
        replace(state, progress=replace(state.progress, seconds=1000.0)).write(tmp_path / "state")
        model, epochs = new_model(family), []
        checkpoints = Checkpoints(math.inf, lambda _: None, TrainingState.read(tmp_path / "state"))
        outcome = fit(model, checkpoints=checkpoints, on_epoch=epochs.append, **settings)
        assert replace(outcome, train_seconds=0, dev=None) == replace(expected, train_seconds=0, dev=None)
        assert outcome.dev in (None, expected.dev)
        assert outcome.train_seconds > 1000
        assert tuple(epochs) == expected.history[state.progress.step // 3 :]
        assert_same_weights(model.state_dict(), undisturbed.state_dict())


def test_a_best_epoch_before_the_checkpoint_is_still_the_one_kept(new_model):
    hopeless = [Document("as is", ("a", "b")), Document("reversed", ("b", "a"))]  # one is right, whatever the model
    undisturbed, resumed, states = new_model(), new_model(), []
    fit(undisturbed, dev=hopeless, max_epochs=5, checkpoints=Checkpoints(math.inf, states.append))
    assert [state.progress.step for state in states] == [5, 10, 15, 20]
    outcome = fit(resumed, dev=hopeless, max_epochs=5, checkpoints=Checkpoints(math.inf, states.append, states[-1]))
    assert outcome.best_epoch == 1
    assert_same_weights(resumed.state_dict(), undisturbed.state_dict())


@pytest.fixture(scope="module")
def state(new_model):
    states = []
    fit(new_model(), checkpoints=Checkpoints(math.inf, states.append))
    return states[0]


@pytest.mark.parametrize("change", [{"seed": 1}, {"batch_size": 2}, {"documents": FEW[::-1]}])
def test_a_checkpoint_of_another_run_is_refused(new_model, state, change):
    with pytest.raises(DamagedCheckpoint, match="checkpoint belongs"):
        fit(new_model(), checkpoints=Checkpoints(math.inf, lambda _: None, state), **change)


def test_a_damaged_checkpoint_is_recognised(state, tmp_path):
    file = tmp_path / "state"
    state.write(file)
    whole = file.read_bytes()
    flipped = bytearray(whole)
    flipped[whole.index(state.weights["seen_rows"].numpy().tobytes())] ^= 1
    for content in (b"", b"text", whole[: len(whole) // 2], whole[:-1], flipped):
        file.write_bytes(content)
        with pytest.raises(DamagedCheckpoint):
            TrainingState.read(file)
    torch.save({"format": 0}, file)
    with pytest.raises(DamagedCheckpoint, match="format 0"):
        TrainingState.read(file)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_reported_as_one(state):
    with pytest.raises(OSError, match="No space"):
        state.write("/dev/full")


def test_out_of_memory_leads_to_micro_batches_with_the_same_result(new_model):
    roomy, tight = new_model(dropout=0.0), new_model(dropout=0.0)
    limit_memory(tight, 2)
    expected, outcome = fit(roomy, batch_size=7, clip=None), fit(tight, batch_size=7, clip=None)
    assert "batch of 7 documents was accumulated from micro-batches of 2" in outcome.notes[0]
    assert [e.train_loss for e in outcome.history] == pytest.approx([e.train_loss for e in expected.history], rel=1e-5)
    torch.testing.assert_close(tight.perceptron[0].weight, roomy.perceptron[0].weight, atol=1e-4, rtol=0)


def test_out_of_memory_on_one_document_says_what_to_change(new_model):
    model = new_model()
    limit_memory(model, 0)
    with pytest.raises(SentlabError, match="max_tokens"):
        fit(model)
    assert not model.encoder.is_activation_checkpointing


def test_a_document_that_does_not_fit_is_trained_with_activation_checkpointing(new_model, gpu):
    roomy, tight, heard = new_model(dropout=0.0), new_model(dropout=0.0), []

    def fail(module, inputs, output):
        if tight.training and not tight.encoder.is_activation_checkpointing:
            raise torch.OutOfMemoryError

    tight.encoder.embeddings.register_forward_hook(fail)
    expected, outcome = fit(roomy, device=gpu), fit(tight, device=gpu, on_note=heard.append)
    heard = [note for note in heard if "at chance" not in note]
    assert len(heard) == 2 and "without CUDA graphs" in heard[0] and "activation checkpointing" in heard[1]
    assert not tight.encoder.is_activation_checkpointing
    assert [e.train_loss for e in outcome.history] == pytest.approx([e.train_loss for e in expected.history], rel=1e-4)


@pytest.mark.parametrize(("remove", "ends"), [(0, [5, 10, 12]), (100, [8, 12])])
def test_max_steps_gives_every_augmentation_the_same_steps_and_schedule(new_model, remove, ends):
    outcome = fit(new_model(), remove=remove, max_epochs=1, max_steps=12, learning_rate=1e-9, warmup=0)
    assert [epoch.step for epoch in outcome.history] == ends
    assert outcome.history[-1].learning_rate == pytest.approx(1e-9 / 12)
    # Nothing is learnt at this rate, so the cut epoch's mean loss is of the size of the first one's.
    assert outcome.history[-1].train_loss == pytest.approx(outcome.history[0].train_loss, rel=0.35)


def test_pauses_score_the_model_and_change_nothing(new_model):
    calm = new_model()
    expected, saved = fit(calm, max_epochs=3), [None]
    for step in (3, 3, 5, 7):  # the same one again, an epoch's end, and the middle of the next
        model = new_model()
        with pytest.raises(Paused) as pause:
            fit(model, max_epochs=3, checkpoints=Checkpoints(1e9, saved.append, saved[-1], step))
        so_far = [epoch.dev["acc"] for epoch in expected.history if epoch.step <= step]
        assert (pause.value.step, pause.value.accuracy) == (step, max([judge(model, DEV).metrics["acc"], *so_far]))
    past = fit(new_model(), max_epochs=3, checkpoints=Checkpoints(1e9, lambda state: None, saved[-1], 3))
    assert past.history == expected.history
    model = new_model()
    assert (
        fit(model, max_epochs=3, checkpoints=Checkpoints(1e9, saved.append, saved[-1], 15)).history == expected.history
    )
    assert_same_weights(model.state_dict(), calm.state_dict())


@pytest.mark.parametrize("version", [1, 3])
def test_a_stored_checkpoint_resumes(new_model, version):
    """Each is the state after the first epoch of this training, as the code that had its format wrote it."""
    state, epochs = TrainingState.read(Path(__file__).parents[1] / f"stored/checkpoints/format-{version}.pt"), []
    checkpoints = Checkpoints(math.inf, id, state)
    outcome = fit(new_model(), max_epochs=2, precision="fp32", checkpoints=checkpoints, on_epoch=epochs.append)
    assert outcome.history == (*state.progress.history, *epochs) and [epoch.epoch for epoch in epochs] == [2]
