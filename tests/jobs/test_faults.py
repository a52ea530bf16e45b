"""Real processes are killed and real files damaged. The figures must come out as those of an undisturbed run."""

import os
import shutil
import signal
import subprocess
import sys
import time
import urllib.request

import pytest

import coherence
from tests.jobs.lab import TRIAL_WORKER, Process, figures, free_port, is_running, titled, wait_until
from tests.tiny_encoders import learnable_documents


def stop(driver, send):
    """Signals the driver, and waits until every process that it started has gone by itself."""
    descendants = driver.descendants()
    (raylet,) = titled(descendants, "raylet/raylet ")
    send(raylet.ppid())  # the driver itself, where `driver` is a warm one's stand-in
    driver.popen.wait()
    wait_until(lambda: not any(map(is_running, descendants)), "Ray's processes to end")


def kill(pid):
    os.kill(pid, signal.SIGKILL)


def wait_for_a_running_trial_in_mlflow(driver, workers, lab, uri=None):
    """The driver logs from a thread. The workers are held meanwhile, or the tiny trials might finish first."""
    for worker in workers:
        worker.suspend()
    client = lab.mlflow(uri)
    experiment = client.get_experiment_by_name("tiny").experiment_id
    running = "status = 'RUNNING' and params.seed != ''"
    driver.wait_for(lambda: client.search_runs([experiment], running), "a running trial in MLflow")
    for worker in workers:
        worker.resume()


def test_a_run_survives_kills_ctrl_c_and_a_truncated_checkpoint(lab, first_run, warm_python, shared_ray):
    with lab.start("run", "ordering.yaml", environment=warm_python) as driver:
        driver.wait_for(lambda: ": started" in driver.stderr, "a trial's start")
        stop(driver, kill)
    assert not list(lab.storage.glob("trials/*/result.json"))

    with lab.start("run", "ordering.yaml", environment=warm_python) as driver:
        driver.wait_for(lab.checkpoints, "a checkpoint")
        wait_for_a_running_trial_in_mlflow(driver, titled(driver.descendants(), TRIAL_WORKER), lab)
        stop(driver, kill)
    assert "RUNNING" in {run.info.status for run in lab.runs()[1].values()}
    truncated = lab.checkpoints()[0]
    truncated.write_bytes(truncated.read_bytes()[:5000])

    with lab.start("run", "ordering.yaml", environment=warm_python) as driver:
        driver.wait_for(lambda: "starting over" in driver.stderr, "the damage to be found")
        driver.wait_for(lambda: truncated.stat().st_size > 5000, "a new checkpoint")
        stop(driver, lambda pid: os.killpg(pid, signal.SIGINT))  # as a terminal sends it
        assert driver.popen.returncode == 130 and "Traceback" not in driver.stderr
    assert truncated.parent.name in {trial["id"] for trial in lab.results()["unfinished"]}
    parent, children = lab.runs()
    assert "RUNNING" not in {run.info.status for run in (parent, *children.values())}

    assert "resuming from its checkpoint" in lab.sentlab("run", "ordering.yaml", environment=shared_ray).stderr
    assert figures(lab.results()) == figures(first_run[0].results())
    assert not list(lab.storage.glob("trials/*/checkpoint*"))
    parent, children = lab.runs()
    assert [run.info.status for run in (parent, *children.values())] == ["FINISHED"] * 3
    for run in children.values():
        steps = [point.step for point in lab.mlflow().get_metric_history(run.info.run_id, "epoch/dev_acc")]
        assert sorted(steps) == [1, 2, 3, 4]


def files_in(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def hold_amid_training(lab, *drivers, head=None):
    """Suspends each driver's one worker after an epoch, so that all are in the same trial. Returns them.

    That need not be epoch 1: a driver that starts later goes on from the other's checkpoint.
    `head` is the Ray of a driver that has none of its own.
    """
    held = {}

    def all_are_held():
        for driver in drivers:
            if driver not in held and ": epoch " in driver.stderr:
                (held[driver],) = titled((head or driver).descendants(), TRIAL_WORKER)
                held[driver].suspend()
        return len(held) == len(drivers)

    def none_is_writing():
        # A trial that finishes removes half-written checkpoints, and their writer then gives up early.
        if is_writing := any(lab.storage.glob("trials/*/*.unfinished-*")):
            for worker in held.values():
                worker.resume()
                time.sleep(0.02)
                worker.suspend()
        return not is_writing

    drivers[0].wait_for(all_are_held, "an epoch of each driver")
    wait_until(none_is_writing, "the checkpoints to be written")
    return [held[driver] for driver in drivers]


def test_two_drivers_on_one_storage_corrupt_nothing(lab, first_run, warm_python):
    command = ("run", "ordering.yaml", "seeds=[0]")
    with lab.start(*command, environment=warm_python) as early, lab.start(*command, environment=warm_python) as late:
        early_worker, late_worker = hold_amid_training(lab, early, late)
        assert not list(lab.storage.glob("trials/*/result.json"))
        early_worker.resume()
        early.finish()
        finished = files_in(lab.storage / "trials")
        late_worker.resume()
        late.finish()
    assert all(": started" in driver.stderr and "epoch 4" in driver.stderr for driver in (early, late))
    assert files_in(lab.storage / "trials") == finished  # the late one replaced nothing, and left nothing behind

    undisturbed = first_run[0].results()["trials"][0]
    assert figures(lab.results()) == figures({"trials": [undisturbed]})
    found, expected = coherence.load(lab.results()["best_model"]), coherence.load(undisturbed["model_path"])
    for document in learnable_documents(10, 2):
        assert found.order(document.sentences[::-1]) == expected.order(document.sentences[::-1])
        assert found.score(document.sentences) == expected.score(document.sentences)
    parent, children = lab.runs()
    assert [run.info.status for run in (parent, *children.values())] == ["FINISHED"] * 2


def test_an_mlflow_outage_stops_nothing_and_is_filled_in_later(lab, first_run, warm_python, shared_head):
    port = free_port()
    uri = f"http://127.0.0.1:{port}"
    environment = {**shared_head.environment, "MLFLOW_TRACKING_URI": uri}
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", "1"]
    command += ["--backend-store-uri", "sqlite:///server.db"]

    def answers():
        try:
            return urllib.request.urlopen(f"{uri}/api/2.0/mlflow/experiments/get?experiment_id=0").close() is None
        except OSError:
            return False

    def server():
        return Process(command, lab.folder, {**warm_python, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})

    with server() as mlflow:
        mlflow.wait_for(answers, "MLflow's answer")
        with lab.start("run", "ordering.yaml", environment=environment) as driver:
            driver.wait_for(lambda: "epoch 1" in driver.stderr, "an epoch")
            workers = [worker for _, worker in shared_head.workers(TRIAL_WORKER)]
            wait_for_a_running_trial_in_mlflow(driver, workers, lab, uri)
            mlflow.end()
            assert "is not up to date" in driver.finish().stderr
    assert figures(lab.results()) == figures(first_run[0].results())
    assert not (lab.storage / "mlflow.db").exists()

    with server() as mlflow:
        mlflow.wait_for(answers, "MLflow's answer")
        assert "RUNNING" in {run.info.status for run in lab.runs(uri=uri)[1].values()}
        lab.sentlab("report", "tiny", environment={**warm_python, "MLFLOW_TRACKING_URI": uri})
        parent, children = lab.runs(uri=uri)
        assert [run.info.status for run in (parent, *children.values())] == ["FINISHED"] * 3
        for trial in lab.results()["trials"]:
            run = children[f"encoder / day / seed {trial['seed']}"]
            assert run.data.metrics["test_acc"] == trial["test"]["acc"]
            assert len(lab.mlflow(uri).get_metric_history(run.info.run_id, "epoch/dev_acc")) == 4


_DYING = """
import os, sys
from dataclasses import dataclass
from pathlib import Path
from jobs.cluster.job import Checkpointed, Failure, Job
from jobs.cluster.resources import Allocation, Budget, Capacity, Nodes, Resources
from jobs.cluster.session import ray_session
from jobs.store.location import Location

@dataclass
class Dying:
    log: Path
    deaths: int

    def run(self, attempt):
        import corpora, jobs.cluster.job, paraphrase
        assert corpora.Pair and paraphrase.load
        jobs.cluster.job._RETRY_SECONDS = 0
        with self.log.open("a") as log:
            log.write("x")
        assert os.environ["DISABLE_SAFETENSORS_CONVERSION"] == "1"  # though this driver has not set it
        if len(self.log.read_text()) > self.deaths:
            return {}
        if self.log.name == "unplugged":
            raise ConnectionResetError
        if self.log.name == "cut off":
            raise ConnectionResetError("by the hub")
        if self.log.name == "advancing":
            attempt.send(Checkpointed())
        os._exit(1)

Path("runs/experiments").mkdir(parents=True)
Path("corpora").mkdir()
for name in ("jobs.py", "paraphrase.py", "corpora/__init__.py"):  # Ray puts this folder first on its workers' path
    Path(name).write_text("raise ValueError")
with ray_session(2):
    from jobs.cluster.scheduler import Scheduler

    fates = {"advancing": 4, "always": 99, "unplugged": 1, "cut off": 99}
    one = Allocation(1, 0, "cpu")
    works = [Job(name, "trial", name, Dying(Path(name).resolve(), deaths), one) for name, deaths in fates.items()]
    def hear(job, event):
        if isinstance(event, Failure):
            print(job.id, event.error)
    with Scheduler(Location.parse("runs"), Capacity((Nodes(2, 0),), ""), Budget(Resources()), hear) as scheduler:
        scheduler.run(works)
"""


def test_a_worker_that_dies_is_retried_three_times_from_one_checkpoint(tmp_path, shared_ray):
    with Process([sys.executable, "-c", _DYING], tmp_path, shared_ray) as process:
        process.finish()
    assert [len((tmp_path / name).read_text()) for name in ("advancing", "always", "unplugged")] == [5, 4, 2]
    assert {file.parent.name for file in tmp_path.glob("runs/trials/*/result.json")} == {"advancing", "unplugged"}
    assert process.stderr.count("Gave up") == 2
    assert "cut off Gave up after 3 retries: ConnectionResetError: by the hub" in process.stderr
    assert "always Gave up after 3 retries: its worker or node died, and Ray knows no cause" in process.stderr


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("filling a disk takes the right to mount a small tmpfs")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk, room):
    """Leaves `room` bytes free, and returns the file that takes the rest."""
    filler = disk / "filler"
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(9 * 2**20))
    os.truncate(filler, filler.stat().st_size - room)
    return filler


# The larger room holds the record of the trial's failure, but neither a checkpoint nor the report.
@pytest.mark.parametrize("room", [0, 2**13])
def test_a_full_disk_is_named_and_leaves_finished_work_whole(finished_lab, small_disk, shared_head, room):
    lab, before, environment = finished_lab, figures(finished_lab.results()), shared_head.environment
    lab.storage = shutil.copytree(lab.storage, small_disk / "runs")
    command = ("run", "ordering.yaml", f"storage={lab.storage}", "seeds=[0, 1, 2]")
    with lab.start(*command, environment=environment) as driver:
        (worker,) = hold_amid_training(lab, driver, head=shared_head)  # a write that is cut short would free room
        filler = fill(small_disk, room)
        worker.resume()
        driver.finish(1)
    assert "The disk is full" in driver.stderr.splitlines()[-1] and "Traceback" not in driver.stderr

    filler.unlink()
    assert "1 to run, 2 done" in lab.sentlab(*command, "--dry-run", environment=environment).stdout
    lab.sentlab("report", "tiny", "--storage", lab.storage, environment=environment)
    # The new trial is failed or unfinished, as its failure could be stored or not. MLflow's journal may free a little.
    finished = [trial for trial in lab.results()["trials"] if trial["status"] != "failed"]
    assert figures({"trials": finished}) == before
