"""A model hub on this machine, with a cache of its own."""

import hashlib
import json
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit

from tests.loopback import serving


class MockHub:
    def __init__(self):
        self.commits, self.asked = {}, []

    def add(self, repository, files, revision="main"):
        """`files` is a folder, or the content of each by name. Returns the commit."""
        if not isinstance(files, dict):
            files = {own.relative_to(files).as_posix(): own.read_bytes() for own in files.rglob("*") if own.is_file()}
        commit = hashlib.sha1(f"{repository}@{revision}".encode()).hexdigest()
        self.commits.setdefault(repository, {}).update({revision: (commit, files), commit: (commit, files)})
        return commit

    def answer(self, address):
        self.asked.append(path := urlsplit(address).path)
        owner, name, action, revision, *file = map(unquote, path.removeprefix("/api/models")[1:].split("/"))
        if f"{owner}/{name}" not in self.commits:
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        if revision not in (commits := self.commits[f"{owner}/{name}"]):
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        commit, files = commits[revision]
        hashes = {own: hashlib.sha1(content).hexdigest() for own, content in files.items()}
        if action == "tree":
            listing = [{"type": "file", "path": own, "size": len(files[own]), "oid": hashes[own]} for own in files]
            return 200, {}, json.dumps(listing).encode()
        if (wanted := "/".join(file)) not in files:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b""
        return 200, {"X-Repo-Commit": commit, "ETag": hashes[wanted]}, files[wanted]


@contextmanager
def mock_hub(cache, monkeypatch):
    from huggingface_hub import constants

    hub = MockHub()
    with serving(hub.answer) as address:
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {"ENDPOINT": address, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(cache)}
        for name, value in {**settings, "HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_TELEMETRY": True}.items():
            monkeypatch.setattr(constants, name, value)
        yield hub
