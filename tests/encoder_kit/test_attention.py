import numpy as np
import pytest
import torch

from encoder_kit import attention
from encoder_kit.attention import drop
from encoder_kit.batches import Spans


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_drops_its_share_keeps_the_mean_and_follows_torchs_seed(dtype):
    module, ones = torch.nn.Dropout(0.2), torch.ones(301, 333, dtype=dtype)
    torch.manual_seed(0)
    first, second = drop(module, ones), drop(module, ones)
    assert first.dtype == dtype and first.unique().tolist() == [0, 1.25]
    assert first.float().mean() == pytest.approx(1, abs=0.01) and not first.equal(second)
    torch.manual_seed(0)
    assert drop(module, ones).equal(first) and drop(module.eval(), ones).equal(ones)


def test_attention_dropout_zeroes_its_share_of_the_weights_and_scales_up_the_rest():
    torch.manual_seed(0)
    query, key, identity = torch.randn(201, 201), torch.randn(201, 201), torch.eye(201)
    spans = Spans(torch.tensor([0, 201]), 201, [201])
    attend = attention.one_by_one(spans, spans)
    whole, first, second = (attend(query, key, identity, 1, dropout) for dropout in (0.0, 0.1, 0.1))
    torch.testing.assert_close(first, whole * (first != 0) / 0.9)
    assert (first == 0).float().mean() == pytest.approx(0.1, abs=0.005)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.01, abs=0.002)


def test_attention_in_pieces_drops_the_same_weights_in_both_passes(monkeypatch):
    """With a value for each token, the context is the weights, and so is the gradient of the values."""
    monkeypatch.setattr(attention, "_QUERIES_AT_ONCE", 8)
    torch.manual_seed(0)
    query, key, identity = torch.randn(20, 20), torch.randn(20, 20), torch.eye(20, requires_grad=True)
    spans = Spans(torch.tensor([0, 20]), 20, [20])
    whole, dropped = (attention.one_by_one(spans, spans)(query, key, identity, 1, share) for share in (0.0, 0.5))
    torch.testing.assert_close(dropped, 2 * whole * (dropped != 0))
    torch.testing.assert_close(torch.autograd.grad(dropped.trace(), identity)[0], dropped.T)


@pytest.mark.parametrize("reach", [0, 1, 4, 9, 10, 64])
def test_a_window_sees_its_own_document_as_far_as_its_reach(reach):
    """With equal keys and a value for each token, the context shows which tokens were seen."""
    counts = [1, 11, 2, 5]
    spans = Spans(torch.tensor(np.cumsum([0, *counts])), max(counts), counts)
    zeros = torch.zeros(19, 19)
    context = attention.for_device(spans, spans, 19, reach)(zeros, zeros, torch.eye(19), 1, 0.0)
    seen = torch.block_diag(*(torch.ones(count, count) for count in counts)).tril(reach).triu(-reach)
    torch.testing.assert_close(context, seen / seen.sum(1, keepdim=True))


@pytest.mark.parametrize("error", [-1, 1, 1000])
def test_a_flash_kernel_with_another_window_is_found_out(stand_in, monkeypatch, error):
    flash = attention.flash
    monkeypatch.setattr(attention, "flash", lambda ask, own, reach=None: flash(ask, own, reach and reach + error))
    assert "differ" in attention.flash_fault.__wrapped__(torch.device(stand_in), torch.bfloat16, 16)
