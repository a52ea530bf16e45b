"""OpenMP reads its settings once, as torch is imported, so each kind of process must make them before that."""

import os
import subprocess
import sys

import pytest

from tests.jobs.lab import ROOT

WORKERS_MODULES = (
    "jobs.cluster.scheduler, jobs.tasks.ordering.runners, jobs.tasks.paraphrase.runners, jobs.tasks.paraphrase.features"
)


@pytest.mark.skipif(sys.platform != "linux", reason="only there does torch use GNU OpenMP")
def test_threads_soon_stop_spinning_after_all_that_a_worker_or_a_command_imports_first():
    script = f"import jobs.cli, {WORKERS_MODULES}; jobs.startup.prepare_process(); import torch"
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    environment["OMP_DISPLAY_ENV"] = "VERBOSE"
    shown = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert {line.split()[-1] for line in shown.stderr.splitlines() if "GOMP_SPINCOUNT" in line} == {"'3000'"}
