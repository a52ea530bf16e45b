"""A user's folder of data, models and specs, and the real command run in it."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import psutil
import yaml

from tests.tiny_encoders import learnable_documents

ROOT = Path(__file__).parents[2]
_FP32 = {"train.precision": "fp32"}  # which `auto` meant on a CPU when these were stored
_BEST_THEN = {"network.intruder_head": False}
_FAST_THEN = {
    **_BEST_THEN,
    "network.head": "scalar",
    "network.match_tokens": False,
    "train.head_rate": 1,
    "train.frozen_layers": 0,
}
# The overrides under which today's planning gives the ids of the ordering trials in tests/stored.
AS_THEN = {
    "format-1": {**_FP32, **_BEST_THEN, "network.match_tokens": False},
    "format-3": {**_FP32, **_BEST_THEN, "network.match_tokens": False},
    "format-4": _FP32 | _BEST_THEN,
    "format-5": {**_FP32, "variants.ours.network.intruder_head": False},  # its rival has no such setting
    "format-7": _BEST_THEN,
    "format-8": _BEST_THEN,
    "format-9": _FP32 | _FAST_THEN,
}
PATIENCE = 600  # seconds; only a hang takes this long
TRIAL_WORKER = "ray::ImplicitFunc"  # the title of a process that runs a trial

# The recipes' heads and frozen layers suit a pretrained encoder. A tiny random one learns sooner without them.
ALL_HEADS = ("network.head=pairs", "network.intruder_head=true")
ORDERING = {
    "task": "ordering",
    "name": "tiny",
    "models": ["encoder"],
    "datasets": {"day": {"train": "train.jsonl", "dev": "dev.jsonl", "test": "test.jsonl"}},
    "seeds": [0, 1],
    "network": {"hidden_size": 32, "head": "scalar", "intruder_head": False},
    "train": {"max_epochs": 4, "learning_rate": 3e-3, "head_rate": 1, "frozen_layers": 0},
    "resources": {"cpu": 1},
    "checkpoint_seconds": 0.3,
}


def python_path(*folders):
    """With this process's own at the end, which may hold the CUDA stand-in."""
    return os.pathsep.join(filter(None, [str(ROOT), *map(str, folders), os.environ.get("PYTHONPATH")]))


def write_lines(path, items):
    path.write_text("".join(json.dumps(asdict(item)) + "\n" for item in items))


def write_ordering(folder):
    for seed, (split, count) in enumerate({"train": 100, "dev": 30, "test": 40}.items()):
        write_lines(folder / f"{split}.jsonl", learnable_documents(count, seed))
    (folder / "ordering.yaml").write_text(yaml.safe_dump(ORDERING))


def figures(results):
    """All that a user might publish of each ordering trial, by id."""
    keys = ("status", "dev", "test", "curve", "best_epoch", "steps")
    return {trial["id"]: {key: trial[key] for key in keys} for trial in results["trials"]}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return value


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def descendants(process, warm_folder=None):
    """With the forks that work for any of them, which the warm server lists in its folder."""
    try:
        found = process.children(recursive=True)
    except psutil.NoSuchProcess:
        return []
    for stand_in in [process, *found] if warm_folder else []:
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            fork = psutil.Process(int(Path(warm_folder, str(stand_in.pid)).readlink().name))
            found += [fork, *descendants(fork, warm_folder)]
    return found


def titled(processes, title):
    """Those with `title` in their command line, where Ray names what a worker is doing."""
    found = []
    for process in processes:
        with suppress(psutil.Error):
            if title in " ".join(process.cmdline()):
                found.append(process)
    return found


class Process:
    """A command in the background, which is ended with all its descendants when the block ends."""

    def __init__(self, command, folder, environment=None):
        # Not in the folder: `ray job submit` fails if that changes while it uploads.
        stem = folder.parent / "logs" / str(time.time_ns())
        stem.parent.mkdir(exist_ok=True)
        self._logs = [stem.with_suffix(".out"), stem.with_suffix(".err")]
        self._warm_folder = (environment or {}).get("WARM_PYTHON")
        with self._logs[0].open("w") as out, self._logs[1].open("w") as err:
            self.popen = subprocess.Popen(
                list(map(str, command)),
                cwd=folder,
                env={**os.environ, **(environment or {})},
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
                text=True,
                start_new_session=True,
                # A shell's background jobs ignore SIGINT, and would pass that on.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.end()

    @property
    def stdout(self):
        return self._logs[0].read_text()

    @property
    def stderr(self):
        return self._logs[1].read_text()

    def descendants(self, of=None):
        """All of them, or those under one of them."""
        if self.popen.poll() is not None:
            return []
        return descendants(of or psutil.Process(self.popen.pid), self._warm_folder)

    def wait_for(self, condition, what):
        def check():
            ended = self.popen.poll() is not None
            value = condition()
            assert value or not ended, f"it ended before {what}:\n{self.stdout}\n{self.stderr}"
            return value

        return wait_until(check, what)

    def finish(self, status=0):
        assert self.popen.wait(PATIENCE) == status, self.stdout + self.stderr
        return self

    def end(self):
        for process in [*self.descendants(), self.popen]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.popen.wait()
        self.popen.stdin.close()


class Lab:
    """A command starts as on a laptop, unless its `environment` is `shared_ray` or `warm_python`, which are faster."""

    def __init__(self, folder):
        self.folder = folder
        self.storage = folder / "runs"

    def start(self, *arguments, environment=None):
        # Two CPUs on any machine, so that the same trials run side by side everywhere.
        environment = {"PYTHONPATH": python_path(), "LOKY_MAX_CPU_COUNT": "2", **(environment or {})}
        return Process([sys.executable, "-m", "jobs", *arguments], self.folder, environment)

    def sentlab(self, *arguments, status=0, environment=None):
        with self.start(*arguments, environment=environment) as process:
            return process.finish(status)

    def results(self, name="tiny"):
        return json.loads((self.storage / "experiments" / name / "results.json").read_text())

    def checkpoints(self):
        return sorted(self.storage.glob("trials/*/checkpoint.pt"))

    def mlflow(self, uri=None):
        from mlflow import MlflowClient

        return MlflowClient(uri or f"sqlite:///{self.storage / 'mlflow.db'}")

    def runs(self, name="tiny", uri=None):
        """The experiment's own run, and its trials' runs by their labels."""
        runs = self._runs(name, uri, "sentlab.trial")
        parent = runs.pop(name)
        rows = {run.info.run_id for run in self._all_runs(name, uri) if "sentlab.row" in run.data.tags}
        assert {run.data.tags["mlflow.parentRunId"] for run in runs.values()} <= {parent.info.run_id, *rows}
        return parent, runs

    def rows(self, name="tiny", uri=None):
        """The runs of the rows that the spec now has, by their labels."""
        return self._runs(name, uri, "sentlab.row", only_current=True)

    def _runs(self, name, uri, tag, only_current=False):
        runs = [run for run in self._all_runs(name, uri) if tag in run.data.tags]
        runs = [run for run in runs if not only_current or run.data.tags["sentlab.current"] == "True"]
        named = {run.info.run_name.removeprefix(f"{name}: "): run for run in runs}
        assert len(named) == len(runs), "two runs have one name"
        return named

    def _all_runs(self, name, uri):
        client = self.mlflow(uri)
        return client.search_runs([client.get_experiment_by_name(name).experiment_id])
