import gc
from functools import cache

import pytest
import torch

from coherence.loading import build
from coherence.settings import NetworkSettings
from tests.tiny_encoders import tiny_encoder


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """Tiny models are fastest on one thread, above all on a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True, scope="module")
def frozen_libraries():
    """A step that runs out of memory collects garbage, and would walk through all that the libraries hold."""
    gc.freeze()


@pytest.fixture(scope="session")
def encoder_folder(tmp_path_factory):
    @cache
    def folder(family="bert", dropout=0.1):
        return tiny_encoder(tmp_path_factory.mktemp(family), family, dropout=dropout)

    return folder


@pytest.fixture(scope="session")
def new_model(encoder_folder):
    def new(family="bert", *, seed=0, dropout=0.1, **network):
        settings = NetworkSettings(**{"hidden_size": 32, "attention_dropout": None, **network})
        return build(str(encoder_folder(family, dropout)), settings, seed=seed)

    return new
