import hashlib
import os
from pathlib import Path

import pytest

from corpora.public import PUBLIC, PublicData
from tests.loopback import serving

CONTENT = b"We met. <eos> We ate.\n" * 5000


@pytest.fixture
def fetch(command_line, tmp_path, monkeypatch):
    """Fetches a set of two files, of which the server gives the second as told. Returns also what is then there."""
    files = {"train.lower": None, "test.lower": hashlib.sha256(CONTENT).hexdigest()}
    monkeypatch.setitem(PUBLIC, "nips", PublicData("By someone.", "For research.", "me/mine/abc", files))

    def fetch(second=(200, {}, CONTENT)):
        answers = {"/me/mine/abc/train.lower": (200, {}, b"other"), "/me/mine/abc/test.lower": second}
        with serving(answers.__getitem__) as address:
            outcome = command_line("fetch", "nips", "--to", tmp_path / "my data", "--mirror", address)
        return *outcome, {file.name: file.read_bytes() for file in (tmp_path / "my data" / "nips").iterdir()}

    return fetch


def test_files_arrive_with_their_terms_and_are_not_fetched_twice(fetch):
    status, out, notes, files = fetch()
    assert (status, files) == (0, {"train.lower": b"other", "test.lower": CONTENT})
    assert [Path(line).name for line in out.splitlines()] == ["train.lower", "test.lower"]
    assert "For research." in notes and "train.lower: not verified" in notes and "checksum verified" in notes
    assert fetch((500, {}, b""))[0] == 0


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((200, {"Content-Length": len(CONTENT)}, CONTENT[:70_000]), "broke off after 70,000"),
        ((200, {}, CONTENT.upper()), "SHA-256"),
        ((200, {"Content-Type": "text/html"}, b"Log in"), "web page"),
        ((404, {}, b""), "404"),
    ],
    ids=["cut", "changed", "a page", "gone"],
)
def test_a_broken_download_leaves_nothing_and_can_be_taken_up(fetch, answer, message):
    status, _, notes, files = fetch(answer)
    assert (status, list(files)) == (2, ["train.lower"]) and message in notes
    assert fetch()[3]["test.lower"] == CONTENT


def test_a_users_own_file_is_not_replaced(fetch, tmp_path):
    fetch()
    (tmp_path / "my data" / "nips" / "test.lower").write_text("mine")
    status, _, notes, files = fetch()
    assert (status, files["test.lower"]) == (2, b"mine") and "not the published file" in notes


def test_data_on_request_and_a_bundled_spec_without_its_data_say_what_to_do(sentlab_here, monkeypatch):
    monkeypatch.delenv("SENTLAB_DATA", raising=False)
    for arguments, advice in ((("fetch", "aan"), "on request"), (("run", "encoders"), "`sentlab fetch nips`")):
        status, _, notes = sentlab_here(*arguments)
        assert status == 2 and advice in notes


@pytest.mark.skipif("SENTLAB_DATA" not in os.environ, reason="SENTLAB_DATA does not name a folder of real data")
@pytest.mark.parametrize(("name", "count"), [("nips", 3), ("rocstories", 2), ("sind", 2), ("parmex", 3)])
def test_the_checksums_are_those_of_the_real_files(name, count):
    folder = Path(os.environ["SENTLAB_DATA"])
    pinned = {file: sha256 for file, sha256 in PUBLIC[name].files.items() if sha256}
    if not (folder / name).is_dir():
        pytest.skip(f"SENTLAB_DATA holds no {name}")
    assert len(pinned) == count
    assert {file: hashlib.sha256((folder / name / file).read_bytes()).hexdigest() for file in pinned} == pinned
