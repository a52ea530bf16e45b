import os
import re
import subprocess

import pytest
import yaml

from tests.jobs.lab import ROOT

CLUSTER = yaml.safe_load((ROOT / "cluster.yaml").read_text())
RAYJOB = {own["kind"]: own for own in yaml.safe_load_all((ROOT / "docs" / "rayjob.yaml").read_text())}
JOB = RAYJOB["RayJob"]["spec"]
HEAD = JOB["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]


def test_cluster_yaml_fits_rays_schema():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    validate_config(config)
    commands = " ".join(command for key, value in config.items() if key.endswith("commands") for command in value)
    # The launcher's defaults, which it merges in, open the dashboard and install a nightly Ray.
    assert "0.0.0.0" not in commands and "ray-wheels" not in commands
    assert config["auth_mode"] == "token"


def test_the_node_configs_fit_ec2s_schema():
    import botocore.session
    from botocore.validate import validate_parameters

    shape = botocore.session.get_session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for kind in CLUSTER["available_node_types"].values():
        assert validate_parameters({**kind["node_config"], "MinCount": 1, "MaxCount": 1}, shape) is None


def test_the_rayjob_names_the_pinned_ray():
    pinned = re.search(r"^ray==(.+)$", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[1]
    assert JOB["rayClusterSpec"]["rayVersion"] == pinned


@pytest.mark.parametrize(
    ("ending", "failing_stops", "outcome"),
    [
        ("exit 0", 0, "succeeded"),
        *((f"exit {status}", 0, "stopped") for status in (1, 2, 3)),  # a budget stop has 1 if a trial has failed too
        ("exit 130", 0, "retried"),  # SIGTERM, as when a node is drained
        ("kill -KILL $$", 0, "retried"),
        ("exit 1", 3, "stopped"),
        ("exit 1", 9, "retried"),
        *((f"exit {status}", 9, "stopped") for status in (2, 3)),
    ],
)
def test_the_rayjob_never_passes_a_failure_for_a_success_nor_retries_a_budget(tmp_path, ending, failing_stops, outcome):
    """The entrypoint runs with stand-ins for its programs, and with the head's volumes in a folder."""
    entrypoint, stop = JOB["entrypoint"], tmp_path / "stop"
    for volume in HEAD.get("volumes", ()):
        assert volume["configMap"]["name"] == RAYJOB["ConfigMap"]["metadata"]["name"]
        for name, text in RAYJOB["ConfigMap"]["data"].items():
            (tmp_path / name).write_text(text)
        (mount,) = [own for own in HEAD["containers"][0]["volumeMounts"] if own["name"] == volume["name"]]
        entrypoint = entrypoint.replace(mount["mountPath"], ".")
    ray = f'echo >> tries; [ $(wc -l < tries) -gt {failing_stops} ] && echo "$@" > stop'
    for name, script in {"sentlab": ending, "ray": ray, "sleep": ""}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    status = subprocess.run(entrypoint, shell=True, cwd=tmp_path, env={"PATH": f"{tmp_path}:{os.defpath}"}).returncode
    assert ("retried" if status else "stopped" if stop.exists() else "succeeded") == outcome
    assert JOB["backoffLimit"] > 0 and (not stop.exists() or stop.read_text().split()[-1] == JOB["jobId"])


def test_every_pod_has_probes_that_need_no_program_and_no_token():
    from ray._private.ray_constants import DEFAULT_DASHBOARD_AGENT_LISTEN_PORT
    from ray.dashboard.http_server_agent import PUBLIC_EXACT_PATHS

    for pod in (HEAD, *(group["template"]["spec"] for group in JOB["rayClusterSpec"]["workerGroupSpecs"])):
        for probe in ("readinessProbe", "livenessProbe"):
            request = pod["containers"][0][probe]["httpGet"]
            assert request["path"] in PUBLIC_EXACT_PATHS and request["port"] == DEFAULT_DASHBOARD_AGENT_LISTEN_PORT
