"""Serves MLflow's UI on a storage's database, on loopback."""

import os
import socket
import sys

from corpora.errors import InputError
from jobs.terminal import printable
from jobs.tracking.backend import TrackingBackend, every
from jobs.tracking.contents import opening_view
from jobs.tracking.experiments import follow_moves

_HOST = "127.0.0.1"


def serve(backend: TrackingBackend, port: int) -> None:
    """Prints a link for each experiment, then becomes the server, unless MLFLOW_TRACKING_URI names one already."""
    if backend.database and not backend.database.is_file():
        raise InputError(f"There is no MLflow database at {backend}. Run an experiment first, or set --storage.")
    if backend.needs_ui:
        _check_port_is_free(port)
    with backend.answering():
        client = backend.client()
        follow_moves(client, backend)
        experiments = list(every(client.search_experiments))
    for experiment in experiments:
        if experiment.name != "Default":
            link = backend.link(experiment.experiment_id, opening_view(experiment.tags), port)
            print(printable(f"{experiment.name}: {link}"), flush=True)
    if not backend.needs_ui:
        return
    print("Starting MLflow, which takes a few seconds. Ctrl-C stops it.", file=sys.stderr, flush=True)
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", backend.uri, "--no-serve-artifacts"]
    command += ["--host", _HOST, "--port", str(port), "--workers", "1", "--uvicorn-opts", "--log-level warning"]
    os.execve(sys.executable, command, {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})


def _check_port_is_free(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port} is taken, perhaps by an earlier `sentlab ui`. Choose one with --port."
        ) from error
