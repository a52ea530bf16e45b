"""`run --download`, against a hub on this machine. Nothing here starts Ray."""

import json

import pytest
from huggingface_hub import constants

from encoder_kit.loading import read_encoder
from jobs.store.location import Location
from paraphrase.features.extraction import load_model
from tests.jobs.made_up import Planned
from tests.jobs.mock_hub import mock_hub
from tests.tiny_paraphrase import build_marian, build_nli


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with mock_hub(tmp_path / "cache", monkeypatch) as hub:
        yield hub


def test_every_variants_encoder_loads_offline_and_no_spare_weights_are_fetched(lab, hub, sentlab_here, monkeypatch):
    files = {file.name: file.read_bytes() for file in (lab.folder / "encoder").iterdir()}
    spare = dict.fromkeys(("pytorch_model.bin", "tf_model.h5", "openvino/openvino_model.bin"), b"spare")
    commits = {name: hub.add(name, files | spare) for name in ("lab/one", "lab/two")}
    variants = "variants={a: {models: lab/one}, b: {models: [lab/two, encoder]}}"

    status, out, err = sentlab_here("run", "ordering.yaml", variants, "resources.gpu=1", "--download")

    assert status == 0, err
    assert dict(map(str.split, out.splitlines())) == commits
    assert not [path for path in hub.asked if path.endswith(tuple(spare))]
    assert not lab.storage.exists()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.asked.clear()
    assert len(Planned(lab.folder / "ordering.yaml", variants).trials) == 6
    for name, commit in commits.items():
        read_encoder(name, None, commit)
    assert not hub.asked


def test_the_models_of_the_veto_and_of_a_searched_augmentation_load_offline(lab, hub, sentlab_here, monkeypatch):
    folders = {
        "source_encoder": lab.folder / "models" / "source",
        "nli": build_nli(lab.folder / "nli"),
        "translator": build_marian(lab.folder / "there"),
        "back_translator": build_marian(lab.folder / "back"),
    }
    config = folders["back_translator"] / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"source_lang": "en", "target_lang": "es"}))
    for role, folder in folders.items():
        hub.add(f"lab/{role}", folder)
    overrides = [f"pretrained.{role}=lab/{role}" for role in folders if role != "back_translator"]
    overrides += ["back_translation.translator=lab/back_translator"]
    overrides += ["recipe=fast", "veto=true", "search.round_trip=[0, 50]"]

    status, out, err = sentlab_here("run", "paraphrase.yaml", *overrides, "--download")

    assert status == 0, err
    assert {line.split()[0] for line in out.splitlines()} == {f"lab/{role}" for role in folders}
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.asked.clear()
    loaded = set()

    def run_pool(step, shared, inputs, pool, shuffled=False):
        loaded.add(step.pretrained.name)
        yield dict(zip(inputs, load_model(step, "cpu")(inputs), strict=True))

    monkeypatch.setattr("jobs.tasks.paraphrase.features.run_pool", run_pool)
    Planned(lab.folder / "paraphrase.yaml", *overrides, "limit.train=30").jobs(Location(str(lab.storage)))
    assert loaded == {f"lab/{role}" for role in folders}
    assert not hub.asked
