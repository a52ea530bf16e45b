import json
import re
from pathlib import Path

import pytest
import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModel

from corpora import InputError
from encoder_kit.loading import load_config, load_sentence_model, load_weights
from tests.tiny_encoders import tiny_encoder

ROOT = Path(__file__).parents[2]


def with_config(folder, **values):
    file = tiny_encoder(folder) / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | values))
    return str(folder)


@pytest.mark.parametrize("attention", ["kernels-community/flash-attn2", "flash_attention_2"])
def test_a_config_cannot_ask_for_a_kernel_from_the_hub(tmp_path, attention):
    folder = with_config(tmp_path, attn_implementation=attention)
    sentence_model = load_sentence_model(SentenceTransformer, folder, device="cpu", dtype=torch.float32)
    plain = load_weights(AutoModel, folder), load_weights(AutoModel, folder, config=load_config(folder))
    for model in (*plain, sentence_model.transformers_model):
        assert (model.config._attn_implementation, model.use_kernels) == ("sdpa", False)


@pytest.mark.parametrize("values", [{"model_type": "mra"}, {"quantization_config": {"quant_method": "eetq"}}])
def test_a_model_that_needs_such_kernels_is_refused(tmp_path, values):
    with pytest.raises(InputError, match="needs compiled code from the hub"):
        load_config(with_config(tmp_path, **values))


def test_no_other_module_loads_a_pretrained_model():
    loads = re.compile(r"(?<!nn\.Embedding)\.from_pretrained\(|\b(SentenceTransformer|CrossEncoder)\(")
    packages = ("corpora", "encoder_kit", "coherence", "paraphrase", "jobs")
    files = [file for package in packages for file in (ROOT / package).rglob("*.py") if loads.search(file.read_text())]
    assert files == [ROOT / "encoder_kit/loading.py"]
