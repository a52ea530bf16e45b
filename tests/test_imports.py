"""Imports run one way, and the heavy ones wait until they are needed."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
_EVERY_SPEC = "[task.spec_type() for task in jobs.registry.tasks().values()]"


def test_the_contracts_in_pyproject_hold():
    from importlinter.cli import lint_imports

    assert lint_imports(config_filename=str(ROOT / "pyproject.toml"), no_cache=True) == 0


def test_outside_its_folder_only_the_registry_names_a_task():
    names_one = re.compile(r"""jobs\.tasks|(from|import) (coherence|paraphrase)\b|["'](ordering|paraphrase)["']""")
    naming = {
        path.relative_to(ROOT / "jobs") for path in ROOT.glob("jobs/**/*.py") if names_one.search(path.read_text())
    }
    assert {path.parts[0] for path in naming} == {"tasks", "registry.py", "packages.py"}  # which lists packages


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("jobs.cli, jobs.spec.loading", {"torch", "ray", "mlflow", "pyarrow", "sklearn"}),
        # Ray reads its loopback setting at import, so nothing may import it before a session has made that.
        ("jobs.run.driver, jobs.tasks.paraphrase.inference, jobs.tasks.ordering.inference", {"torch", "ray", "mlflow"}),
    ],
)
def test_the_driver_starts_light(modules, absent):
    command = [sys.executable, "-c", f"import sys, {modules}; {_EVERY_SPEC}; print(*sys.modules)"]
    loaded = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.split()
    assert "jobs" in loaded and not absent & set(loaded)
