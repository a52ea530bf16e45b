"""The pair head's loss and decoding, against every order written out."""

import math
import random
from itertools import combinations, pairwise, permutations
from statistics import median

import pytest
import torch
from scipy.special import logsumexp
from scipy.stats import kendalltau

from coherence import decoding
from coherence.decoding import log_partitions
from coherence.listmle import order_loss
from coherence.pair_head import PairHead, PairScores
from corpora.errors import InputError, SentlabError
from corpora.values import Document
from tests.coherence.fitting import judge
from tests.tiny_encoders import learnable_documents


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random_scores(length, documents=1):
    lead = torch.randn(documents, length, length) / 2
    ends = torch.randn(2, documents, length)
    return PairScores(lead - lead.mT, torch.randn(documents, length, length), *ends)


def plain_score(parts, order):
    before, follows, opens, closes = parts
    pairs = sum(before[a][b] for a, b in combinations(order, 2))
    return pairs + sum(follows[a][b] for a, b in pairwise(order)) + opens[order[0]] + closes[order[-1]]


def every_order(scores):
    """With its probability, the likeliest first."""
    parts = [part[0].tolist() for part in scores]
    totals = {order: plain_score(parts, order) for order in permutations(range(len(parts[2])))}
    whole = logsumexp(list(totals.values()))
    return [(list(order), math.exp(totals[order] - whole)) for order in sorted(totals, key=totals.get, reverse=True)]


def assert_same_ranking(found, expected):
    assert [order for order, _ in found] == [order for order, _ in expected]
    assert [confidence for _, confidence in found] == pytest.approx([share for _, share in expected], rel=1e-6)


@pytest.mark.parametrize("count", [1, 7])
def test_the_best_orders_and_their_confidence_equal_brute_force(count):
    documents = [random_scores(length) for length in [*range(1, 8)] * 3]
    for scores, found in zip(documents, decoding.by_pairs(documents, count), strict=True):
        assert_same_ranking(found, every_order(scores)[:count])


def test_a_beam_with_room_for_every_order_equals_brute_force(monkeypatch):
    monkeypatch.setattr(decoding, "LONGEST_EXACT", 0)
    documents = [random_scores(length) for length in [2, 3, 4, 5] * 3]
    for scores, found in zip(documents, decoding.by_pairs(documents, 7), strict=True):
        assert_same_ranking(found, every_order(scores)[:7])


def test_the_beam_mostly_finds_the_exact_best_even_in_noise(monkeypatch):
    documents = [random_scores(11) for _ in range(20)]
    exact = decoding.by_pairs(documents, 1)
    monkeypatch.setattr(decoding, "LONGEST_EXACT", 0)
    assert sum(a.order == b.order for (a,), (b,) in zip(exact, decoding.by_pairs(documents, 1), strict=True)) >= 15


def test_a_long_documents_confidence_is_close_to_the_exact_one():
    documents, errors = [random_scores(13) for _ in range(30)], []
    for scores, (best,) in zip(documents, decoding.by_pairs(documents, 1), strict=True):
        score = plain_score([part[0].tolist() for part in scores], best.order)
        errors.append(abs(math.log(best.confidence) - score + log_partitions(scores)[0, -1].item()))
    assert median(errors) < math.log(1.1) and max(errors) < math.log(2)  # it is sampled


@pytest.mark.parametrize("length", [12, 13, 40])
def test_equal_scores_give_every_order_the_confidence_of_a_guess(length):
    (found,) = decoding.by_pairs([PairScores(*map(torch.zeros_like, random_scores(length)))], 3)
    assert [confidence * math.factorial(length) for _, confidence in found] == pytest.approx([1] * 3, rel=0.5)


def test_a_long_documents_confidence_is_the_same_in_any_batch_and_at_any_count():
    documents = [random_scores(15) for _ in range(4)]
    for scores, together in zip(documents, decoding.by_pairs(documents, 5), strict=True):
        rounded = PairScores(*(part * (1 + 2e-7) for part in scores))  # as another batch of the encoder might
        assert decoding.by_pairs([rounded], 1) == [
            [(together[0].order, pytest.approx(together[0].confidence, rel=1e-4))]
        ]


def test_the_confidences_of_a_long_document_never_add_up_to_more_than_one():
    documents = [PairScores(*(part * scale for part in random_scores(20))) for scale in (5, 20, 1000)]
    for found in decoding.by_pairs(documents, 100):
        assert 0 < sum(confidence for _, confidence in found) <= 1 + 1e-9


def test_the_beam_follows_a_chain_of_forty_successions():
    scores, chain = PairScores(*(part / 20 for part in random_scores(40))), random.Random(0).sample(range(40), 40)
    scores.follows_BNN[0, chain[:-1], chain[1:]] += 5
    scores.opens_BN[0, chain[0]] += 5
    ((best, second),) = decoding.by_pairs([scores], 2)
    assert best.order == chain != second.order and sorted(second.order) == list(range(40))
    assert best.confidence > second.confidence


@pytest.mark.parametrize(("length", "margin"), [(5, 0.095), (14, 0.047)])  # four standard errors
def test_random_scores_decode_at_chance(length, margin):
    found = decoding.by_pairs([random_scores(length) for _ in range(300)], 1)
    taus = [kendalltau(best.order, range(length)).statistic for (best,) in found]
    assert sum(taus) / len(taus) == pytest.approx(0, abs=margin)


@pytest.mark.parametrize("length", [4, 14])
def test_a_pair_head_that_scores_all_alike_is_at_chance(new_model, length):
    model = new_model(head="pairs")
    for layer in (model.perceptron[2], model.pair_head.output):
        torch.nn.init.zeros_(layer.weight)
    documents = [Document(str(n), tuple(f"{c} {n}" for c in "abcdefghijklmn"[:length])) for n in range(300)]
    metrics = judge(model, documents).metrics
    assert metrics["acc"] == pytest.approx(100 / length, abs=23 / length)  # four standard errors


def test_scalar_scores_are_ranked_as_plackett_luce_has_it():
    scores = [0.3, -1.1, 2.0, 0.0]
    shares = {
        order: math.prod(math.exp(scores[order[k]] - logsumexp([scores[j] for j in order[k:]])) for k in range(4))
        for order in permutations(range(4))
    }
    expected = [(list(order), shares[order]) for order in sorted(shares, key=shares.get, reverse=True)]
    assert_same_ranking(decoding.by_scalars(scores, 100), expected)


def test_the_loss_and_its_gradient_equal_brute_force_whatever_the_padding():
    lengths = [2, 5, 3]
    scores = PairScores(*(part.requires_grad_() for part in random_scores(5, documents=3)))
    expected = []
    for document, length in enumerate(lengths):
        parts = [part[document] for part in scores]
        totals = torch.stack([plain_score(parts, order) for order in permutations(range(length))])
        expected.append(totals.logsumexp(0) - totals[0])
    ours = order_loss(scores, lengths)
    torch.testing.assert_close(ours, torch.stack(expected))
    torch.testing.assert_close(torch.autograd.grad(ours.sum(), scores), torch.autograd.grad(sum(expected), scores))


def test_a_long_documents_windows_are_judged_with_the_rest_in_place(monkeypatch):
    monkeypatch.setattr("coherence.listmle.WINDOW", 4)
    monkeypatch.setattr("coherence.listmle._STRIDE", 2)
    scores, gold = random_scores(9), list(range(7))
    parts, expected = [part[0].tolist() for part in scores], 0.0
    for start in (0, 2, 3):
        rivals = [[*gold[:start], *order, *gold[start + 4 :]] for order in permutations(gold[start : start + 4])]
        expected += logsumexp([plain_score(parts, order) for order in rivals]) - plain_score(parts, gold)
    apart = [math.log1p(math.exp(-4 * parts[0][a][b])) for a, b in combinations(gold, 2) if b - a > 2]
    scale = math.log(math.factorial(7)) / (3 * math.log(24) + len(apart) * math.log(2) / 4)
    assert order_loss(scores, [7]).item() == pytest.approx(scale * (expected + sum(apart) / 4), rel=1e-5)


def test_pairs_scored_a_few_at_a_time_give_the_same_loss_and_gradients(monkeypatch):
    head, sentences = PairHead(8, 16), torch.randn(2, 6, 8, requires_grad=True)

    def run():
        loss = order_loss(head(sentences, sentences[:, :, 0]), [6, 4]).sum()
        return loss, *torch.autograd.grad(loss, [sentences, *head.parameters()])

    together = run()
    monkeypatch.setattr("coherence.pair_head._PAIRS_AT_ONCE", 30)
    torch.testing.assert_close(run(), together)


def test_equal_scores_cost_what_chance_does_at_any_length():
    lengths, zeros = [2, 10, 11, 40], PairScores(*map(torch.zeros_like, random_scores(40, documents=4)))
    assert order_loss(zeros, lengths).tolist() == pytest.approx([math.lgamma(n + 1) for n in lengths], rel=1e-5)


@pytest.mark.parametrize("head", ["scalar", "pairs"])
def test_best_orders_agree_with_evaluation_in_any_batch_and_sum_to_one(new_model, head):
    model, documents = new_model(head=head), learnable_documents(8, 0)
    predictions = judge(model, documents).predictions
    for document, prediction in zip(documents, predictions, strict=True):
        confidence = pytest.approx(prediction.confidence, rel=1e-4)
        assert model.best_orders(document.sentences, 3)[0] == (list(prediction.order), confidence)
    ranked = model.best_orders(["the cat", "a dog ran", "it sat"], 10)
    assert sorted(order for order, _ in ranked) == [*map(list, permutations(range(3)))]
    assert sum(confidence for _, confidence in ranked) == pytest.approx(1)
    assert model.best_orders(["alone"], 2) == [([0], 1.0)]
    with pytest.raises(InputError, match="from 1 to 100"):
        model.best_orders(["a", "b"], 0)


def test_a_pair_model_orders_a_document_that_comes_in_parts_and_refuses_non_finite_scores(new_model):
    model = new_model(head="pairs", max_tokens=9)
    assert sorted(model.order([f"the cat {n}" for n in range(9)])) == list(range(9))
    torch.nn.init.constant_(model.pair_head.left.bias, torch.nan)
    with pytest.raises(SentlabError, match="non-finite"):
        model.order(["a", "b"])


def test_the_two_rounds_of_the_beams_cut_find_what_topk_finds():
    values = torch.randn(3, 32 * 50, generator=torch.Generator().manual_seed(0))
    values[1, 40:] = -torch.inf
    torch.testing.assert_close(decoding._highest(values, 20), tuple(values.topk(20)))


def test_the_sum_over_orders_is_still_right_when_the_draws_are_read_again(monkeypatch):
    monkeypatch.setattr(decoding, "_FRESH_DRAWS", 0)
    lead, follows, ends = torch.randn(3, 8, 12, 12, generator=torch.Generator().manual_seed(0), dtype=torch.double)
    scores = decoding.relative(PairScores(0.25 * (lead - lead.mT), follows, ends[:, 0], ends[:, 1]), torch.logsumexp)
    errors = decoding.log_total(decoding.PairGains(scores), 1024) - log_partitions(scores)[:, -1]
    assert errors.abs().max() < 0.25
