"""Serves MLflow's UI on a storage's database, on loopback."""

import os
import socket
import sys
from pathlib import Path

from corpora.errors import InputError
from jobs.terminal import printable
from jobs.tracking.backend import TrackingBackend, every
from jobs.tracking.contents import opening_view
from jobs.tracking.experiments import follow_moves

_HOST = "127.0.0.1"

# MLflow copies a view's filter and order into the address, and ignores the view at an address that has them. So a
# reload or Back would lose the view's columns. And on a first visit, its assistant would take a quarter of the window.
_SCRIPT = """<script>
function reopenView() {
  const [path, query] = location.hash.split("?"), given = new URLSearchParams(query);
  if (!given.get("viewStateShareKey")?.startsWith("sentlab")) return;
  const kept = [...given].filter(([name]) => ["workflowType", "viewStateShareKey", "compareRunsMode"].includes(name));
  history.replaceState(history.state, "", `${path}?${new URLSearchParams(kept)}`);
}
reopenView();
addEventListener("popstate", reopenView);
localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");
</script>"""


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
    _run_server(backend, port)


def _run_server(backend: TrackingBackend, port: int) -> None:
    """Does what `mlflow server` does, which has no option that adds a script to its page."""
    import uvicorn  # first, as MLflow takes it for the sign to guard its app against other sites
    from mlflow import server

    os.environ[server.BACKEND_STORE_URI_ENV_VAR] = backend.uri
    os.environ[server.ARTIFACT_ROOT_ENV_VAR] = str(Path("mlruns").absolute())  # MLflow's default
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    page = Path(server.app.static_folder, "index.html").read_text(encoding="utf-8")
    server.app.view_functions["serve"] = lambda: page.replace("</head>", f"{_SCRIPT}</head>")
    uvicorn.run("mlflow.server.fastapi_app:app", host=_HOST, port=port, log_level="warning")


def _check_port_is_free(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port} is taken, perhaps by an earlier `sentlab ui`. Choose one with --port."
        ) from error
