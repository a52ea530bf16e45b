import json
from dataclasses import asdict

import pytest
import torch
from scipy.stats import kendalltau

from corpora.errors import SentlabError
from corpora.values import Document
from tests.coherence.fitting import judge
from tests.tiny_encoders import PACKED_FAMILIES, learnable_documents


def score_by(model, scorer):
    model.forward = lambda batch: None
    model.scores_at = lambda encoded, batch, index_BN, real_BN: (scorer(batch)[index_BN], None)


@pytest.mark.parametrize("scorer", ["constant", "random", "by place"])
@pytest.mark.parametrize(("pattern", "max_tokens"), [("abcd", 128), ("aaaa", 128), ("abcd", 12), ("abcd", 5)])
def test_a_scorer_that_ignores_the_text_is_at_chance(new_model, scorer, pattern, max_tokens):
    generator = torch.Generator().manual_seed(0)
    scores = {
        "constant": lambda batch: torch.zeros(len(batch.marker_S)),
        "random": lambda batch: torch.rand(len(batch.marker_S), generator=generator),
        "by place": lambda batch: batch.position_T[batch.marker_S].float(),
    }
    model = new_model(max_tokens=max_tokens)
    score_by(model, scores[scorer])
    metrics = judge(model, [Document(str(n), tuple(f"{c} {n}" for c in pattern)) for n in range(1000)]).metrics
    # Each margin is about four standard errors.
    assert metrics["tau"] == pytest.approx(0, abs=0.06)
    assert metrics["acc"] == pytest.approx(25, abs=3.2)
    assert metrics["pmr"] == pytest.approx(100 / 24, abs=2.5)


def test_a_scorer_that_knows_the_order_is_perfect(new_model):
    model = new_model()
    # The tokenizer numbers the letters alphabetically.
    score_by(model, lambda batch: -batch.token_T[batch.marker_S + 1].float())
    metrics = judge(model, [Document(str(n), tuple("abcdefghijkl"[:n])) for n in range(2, 13)]).metrics
    counts = {name: metrics.pop(name) for name in ("documents", "trimmed_documents", "long_from", "long_documents")}
    assert counts == {"documents": 11, "trimmed_documents": 0, "long_from": 10, "long_documents": 3}
    assert len(metrics) == 22
    assert metrics == {name: 1 if name.endswith("tau") else 100 for name in metrics}


@pytest.mark.parametrize("family", [*PACKED_FAMILIES, "mpnet"])
@pytest.mark.parametrize("readout", ["marker", "mean"])
def test_scores_do_not_depend_on_batch_neighbours(new_model, family, readout):
    model, documents = new_model(family, readout=readout), learnable_documents(8, 0)
    for document, together in zip(documents, judge(model, documents).predictions, strict=True):
        assert judge(model, [document]).predictions[0].scores == pytest.approx(together.scores, abs=1e-6)


def test_predictions_are_plain_values_that_agree_with_order(new_model):
    model, documents = new_model(), learnable_documents(10, 0)
    for document, prediction in zip(documents, judge(model, documents).predictions, strict=True):
        json.dumps(asdict(prediction), allow_nan=False)
        assert prediction.id == document.id
        assert list(prediction.order) == model.order(document.sentences)
        assert [prediction.scores[gold] for gold in prediction.order] == sorted(prediction.scores, reverse=True)
        assert prediction.tau == pytest.approx(kendalltau(prediction.order, range(len(prediction.order))).statistic)


def test_documents_over_capacity_keep_every_sentence_and_are_counted(new_model):
    documents = [
        Document("fits exactly", ("a " * 100, "b " * 25)),
        Document("one over", ("a " * 100, "b " * 26)),
        Document("more sentences than positions", tuple(f"the cat {n}" for n in range(300))),
    ]
    result = judge(new_model(), documents)
    assert [prediction.trimmed for prediction in result.predictions] == [False, True, True]
    assert sorted(result.predictions[2].order) == list(range(300))
    assert (result.metrics["documents"], result.metrics["trimmed_documents"]) == (3, 2)


def test_documents_with_nothing_to_order_leave_the_metrics_alone(new_model):
    model, documents = new_model(), learnable_documents(5, 0)
    result = judge(model, [Document("one", ("the cat",)), Document("none", ()), *documents])
    assert result.metrics == judge(model, documents).metrics
    assert [(prediction.order, prediction.tau) for prediction in result.predictions[:2]] == [((0,), None), ((), None)]
    assert (result.metrics["long_documents"], result.metrics["long_tau"]) == (0, None)
    assert {value for name, value in judge(model, []).metrics.items() if name != "long_from"} == {0, None}


def test_a_non_finite_score_is_an_error_and_not_an_order(new_model):
    model = new_model()
    torch.nn.init.constant_(model.perceptron[0].bias, torch.nan)
    with pytest.raises(SentlabError, match="non-finite"):
        judge(model, learnable_documents(2, 0))


def test_out_of_memory_leads_to_smaller_batches(new_model):
    model, documents = new_model(), learnable_documents(30, 0)
    expected = judge(model, documents).metrics

    def refuse_large_batches(module, inputs):
        if len(inputs[0].token_T) > 300:
            raise torch.OutOfMemoryError

    model.register_forward_pre_hook(refuse_large_batches)
    assert judge(model, documents).metrics == expected
