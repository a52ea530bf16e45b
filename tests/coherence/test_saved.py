import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import coherence
from coherence.loading import build
from coherence.saved import check_model
from coherence.settings import NetworkSettings
from corpora.errors import InputError

ROOT = Path(__file__).parents[2]
(EARLIER,) = ROOT.glob("tests/stored/format-1/storage/trials/01c7e2d676be9b03/*/model")
FILES = ["model.safetensors", "head.safetensors", "config.json", "tokenizer.json", "tokenizer_config.json"]


@pytest.fixture(scope="module")
def saved(new_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    new_model().save(folder)
    return folder


@pytest.mark.parametrize("name", FILES[:2])
def test_zeroed_weights_do_not_load(saved, tmp_path, name):
    file = shutil.copytree(saved, tmp_path / "model") / name
    file.write_bytes(file.read_bytes()[:-64] + bytes(64))
    with pytest.raises(InputError, match=f"damaged: {name} is not the file that was saved"):
        coherence.load(file.parent)


@pytest.mark.parametrize("name", [*FILES, "ordering.json"])
@pytest.mark.parametrize("kept", [None, 0, 0.9])
@pytest.mark.parametrize("earlier", [False, True])
def test_a_missing_empty_or_truncated_file_is_named(saved, tmp_path, name, kept, earlier):
    folder = shutil.copytree(EARLIER if earlier else saved, tmp_path / "model")
    for added in ("README.md", "my_config.json"):
        (folder / added).touch()
    check_model(folder)
    content = (folder / name).read_bytes()
    (folder / name).unlink()
    if kept is not None:
        (folder / name).write_bytes(content[: int(kept * len(content))])
    with pytest.raises(InputError, match=f"[ /]{name}"):
        check_model(folder)


def test_the_check_needs_no_torch():
    code = "import sys, pathlib, coherence.saved as s; s.check_model(pathlib.Path(sys.argv[1])); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, EARLIER], check=True, cwd=ROOT, capture_output=True, text=True)
    assert "torch" not in done.stdout.split()


def test_training_starts_from_all_of_a_trained_models_weights(new_model, tmp_path):
    trained = new_model("roberta", seed=1, head="pairs")
    torch.nn.init.normal_(trained.segments.weight)
    trained.save(tmp_path)
    again = build(str(tmp_path), NetworkSettings(head="pairs", hidden_size=32, max_tokens=20), seed=2)
    torch.testing.assert_close(dict(again.state_dict()), dict(trained.state_dict()), atol=0, rtol=0)
    with pytest.raises(InputError, match=r"Set network\.readout=mean network\.head=pairs\."):
        build(str(tmp_path), NetworkSettings(readout="marker", hidden_size=32), seed=2)


def test_a_model_over_todays_size_limit_still_passes(tmp_path):
    file = shutil.copytree(EARLIER, tmp_path / "model") / "ordering.json"
    record = json.loads(file.read_text())
    file.write_text(json.dumps(record | {"network": {"hidden_size": 20_000}}))
    assert coherence.saved.read_record(file.parent).network.hidden_size == 20_000


@pytest.mark.parametrize(("key", "value"), [("max_tokens", 4), ("hidden_size", 8.0), ("head", "pair"), ("depth", 2)])
def test_a_bad_setting_in_the_record_is_named(tmp_path, key, value):
    (tmp_path / "ordering.json").write_text(json.dumps({"format": 1, "network": {key: value}}))
    with pytest.raises(InputError, match=f"is damaged: {key} is {value!r}"):
        check_model(tmp_path)


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o660)])
def test_weights_get_the_mode_of_their_neighbours(new_model, tmp_path, umask, mode):
    before = os.umask(umask)
    try:
        new_model().save(tmp_path)
    finally:
        os.umask(before)
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {mode}
