"""Arrow's S3 client against a server on loopback that copies slowly, and replaces files between two requests."""

import hashlib
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from jobs.store.location import Damaged, Location


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    @property
    def key(self):
        return unquote(urlsplit(self.path).path).strip("/")

    def answer(self, status, content=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def do_HEAD(self):
        self.answer(200, self.server.objects[self.key]) if self.key in self.server.objects else self.answer(404)

    def do_GET(self):
        if self.server.replacements:
            self.server.objects[self.key] = self.server.replacements.pop(0)
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        content = self.server.objects[self.key][first : last + 1]
        self.answer(206 if content else 416, content)

    def do_POST(self):
        self.body()
        step = "Initiate" if "uploads" in self.path else "Complete"
        self.answer(200, f"<{step}MultipartUploadResult><UploadId>1</UploadId></{step}MultipartUploadResult>".encode())

    def do_PUT(self):
        content = self.body()
        if source := self.headers["x-amz-copy-source"]:
            self.server.copies += 1
            time.sleep(self.server.copy_seconds)
            content = self.server.objects[unquote(source).strip("/")]
        self.server.objects[self.key] = content
        self.answer(200, b"<CopyObjectResult></CopyObjectResult>" if source else b"")

    def do_DELETE(self):
        self.server.objects.pop(self.key, None)
        self.answer(204)

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        content = b""
        while size := int(self.rfile.readline(), 16):
            content += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return content

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.objects, server.replacements, server.copy_seconds, server.copies = {}, [], 0, 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "testing")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
        monkeypatch.setenv("AWS_REGION", "us-east-1")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
        yield server
        server.shutdown()


@pytest.fixture
def file():
    return Location(f"s3://{uuid.uuid4().hex}/file")  # a bucket's client is made once


def test_a_file_is_replaced_by_a_client_that_waits_minutes_for_the_copy(server, file, monkeypatch):
    """Sitting out Arrow's own patience would take this test many seconds."""
    from pyarrow import fs

    patience = []

    class Watched(fs.S3FileSystem):
        def move(self, source, target):
            patience.append(self.__reduce__()[1][0]["request_timeout"])
            super().move(source, target)

    monkeypatch.setattr(fs, "S3FileSystem", Watched)
    server.objects[file.path] = b"old"
    file.write_bytes(b"new")
    assert server.objects[file.path] == b"new" and server.copies == 1 and patience[0] >= 600


def test_a_record_that_is_replaced_while_it_is_read_is_not_called_damaged(server, file):
    server.objects[file.path] = b'{"format": 1}'
    server.replacements = [b'{"format": 1, "step": 10}', b'{"format": 1, "step": 200}']
    assert file.read_json(1)["step"] == 200
    server.objects[file.path] = b'{"form'
    with pytest.raises(Damaged):
        file.read_json(1)


def test_a_download_never_mixes_two_versions_of_one_size(server, file, monkeypatch):
    monkeypatch.setattr("jobs.store.location._COPIED_AT_ONCE", 4)
    server.objects[file.path], server.replacements = b"11111111", [b"11111111", b"22222222"]
    with file.reading() as path:
        assert path.read_bytes() == b"22222222"


def test_a_file_that_never_holds_still_is_a_fault_of_the_storage(server, file):
    server.objects[file.path], server.replacements = b"{", [b"{" * size for size in range(2, 50)]
    with pytest.raises(OSError, match="was replaced during each"):
        file.read_json(1)
