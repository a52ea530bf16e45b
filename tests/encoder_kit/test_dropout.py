import pytest
import torch

from encoder_kit.attention import drop


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_drops_its_share_keeps_the_mean_and_follows_torchs_seed(dtype):
    module, ones = torch.nn.Dropout(0.2), torch.ones(301, 333, dtype=dtype)
    torch.manual_seed(0)
    first, second = drop(module, ones), drop(module, ones)
    assert first.dtype == dtype and first.unique().tolist() == [0, 1.25]
    assert first.float().mean() == pytest.approx(1, abs=0.01) and not first.equal(second)
    torch.manual_seed(0)
    assert drop(module, ones).equal(first) and drop(module.eval(), ones).equal(ones)
