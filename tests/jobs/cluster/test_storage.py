"""The same behaviour in a folder and in a bucket."""

import uuid

import pytest
from pyarrow.fs import FileSelector

from corpora import InputError
from jobs.store.location import Location


@pytest.fixture(params=["folder", "bucket", "bucket without folders"])
def place(request, tmp_path):
    if request.param == "folder":
        return Location.parse(str(tmp_path / "my runs"))
    request.getfixturevalue("s3" if request.param == "bucket" else "bare_bucket")
    return Location.parse(f"s3://bucket/my runs {uuid.uuid4().hex}/")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(place):
    (place / "file").write_bytes(b"old")
    with pytest.raises(ZeroDivisionError), (place / "file").writing() as path:
        path.write_bytes(b"half")
        assert [child.name for child in place.children()] == ["file"]
        raise ZeroDivisionError
    assert (place / "file").read_bytes() == b"old"
    assert len(place.filesystem.get_file_info(FileSelector(place.path))) == 1
    (place / "file").write_bytes(b"new")
    assert (place / "file").read_bytes() == b"new" and list(place.files()) == ["file"]


def test_a_folder_round_trips_and_can_be_removed(place):
    with (place / "model").filling() as folder:
        (folder / "inner").mkdir()
        (folder / "inner" / "weights").write_bytes(b"123")
    with (place / "model").reading() as folder:
        assert (folder / "inner" / "weights").read_bytes() == b"123"
    assert (place / "model").exists() and place.children() == [place / "model"]
    (place / "model").remove()
    (place / "model").remove()
    assert not (place / "model").exists() and (place / "model").children() == []


def test_a_record_of_a_later_format_or_a_damaged_one_is_refused(place):
    (place / "record").write_json({"value": 1}, 2)
    assert (place / "record").read_json(2)["value"] == 1
    with pytest.raises(InputError, match="Upgrade sentlab"):
        (place / "record").read_json(1)
    (place / "record").write_bytes(b'{"form')
    with pytest.raises(InputError, match="damaged"):
        (place / "record").read_json(1)
