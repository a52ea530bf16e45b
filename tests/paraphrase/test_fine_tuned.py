import math

import numpy as np
import pytest
import torch
import transformers

from corpora.errors import InputError
from corpora.pretrained import resolve
from corpora.values import Pair
from encoder_kit.checkpoint import Checkpoints, DamagedCheckpoint
from paraphrase.cross_validation import grouped_folds
from paraphrase.fine_tuning import TrainingData, fine_tune
from paraphrase.holdout import make_halves, make_holdout
from paraphrase.network import Mark, Network, mark_tokens, start_from
from paraphrase.settings import FineTuningSettings
from tests.coherence.conftest import one_thread  # noqa: F401 (a fixture)
from tests.connected import one_component, topics
from tests.tiny_encoders import tiny_encoder
from tests.tiny_paraphrase import WORDS, build_encoder, make_pairs

FEW = TrainingData(make_pairs(20), make_pairs(6, seed=1))


def tuned(folder, lessons=FEW, device="cpu", checkpoints=None, **settings):
    own = FineTuningSettings(**{"learning_rate": 3e-3, "batch_size": 8, "precision": "fp32", **settings})
    network = start_from(resolve(str(folder)), own, 0, device)
    return network, fine_tune(network, lessons, own, 0, checkpoints=checkpoints or Checkpoints(math.inf, id))


def test_a_network_is_never_judged_on_the_mirror_of_a_pair_that_it_learns():
    given = [Pair("", f"first {row}", f"second {row}", row % 2) for row in range(100)]
    pairs = [*given, *(Pair("", pair.text2, pair.text1, pair.label) for pair in given)]
    for parts in (*make_holdout(pairs, seed=0), *make_halves(pairs, seed=0)):
        assert sum(len({row % 100 for row in part}) for part in parts) == 100


def test_the_parts_of_a_holdout_or_of_halves_have_their_shares():
    pairs = topics([2] * 50)
    holdout, halves = make_holdout(pairs, seed=0), make_halves(pairs + topics([2] * 100)[600:], seed=0)
    assert [list(map(len, parts)) for parts in holdout] == [[420, 60, 120], [540, 60, 0]]
    assert [list(map(len, parts)) for parts in halves] == [[540, 60, 600], [540, 60, 600], [1140, 60, 0]]
    with pytest.raises(InputError, match="6 positive pairs are too few"):
        make_holdout(pairs[:12], seed=0)


@pytest.mark.parametrize("pairs", [topics([3] * 40), topics([20, 15, 12, 9, 8, 7, 6]), one_component()])
def test_a_network_is_judged_on_no_sentence_that_it_has_seen(pairs):
    def texts(rows):
        return {text for row in rows for text in (pairs[row].text1, pairs[row].text2)}

    for parts in make_holdout(pairs, seed=0):
        assert sum(len(texts(rows)) for rows in parts) == len(texts(np.concatenate(parts)))
    first, second, _ = make_halves(pairs, seed=0)
    assert sorted([*first.judged, *second.judged]) == list(range(len(pairs)))
    folds = grouped_folds(pairs, np.array([pair.label for pair in pairs]), 10, seed=0)
    in_folds = np.concatenate([held_out for _, held_out in folds])
    for half in (first, second):
        assert not texts(np.intersect1d(half.judged, in_folds)) & texts([*half.train, *half.calibration])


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

    lessons, new = TrainingData(swaps(160, 0), swaps(10, 1)), swaps(100, 2)
    with_marks, without = (
        tuned(names.source_encoder, lessons, marks=own, epochs=1, learning_rate=0.01)[0] for own in (True, False)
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
    lessons, states = FEW._replace(pretrain=make_pairs(9, seed=2)), []
    whole, outcome = tuned(names.source_encoder, lessons, checkpoints=Checkpoints(0, states.append), epochs=2)
    assert [epoch.step for epoch in outcome.history] == [2, 5, 8]
    assert not any("word_embeddings" in name for name in states[0].weights)
    for state in (states[0], states[-1]):
        resumed, again = tuned(names.source_encoder, lessons, checkpoints=Checkpoints(math.inf, id, state), epochs=2)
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
    folder, lessons = tiny_encoder(tmp_path, "bert", dropout=0.0), FEW._replace(weights=np.linspace(1, 3, 20))
    _, expected = tuned(folder, lessons)
    _, outcome = tuned(folder, lessons, gpu)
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
