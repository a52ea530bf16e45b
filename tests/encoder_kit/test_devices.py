import pytest
import torch

from encoder_kit import devices
from encoder_kit.inference import bulk_precision, for_cpus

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
