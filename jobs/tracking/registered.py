"""The model versions that users have registered in MLflow, whose files must stay."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from jobs.store.location import Location
from jobs.store.uses import Uses
from jobs.tracking.pages import every
from jobs.tracking.store import Store

_NEED_A_NAME = ("databricks", "uc:")  # these registries list the versions of one model at a time
_PAGE = 1000  # versions; MLflow's default is ten times that


def registered_versions(store: Store) -> list[Any]:
    client = store.client()
    if not (os.environ.get("MLFLOW_REGISTRY_URI") or store.uri).startswith(_NEED_A_NAME):
        return list(every(client.search_model_versions))

    def versions(model: Any) -> list[Any]:
        quote = '"' if "'" in model.name else "'"  # a filter has no escapes
        return list(every(partial(client.search_model_versions, max_results=_PAGE), f"name={quote}{model.name}{quote}"))

    with ThreadPoolExecutor(8) as askers:
        return [version for found in askers.map(versions, every(client.search_registered_models)) for version in found]


def registered_uses(storage: Location) -> Uses:
    """A model may be registered straight from a trial's folder. Raises an InputError if MLflow can't be asked."""
    sources: set[str] = set()
    for store in Store.all_of(storage):
        with store.answering():
            sources |= {version.source for version in registered_versions(store) if version.source}
    return Uses(paths=frozenset(sources))
