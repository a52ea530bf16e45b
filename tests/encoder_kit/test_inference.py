"""Inference in a lower precision than fp32."""

import pytest
import torch
from torch import nn

from encoder_kit import devices, inference
from encoder_kit.inference import Arithmetic, bulk_precision, for_cpus

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("flags", "training", "in_int8"),
    [
        (["avx2"], "fp32", "int8"),
        (["avx2", "avx512_f"], "fp32", "int8"),
        (["avx2", "avx512_bf16"], "bf16", "int8"),
        (["neon"], "fp32", "fp32"),
    ],
)
def test_a_cpu_takes_only_a_precision_that_it_has_in_hardware(monkeypatch, flags, training, in_int8):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(flags, True))
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True, raising=False)  # emulation counts
    assert devices.precision_on(CPU, "auto") == bulk_precision(CPU, "bf16") == training
    assert (bulk_precision(CPU, "int8"), bulk_precision(CPU, "fp32")) == (in_int8, "fp32")
    assert for_cpus(lambda precision: precision != "int8", CPU) == training
    assert (for_cpus(lambda precision: True, CPU), for_cpus(lambda precision: False, CPU)) == ("int8", "fp32")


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
