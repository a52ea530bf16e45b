import os
import shutil
import sys
import tempfile
from dataclasses import replace
from functools import reduce

import pytest
import yaml
from pyarrow.fs import PyFileSystem

from tests.jobs.bare_bucket import BareBucket
from tests.jobs.lab import AS_THEN, ROOT, Lab, Process, python_path, write_lines, write_ordering
from tests.jobs.ray_cluster import RayCluster
from tests.tiny_encoders import tiny_encoder


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    """Tiny models, data and a spec for each task."""
    from tests.tiny_paraphrase import build_models, make_pairs

    folder = tmp_path_factory.mktemp("inputs")
    tiny_encoder(folder / "encoder")
    write_ordering(folder)
    models = build_models(folder / "models").model_dump(exclude_unset=True)
    write_lines(folder / "pairs.jsonl", make_pairs(90))
    write_lines(folder / "dev pairs.jsonl", make_pairs(12, seed=1))
    write_lines(folder / "test pairs.jsonl", [replace(pair, label=None) for pair in make_pairs(9, seed=2)])
    spec = {
        "task": "paraphrase",
        "name": "pairs",
        "recipe": "paper",
        "veto": False,  # also where a test changes the recipe
        "pretrained": {role: f"models/{path.rpartition('/')[2]}" for role, path in models.items()},
        "datasets": {"made-up": {"train": "pairs.jsonl", "dev": "dev pairs.jsonl", "test": "test pairs.jsonl"}},
        "evaluate": {"folds": 3, "curve_step": 30},
    }
    (folder / "paraphrase.yaml").write_text(yaml.safe_dump(spec))
    return folder


@pytest.fixture(scope="session")
def new_lab(inputs, tmp_path_factory):
    return lambda source=inputs: Lab(shutil.copytree(source, tmp_path_factory.mktemp("lab") / "my lab"))


@pytest.fixture
def lab(new_lab):
    return new_lab()


@pytest.fixture(scope="session")
def warm_python(tmp_path_factory):
    """The variables under which commands and Ray's workers skip their slow imports. See warm/warm_server.py."""
    if sys.platform != "linux":  # elsewhere, a process that has loaded these libraries can't safely fork
        yield {"PYTHONPATH": python_path()}
        return
    source, home = ROOT / "tests" / "jobs" / "warm", tmp_path_factory.mktemp("warm")
    read_at_import = {"RAY_AUTH_MODE": "token", "OMP_NUM_THREADS": "1", "TRANSFORMERS_VERBOSITY": "error"}
    with (
        tempfile.TemporaryDirectory(prefix="warm-", dir="/tmp") as folder,  # a socket's path must be short
        Process([sys.executable, source / "warm_server.py", folder], home, read_at_import) as server,
    ):
        server.wait_for(lambda: "ready" in server.stdout, "its imports")
        yield {"WARM_PYTHON": folder, "PYTHONPATH": python_path(source)}


@pytest.fixture(scope="session")
def shared_head(warm_python, tmp_path_factory):
    """One Ray of two CPUs, for all tests that aren't about starting it."""
    for tries_left in (2, 1, 0):  # on a busy machine Ray's start can time out, and sentlab tries again too
        with RayCluster(tmp_path_factory.mktemp("home"), warm_python) as ray:
            try:
                ray.add(num_cpus=2, num_gpus=0, include_dashboard=False)
            except AssertionError:
                if tries_left and "timed out during startup" in ray.stderr:
                    continue
                raise
            yield ray
            return


@pytest.fixture(scope="session")
def shared_ray(shared_head):
    """The variables under which a command is warm, and joins `shared_head` in place of starting a Ray."""
    return shared_head.environment


@pytest.fixture(scope="session")
def first_run(new_lab, shared_ray):
    """An undisturbed run of the ordering spec. Tests that would change its lab work on `finished_lab`."""
    lab = new_lab()
    return lab, lab.sentlab("run", "ordering.yaml", environment=shared_ray)


@pytest.fixture
def finished_lab(first_run, new_lab):
    return new_lab(first_run[0].folder)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Copies one of tests/stored, and makes it the current folder. `as_then`, its spec keeps its trials."""

    def restore(name="format-1", as_then=True):
        lab = Lab(shutil.copytree(ROOT / "tests" / "stored" / name, tmp_path / "my old lab"))
        (lab.folder / "storage").rename(lab.storage)
        for file in lab.storage.rglob("*.json"):
            file.write_text(file.read_text().replace("{LAB}", str(lab.folder)))
        if as_then and name in AS_THEN:
            spec = yaml.safe_load((lab.folder / "ordering.yaml").read_text())
            for dotted, value in AS_THEN[name].items():
                *sections, key = dotted.split(".")
                reduce(lambda within, section: within.setdefault(section, {}), sections, spec)[key] = value
            (lab.folder / "ordering.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
        monkeypatch.chdir(lab.folder)
        return lab

    return restore


@pytest.fixture
def bare_bucket(monkeypatch):
    """Stands in for every bucket."""
    bucket = BareBucket()
    monkeypatch.setattr("jobs.store.location._bucket_filesystem", lambda *_: PyFileSystem(bucket))
    return bucket


@pytest.fixture
def blank_report(monkeypatch):
    """Saves the seconds that drawing takes."""
    monkeypatch.setattr("jobs.report.page.report_files", lambda *_: {"report.html": b""})


@pytest.fixture
def sentlab_here(lab, command_line, monkeypatch):
    monkeypatch.chdir(lab.folder)
    return command_line


@pytest.fixture
def command_line(monkeypatch, capsys):
    """The command line in this process, for commands that end before Ray starts. Returns status, stdout, stderr."""
    import io
    import signal

    from jobs.cli import main

    def run(*arguments, stdin=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        monkeypatch.setattr("sys.argv", ["sentlab", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    monkeypatch.setattr(os, "environ", os.environ.copy())
    on_terminate = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, on_terminate)
