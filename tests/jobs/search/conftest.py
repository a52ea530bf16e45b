import pytest


@pytest.fixture(autouse=True)
def made_up_models_are_whole(monkeypatch):
    """The synthetic searches save no real weights. A run in a process of its own still checks its models."""
    monkeypatch.setattr("jobs.results.damage.model_fault", lambda *_: None)
