"""The wheel holds all that an installed sentlab needs."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent
PACKAGES = ("corpora", "encoder_kit", "coherence", "paraphrase", "jobs")


def test_the_wheel_has_every_file_of_the_packages_and_runs_outside_the_checkout(tmp_path):
    source, installed = tmp_path / "source", tmp_path / "my packages"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for module in ("sentlab.py", "sentlab_command.py"):
        shutil.copy(ROOT / module, source)
    expected = {file.relative_to(source).as_posix() for file in source.rglob("*") if file.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = "import setuptools.build_meta as backend; backend.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
        wheel.extractall(installed)

    def python(*arguments):
        environment = {**os.environ, "PYTHONPATH": str(installed)}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    assert Path(python("-c", "import sentlab; print(sentlab.__file__)").strip()) == installed / "sentlab.py"
    find = (
        "from jobs.registry import load_spec; from jobs.spec.loading import find_spec;"
        "load_spec(spec := find_spec('quickstart')); print(spec.parent)"
    )
    bundled = Path(python("-c", find).strip())
    assert bundled == installed / "jobs" / "bundled"
    first = python("-m", "jobs", "read", str(bundled / "pares.csv"), "--as", "pairs").splitlines()[0]
    assert set(json.loads(first)) == {"id", "text1", "text2", "label"}


def test_no_scikit_learn_that_makes_other_grouped_folds_is_allowed():
    listed = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    (allowed,) = (own.specifier for own in listed if own.name == "scikit-learn")
    assert list(allowed.filter(["1.7.2", "1.8.0", "1.9.0"])) == ["1.9.0"]
