"""`init` and `--version`."""

import tomllib
from importlib.metadata import PackageNotFoundError
from pathlib import Path

import pytest

from jobs import provenance
from jobs.spec.loading import BUNDLED
from tests.jobs.lab import ROOT
from tests.jobs.made_up import Planned


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "data", "model"),
    [
        ("quickstart", "stories.jsonl", "models=['{}/format-3/encoder']"),
        ("quickstart-paraphrase", "pares.csv", "pretrained.source_encoder={}/format-2/models/source"),
    ],
)
def test_the_written_spec_has_the_trials_of_the_bundled_one(command_line, tmp_path, name, data, model):
    assert command_line("init", name)[:2] == (0, f"{name}.yaml\n{data}\n")
    model = model.format(ROOT / "tests" / "stored")
    assert Planned(tmp_path / f"{name}.yaml", model).trials == Planned(BUNDLED / f"{name}.yaml", model).trials


@pytest.mark.parametrize("taken", ["quickstart.yaml", "stories.jsonl"])
def test_nothing_is_overwritten_or_half_written(command_line, tmp_path, taken):
    Path(taken).write_text("Mine.")
    status, _, notes = command_line("init", "quickstart")
    assert status == 2 and f"already has {taken}" in notes
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {taken: "Mine."}


def test_the_same_data_may_be_here_already(command_line):
    command_line("init", "quickstart")
    Path("quickstart.yaml").unlink()
    assert command_line("init", "quickstart")[:2] == (0, "quickstart.yaml\n")


def test_data_that_is_not_bundled_comes_with_the_way_to_get_it(command_line):
    status, out, notes = command_line("init", "nips")
    assert (status, out) == (0, "nips.yaml\n") and notes.count("sentlab fetch nips") == 1


@pytest.mark.parametrize("arguments", [(), ("quikstart",), ("../bundled/nips",)])
def test_a_missing_or_unknown_name_lists_the_choices(command_line, tmp_path, arguments):
    status, _, notes = command_line("init", *arguments)
    assert status == 2 and all(file.stem in notes for file in BUNDLED.glob("*.yaml")) and not any(tmp_path.iterdir())


def test_the_version_needs_no_installation_and_is_never_another_projects(command_line, tmp_path, monkeypatch):
    def not_installed(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr(provenance, "version", not_installed)
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert command_line("--version") == (0, f"sentlab {version}\n", "")

    monkeypatch.setattr(provenance, "_ROOT", tmp_path)
    Path("pyproject.toml").write_text('[project]\nname = "other"\nversion = "9"\n')
    assert "version is unknown" in command_line("--version")[2]
    monkeypatch.setattr(provenance, "version", lambda name: "1.2.3")
    assert command_line("--version")[1] == "sentlab 1.2.3\n"
