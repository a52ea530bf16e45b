"""Runs an experiment of specs/ through the command line, on the models and data of tests/stored."""

import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.jobs.lab import ROOT, Lab, Process, python_path
from tests.jobs.ray_cluster import RayCluster

SPECS, STORED = Path(__file__).parent / "specs", ROOT / "tests" / "stored"
INPUTS = {
    **{name: f"format-8/{name}" for name in ("encoder", "train.jsonl", "dev.jsonl", "test.jsonl")},
    **{name: f"format-8/{name}" for name in ("models/source", "models/nli", "new-pairs.jsonl")},
    **{name: f"format-2/{name}" for name in ("models/marian", "models/english", "models/cross")},
    "one-word.jsonl": "format-6/pairs.jsonl",
    "new-one-word.jsonl": "format-6/new-pairs.jsonl",
}
# Not a file of specs/, where a formatter could change its digest.
METRICS = """def starts_right(predictions, gold):
    return 100 * sum(found[0] == right[0] for found, right in zip(predictions, gold)) / len(gold)
"""


@contextmanager
def warm_ray(scratch):
    """The variables under which a command is warm and joins a private Ray, as under the fixture `shared_ray`."""
    source, home = ROOT / "tests" / "jobs" / "warm", scratch / "home"
    home.mkdir()
    read_at_import = {"RAY_AUTH_MODE": "token", "OMP_NUM_THREADS": "1", "TRANSFORMERS_VERBOSITY": "error"}
    with tempfile.TemporaryDirectory(prefix="warm-", dir="/tmp") as folder:  # short, as it holds sockets
        warm = {"WARM_PYTHON": folder, "PYTHONPATH": python_path(source), "RAY_TMPDIR": folder}
        with (
            Process([sys.executable, source / "warm_server.py", folder], home, read_at_import) as server,
            RayCluster(home, warm) as ray,
        ):
            server.wait_for(lambda: "ready" in server.stdout, "its imports")
            ray.add(num_cpus=2, num_gpus=0, include_dashboard=False)
            yield ray.environment


def run(name, scratch, environment):
    """Returns the lab, and what `sentlab status --json` prints in it."""
    lab = Lab(scratch / name)
    (lab.folder / "models").mkdir(parents=True)
    for target, source in INPUTS.items():
        (shutil.copytree if (STORED / source).is_dir() else shutil.copy)(STORED / source, lab.folder / target)
    shutil.copy(SPECS / f"{name}.yaml", lab.folder)
    (lab.folder / "metrics.py").write_text(METRICS)
    lab.sentlab("run", f"{name}.yaml", environment=environment)
    return lab, lab.sentlab("status", name, "--json", environment=environment).stdout
