import pytest
import torch
import transformers

from coherence.encoders import size_of_config

_LARGE = {"hidden_size": 1024, "num_attention_heads": 16}


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("roberta", {**_LARGE, "num_hidden_layers": 24, "intermediate_size": 4096}),
        ("modernbert", {}),
        ("modernbert", {**_LARGE, "num_hidden_layers": 28, "intermediate_size": 2624}),
    ],
    ids=["roberta-large", "ModernBERT-base", "ModernBERT-large"],
)
def test_the_estimate_is_within_a_hundredth_of_the_weights_that_transformers_builds(kind, sizes):
    config = transformers.AutoConfig.for_model(kind, **sizes)
    with torch.device("meta"):
        weights = transformers.AutoModel.from_config(config).num_parameters()
    assert size_of_config(config.to_dict()).disk == pytest.approx(4 * weights, rel=0.01)
