"""The Ray that the user has started. A second one beside it would book the same processors and cards again."""

import json
import sys

from corpora.errors import InputError
from jobs.cluster.session import JOB_CONFIG


def joining_variables() -> dict[str, str]:
    """Those under which a child process joins it. It finds the token where the caller did: in a variable or a file."""
    ray = sys.modules.get("ray")
    if ray is None or not ray.is_initialized():
        return {}
    if ray.util.client.ray.is_connected():
        raise InputError(
            "This process reaches Ray through ray://, over which sentlab can't work. "
            "Call ray.shutdown() first, or send the script to the cluster with `ray job submit`."
        )
    context = ray.get_runtime_context()
    variables = {"RAY_ADDRESS": context.gcs_address}
    if context.runtime_env:  # the workers may get sentlab itself from it
        variables[JOB_CONFIG] = json.dumps({"runtime_env": dict(context.runtime_env)})
    return variables
