"""Checks that the nodes, which load hub models themselves, may have them.

The driver's token is never sent to them: Ray would show it in its dashboard and its logs.
"""

import socket
from functools import cache, partial

from corpora.errors import InputError, first_line
from corpora.pretrained import Pretrained, config_path
from jobs.cluster.nodes import ask_nodes, running_nodes


@cache
def check_nodes_get_model(model: Pretrained) -> None:
    """Asks every running node that can take work. Use it inside a Ray session."""
    for _, refusal in ask_nodes(running_nodes("CPU"), partial(_refusal, model)):
        if refusal:
            raise refusal


def check_this_node_gets_model(model: Pretrained) -> None:
    try:
        config_path(model)
    except InputError as error:
        raise InputError(
            f"The node {socket.gethostname()} can't get {model.name} from the model hub "
            f"({first_line(error.__cause__ or error)}). A private or gated model needs HF_TOKEN or `hf auth login` on "
            "every node, as the driver's token is not passed on. Or download the model, and name its folder."
        ) from error


def _refusal(model: Pretrained) -> InputError | None:
    """As data, since Ray would wrap it in tracebacks."""
    try:
        check_this_node_gets_model(model)
    except InputError as error:
        return error
    return None
