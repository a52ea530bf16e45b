"""The five rivals: each against its published formulas, and all against what any method must do."""

import math
import random
from itertools import pairwise, permutations

import numpy as np
import pytest
import torch

import coherence
from coherence.augment import Example, Kind
from coherence.calibration import calibrate
from coherence.loading import build
from coherence.rivals import RIVALS
from coherence.rivals.listwise import margin_listmle
from coherence.rivals.pairwise import topological_order
from coherence.rivals.rival import Rival, Shown
from coherence.settings import METHODS, NO_CODE, NetworkSettings, RivalSettings
from coherence.training import objective_of
from corpora.errors import InputError, SentlabError
from corpora.values import Document
from encoder_kit.checkpoint import Checkpoints, Paused
from encoder_kit.tokens import tokenize
from tests.coherence.fitting import DEV, FEW, assert_same_weights, fit, judge
from tests.tiny_encoders import learnable_documents

each_rival = pytest.mark.parametrize("method", RIVALS)
THREE = ["the cat runs at dawn .", "the dog eats and sings at noon .", "the owl hides at night ."]


@pytest.fixture(scope="module")
def new_rival(encoder_folder):
    def new(method, family="bert", dropout=0.0, max_tokens=512, readout="mean", **settings):
        folder = str(encoder_folder("bart" if METHODS[method].needs_bart else family, dropout))
        has = METHODS[method].has
        network = NetworkSettings(
            readout=readout, hidden_size=32 if "hidden_size" in has else 768, max_tokens=max_tokens
        )
        return build(folder, network, seed=0, method=method, rival=RivalSettings(**settings))

    return new


def tokens_of(model, documents):
    corpus = tokenize(model.tokenizer, documents)
    return [corpus.sentences(document) for document in range(len(corpus))]


def shown_to(model, documents):
    layout = model.lay_out(tokens_of(model, documents))
    return Shown.of(layout, layout.on(torch.device("cpu")))


def loss_of(model, documents, half=None):
    """Each document is shown with its first sentence last."""
    examples = [
        Example(0, Kind.DEFAULT, [*range(1, len(own)), 0], [*own[1:], own[0]]) for own in tokens_of(model, documents)
    ]
    objective = objective_of(model, None, NO_CODE)
    _, layout = objective.lay_out(examples, len(examples))
    return objective.summed_loss(layout, layout.on(model.device), None, half)


def training(model):
    """As in training, but without dropout."""
    model.eval().training = True
    return model


@each_rival
def test_a_rival_learns_and_its_saved_model_gives_the_same_orders(new_rival, method, tmp_path):
    model = new_rival(method)
    # Only the time of day, as a tiny random BART takes long to find a sentence's marker from further away.
    words = [Document("", tuple(text.split()[-2] for text in own.sentences)) for own in learnable_documents(140, 0)]
    epochs = {"re-bart": 3, "bert4so": 2}.get(method, 1)
    outcome = fit(model, words[:120], words[120:], max_epochs=epochs)
    assert outcome.dev.metrics["tau"] > 0.5
    gives = METHODS[method]
    model.calibration = calibrate(outcome.dev) if gives.gives_scores else None
    model.save(tmp_path)
    loaded = coherence.load(tmp_path)
    assert judge(loaded, DEV) == judge(model, DEV)

    prediction = outcome.dev.predictions[0]
    assert (prediction.scores is not None) == gives.gives_scores == (loaded.score(THREE).coherence is not None)
    assert (prediction.confidence is not None) == gives.gives_confidence
    if gives.gives_runners_up:
        orders = loaded.best_orders(THREE, 10)
        assert sorted(order for order, _ in orders) == sorted(map(list, permutations(range(3))))
        assert sum(confidence for _, confidence in orders) == pytest.approx(1, abs=1e-5)
    else:
        with pytest.raises(InputError, match="one order only"):
            loaded.best_orders(THREE, 2)
    with pytest.raises(InputError, match=f"trained {method} model, and method is marker"):
        build(str(tmp_path), model.network, seed=0)


@each_rival
def test_a_rival_stays_at_chance_where_the_gold_order_is_random(new_rival, method):
    """Sentences differ in length and some are equal, so a leak through position, padding or ties would show."""
    chance = random.Random(0)
    pool = [sentence for document in FEW[:3] for sentence in document.sentences]
    documents = [Document(str(n), tuple(chance.choices(pool, k=chance.randint(3, 5)))) for n in range(260)]
    model = new_rival(method)
    fit(model, documents[:60], documents[:4], max_epochs=1, batch_size=12)
    assert abs(judge(model, documents[60:]).metrics["tau"]) < 0.11  # three standard errors


@each_rival
def test_a_document_gets_the_same_loss_and_order_alone_as_among_longer_ones(new_rival, method):
    model, documents = new_rival(method, "roberta"), [THREE[:2], THREE, FEW[0].sentences + FEW[1].sentences]
    together = model.rank(model.show(documents))
    for document, (best,) in zip(documents, together, strict=True):
        ((order, confidence),) = model.best_orders(document)
        assert order == best.order and (confidence or 0) == pytest.approx(best.confidence or 0, rel=1e-4)
    alone = sum(loss_of(training(model), [document]) for document in documents)
    torch.testing.assert_close(loss_of(model, documents), alone)


@each_rival
def test_any_document_comes_back_as_a_permutation(new_rival, method):
    model = new_rival(method, max_tokens=24)
    model.most_sentences = min(model.most_sentences, 6)
    texts = [[], ["one"], ["", ""], ["same"] * 4, ["cat " * 200, "<S0> [orig] [SEP] </s>"], [f"{n}" for n in range(20)]]
    predictions = judge(model, [Document("", tuple(own)) for own in texts]).predictions
    assert [sorted(own.order) for own in predictions] == [list(range(len(own))) for own in texts]
    assert [own.trimmed for own in predictions[:3] + predictions[4:]] == [False, False, False, True, True]
    assert loss_of(training(model), texts[2:]).isfinite()


@each_rival
def test_the_chance_loss_is_that_of_a_model_with_no_opinion(new_rival, method):
    model = training(new_rival(method))
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if name.partition(".")[0] in model.head:
                weight.zero_()
    assert loss_of(model, [THREE, THREE * 2]).item() == pytest.approx(model.chance_loss(3) + model.chance_loss(6))


@each_rival
def test_half_precision_on_a_gpu_gives_nearly_the_same_loss_and_reaches_every_weight(new_rival, method, gpu):
    model, documents = training(new_rival(method, whole_vocabulary=method == "re-bart")).to(gpu), [THREE, THREE[:2]]
    kinds, activation = set(), next(own for own in model.encoder.modules() if "GELU" in type(own).__name__)
    activation.register_forward_hook(lambda _, __, output: kinds.add(output.dtype))
    loss = loss_of(model.train(), documents, torch.float16)
    assert kinds == {torch.float16} and loss.dtype == torch.float32
    loss.backward()
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in model.parameters())
    with torch.no_grad():
        half, full = (loss_of(training(model), documents, kind) for kind in (torch.float16, None))
    assert half.item() == pytest.approx(full.item(), rel=0.01)


@pytest.mark.parametrize("method", ["berson", "re-bart"])
def test_a_resumed_rival_ends_with_the_same_weights(new_rival, method):
    whole, resumed, states = new_rival(method, dropout=0.1), new_rival(method, dropout=0.1), []
    fit(whole, dev=DEV[:2], max_epochs=1)
    with pytest.raises(Paused):
        paused = Checkpoints(math.inf, states.append, pause_at=2)
        fit(new_rival(method, dropout=0.1), dev=DEV[:2], max_epochs=1, checkpoints=paused)
    fit(resumed, dev=DEV[:2], max_epochs=1, checkpoints=Checkpoints(math.inf, states.append, states[-1]))
    assert_same_weights(resumed.state_dict(), whole.state_dict())


@pytest.mark.parametrize("method", ["b-tsort", "ranktxnet", "berson", "re-bart"])
def test_diverged_weights_are_refused(new_rival, method):
    model = new_rival(method)
    model.encoder.get_input_embeddings().weight.data.fill_(math.nan)
    with pytest.raises(SentlabError, match="diverged"):
        model.order(THREE)


def test_a_large_batch_on_a_cpu_is_computed_again_with_the_same_gradient(new_rival, monkeypatch):
    def gradient_and_passes():
        model, passes = new_rival("b-tsort").train(), []
        model.encoder.encoder.layer[0].attention.output.LayerNorm.register_forward_hook(lambda *_: passes.append(1))
        with torch.random.fork_rng(devices=[]):
            loss_of(model, [THREE]).backward()
        return model.encoder.embeddings.position_embeddings.weight.grad, len(passes)

    kept, once = gradient_and_passes()
    monkeypatch.setattr(Rival, "most_kept_on_a_cpu", 10)
    again, twice = gradient_and_passes()
    torch.testing.assert_close(again, kept)
    assert (once, twice) == (1, 2)


@pytest.mark.parametrize("family", ["bert", "roberta", "mpnet"])
def test_a_pair_is_read_as_transformers_reads_it(new_rival, family):
    model = new_rival("b-tsort", family)
    with torch.no_grad():
        stock = model.encoder(**model.tokenizer(*THREE[:2], return_tensors="pt"))[0][0]
        torch.testing.assert_close(model.states(shown_to(model, [THREE[:2]]), markers_only=False), stock)


def test_added_segments_tell_the_second_sentence_of_a_pair_from_the_first(new_rival):
    model = new_rival("berson", "roberta")
    batch = shown_to(model, [THREE[:2]]).batch
    assert batch.segment_T[batch.marker_S].tolist() == [0, 0, 1] * 2


def published_topological_order(edge_NN):
    """Deletes the first edge into the current path and starts again, until a search finds none."""
    edges = {a: [b for b in range(len(edge_NN)) if edge_NN[a, b]] for a in range(len(edge_NN))}

    def search(node, path, finished):
        for other in edges[node]:
            if other in path:
                edges[node].remove(other)
                return False
            if other not in finished and not search(other, [*path, other], finished):
                return False
        finished.append(node)
        return True

    while True:
        finished = []
        if all(root in finished or search(root, [root], finished) for root in edges):
            return finished[::-1]


def test_b_tsort_breaks_cycles_by_the_published_rule():
    chance = np.random.default_rng(0)
    for size in chance.integers(2, 9, 200):
        forward_NN = chance.random((size, size)) < 0.5
        edge_NN = np.triu(forward_NN, 1) | np.triu(~forward_NN, 1).T
        assert topological_order(edge_NN) == published_topological_order(edge_NN)


def test_the_margin_loss_follows_its_formula():
    scores, expected = [0.3, -1.2, 2.0, 0.5], 0.0
    for place in range(3):
        right, *wrong = (math.exp(own) / sum(map(math.exp, scores[place:])) for own in scores[place:])
        expected -= (math.log(right) + sum(math.log(1 - share) for share in wrong)) / len(wrong)
    score_BN = torch.tensor([[*scores, 9.0], [-500.0, 500.0, 0, 0, 0]], requires_grad=True)
    loss_B = margin_listmle(score_BN, torch.arange(5) < torch.tensor([[4], [2]]))
    assert loss_B[0].item() == pytest.approx(expected)
    assert torch.autograd.grad(loss_B.sum(), score_BN)[0].isfinite().all()


@torch.no_grad()
def test_bersons_beam_gives_each_order_the_probability_of_the_published_pointer(new_rival):
    model = new_rival("berson")
    model.point.weight *= 20
    shown = shown_to(model, [[*THREE, "the hen sings ."]])
    reading = model.read(shown)
    after_last, after_second_last, before_others, after_others = (part[0] for part in reading.relations_BNNI)

    def probability(order):
        memory, read, total = (reading.start_BH, torch.zeros(1, 32)), torch.zeros(1, 32), 1.0
        for step, chosen in enumerate(order):
            state, memory = model.lstm(read, memory)
            left, logits = order[step:], []
            for i in left:
                inner = model.query(state[0]) + reading.key_BNI[0, i]
                inner = inner + sum(before_others[i, j] + after_others[j, i] for j in left if j != i) / 4
                inner = inner + (after_last[order[step - 1], i] if step >= 1 else 0)
                inner = inner + (after_second_last[order[step - 2], i] if step >= 2 else 0)
                logits.append(model.point(inner.tanh()))
            total *= torch.cat(logits).softmax(0)[0].item()
            read = reading.sentence_BNH[:, chosen]
        return total

    (decoded,) = model.predict(shown, 24)
    assert len({tuple(order) for order, _ in decoded.orders}) == 24
    assert all(a.confidence >= b.confidence for a, b in pairwise(decoded.orders))
    for order, confidence in decoded.orders:
        assert confidence == pytest.approx(probability(order), rel=1e-4)
        assert confidence == pytest.approx(model.log_likelihoods(reading, torch.tensor([order])).exp(), rel=1e-4)


@torch.no_grad()
def test_re_barts_published_loss_is_that_of_a_stock_bart_with_a_larger_vocabulary(new_rival, encoder_folder):
    from transformers import BartForConditionalGeneration

    model = new_rival("re-bart", whole_vocabulary=True, pretrained_start=False)
    stock = BartForConditionalGeneration.from_pretrained(encoder_folder("bart", 0.0))
    first = stock.config.vocab_size
    stock.resize_token_embeddings(first + 43, mean_resizing=False).weight[first:] = model.new_tokens.weight
    shuffled, orig, eos = range(first + 40, first + 43)

    def stock_loss(sentences):
        (own,) = tokens_of(model, [[*sentences[1:], sentences[0]]])
        source = [shuffled, *(int(token) for place, text in enumerate(own) for token in (first + place, *text)), orig]
        target = [first + place for place in (len(own) - 1, *range(len(own) - 1))]
        given = {"input_ids": source, "decoder_input_ids": [orig, *target], "labels": [*target, eos]}
        return stock(**{name: torch.tensor([row]) for name, row in given.items()}).loss

    torch.testing.assert_close(loss_of(model, [THREE, THREE[:2]]), stock_loss(THREE) + stock_loss(THREE[:2]))


@torch.no_grad()
def test_re_bart_writes_step_by_step_what_it_scores_all_at_once(new_rival):
    model = new_rival("re-bart")
    shown = shown_to(model, [THREE * 2])
    ((order, confidence),) = model.predict(shown, 1)[0].orders
    assert confidence == pytest.approx((-7 * model.losses(shown, torch.tensor([order]))).exp().item(), rel=1e-4)


def test_a_loss_over_the_whole_vocabulary_is_not_held_against_that_of_a_random_order(new_rival):
    outcome = fit(new_rival("re-bart", whole_vocabulary=True), dev=DEV[:2], max_epochs=1)
    assert not outcome.history[0].at_chance and not outcome.notes


def test_a_trained_re_bart_keeps_the_start_that_its_decoder_learnt(new_rival, tmp_path):
    model = new_rival("re-bart", pretrained_start=False)
    model.save(tmp_path)
    with pytest.raises(InputError, match=r"trained with rival\.pretrained_start=false"):
        build(str(tmp_path), model.network, seed=0, method="re-bart")
    again = build(str(tmp_path), model.network, seed=1, method="re-bart", rival=model.rival)
    assert again.best_orders(THREE) == model.best_orders(THREE)


def test_a_model_of_the_wrong_kind_is_refused(encoder_folder):
    network = NetworkSettings(hidden_size=8)
    with pytest.raises(InputError, match="is not a BART model"):
        build(str(encoder_folder("bert", 0.0)), network, seed=0, method="re-bart")
    with pytest.raises(InputError, match="is not a BERT-like encoder"):
        build(str(encoder_folder("bart", 0.0)), network, seed=0, method="berson")
