import json
import os
import sys
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from jobs.cluster.session import private_environment
from tests.jobs.lab import Process, free_port


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """Starts moto's S3 server on loopback with one empty bucket, and yields the variables that reach it."""

    @contextmanager
    def start():
        port = free_port()
        endpoint = f"http://127.0.0.1:{port}"

        def make_bucket():
            try:
                return urllib.request.urlopen(urllib.request.Request(f"{endpoint}/bucket", method="PUT")).status
            except OSError:
                return None

        command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", port]
        with Process(command, tmp_path_factory.mktemp("s3")) as server:
            server.wait_for(make_bucket, "the bucket")
            yield {
                "AWS_ENDPOINT_URL": endpoint,
                "AWS_ACCESS_KEY_ID": "testing",
                "AWS_SECRET_ACCESS_KEY": "testing",
                "AWS_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
            }

    return start


@pytest.fixture(scope="session")
def s3(s3_server):
    with s3_server() as variables, pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        yield variables


class RayCluster:
    def __init__(self, process, environment):
        self._process = process
        self.dashboard = f"http://127.0.0.1:{(port := free_port())}"
        head = self.add(
            num_cpus=0,
            include_dashboard=True,
            dashboard_host="127.0.0.1",
            dashboard_port=port,
            dashboard_agent_listen_port=free_port(),
            # A dead node is noticed in seconds, not a minute. Still patient enough for a busy machine.
            _system_config={"health_check_period_ms": 1000, "health_check_initial_delay_ms": 0},
        )
        self.environment = {**environment, "RAY_ADDRESS": head["address"]}  # a driver's

    def add(self, **node):
        count = self._process.stdout.count("answer ")
        print(json.dumps(node), file=self._process.popen.stdin, flush=True)
        self._process.wait_for(lambda: self._process.stdout.count("answer ") > count, "the cluster's answer")
        return json.loads(self._process.stdout.rpartition("answer ")[2].splitlines()[0])

    def remove(self, node, wait=False):
        """Kills the node without warning. With `wait`, until the head has noticed."""
        self.add(remove=node["id"], wait=wait)

    def workers(self, title):
        """The processes that Ray has given this title, as (node id, process) pairs."""
        found = []
        for process in self._process.descendants():
            try:
                if title in " ".join(process.cmdline()):
                    raylet = next(parent for parent in process.parents() if parent.name() == "raylet")
                    node = next(part for part in raylet.cmdline() if part.startswith("--node_id="))
                    found.append((node.partition("=")[2], process))
            except (psutil.Error, StopIteration):
                continue
        return found


@pytest.fixture(scope="module")
def cluster(s3, tmp_path_factory):
    """A head with token auth, a dashboard and no CPU. Each test adds the workers that it needs."""
    home = tmp_path_factory.mktemp("home")
    environment = {**private_environment(home), "MLFLOW_TRACKING_URI": f"sqlite:///{home / 'mlflow.db'}"}
    # `python` in a job's command must be this one.
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)  # an empty one forbids declared GPUs
        process = Process([sys.executable, Path(__file__).with_name("nodes.py")], home, {**environment, "PATH": path})
    with process:
        yield RayCluster(process, environment)


@pytest.fixture
def add_worker(cluster):
    """Adds nodes that go when the test ends, if it hasn't removed them."""
    added = []
    yield lambda **node: added.append(cluster.add(**node)) or added[-1]
    for node in added:
        cluster.remove(node, wait=True)
