import re

import yaml

from tests.jobs.lab import ROOT

CLUSTER = yaml.safe_load((ROOT / "cluster.yaml").read_text())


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
    job = yaml.safe_load((ROOT / "docs" / "rayjob.yaml").read_text())
    pinned = re.search(r"^ray==(.+)$", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[1]
    assert job["spec"]["rayClusterSpec"]["rayVersion"] == pinned
