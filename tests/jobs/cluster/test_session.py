import subprocess
import sys

import pytest

from corpora.errors import SentlabError
from jobs.cluster import session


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
