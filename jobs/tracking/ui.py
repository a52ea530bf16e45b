"""Serves MLflow's UI on a storage's database, on loopback."""

import os
import socket
import sys

from corpora.errors import InputError
from jobs import terminal as printable
from jobs.tracking.experiments import follow_moves
from jobs.tracking.pages import every
from jobs.tracking.store import Store
from jobs.tracking.views import opening_view

_HOST = "127.0.0.1"


def serve(store: Store, port: int) -> None:
    """Prints a link for each experiment, then becomes the server, unless MLFLOW_TRACKING_URI names one already."""
    if store.database and not store.database.is_file():
        raise InputError(f"There is no MLflow database at {store}. Run an experiment first, or set --storage.")
    if store.needs_ui:
        _check_port_is_free(port)
    with store.answering():
        client = store.client()
        follow_moves(client, store)
        experiments = list(every(client.search_experiments))
    for experiment in experiments:
        if experiment.name != "Default":
            link = store.link(experiment.experiment_id, opening_view(experiment.tags), port)
            print(printable(f"{experiment.name}: {link}"), flush=True)
    if not store.needs_ui:
        return
    print("Starting MLflow, which takes a few seconds. Ctrl-C stops it.", file=sys.stderr, flush=True)
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", store.uri, "--no-serve-artifacts"]
    command += ["--host", _HOST, "--port", str(port), "--workers", "1", "--uvicorn-opts", "--log-level warning"]
    os.execve(sys.executable, command, {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})


def _check_port_is_free(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port} is taken, perhaps by an earlier `sentlab ui`. Choose one with --port."
        ) from error
