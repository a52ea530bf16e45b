"""Makes sure that every worker can load a pretrained model.

A folder that only the driver can see is copied to the storage. Nodes load hub models themselves, and the driver's token
is never sent to them: Ray would show it in its dashboard and its logs.
"""

import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from corpora.errors import InputError, first_line
from corpora.files import folder_hash
from corpora.pretrained import Pretrained, config_path
from jobs.cluster.nodes import ask_nodes, running_nodes
from jobs.cluster.session import cluster_address
from jobs.store.location import Damaged, Location

_FORMAT = 1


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
    """Returns the error as data, since Ray would wrap it in tracebacks."""
    try:
        check_this_node_gets_model(model)
    except InputError as error:
        return error
    return None


@dataclass(frozen=True)
class SharedModel:
    """A pretrained model that any worker can load."""

    model: Pretrained
    copy: Location | None
    on_a_cluster: bool = False

    @contextmanager
    def local(self) -> Iterator[Pretrained]:
        """Yields the model under a name that this machine can load for the length of the block."""
        if self.copy is None:
            if not self.model.folder and self.on_a_cluster:
                check_this_node_gets_model(self.model)  # it may have started after the run's check
            yield self.model
            return
        with self.copy.reading() as folder:
            yield replace(self.model, name=str(folder))


def share(model: Pretrained, storage: Location) -> SharedModel:
    """Sees to it that workers on other machines can load the model. A folder is copied to the storage, once."""
    if not cluster_address():
        return SharedModel(model, None)
    if not model.folder:
        check_nodes_get_model(model)
        return SharedModel(model, None, on_a_cluster=True)
    models = storage / "inputs" / "models"
    record = models / f"{model.revision}.json"
    if not (copy := _whole_copy(model, models, record)):
        copy = models / f"{model.revision}-{uuid.uuid4().hex[:8]}"
        Location(model.name).copy_to(copy)
        record.write_json({"folder": copy.name}, _FORMAT)
    return SharedModel(model, copy, on_a_cluster=True)


def _whole_copy(model: Pretrained, models: Location, record: Location) -> Location | None:
    try:
        copy = models / str(record.read_json(_FORMAT)["folder"])
        with copy.reading() as folder:
            found = folder_hash(folder)
    except (FileNotFoundError, Damaged):
        return None
    return copy if found == model.revision or found == folder_hash(Path(model.name)) else None
