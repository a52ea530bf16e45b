"""Networks, and their training."""

import math

import numpy as np
import pytest
import torch
import transformers

from corpora.pretrained import resolve
from corpora.values import Pair
from encoder_kit import devices
from encoder_kit.checkpoint import Checkpoints, DamagedCheckpoint
from paraphrase.fine_tuning import TrainingData, fine_tune
from paraphrase.network import Mark, Network, mark_tokens, start_from
from paraphrase.settings import FineTuningSettings
from tests.paraphrase.layers import with_room_for
from tests.tiny_encoders import tiny_encoder
from tests.tiny_paraphrase import WORDS, build_encoder, make_pairs

FEW = TrainingData(make_pairs(20), make_pairs(6, seed=1))
LABELLED = make_pairs(210)
SETTINGS = FineTuningSettings(batch_size=8, epochs=1)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def tuned(folder, data=FEW, device="cpu", checkpoints=None, **settings):
    settings = FineTuningSettings(**{"learning_rate": 3e-3, "batch_size": 8, "precision": "fp32", **settings})
    network = start_from(resolve(str(folder)), settings, 0, device)
    return network, fine_tune(network, data, settings, 0, checkpoints=checkpoints or Checkpoints(math.inf, id))


def test_marks_tell_tokens_in_place_from_moved_and_new_ones():
    first, second = mark_tokens(
        ["she", "flew", "from", "Rome", "to", "Oslo"], ["she", "flew", "on", "from", "Oslo", "to", "Rome"]
    )
    stays, moved, new = Mark.IN_PLACE, Mark.MOVED, Mark.NEW
    assert first == [stays, stays, stays, stays, moved, moved]
    assert second == [stays, stays, new, stays, moved, moved, stays]


def test_marks_make_a_swap_of_words_learnable_whichever_text_is_first(names):
    def swaps(count, seed):
        """Each second text has the words of the first, and a paraphrase has them in their order."""
        chance, pairs = np.random.default_rng(seed), []
        for row in range(count):
            words = chance.choice(WORDS, 6, replace=False)
            other = words if row % 2 else words[[0, 4, 2, 3, 1, 5]]
            pairs.append(Pair("", " ".join(words), " ".join(other), row % 2))
        return pairs

    data, new = TrainingData(swaps(160, 0), swaps(10, 1)), swaps(100, 2)
    with_marks, without = (
        tuned(names.source_encoder, data, marks=own, epochs=1, learning_rate=0.01)[0] for own in (True, False)
    )
    right = [np.mean((own.logits(new) > 0) == [pair.label for pair in new]) for own in (with_marks, without)]
    assert right[0] > 0.9 and right[1] < 0.7
    assert np.array_equal(with_marks.logits(new), with_marks.logits([Pair("", p.text2, p.text1) for p in new]))


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "mpnet"])
def test_a_saved_network_is_a_stock_classifier_on_embeddings_with_marks(tmp_path, family):
    network, outcome = tuned(tiny_encoder(tmp_path, family), epochs=1)
    assert outcome.forward_path == ("stock" if family == "mpnet" else "packed")
    network.save(tmp_path / "saved")
    stock = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "saved")

    def logit(*texts):
        inputs, (marked,) = network.tokenizer(*texts, return_tensors="pt"), network.encode([texts])
        words = stock.get_input_embeddings()(inputs.pop("input_ids")) + network.marks.weight[marked.mark.tolist()]
        return stock(inputs_embeds=words, **inputs).logits.item()

    expected = [(logit(p.text1, p.text2) + logit(p.text2, p.text1)) / 2 for p in FEW.validation]
    np.testing.assert_allclose(Network.load(tmp_path / "saved", "cpu").logits(FEW.validation), expected, atol=1e-5)
    assert network.marks.weight.abs().min() > 0


@pytest.mark.parametrize(
    ("labels", "blend"),
    [
        (["similarity"], [1]),
        (["LABEL_0", "LABEL_1"], [-1, 1]),
        (["entailment", "not_entailment"], [1, -1]),
        (["contradiction", "ENTAILMENT", "neutral"], [-0.5, 1, -0.5]),
        (["LABEL_0", "LABEL_1", "LABEL_2"], None),
    ],
)
def test_a_cross_encoder_keeps_what_its_head_knows_or_a_note_says_so(tmp_path, labels, blend):
    config = transformers.AutoConfig.from_pretrained(build_encoder(tmp_path), id2label=dict(enumerate(labels)))
    model, notes = transformers.BertForSequenceClassification(config).eval(), []
    model.save_pretrained(tmp_path)
    network = start_from(resolve(str(tmp_path)), FineTuningSettings(), 0, "cpu", notes.append)
    assert ["starts at random" in note for note in notes] == [True] * (blend is None)
    if blend:
        outputs = model(**network.tokenizer(["el gato"], ["el gato"], return_tensors="pt")).logits[0].tolist()
        assert network.logits([Pair("", "el gato", "el gato")]) == pytest.approx(np.dot(outputs, blend) / 4, abs=1e-6)


def test_pretraining_comes_first_and_a_resumed_run_equals_an_undisturbed_one(names):
    data, states = FEW._replace(pretrain=make_pairs(9, seed=2)), []
    whole, outcome = tuned(names.source_encoder, data, checkpoints=Checkpoints(0, states.append), epochs=2)
    assert [epoch.step for epoch in outcome.history] == [2, 5, 8]
    assert not any("word_embeddings" in name for name in states[0].weights)
    for state in (states[0], states[-1]):
        resumed, again = tuned(names.source_encoder, data, checkpoints=Checkpoints(math.inf, id, state), epochs=2)
        torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)
        assert again.history == outcome.history and np.array_equal(again.logits, outcome.logits)
    with pytest.raises(DamagedCheckpoint):
        tuned(names.source_encoder, checkpoints=Checkpoints(math.inf, id, states[0]), epochs=2)


def test_a_network_that_is_kept_from_before_the_training_pairs_says_so(names):
    contrary = [Pair("", pair.text1, pair.text2, 1 - pair.label) for pair in FEW.train]
    _, outcome = tuned(names.source_encoder, TrainingData(contrary, FEW.train, pretrain=FEW.train), pretrain_epochs=5)
    assert outcome.best_epoch <= 5 and any("learned from the pretrain pairs alone" in note for note in outcome.notes)


def test_training_stops_early_and_keeps_the_best_epoch(names):
    contrary = [Pair("", pair.text1, pair.text2, 1 - pair.label) for pair in FEW.train]
    network, outcome = tuned(names.source_encoder, FEW._replace(validation=contrary), epochs=20, patience=1)
    assert len(outcome.history) == outcome.best_epoch + 1 < 20
    assert np.array_equal(network.logits(contrary), outcome.logits)


def test_a_gpus_recorded_steps_learn_what_a_cpus_do(tmp_path, gpu):
    folder, data = tiny_encoder(tmp_path, "bert", dropout=0.0), FEW._replace(weights=np.linspace(1, 3, 20))
    _, expected = tuned(folder, data)
    _, outcome = tuned(folder, data, gpu)
    assert outcome.forward_path == "graphed"
    assert [e.train_loss for e in outcome.history] == pytest.approx([e.train_loss for e in expected.history], rel=1e-3)


@pytest.mark.parametrize(("family", "path"), [("bert", "graphed"), ("mpnet", "stock")])
def test_a_network_that_a_gpu_trains_in_half_precision_gives_a_cpu_the_same_logits(tmp_path, each_gpu, family, path):
    network, outcome = tuned(tiny_encoder(tmp_path, family), device=each_gpu, precision="auto", epochs=2)
    assert outcome.forward_path == path
    assert outcome.precision == ("bf16" if torch.cuda.get_device_capability() >= (8, 0) else "fp16")
    network.save(tmp_path / "saved")
    on_gpu, on_cpu = (Network.load(tmp_path / "saved", device).logits(FEW.validation) for device in (each_gpu, "cpu"))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-4)


def test_a_network_halves_its_batch_too(names, monkeypatch):
    network = start_from(resolve(names.source_encoder), SETTINGS, 0, "cpu")
    expected, network.forward_path = network.logits(LABELLED[:9]), "stock"
    with_room_for(2, monkeypatch)
    np.testing.assert_allclose(network.logits(LABELLED[:9]), expected, atol=1e-5)


@pytest.mark.parametrize(("exact", "expected"), [(False, "bf16"), (True, "fp32")])
def test_a_cpu_with_bf16_trains_in_it_unless_the_run_is_exact(names, monkeypatch, exact, expected):
    monkeypatch.setattr(devices, "has_bf16", lambda device: True)
    network = start_from(resolve(names.source_encoder), SETTINGS, 0, "cpu")
    outcome = fine_tune(network, TrainingData(LABELLED[:8], LABELLED[:6]), SETTINGS, 0, exact=exact)
    assert outcome.precision == expected and np.array_equal(outcome.logits, network.logits(LABELLED[:6]))


@pytest.mark.parametrize("exact", [False, True])
def test_a_gpu_validates_in_half_precision_unless_the_run_is_exact(names, gpu, exact):
    network = start_from(resolve(names.source_encoder), SETTINGS, 0, gpu)
    outcome = fine_tune(network, TrainingData(LABELLED[:8], LABELLED[:6]), SETTINGS, 0, graphs=False, exact=exact)
    in_fp32, in_half = network.logits(LABELLED[:6]), network.logits(LABELLED[:6], outcome.precision)
    assert not np.array_equal(in_fp32, in_half) and np.array_equal(outcome.logits, in_fp32 if exact else in_half)


def tuned_logits(names, device):
    pairs, settings = make_pairs(16), FineTuningSettings(learning_rate=1e-2, batch_size=8, epochs=1)
    network = start_from(resolve(names.source_encoder), settings, 0, device)
    return fine_tune(network, TrainingData(pairs, pairs), settings, 0).logits


@pytest.mark.parametrize("device", DEVICES)
def test_fine_tuning_follows_its_seed_and_leaves_the_process_as_it_was(names, device):
    def state():
        generator = torch.get_rng_state() if device == "cpu" else torch.cuda.get_rng_state()
        return generator.tolist(), transformers.logging.is_progress_bar_enabled()

    transformers.logging.enable_progress_bar()
    before = state()
    first = tuned_logits(names, device)
    assert state() == before
    torch.rand(1, device=device)
    np.testing.assert_allclose(tuned_logits(names, device), first, atol=1e-3)


def test_fine_tuning_on_a_cpu_touches_no_gpus_generator(names, monkeypatch):
    touched = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    for name in ("get_rng_state", "set_rng_state", "manual_seed", "manual_seed_all"):
        monkeypatch.setattr(torch.cuda, name, lambda *_, name=name: touched.append(name))
    tuned_logits(names, "cpu")
    assert touched == []
