"""Our paths against a plain implementation: stock transformers, a document at a time, and torch's default Adam."""

import pytest
import torch

from coherence.settings import TrainSettings
from encoder_kit import forward
from tests.coherence.plain_loop import assert_steps_equal_a_plain_loop, plain_scores, prepared
from tests.operator_calls import OperatorCalls
from tests.tiny_encoders import PACKED_FAMILIES, STOCK_FAMILIES

each_family = pytest.mark.parametrize("family", PACKED_FAMILIES + STOCK_FAMILIES)
each_readout = pytest.mark.parametrize("readout", ["marker", "mean"])


def scores(model, batch):
    index_BN, real_BN = batch.sentences.padded()
    return model.scores_at(model(batch), batch, index_BN, real_BN)[0][real_BN]


@each_family
@each_readout
@pytest.mark.parametrize("segment_embedding", [True, False])
def test_scores_and_gradients_equal_stock_transformers(new_model, family, readout, segment_embedding):
    model = new_model(family, dropout=0.0, readout=readout, segment_embedding=segment_embedding).train()
    assert model.forward_path == ("packed" if family in PACKED_FAMILIES else "stock")
    documents = [example.sentences for example in prepared(model)[1][0]]
    ours = scores(model, model.collate(documents))
    plain = torch.cat([plain_scores(model, sentences) for sentences in documents])
    torch.testing.assert_close(ours, plain, atol=1e-5, rtol=1e-5)

    weights, direction = dict(model.named_parameters()), torch.linspace(-1, 2, len(ours))
    torch.testing.assert_close(
        torch.autograd.grad(ours @ direction, weights),
        torch.autograd.grad(plain @ direction, weights),
        atol=1e-4,
        rtol=1e-4,
    )


@each_family
@each_readout
def test_weights_after_several_steps_equal_a_plain_loop(new_model, family, readout):
    assert_steps_equal_a_plain_loop(new_model(family, dropout=0.0, readout=readout), TrainSettings(clip=1.0))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("family", PACKED_FAMILIES)
@each_readout
def test_the_products_of_an_amd_processor_train_as_a_plain_loop_does(new_model, monkeypatch, family, readout):
    monkeypatch.setattr(forward, "prefers_onednn", lambda: True)
    model = new_model(family, dropout=0.0, readout=readout)
    assert_steps_equal_a_plain_loop(model, TrainSettings())
    with OperatorCalls() as calls:
        model.order(["the cat", "a dog"])
    assert calls.names.count("_linear_pointwise") == (8 if family == "modernbert" else 12)  # in two layers


@pytest.mark.parametrize(
    ("features", "expected"), [(["sse4a", "avx512_f"], True), (["sse4a", "avx2"], False), (["avx512_f"], False)]
)
def test_only_amd_with_avx512_leaves_torchs_own_products(monkeypatch, features, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(features, True))
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    assert forward.prefers_onednn.__wrapped__() is expected


def test_weight_decay_reaches_rows_that_training_never_sees(new_model):
    assert_steps_equal_a_plain_loop(new_model(dropout=0.0), TrainSettings(clip=None, weight_decay=0.5))


def test_a_padding_row_that_is_also_the_marker_stays_fixed_as_in_stock(new_model):
    model = new_model(dropout=0.0)
    model.encoder.get_input_embeddings().padding_idx = model.tokenizer.cls_token_id
    assert_steps_equal_a_plain_loop(model, TrainSettings())


@pytest.mark.parametrize("family", ["bert", "distilbert", "modernbert", "mpnet"])
def test_attention_dropout_acts_in_training_only(new_model, family):
    model = new_model(family, dropout=0.0, attention_dropout=0.5)
    batch = model.collate([example.sentences for example in prepared(model)[1][0]])
    assert torch.equal(scores(model, batch), scores(model, batch))
    model.train()
    assert not torch.equal(scores(model, batch), scores(model, batch))


@each_family
@each_readout
def test_scores_stay_fp32_under_autocast(new_model, family, readout):
    model = new_model(family, readout=readout)
    batch = model.collate([example.sentences for example in prepared(model)[1][0]])
    with torch.autocast("cpu", dtype=torch.bfloat16):
        mixed = scores(model, batch)
    torch.testing.assert_close(mixed, scores(model, batch), atol=0.1, rtol=0)
