"""What MLflow, the hub or the disk refuses is reported as what it is, and no name steers the terminal."""

import errno
import json
import sqlite3
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from corpora.errors import InputError
from corpora.pretrained import Pretrained
from jobs.cluster.shared_models import SharedModel
from jobs.store.location import Location
from jobs.terminal import Display, print_lines
from jobs.tracking.backend import TrackingBackend


@pytest.fixture
def refusing():
    """Starts a server on loopback that gives every request one answer, and returns its address."""
    servers = []

    def start(status, text):
        class Handler(BaseHTTPRequestHandler):
            def refuse(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                self.send_response(status)
                self.end_headers()
                self.wfile.write(text.encode())

            do_GET = do_POST = refuse

        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,)).start()
        return f"127.0.0.1:{servers[-1].server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def complaint(uri, tmp_path):
    backend = TrackingBackend(uri, Location(str(tmp_path)))
    with pytest.raises(InputError) as refusal, backend.answering():
        backend.client().search_experiments()
    assert "does not answer" not in str(refusal.value)
    return str(refusal.value)


def test_a_server_that_refuses_says_what_it_wants(refusing, tmp_path):
    address = refusing(403, "Invalid Host header - possible DNS rebinding attack detected")
    assert f"--allowed-hosts '{address}," in complaint(f"http://{address}", tmp_path)
    message = complaint(f"http://me:secret@{refusing(401, 'Who is it?')}", tmp_path)
    assert "MLFLOW_TRACKING_PASSWORD" in message and "secret" not in message


def test_a_folder_or_a_damaged_database_is_called_so(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "is a folder" in complaint("./mlruns", tmp_path)
    (tmp_path / "mlflow.db").write_bytes(b"x" * 4096)
    monkeypatch.setattr("mlflow.store.db.utils.MAX_RETRY_COUNT", 1)
    assert f"Delete {tmp_path / 'mlflow.db'}" in complaint("sqlite:///mlflow.db", tmp_path)


@pytest.mark.usefixtures("blank_report")
def test_mlflow_stays_inside_a_storage_of_any_name_and_an_old_schema_keeps_its_advice(stored, command_line, tmp_path):
    lab = stored("format-1")
    storage = lab.storage.rename(lab.folder / "what? 100%20 #1")
    before = set(lab.folder.iterdir())
    status, _, notes = command_line("report", "tiny", "--storage", storage)
    assert status == 0 and "is in MLflow as models:/" in notes
    assert set(lab.folder.iterdir()) == before
    assert list(storage.glob("mlflow-artifacts/tiny/*/artifacts/report.html"))

    old = sqlite3.connect((storage / "mlflow.db").rename(tmp_path / "old.db"))
    old.execute("update alembic_version set version_num = '4465047574b1'")
    old.commit(), old.close()
    assert "mlflow db upgrade <database_uri>" in complaint(f"sqlite:///{tmp_path / 'old.db'}", tmp_path)


def test_artifacts_of_a_database_server_go_to_the_storage():
    uri = "postgresql+psycopg://me@127.0.0.1/mlflow"
    assert (
        TrackingBackend(uri, Location("s3://bucket/runs")).artifact_location("a")
        == "s3://bucket/runs/mlflow-artifacts/a"
    )
    assert TrackingBackend(uri, Location("/my runs")).artifact_location("a") == "file:///my%20runs/mlflow-artifacts/a"
    assert TrackingBackend("http://127.0.0.1:5000", Location("/runs")).artifact_location("a") is None


def test_a_database_in_a_submitted_jobs_temporary_folder_is_refused(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:////tmp/ray/_ray_pkg_1f/mlflow.db")
    with pytest.raises(InputError, match="Ray's temporary copy"):
        TrackingBackend.of(Location("/runs"))


def test_databricks_gets_a_path_for_the_experiment(monkeypatch):
    backend = TrackingBackend("databricks://profile", Location("/runs"))
    with pytest.raises(InputError, match="Set SENTLAB_MLFLOW_FOLDER"):
        backend.experiment_name("nips")
    monkeypatch.setenv("SENTLAB_MLFLOW_FOLDER", "/Users/me/")
    assert backend.experiment_name("nips") == "/Users/me/nips"


def test_a_node_that_cannot_get_a_hub_model_says_where_the_token_belongs():
    shared = SharedModel(Pretrained("me/private", "0" * 40, folder=False), None, on_a_cluster=True)
    with pytest.raises(InputError, match=r"can't get me/private.*HF_TOKEN or `hf auth login` on every node"):
        shared.local().__enter__()


def test_a_full_disk_at_a_new_storage_is_no_mistake_of_the_user(stored, command_line, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    stored("format-1")
    monkeypatch.setattr(Location, "write_bytes", fail)
    status, _, message = command_line("run", "ordering.yaml", "storage=new")
    assert status == 1 and "The disk is full" in message


def test_control_characters_are_spelled_out(command_line, capsys, tmp_path):
    name = "a\x1b[2J\x9b\r\u202eb"
    spelled = r"a\u001b[2J\u009b\u000d\u202eb"
    with Display() as display:
        display.note(name)
        display.result(name)
    assert capsys.readouterr() == (f"{spelled}\n", f"{spelled}\n\n")
    print_lines([{"id": name}])
    line = capsys.readouterr().out
    assert line[:-1].isprintable() and json.loads(line) == {"id": name}
    assert spelled in command_line("report", name, "--storage", tmp_path)[2]
    for arguments in ((f"--{name}",), ("report", "a", f"--{name}"), ("ui", name), ("ui", "--port", name)):
        status, _, message = command_line(*arguments)
        assert status == 2 and not {"\x1b", "\x9b", "\r"} & set(message)
