"""Imports run one way, and the heavy ones wait until they are needed."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FORBIDDEN = {
    "corpora": {"coherence", "paraphrase", "jobs", "torch", "transformers", "ray", "mlflow"},
    "coherence": {"paraphrase", "jobs", "ray", "mlflow", "pydantic", "pyarrow", "sklearn", "scipy"},
    "paraphrase": {"coherence", "jobs", "ray", "mlflow"},
}


@pytest.mark.parametrize("package", FORBIDDEN)
def test_a_package_imports_nothing_above_it(package):
    imported = set()
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module:
                imported.add(node.module.partition(".")[0])
    assert "corpora" in imported and not imported & FORBIDDEN[package]


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("jobs.cli, jobs.spec.loading", {"torch", "ray", "mlflow", "pyarrow", "sklearn"}),
        # Ray reads its loopback setting at import, so nothing may import it before a session has made that.
        ("jobs.engine.run, jobs.tasks.paraphrase.inference, jobs.tasks.ordering.inference", {"torch", "ray", "mlflow"}),
    ],
)
def test_the_driver_starts_light(modules, absent):
    command = [sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"]
    loaded = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.split()
    assert "jobs" in loaded and not absent & set(loaded)
