"""The checks of what a node has to reach: MLflow and the model hub."""

from corpora.errors import InputError, first_line
from jobs.store.location import Location
from jobs.terminal.findings import Finding
from jobs.tracking.store import Store

_HUB_SECONDS = 10
_PUBLIC_MODEL = "FacebookAI/roberta-base"


def check_mlflow(storage: Location, storage_serves: bool = True) -> Finding:
    """From the driver, which alone has to reach it."""
    try:
        store = Store.of(storage)
    except InputError as error:
        return Finding("mlflow", "failed", str(error))
    if store.is_in_storage and not storage_serves:
        return Finding("mlflow", "skipped", "its database would be in the storage")
    if store.is_in_storage and store.database and not store.database.exists():
        return Finding("mlflow", "ok", f"the first run will make {store.database}")
    problem = _mlflow_problem(store)
    return Finding("mlflow", "failed" if problem else "ok", problem or f"{store} answers")


def check_mlflow_from_a_node(store: Store | None) -> Finding:
    """`store` is None if the driver has none that works."""
    if store is None:
        return Finding("mlflow", "skipped", "the driver can't use it")
    if not store.is_server:
        return Finding("mlflow", "skipped", "it is no server, and only the driver writes to it")
    if problem := _mlflow_problem(store):
        return Finding("mlflow", "warning", f"{problem} That matters only for a driver on this node.")
    return Finding("mlflow", "ok", f"{store} answers")


def _mlflow_problem(store: Store) -> str | None:
    try:
        with store.answering():
            store.client().search_experiments(max_results=1)
    except (InputError, OSError) as error:
        return str(error)
    return None


def check_hub() -> Finding:
    """Never a failure: folders and cached models serve without it."""
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url

    if constants.HF_HUB_OFFLINE:
        return Finding("hub", "skipped", "HF_HUB_OFFLINE is set, so only folders and cached models serve")
    try:
        get_hf_file_metadata(hf_hub_url(_PUBLIC_MODEL, "config.json"), timeout=_HUB_SECONDS)
    except Exception as error:  # the hub passes on whatever its HTTP client raises
        detail = f"{constants.ENDPOINT} does not answer ({first_line(error)}). Only folders and cached models serve."
        return Finding("hub", "warning", detail)
    return Finding("hub", "ok", f"{constants.ENDPOINT} answers")
