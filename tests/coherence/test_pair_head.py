"""The pair head's features from tokens."""

from dataclasses import replace
from itertools import product

import pytest
import torch

import coherence
from coherence import pair_head
from coherence.loading import build
from corpora import InputError
from tests.tiny_encoders import learnable_documents


def shown(model, count=3):
    return model.show([document.sentences for document in learnable_documents(count, 0)]).tokens


@pytest.mark.parametrize("at_once", [2**21, 500])
def test_features_and_gradients_are_those_of_a_loop_over_pairs_of_sentences(new_model, monkeypatch, at_once):
    monkeypatch.setattr(pair_head, "_TOKEN_PAIRS_AT_ONCE", at_once)
    model = new_model(head="pairs", match_tokens=True)
    tokens, matches = shown(model), model.pair_head.matches
    batch = model.collate([tokens.sentences(document) for document in range(3)])
    torch.manual_seed(0)
    words, states = torch.randn(len(batch.token_T), 8), torch.randn(len(batch.token_T), 32, requires_grad=True)
    index, real = batch.sentences.padded()

    def one_way(a, b):
        ours, theirs = batch.sentence_T == a, batch.sentence_T == b
        queries, keys = matches.query(states[ours]).view(-1, 8, 32), matches.key(states[theirs]).view(-1, 8, 32)
        cosines = torch.cosine_similarity(words[ours][:, None], words[theirs][None], dim=2)
        alike = torch.cat([torch.einsum("akd,bkd->kab", queries, keys) / 32**0.5, 10 * cosines[None]])
        return (alike.logsumexp(2) - theirs.sum().log()).mean(1) / 3

    pairs = [pair for row, own in zip(index, real, strict=True) for pair in product(row[own], repeat=2)]
    expected = torch.stack([torch.cat([one_way(a, b), one_way(b, a)]) for a, b in pairs])
    found = matches(words, states, batch, index)[real[:, :, None] & real[:, None]]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(own.square().sum(), states) for own in (found, expected)))


def test_a_trained_model_gains_matches_without_a_change_of_scores_and_cant_lose_them(new_model, tmp_path):
    before = new_model(head="pairs")
    before.save(tmp_path / "before")
    after = build(str(tmp_path / "before"), replace(before.network, match_tokens=True), seed=1)
    after.save(tmp_path / "after")
    loaded = coherence.load(tmp_path / "after")
    assert loaded.pair_head.matches is not None
    torch.testing.assert_close(*(model.scored(shown(model)) for model in (before, loaded)))
    with pytest.raises(InputError, match=r"Set network\.match_tokens=true"):
        build(str(tmp_path / "after"), before.network, seed=0)
