"""Whole runs on a real card."""

import os

import pytest

from tests.jobs.lab import ALL_HEADS

pytestmark = [pytest.mark.gpu, pytest.mark.ray]


def test_trials_share_a_card_and_their_processes_and_do_not_run_twice(lab):
    one_card = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]}
    command = ("run", "ordering.yaml", *ALL_HEADS, "seeds=[0, 1, 2, 3]")
    assert "2 on each GPU" in lab.sentlab(*command, environment=one_card).stderr  # the lab has two CPUs
    trials = lab.results()["trials"]
    assert {trial["forward_path"] for trial in trials} == {"graphed"}
    assert all(trial["precision"] in ("bf16", "fp16") and trial["test"]["tau"] > 0.7 for trial in trials)
    assert len({trial["environment"]["process"] for trial in trials}) < 4
    assert "0 to run" in lab.sentlab(*command, environment=one_card).stderr
