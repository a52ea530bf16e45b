"""A Ray cluster on loopback that contacts nothing, for the length of a block."""

import json
import os
import sys
from pathlib import Path

import pytest

from jobs.cluster.session import private_environment
from tests.jobs.lab import Process, free_port, titled

_NO_METRICS = {"RAY_enable_metrics_collection": "0", "REPORTER_UPDATE_INTERVAL_MS": "600000"}  # they keep it busy


class RayCluster(Process):
    """It starts with no node, and the first one added is the head. A driver joins it through `environment`."""

    def __init__(self, home, environment):
        self.environment = {**environment, **private_environment(home)}
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"  # `python` in a job's command must be this one
        command = [sys.executable, Path(__file__).parent / "cluster" / "nodes.py"]
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)  # an empty one forbids declared GPUs
            super().__init__(command, home, {**self.environment, **_NO_METRICS, "PATH": path})

    def add(self, **node):
        answer = self._ask(node)
        self.environment["RAY_ADDRESS"] = answer["address"]
        return answer

    def add_head_with_dashboard(self):
        self.dashboard = f"http://127.0.0.1:{(port := free_port())}"
        self.add(
            num_cpus=0,
            include_dashboard=True,
            dashboard_host="127.0.0.1",
            dashboard_port=port,
            dashboard_agent_listen_port=free_port(),
            # A dead node is noticed in seconds, not a minute. Still patient enough for a busy machine.
            _system_config={"health_check_period_ms": 1000, "health_check_initial_delay_ms": 0},
        )

    def remove(self, node, wait=False):
        """Kills the node without warning. With `wait`, it is told to leave, and the head knows once this returns."""
        self._ask({"remove": node["id"], "wait": wait})

    def workers(self, title):
        """The processes that Ray has given this title, as (node id, process) pairs."""
        found = []
        for raylet in titled(self.descendants(), "raylet/raylet "):
            for part in raylet.cmdline():
                if part.startswith("--node_id="):
                    found += [(part.partition("=")[2], worker) for worker in titled(self.descendants(raylet), title)]
        return found

    def _ask(self, command):
        count = self.stdout.count("answer ")
        print(json.dumps(command), file=self.popen.stdin, flush=True)
        self.wait_for(lambda: self.stdout.count("answer ") > count, "the cluster's answer")
        return json.loads(self.stdout.rpartition("answer ")[2].splitlines()[0])
