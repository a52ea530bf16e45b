"""A user's file under one of our names. Ray's workers meet such files in test_faults.py."""

import os
import subprocess
import sys
import tomllib

import pytest

from corpora.user_sources import OURS
from jobs.packages import NAMES
from sentlab import _PACKAGES
from tests.jobs.lab import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def python(folder, files, *arguments):
    """With the folder first on the path, as under `ray job submit`."""
    for name in files:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("raise ValueError")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)])}
    return subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)


def test_all_our_top_level_names_are_known():
    assert set(NAMES) == set(OURS) == {"sentlab", *PROJECT["tool"]["importlinter"]["root_packages"]}
    assert set(NAMES) == {"sentlab", *_PACKAGES}


def test_the_command_finds_our_packages_first(tmp_path):
    module, function = PROJECT["project"]["scripts"]["sentlab"].split(":")
    files = [f"{name}.py" for name in NAMES]
    done = python(tmp_path, files, "-c", f"from {module} import {function}; {function}()", "--version")
    assert done.stdout.startswith("sentlab "), done.stderr


def test_python_m_jobs_finds_the_other_packages_first(tmp_path):
    done = python(tmp_path, ["paraphrase.py", "corpora/__init__.py"], "-m", "jobs", "--version")
    assert done.stdout.startswith("sentlab "), done.stderr


@pytest.mark.parametrize(("file", "named"), [("jobs.py", "jobs.py"), ("corpora/__init__.py", "corpora")])
def test_import_sentlab_names_the_clashing_file(tmp_path, file, named):
    assert f"ImportError: {tmp_path / named} hides" in python(tmp_path, [file], "-c", "import sentlab").stderr


def test_the_apis_child_finds_ours_after_the_caller_has_moved_to_a_folder_with_a_clash(tmp_path, monkeypatch):
    from jobs.api.subprocess import call_in_subprocess

    (tmp_path / "jobs.py").write_text("raise ValueError")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert call_in_subprocess(os.getcwd) == str(tmp_path)
