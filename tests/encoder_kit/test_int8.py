import pytest
import torch
from torch import nn

from encoder_kit import inference
from encoder_kit.inference import Arithmetic


@pytest.fixture
def layer():
    torch.manual_seed(0)
    return nn.Linear(96, 40).requires_grad_(False)


def test_a_layer_is_close_to_fp32_and_is_itself_again_afterwards(layer):
    states = 3 + torch.randn(2, 50, 96)
    expected = layer(states)
    with Arithmetic("int8", layer).in_force():
        found = layer(states)
    assert 1e-4 < (found - expected).norm() / expected.norm() < 0.02
    assert torch.equal(layer(states), expected)


def test_a_token_gets_the_same_answer_in_any_batch(layer):
    states = torch.randn(9, 96) * torch.logspace(-3, 3, 9)[:, None]
    quantised = inference.Int8Linear(layer)
    torch.testing.assert_close(
        torch.cat([quantised(row[None]) for row in states]), quantised(states), atol=1e-3, rtol=0
    )


def test_the_largest_sums_are_the_same_with_and_without_the_integer_kernel(layer, monkeypatch):
    layer.weight.copy_(layer.weight.sign())
    states = torch.cat([torch.randn(20, 96).sign(), torch.zeros(1, 96), torch.full((1, 96), 2.0)])
    torch.testing.assert_close(inference.Int8Linear(layer)(states), layer(states), atol=1e-3, rtol=0)
    monkeypatch.setattr(inference, "has_fast_int8", lambda device: False)
    torch.testing.assert_close(inference.Int8Linear(layer)(states), layer(states), atol=1e-3, rtol=0)
