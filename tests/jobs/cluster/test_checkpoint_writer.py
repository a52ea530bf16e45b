import errno
from threading import Event
from types import SimpleNamespace

import pytest

from jobs.cluster.job import CheckpointWriter
from jobs.store.location import Location


def test_training_goes_on_during_a_write_and_the_last_one_is_waited_for(tmp_path):
    file, go, written = tmp_path / "checkpoint", Event(), []
    with CheckpointWriter(Location(str(file)), lambda: written.append(file.read_text())) as writer:
        writer.save(SimpleNamespace(write=lambda path: go.wait(60) and path.write_text("first")))
        writer.poll()
        assert not file.exists() and not written
        go.set()
        writer.save(SimpleNamespace(write=lambda path: path.write_text("second")))
    assert written == ["first", "second"]


def test_a_failed_write_is_raised_and_leaves_the_last_checkpoint(tmp_path):
    def fill_the_disk(path):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    file = tmp_path / "checkpoint"
    with pytest.raises(OSError, match="No space"), CheckpointWriter(Location(str(file)), lambda: None) as writer:
        writer.save(SimpleNamespace(write=lambda path: path.write_text("first")))
        writer.save(SimpleNamespace(write=fill_the_disk))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]
