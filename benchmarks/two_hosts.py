"""Submits a grid and a paraphrase run with a user's code to hosts that share no disk, and kills each one's worker.

Each host has its own network, processes and /tmp, which holds its home folder. Only the installed code is common, and
nothing leads out of their network, which has an S3 mock. The head has the user's files and takes no work.

It needs root on Linux, iproute2 and the `dev` extra: python -m benchmarks.two_hosts
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import yaml

from jobs.cluster.session import private_environment
from jobs.store.location import Location
from tests.jobs.lab import ROOT, Process, wait_until, write_lines, write_ordering
from tests.tiny_encoders import tiny_encoder
from tests.tiny_paraphrase import build_models, make_pairs

S3, HEAD = "10.32.0.1", "10.32.0.2"
STORAGE = "s3://bucket/runs"
VARIABLES = {
    "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    "PYTHONPATH": str(ROOT),
    "HF_HUB_OFFLINE": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_TRACKING_URI": "sqlite:////tmp/home/mlflow.db",
    "SENTLAB_DATA": "/tmp/data",
    "AWS_ENDPOINT_URL": f"http://{S3}:9000",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
# The checkout may itself lie in /tmp, so it is mounted again from the current folder.
BOOT = """
mount -t tmpfs disk /tmp && mount -t tmpfs memory /dev/shm && mkdir -p /tmp/home "$1" &&
mount --no-canonicalize --bind . "$1" && mount -o remount,bind,ro "$1" && echo up && exec sleep infinity
"""
FEATURE = """
import time
from pathlib import Path

def length(pairs):
    Path("/tmp/computing").touch()
    while Path("/tmp/doomed").exists():
        time.sleep(1)
    return [float(len(pair.text1)) for pair in pairs]
"""


def ip(command: str, *prefix: str) -> None:
    subprocess.run([*prefix, "ip", *command.split()], check=True)


class Host:
    def __init__(self, first: psutil.Process, folder: Path) -> None:
        self._first, self._folder = first, folder
        self.disk = Path(f"/proc/{first.pid}/root/tmp")
        self.enter = ["nsenter", f"--target={first.pid}", "--net", "--mount", "--pid"]
        own = {"HOME": "/tmp/home", "TMPDIR": "/tmp"}
        self._environment = private_environment(self.disk / "home") | own

    def start(self, *command: str, folder: str = "/tmp") -> Process:
        return Process([*self.enter, "env", f"--chdir={folder}", *command], self._folder, self._environment)

    def run(self, *command: str, folder: str = "/tmp") -> Process:
        with self.start(*command, folder=folder) as process:
            return process.finish()

    def kill(self) -> None:
        """All processes of a namespace die with its first."""
        self._first.kill()


@contextmanager
def host(number: int, folder: Path, *ray_options: str) -> Iterator[Host]:
    """Yields a new host with an empty disk, on which Ray has started."""
    command = ["env", f"--chdir={ROOT}", "unshare", "--net", "--mount", "--pid", "--kill-child", "--mount-proc"]
    with Process([*command, "sh", "-c", BOOT, "sh", ROOT], folder) as boot:
        boot.wait_for(lambda: "up" in boot.stdout, "its disk")
        first, address = boot.descendants()[0], f"10.32.0.{number}"
        new = Host(first, folder)
        ip(f"link add host{number} master switch up type veth peer name eth0 netns {first.pid}")
        for step in ("link set lo up", f"address add {address}/24 dev eth0", "link set eth0 up"):
            ip(step, *new.enter)
        may_join = f"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER={int('--head' not in ray_options)}"
        new.run(
            may_join, "ray", "start", f"--node-ip-address={address}", "--object-store-memory=200000000", *ray_options
        )
        yield new


def write_users_files(disk: Path) -> None:
    (lab := disk / "lab").mkdir()
    tiny_encoder(lab / "encoder")
    write_ordering(lab)
    shutil.copy(ROOT / "examples" / "my_ideas.py", lab)
    (lab / "my_feature.py").write_text(FEATURE)
    write_lines(lab / "pairs.jsonl", make_pairs(90))
    models = build_models(disk / "data").model_dump(exclude_unset=True)
    spec = {"task": "paraphrase", "name": "pairs", "recipe": "paper", "models": ["es-cosine", "en-cosine"]}
    spec |= {"features": "my_feature:length", "datasets": {"made-up": {"train": "pairs.jsonl"}}}
    spec["pretrained"] = {role: f"/tmp/data/{Path(path).name}" for role, path in models.items()}
    spec["evaluate"] = {"folds": 3, "curve_step": None}
    (lab / "paraphrase.yaml").write_text(yaml.safe_dump(spec))


def submit(head: Host, *arguments: str) -> Process:
    ray = ("ray", "job", "submit", "--address=http://127.0.0.1:8265", "--working-dir=.", "--")
    return head.start(*ray, "python", "-m", "jobs", "run", *arguments, f"storage={STORAGE}", folder="/tmp/lab")


def kill_midway(job: Process, worker: Host, is_midway: Callable[[], object]) -> None:
    job.wait_for(is_midway, "the moment to kill its worker")
    worker.kill()


def trials_of(name: str, job: Process) -> list[dict]:
    output = job.finish().stdout
    trials = (Location(STORAGE) / "experiments" / name / "results.json").read_json(1)["trials"]
    assert trials and all(trial["status"] == "finished" for trial in trials), output
    return trials


def check(folder: Path) -> None:
    def has_checkpoint() -> bool:
        return any((trial / "checkpoint.pt").exists() for trial in (Location(STORAGE) / "trials").children())

    joining = (f"--address={HEAD}:6379", "--num-cpus=2")
    own_code = ("train.loss=my_ideas:margin", "evaluate.metrics=[my_ideas:neighbours]")
    with host(2, folder, "--head", "--num-cpus=0") as head:
        write_users_files(head.disk)
        began = time.monotonic()
        with host(3, folder, *joining) as first, submit(head, "ordering.yaml", *own_code) as grid:
            kill_midway(grid, first, has_checkpoint)
            with host(4, folder, *joining) as second:
                trials = trials_of("tiny", grid)
                assert "resuming from its checkpoint" in grid.stdout, grid.stdout
                assert all("neighbours" in trial["test"] for trial in trials), trials
                print(f"grid: {len(trials)} trials finished in {time.monotonic() - began:.0f} s", flush=True)

                began = time.monotonic()
                (second.disk / "doomed").touch()
                with submit(head, "paraphrase.yaml") as pairs:
                    kill_midway(pairs, second, (second.disk / "computing").exists)
                    with host(5, folder, *joining):
                        trials = trials_of("pairs", pairs)
        print(f"paraphrase: {len(trials)} trials finished in {time.monotonic() - began:.0f} s", flush=True)
        predict = ("python", "-m", "jobs", "predict", trials[-1]["model_path"], "pairs.jsonl", "--trust-code")
        assert len(head.run(*predict, folder="/tmp/lab").stdout.splitlines()) == 90
        print("its model predicts on the head, with every worker gone")


def main() -> None:
    if sys.argv[1:] != ["--inside"]:
        os.execvp("unshare", ["unshare", "--net", sys.executable, "-m", "benchmarks.two_hosts", "--inside"])
    assert not psutil.net_if_stats()["lo"].isup, "this is no new network namespace"
    os.environ.update(VARIABLES)
    switch = "link add switch address 02:00:00:00:00:01 up type bridge"  # or its address changes as hosts come and go
    for step in ("link set lo up", switch, f"address add {S3}/24 dev switch"):
        ip(step)
    (folder := Path(tempfile.mkdtemp(prefix="two-hosts-"), "empty")).mkdir()
    print(f"The logs are in {folder.with_name('logs')}", flush=True)
    bucket = "import boto3; boto3.client('s3').create_bucket(Bucket='bucket')"
    with Process([sys.executable, "-m", "moto.server", "--host", S3, "--port", "9000"], folder) as s3:
        wait_until(lambda: "Running on" in s3.stderr, "the S3 mock")
        subprocess.run([sys.executable, "-c", bucket], check=True)
        check(folder)


if __name__ == "__main__":
    main()
