"""Our paths against a plain implementation: stock transformers, a document at a time, and torch's default Adam."""

import copy

import pytest
import torch

from coherence import attention
from coherence.augment import EpochExamples
from coherence.encoding import tokenize
from coherence.optimizer import Optimizer
from coherence.settings import AugmentSettings, TrainSettings
from tests.tiny_encoders import PACKED_FAMILIES, STOCK_FAMILIES, learnable_documents

each_family = pytest.mark.parametrize("family", PACKED_FAMILIES + STOCK_FAMILIES)
each_readout = pytest.mark.parametrize("readout", ["marker", "mean"])


def plain_scores(model, sentences):
    ids, segments, spans = [], [], []
    for place, sentence in enumerate(sentences):
        tokens = [model.tokenizer.cls_token_id, *sentence.tolist()]
        spans.append((len(ids), len(ids) + len(tokens)))
        ids += tokens
        segments += [place % 2] * len(tokens)
    ids, segments = torch.tensor([[*ids, model.tokenizer.sep_token_id]]), torch.tensor([[*segments, segments[-1]]])
    if model.segments is not None:
        output = model.encoder(inputs_embeds=model.encoder.get_input_embeddings()(ids) + model.segments(segments))
    elif model.encoder.config.model_type in ("bert", "electra", "albert"):
        output = model.encoder(input_ids=ids, token_type_ids=segments)
    else:
        output = model.encoder(input_ids=ids)
    states = output.last_hidden_state[0]
    read = [states[a] if model.network.readout == "marker" else states[a:b].mean(0) for a, b in spans]
    return model.perceptron(torch.stack(read))[:, 0]


def plain_loss(model, example):
    scores = plain_scores(model, example.sentences)[[example.shown.index(gold) for gold in sorted(example.shown)]]
    return sum(scores[k:].logsumexp(0) - scores[k] for k in range(len(scores)))


def prepared(model):
    """A corpus and its batches. The weights are stirred, because at their start attention is nearly uniform."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.15 * torch.randn(weight.shape, generator=generator)
    corpus = tokenize(model.tokenizer, [document.sentences for document in learnable_documents(6, 0)])
    examples = EpochExamples(corpus, AugmentSettings(50, 50), model.capacity, seed=0, epoch=1)
    return corpus, [[examples[index] for index in range(start, start + 3)] for start in range(0, 12, 3)]


@each_family
@each_readout
@pytest.mark.parametrize("segment_embedding", [True, False])
def test_scores_and_gradients_equal_stock_transformers(new_model, family, readout, segment_embedding):
    model = new_model(family, dropout=0.0, readout=readout, segment_embedding=segment_embedding).train()
    assert model.forward_path == ("packed" if family in PACKED_FAMILIES else "stock")
    documents = [example.sentences for example in prepared(model)[1][0]]
    ours = model(model.collate(documents))
    plain = torch.cat([plain_scores(model, sentences) for sentences in documents])
    torch.testing.assert_close(ours, plain, atol=1e-5, rtol=1e-5)

    weights, direction = dict(model.named_parameters()), torch.linspace(-1, 2, len(ours))
    torch.testing.assert_close(
        torch.autograd.grad(ours @ direction, weights),
        torch.autograd.grad(plain @ direction, weights),
        atol=1e-4,
        rtol=1e-4,
    )


def assert_steps_equal_a_plain_loop(model, settings):
    corpus, batches = prepared(model)
    plain = copy.deepcopy(model)
    start = copy.deepcopy(model.state_dict())
    optimizer = Optimizer(model.train(), corpus.tokens, settings, "fp32")
    adam = torch.optim.Adam(plain.parameters(), lr=1e-3)
    for batch in batches:
        loss = sum(plain_loss(plain, example) for example in batch)
        assert optimizer.step(batch, 1e-3).item() == pytest.approx(loss.item(), rel=1e-5)
        adam.zero_grad()
        (loss / len(batch)).backward()
        if settings.clip:
            torch.nn.utils.clip_grad_norm_(plain.parameters(), settings.clip)
        with torch.no_grad():
            for weight in plain.parameters():
                weight *= 1 - 1e-3 * settings.weight_decay * (weight.ndim > 1)
        adam.step()
    optimizer.publish()

    for (name, ours), expected in zip(model.named_parameters(), plain.parameters(), strict=True):
        # Softmax ignores a key's bias, so its gradient is rounding noise, which Adam scales up to whole steps.
        if not name.endswith(("key.bias", "k_lin.bias", "k.bias")):
            assert (ours - expected).norm() <= 0.01 * (expected - start[name]).norm(), name


@each_family
@each_readout
def test_weights_after_several_steps_equal_a_plain_loop(new_model, family, readout):
    assert_steps_equal_a_plain_loop(new_model(family, dropout=0.0, readout=readout), TrainSettings(clip=1.0))


@pytest.mark.parametrize("family", PACKED_FAMILIES)
@each_readout
def test_the_masked_attention_of_a_gpu_trains_as_a_plain_loop_does(new_model, monkeypatch, family, readout):
    monkeypatch.setattr(attention, "for_device", attention.all_at_once)
    assert_steps_equal_a_plain_loop(new_model(family, dropout=0.0, readout=readout), TrainSettings())


def test_weight_decay_reaches_rows_that_training_never_sees(new_model):
    assert_steps_equal_a_plain_loop(new_model(dropout=0.0), TrainSettings(clip=None, weight_decay=0.5))


def test_a_padding_row_that_is_also_the_marker_stays_fixed_as_in_stock(new_model):
    model = new_model(dropout=0.0)
    model.encoder.get_input_embeddings().padding_idx = model.tokenizer.cls_token_id
    assert_steps_equal_a_plain_loop(model, TrainSettings())


@pytest.mark.parametrize("family", ["bert", "distilbert", "mpnet"])
def test_attention_dropout_acts_in_training_only(new_model, family):
    model = new_model(family, dropout=0.0, attention_dropout=0.5)
    batch = model.collate([example.sentences for example in prepared(model)[1][0]])
    assert torch.equal(model(batch), model(batch))
    model.train()
    assert not torch.equal(model(batch), model(batch))


def test_attention_dropout_zeroes_its_share_of_the_weights_and_scales_up_the_rest():
    torch.manual_seed(0)
    query, key, identity = torch.randn(201, 201), torch.randn(201, 201), torch.eye(201)
    attend = attention.one_by_one([201], [201], torch.device("cpu"))
    whole, first, second = (attend(query, key, identity, 1, dropout) for dropout in (0.0, 0.1, 0.1))
    torch.testing.assert_close(first, whole * (first != 0) / 0.9)
    assert (first == 0).float().mean() == pytest.approx(0.1, abs=0.005)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.01, abs=0.002)


@each_family
@each_readout
def test_scores_stay_fp32_under_autocast(new_model, family, readout):
    model = new_model(family, readout=readout)
    batch = model.collate([example.sentences for example in prepared(model)[1][0]])
    with torch.autocast("cpu", dtype=torch.bfloat16):
        mixed = model(batch)
    torch.testing.assert_close(mixed, model(batch), atol=0.1, rtol=0)
