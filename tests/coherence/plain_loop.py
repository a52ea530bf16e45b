"""What our paths are held to: stock transformers, a document at a time, and torch's default Adam."""

import copy
import math

import pytest
import torch

from coherence.augment import EpochExamples
from coherence.listmle import order_loss
from coherence.settings import AugmentSettings
from coherence.training import Optimizer
from encoder_kit.tokens import tokenize
from tests.tiny_encoders import learnable_documents


def plain_states(model, sentences):
    ids, segments, spans = [], [], []
    for place, sentence in enumerate(sentences):
        tokens = [model.tokenizer.cls_token_id, *sentence.tolist()]
        spans.append((len(ids), len(ids) + len(tokens)))
        ids += tokens
        segments += [place % 2] * len(tokens)
    ids = torch.tensor([[*ids, model.tokenizer.sep_token_id]], device=model.device)
    segments = torch.tensor([[*segments, segments[-1]]], device=model.device)
    if model.segments is not None:
        output = model.encoder(inputs_embeds=model.encoder.get_input_embeddings()(ids) + model.segments(segments))
    elif model.encoder.config.model_type in ("bert", "electra", "albert"):
        output = model.encoder(input_ids=ids, token_type_ids=segments)
    else:
        output = model.encoder(input_ids=ids)
    return ids[0], output.last_hidden_state[0], spans


def plain_vectors(model, sentences):
    _, states, spans = plain_states(model, sentences)
    read = [states[a] if model.network.readout == "marker" else states[a:b].mean(0) for a, b in spans]
    return torch.stack(read)


def plain_scores(model, sentences):
    return model.perceptron(plain_vectors(model, sentences))[:, 0]


def plain_loss(model, example):
    """The pair head's own loss is held to brute force in test_decoding.py."""
    places = [example.shown.index(gold) for gold in sorted(example.shown)]
    vectors = plain_vectors(model, example.sentences)[places]
    scores = model.perceptron(vectors)[:, 0]
    loss = sum(scores[k:].logsumexp(0) - scores[k] for k in range(len(scores)))
    if model.pair_head is None:
        return loss
    matches = None
    if model.pair_head.matches is not None:  # on this document alone. test_pair_head.py holds that to a loop
        ids, states, _ = plain_states(model, example.sentences)
        words, index = model.encoder.get_input_embeddings()(ids), torch.tensor([places], device=model.device)
        matches = model.pair_head.matches(words, states, model.collate([example.sentences]), index)
    return (order_loss(model.pair_head(vectors[None], scores[None], matches), [len(scores)])[0] + 0.3 * loss) / 1.3


def prepared(model, documents=None):
    """A corpus and its batches, the last one short. The weights are stirred, as attention starts nearly uniform."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.15 * torch.randn(weight.shape, generator=generator).to(weight.device)
    corpus = tokenize(model.tokenizer, documents or [document.sentences for document in learnable_documents(7, 0)])
    epoch = EpochExamples(corpus, AugmentSettings(50, 50), model.capacity, seed=0, epoch=1)
    return corpus, [epoch.batch(step, 4) for step in range(math.ceil(len(epoch) / 4))]


def assert_steps_equal_a_plain_loop(model, settings, documents=None):
    corpus, batches = prepared(model, documents)
    plain = copy.deepcopy(model)
    start = copy.deepcopy(model.state_dict())
    optimizer = Optimizer(model.train(), corpus, settings, "fp32")
    adam = torch.optim.Adam(plain.parameters(), lr=1e-3)
    noise = {}
    for step, batch in enumerate(batches):
        adam.param_groups[0]["lr"] = rate = 1e-3 / (1 + step)
        loss = sum(plain_loss(plain, example) for example in batch)
        assert optimizer.step(batch, rate).item() == pytest.approx(loss.item(), rel=1e-5)
        adam.zero_grad()
        (loss / len(batch)).backward()
        if step == 0 and plain.pair_head is not None:
            # Precedence is a difference, in which a few hidden units cancel and leave only rounding noise.
            noise["pair_head.output.weight"] = plain.pair_head.output.weight.grad.abs() < 1e-6
        if settings.clip:
            torch.nn.utils.clip_grad_norm_(plain.parameters(), settings.clip)
        with torch.no_grad():
            for weight in plain.parameters():
                weight *= 1 - rate * settings.weight_decay * (weight.ndim > 1)
        adam.step()
    optimizer.publish()

    for (name, ours), expected in zip(model.named_parameters(), plain.parameters(), strict=True):
        # Softmax ignores a key's bias, so its gradient is rounding noise, which Adam scales up to whole steps.
        if not name.endswith(("key.bias", "k_lin.bias", "k.bias")):
            gap = (ours - expected).masked_fill(noise[name], 0) if name in noise else ours - expected
            assert gap.norm() <= 0.01 * (expected - start[name]).norm(), name
    return optimizer
