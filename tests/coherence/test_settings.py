import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pydantic
import pytest

from coherence.settings import (
    RECIPES,
    AugmentSettings,
    EvaluateSettings,
    NetworkSettings,
    Settings,
    TrainSettings,
)
from corpora.errors import InputError
from encoder_kit.precision import resolve_precision


def test_paper_holds_the_published_values():
    paper = RECIPES["paper"]
    assert asdict(paper.network) == {
        "readout": "marker",
        "hidden_size": 768,
        "segment_embedding": True,
        "max_tokens": 512,
        "attention_dropout": None,
        "head": "scalar",
        "match_tokens": False,
        "positions": "document",
        "intruder_head": False,
    }
    assert asdict(paper.train) == {
        "max_epochs": 100,
        "learning_rate": 2e-6,
        "batch_size": 4,
        "warmup": 0.2,
        "schedule_power": 1,
        "max_steps": None,
        "head_rate": 1,
        "patience": 25,
        "min_gain": 1e-3,
        "clip": None,
        "weight_decay": 0,
        "precision": "auto",
        "loss": "listmle",
        "pretrain_epochs": 1,
        "frozen_layers": 0,
    }
    assert asdict(paper.augment) == {"reshuffle": 100, "remove": 25, "custom": None}


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        (NetworkSettings, "readout", "max"),
        (NetworkSettings, "max_tokens", 4),
        (NetworkSettings, "head", "pair"),
        (NetworkSettings, "positions", "token"),
        (TrainSettings, "frozen_layers", 3),
        (TrainSettings, "head_rate", 0),
        (TrainSettings, "loss", "margin"),
        (TrainSettings, "max_epochs", -1),
        (AugmentSettings, "custom", "ideas.py"),
        (NetworkSettings, "attention_dropout", 1.0),
        (TrainSettings, "learning_rate", 0),
        (TrainSettings, "learning_rate", float("inf")),
        (TrainSettings, "warmup", 20),
        (TrainSettings, "batch_size", 2.5),
        (TrainSettings, "batch_size", True),
        (TrainSettings, "warmup", "0.1"),
        (TrainSettings, "clip", float("nan")),
        (TrainSettings, "precision", "int8"),
        (AugmentSettings, "remove", -1),
        (AugmentSettings, "reshuffle", float("nan")),
        (AugmentSettings, "remove", 1e9),
        (AugmentSettings, "reshuffle", 10_001),
        (NetworkSettings, "hidden_size", 16_385),
        (TrainSettings, "batch_size", 10**9),
        (TrainSettings, "max_epochs", 10**9),
        (TrainSettings, "max_steps", 10**9),
        (EvaluateSettings, "long_document", 0),
    ],
)
def test_a_value_out_of_range_is_refused_by_name(kind, key, value):
    with pytest.raises(ValueError, match=key):
        kind(**{key: value})


def test_all_bad_values_of_a_section_are_named():
    with pytest.raises(ValueError, match=r"(?s)reshuffle.*equal to 0 .*=-1,.*remove.*equal to 10000 .*=10001,"):
        AugmentSettings(reshuffle=-1, remove=10_001)


def test_pydantic_refuses_an_unknown_key():
    with pytest.raises(pydantic.ValidationError, match="epochs"):
        pydantic.TypeAdapter(Settings).validate_python({"train": {"epochs": 3}})


def test_precision_follows_the_device():
    assert resolve_precision("auto", "cpu", "paper") == "fp32"
    assert resolve_precision("auto", "cpu") == "auto"
    assert resolve_precision("auto", "cuda:1", "paper") == "fp16"
    assert resolve_precision("auto", "cuda:1", "best") == "auto"  # until the GPU is known
    assert resolve_precision("bf16", "cuda") == "bf16"
    with pytest.raises(InputError, match="needs a GPU"):
        resolve_precision("fp16", "cpu")


def test_settings_import_no_heavy_library_and_counting_steps_needs_no_torch():
    code = "import sys, coherence.settings; print(*sys.modules); import coherence.augment; print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2], text=True)
    for_settings, for_steps = (set(line.split()) for line in printed.splitlines())
    assert "coherence" in for_settings and "numpy" not in for_settings and "torch" not in for_steps
