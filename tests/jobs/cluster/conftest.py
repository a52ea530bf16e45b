import sys
import urllib.request
from contextlib import contextmanager

import pytest

from tests.jobs.lab import Process, free_port
from tests.jobs.ray_cluster import RayCluster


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


@pytest.fixture(scope="module")
def cluster(s3, warm_python, tmp_path_factory):
    """A head with token auth, a dashboard and no CPU. Each test adds the workers that it needs."""
    home = tmp_path_factory.mktemp("home")
    with RayCluster(home, {**warm_python, "MLFLOW_TRACKING_URI": f"sqlite:///{home / 'mlflow.db'}"}) as cluster:
        cluster.add_head_with_dashboard()
        yield cluster


@pytest.fixture
def add_worker(cluster):
    """Adds nodes that go when the test ends, if it hasn't removed them."""
    added = []
    yield lambda **node: added.append(cluster.add(**node)) or added[-1]
    for node in added:
        cluster.remove(node, wait=True)
