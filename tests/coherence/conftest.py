from functools import cache

import pytest
import torch

from coherence.ordering_model import build
from coherence.settings import NetworkSettings
from encoder_kit import devices
from encoder_kit.training import graphs
from tests.coherence.simulated_card import SimulatedRecorder
from tests.tiny_encoders import tiny_encoder


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """Tiny models are fastest on one thread, above all on a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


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


@pytest.fixture
def simulated_card(monkeypatch):
    """The CPU takes a card's paths: padded shapes, masked attention, and recorded steps."""
    monkeypatch.setattr(devices, "is_card", lambda device: True)
    monkeypatch.setattr(graphs, "Recorder", SimulatedRecorder)


@pytest.fixture(params=["simulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def card(request):
    """The name of a device that takes a card's paths. A test that asks for it runs on a real one too, if it can."""
    if request.param == "cuda":
        return "cuda"
    request.getfixturevalue("simulated_card")
    return "cpu"
