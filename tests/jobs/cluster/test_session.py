import subprocess
import sys
from pathlib import Path

import pytest

from corpora.errors import SentlabError
from jobs.cluster import session
from tests.jobs.lab import PATIENCE, ROOT

ONE_TASK = """
from jobs.cluster.session import ray_session
with ray_session(1):
    import ray
    python = ray.get(ray.remote(lambda: __import__("sys").executable).remote(), timeout=120)
print(python)
"""


def test_workers_start_from_an_environment_with_a_space_in_its_path(tmp_path):
    installed = Path(sys.executable).parents[1]
    (tmp_path / "my env").symlink_to(installed)
    python = tmp_path / "my env" / Path(sys.executable).relative_to(installed)
    answer = subprocess.check_output([python, "-c", ONE_TASK], cwd=ROOT, text=True, timeout=PATIENCE)
    assert answer.strip() == str(python)


def test_a_start_that_times_out_is_cleared_away_and_tried_again_up_to_a_limit(monkeypatch, tmp_path):
    started, in_time = [], iter([False, True, False, False, False])

    def start(*_):
        started.append(subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE))
        if not next(in_time):
            raise Exception("The current node timed out during startup.")

    monkeypatch.setattr(session, "_start_private", start)
    running = {process.pid for process in session._start_patiently(tmp_path, 1, 0)}
    with pytest.raises(SentlabError, match="3 times"):
        session._start_patiently(tmp_path, 1, 0)
    assert started[1].pid in running
    for process in started:
        process.communicate(b"\n")
    assert [process.returncode for process in started] == [-9, 0, -9, -9, -9]
