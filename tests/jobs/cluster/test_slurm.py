"""docs/slurm.sbatch as it is, with stand-ins for Slurm's commands."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.jobs.lab import ROOT, TRIAL_WORKER, Process, is_running, titled, wait_until

# `ray start` joins no cluster under the setting that keeps it on loopback, so the job gets a network with nothing else.
NODE = "10.32.0.2"  # on that network's loopback device, as Ray takes no 127.x address for a cluster's
LOOPBACK = f'ip link set lo up && ip address add {NODE} dev lo && exec "$@"'
OFFLINE = ["unshare", "--map-root-user", "--net", "sh", "-c", LOOPBACK, "sh"]

SRUN = """
while [[ $1 == --* ]]; do [[ $1 == --ntasks=* ]] && tasks=${1#*=}; shift; done
trap 'kill $(jobs -p); wait' TERM
for task in $(seq "$tasks"); do
  RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1 "$@" &
  # These nodes have one /tmp, and would take the same socket there if they started together.
  while kill -0 $! && [[ ! -S $RAY_TMPDIR/ray/session_latest/sockets/raylet.$task ]]; do sleep 0.1; done
done
wait
"""
SCONTROL = 'echo "$@" >> scontrol.log'


def sbatch(folder, arguments, environment, prefix=(), **programs):
    (stand_ins := folder / "bin").mkdir(exist_ok=True)
    for name, script in {"srun": SRUN, "scontrol": SCONTROL, **programs}.items():
        (stand_ins / name).write_text(f"#!/bin/bash\n{script}\n")
        (stand_ins / name).chmod(0o755)
    job = {
        "PATH": os.pathsep.join([str(stand_ins), str(Path(sys.executable).parent), os.environ["PATH"]]),
        "SLURM_JOB_ID": "42",
        "SLURM_JOB_NUM_NODES": "2",
        "SLURM_CPUS_PER_TASK": "1",
        "SLURMD_NODENAME": NODE,
    }
    return Process([*prefix, "bash", ROOT / "docs" / "slurm.sbatch", *arguments], folder, job | environment)


@pytest.mark.ray
@pytest.mark.skipif(
    subprocess.run(["env", *OFFLINE, "true"], capture_output=True).returncode != 0,
    reason="needs a network namespace, and iproute2",
)
def test_a_run_that_is_out_of_time_is_requeued_and_goes_on(lab):
    environment = {"PYTHONPATH": str(ROOT), "RAY_enable_metrics_collection": "0"}
    with sbatch(lab.folder, ["ordering.yaml"], environment, OFFLINE) as job:
        job.wait_for(lab.checkpoints, "a checkpoint")
        started = job.descendants()
        (head,) = titled(started, "gcs_server ")
        assert Path(head.environ()["HOME"], "ray_bootstrap_config.yaml").read_text() == "{}\n"
        assert head.environ()["RAY_AUTH_MODE"] == "token" and not titled(started, head.environ()["RAY_AUTH_TOKEN"])
        assert {worker.environ()["HOME"] for worker in titled(started, TRIAL_WORKER)} == {os.environ["HOME"]}
        job.popen.send_signal(signal.SIGUSR1)
        job.finish(130)
    wait_until(lambda: not any(map(is_running, started)), "the job's processes to end")
    assert (lab.folder / "scontrol.log").read_text() == "requeue 42\n"

    with sbatch(lab.folder, ["ordering.yaml"], environment | {"SLURM_JOB_NUM_NODES": "1"}, OFFLINE) as job:
        assert "resuming from its checkpoint" in job.finish().stderr
    assert (lab.folder / "scontrol.log").read_text() == "requeue 42\n"
    assert [trial["status"] for trial in lab.results()["trials"]] == ["finished"] * 2


@pytest.mark.parametrize("is_out_of_time", [False, True])
@pytest.mark.parametrize("status", [0, 1, 2, 3, 130])
def test_a_run_that_ends_by_itself_keeps_its_status_and_is_not_requeued(tmp_path, status, is_out_of_time):
    (folder := tmp_path / "job").mkdir()
    waiting = f"trap 'exit {status}' TERM; while sleep 0.05; do kill -USR1 $PPID; sleep 0.2; done"
    sentlab = f'printf "%s\\n" "$@"; {waiting if is_out_of_time else f"exit {status}"}'
    with sbatch(folder, ["my spec.yaml", "name=$HOME;*"], {}, sentlab=sentlab, ray="", python="", srun="") as job:
        assert job.finish(status).stdout == "run\nmy spec.yaml\nname=$HOME;*\n"
    assert (folder / "scontrol.log").exists() == (is_out_of_time and status == 130)
