"""Positions that start again in each sentence, and lower layers that don't learn."""

import copy
import math

import pytest
import torch

from coherence.loading import build, load
from coherence.settings import NetworkSettings, TrainSettings
from coherence.training import Optimizer
from corpora import InputError
from encoder_kit.checkpoint import Checkpoints, Paused
from tests.coherence.fitting import assert_same_weights, fit
from tests.coherence.plain_loop import prepared

ALL = {"head": "pairs", "match_tokens": True, "positions": "sentence", "intruder_head": True}
STORY = ["the cat sleeps at night .", "a dog", "the bird sings and eats at noon ."]


def stock_states(model, sentences):
    """The layers of transformers, with the positions and the mask spelled out."""
    tokenizer, encoder = model.tokenizer, model.encoder
    ids = [token for own in sentences for token in (tokenizer.cls_token_id, *own)] + [tokenizer.sep_token_id]
    positions = [place for own in sentences for place in range(len(own) + 1)] + [4]
    owner = torch.tensor([number for number, own in enumerate(sentences) for _ in range(len(own) + 1)] + [-1])
    first = 2 if encoder.config.model_type == "roberta" else 0
    states = encoder.embeddings(input_ids=torch.tensor([ids]), position_ids=torch.tensor([positions]) + first)
    alone = torch.where((owner[:, None] == owner) | (owner == -1), 0.0, -torch.inf)[None, None]
    lower, upper = encoder.encoder.layer
    return upper(lower(states, alone))[0]


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_the_states_equal_those_of_stock_layers(new_model, family):
    model = new_model(family, positions="sentence")
    documents = [example.sentences for example in prepared(model)[1][0]]
    expected = torch.cat([stock_states(model, sentences) for sentences in documents])
    torch.testing.assert_close(model(model.collate(documents)).states, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("readout", ["marker", "mean"])
def test_no_score_depends_on_the_shuffle_shown(new_model, readout):
    model = new_model("distilbert", readout=readout, **ALL)
    prepared(model)
    shown = model.show([STORY]).tokens.sentences(0)
    ahead, back = (model._outputs(model.collate([sentences])) for sentences in (shown, shown[::-1]))
    assert ahead[0].std() > 0.01
    torch.testing.assert_close([ahead[0], ahead[2]], [back[0].flip(1), back[2].flip(1)], atol=1e-4, rtol=0)


def test_a_saved_model_keeps_its_positions_and_says_so_to_a_start_without_them(new_model, tmp_path):
    model = new_model("roberta", **ALL)
    model.save(tmp_path)
    assert load(tmp_path, bare=True).score(STORY) == pytest.approx(model.score(STORY), abs=1e-5)
    with pytest.raises(InputError, match=r"Set network\.positions=sentence network\.intruder_head=true\."):
        build(str(tmp_path), NetworkSettings(hidden_size=32, head="pairs", match_tokens=True), seed=0)


@pytest.mark.parametrize("family", ["modernbert", "mpnet"])
def test_other_encoders_refuse_sentence_positions(new_model, family):
    with pytest.raises(InputError, match=f"is a {family}. Set network.positions=document"):
        new_model(family, positions="sentence")


@pytest.mark.parametrize("family", ["bert", "distilbert", "modernbert", "mpnet"])
def test_frozen_layers_get_no_gradient_and_no_state(new_model, family):
    model = new_model(family, intruder_head=True).train()
    corpus, batches = prepared(model)
    before = copy.deepcopy(model.state_dict())
    optimizer = Optimizer(model, corpus, TrainSettings(frozen_layers=0.5, weight_decay=0.1), "fp32")
    optimizer.step(batches[0], 1e-3)
    moved = {name for name, weight in model.named_parameters() if not torch.equal(weight, before[name])}
    assert any("layer.1." in name or "layers.1." in name for name in moved)
    lower = ("embeddings.", "segments.", "layer.0.", "layers.0.")
    assert not [name for name in {*moved, *optimizer.copy_weights()} if any(part in name for part in lower)]
    optimizer.close()
    assert all(weight.requires_grad for weight in model.parameters())


def test_in_half_precision_the_backward_pass_ends_above_the_frozen_layers(new_model):
    model = new_model().train()
    corpus, (batch, *_) = prepared(model)
    Optimizer(model, corpus, TrainSettings(frozen_layers=0.5), "fp32")
    asks = []
    for layer in model.encoder.encoder.layer:
        layer.output.LayerNorm.register_forward_hook(lambda _, __, output: asks.append(output.requires_grad))
    with torch.autocast("cpu", torch.bfloat16):
        model(model.collate([example.sentences for example in batch]))
    assert asks == [False, True]


def test_layers_that_share_their_weights_all_learn_and_a_note_says_so(new_model):
    assert (
        "only its embeddings" in fit(new_model("albert", intruder_head=True), frozen_layers=0.5, max_steps=1).notes[0]
    )


def test_a_resumed_run_equals_an_undisturbed_one(new_model):
    whole, resumed, states, options = new_model(**ALL), new_model(**ALL), [], {"frozen_layers": 0.5, "max_steps": 4}
    fit(whole, **options)
    with pytest.raises(Paused):
        fit(new_model(**ALL), checkpoints=Checkpoints(math.inf, states.append, pause_at=2), **options)
    fit(resumed, checkpoints=Checkpoints(math.inf, id, states[0]), **options)
    assert_same_weights(resumed.state_dict(), whole.state_dict())


def test_replayed_steps_train_as_those_of_a_cpu(new_model, gpu):
    on_cpu = new_model(dropout=0.0, **ALL).train()
    corpus, batches = prepared(on_cpu)
    on_gpu, settings = copy.deepcopy(on_cpu).to(gpu), TrainSettings(frozen_layers=0.5)
    optimizers = [Optimizer(model, corpus, settings, "fp32") for model in (on_cpu, on_gpu)]
    expected, found = ([optimizer.step(batch, 5e-5).item() for batch in batches] for optimizer in optimizers)
    assert found == pytest.approx(expected, rel=1e-4) and optimizers[1].forward_path == "graphed"
    expected, found = (model.scored(model.show([STORY]).tokens)[0].odds for model in (on_cpu, on_gpu))
    assert found == pytest.approx(expected, abs=1e-3)
