"""Runs a Ray cluster on loopback, and adds and removes nodes on JSON commands from stdin.

A process of its own, because Ray reads its token and home folder once. Start it under `private_environment`.
"""

import json
import os
import sys
import time
import uuid
from pathlib import Path
from unittest.mock import patch

assert (Path.home() / "ray_bootstrap_config.yaml").exists() and os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"


def is_alive(cluster, node_id):
    return any(node["Alive"] and node["NodeID"] == node_id for node in cluster.global_state.node_table())


def main():
    from ray.cluster_utils import Cluster

    cluster, nodes = Cluster(), {}
    try:
        for line in sys.stdin:
            command = json.loads(line)
            if "remove" in command:
                if node := nodes.pop(command["remove"], None):
                    cluster.remove_node(node, allow_graceful=command["wait"])
                while command["wait"] and is_alive(cluster, command["remove"]):
                    time.sleep(0.1)
                answer = {}
            else:
                with patch.dict(os.environ, command.pop("environment", {})):
                    # A folder of its own for uploads, as on its own machine: a node clears it to unpack a job.
                    uploads = f"uploads-{uuid.uuid4().hex[:8]}"
                    node = cluster.add_node(
                        node_ip_address="127.0.0.1",
                        runtime_env_dir_name=uploads,
                        include_log_monitor=False,  # it polls every log file, for drivers that don't listen
                        no_monitor=True,  # the autoscaler's, which has no nodes to start here
                        **command,
                    )
                nodes[node.node_id] = node
                answer = {"id": node.node_id, "address": cluster.address}
            print("answer", json.dumps(answer), flush=True)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    main()
