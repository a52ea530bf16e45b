import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from corpora.errors import SentlabError
from jobs.cluster import session
from tests.jobs.lab import PATIENCE, ROOT

ONE_TASK = """
import resource, sys
from corpora.errors import InputError
from corpora.pretrained import Pretrained
from jobs.cluster.shared_models import check_nodes_get_model
from jobs.cluster.session import ray_session
resource.setrlimit(resource.RLIMIT_FSIZE, (300 * 10**6,) * 2)
with ray_session(1):
    import ray
    python = ray.get(ray.remote(lambda: sys.executable).remote(), timeout=120)
    try:
        check_nodes_get_model(Pretrained("me/private", "0" * 40, folder=False))
    except InputError as refusal:
        assert "can't get me/private" in str(refusal)
    else:
        sys.exit("the node was not asked for the model")
print(python)
"""


@pytest.mark.ray
def test_workers_start_with_a_space_in_pythons_path_a_long_tmpdir_and_a_file_size_limit(tmp_path):
    """One start serves for these, and for a node that is asked for a model that it can't get."""
    installed = Path(sys.executable).parents[1]
    (tmp_path / "my env").symlink_to(installed)
    python = tmp_path / "my env" / Path(sys.executable).relative_to(installed)
    (scratch := tmp_path / ("long" * 30)).mkdir()
    environment = {**os.environ, "TMPDIR": str(scratch)}
    del environment["RAY_TMPDIR"]  # Ray would prefer it
    answer = subprocess.check_output([python, "-c", ONE_TASK], cwd=ROOT, env=environment, text=True, timeout=PATIENCE)
    assert answer.strip() == str(python)


def test_a_file_size_limit_that_ray_cannot_live_with_is_named(monkeypatch):
    monkeypatch.setattr("resource.getrlimit", lambda _: (10**6, 10**6))
    with pytest.raises(SentlabError, match=r"1,000,000 bytes at most.*ulimit -f"), session.ray_session(1):
        pass


def test_sigterm_during_rays_start_ends_the_run_as_ctrl_c_does(monkeypatch):
    started, handler = [], signal.getsignal(signal.SIGTERM)

    def start(*_):
        started.append(subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE))
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(number))  # as ray.init does
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(session, "_start_private", start)
    with pytest.raises(KeyboardInterrupt), session.ray_session(1):
        pass
    started[0].communicate(b"\n")
    assert (started[0].returncode, signal.getsignal(signal.SIGTERM)) == (-9, handler)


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
