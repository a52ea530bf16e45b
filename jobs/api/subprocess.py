"""Makes a call in a child process.

A driver sets variables and signal handlers, and a private Ray needs settings from before `ray` is imported. None of
that can be had in a process that is the user's.
"""

import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, TextIO, TypeVar

from corpora.errors import InputError, SentlabError, first_line
from jobs.cluster.session import JOB_CONFIG
from jobs.packages import ROOT, clashes
from jobs.startup import explaining_os_errors, prepare_driver

_POLL_SECONDS = 0.1
_CALL = "call.pickle"
_OUTCOME = "outcome.pickle"  # what the call returned, or the error to raise
_INTERRUPTED = 130

Value = TypeVar("Value")


class _Relay:
    """Passes the lines of a growing file on to one of the caller's streams."""

    def __init__(self, file: BinaryIO, stream: TextIO) -> None:
        self._file, self._stream = file, stream
        self._unfinished = b""

    def pass_on(self, *, is_last: bool = False) -> None:
        *lines, self._unfinished = (self._unfinished + self._file.read()).split(b"\n")
        if is_last and self._unfinished:
            lines.append(self._unfinished)
        encoding = getattr(self._stream, "encoding", None) or "utf-8"
        for line in lines:
            text = line.decode(errors="replace").encode(encoding, "backslashreplace").decode(encoding)
            print(text, file=self._stream, flush=True)


def call_in_subprocess(call: Callable[[], Value]) -> Value:
    """Returns the call's value. Both must pickle. What it prints reaches the caller's streams, in its thread."""
    environment = {**os.environ, **_joining_variables(), "PYTHONPATH": _python_path()}
    with tempfile.TemporaryDirectory(prefix="sentlab-") as scratch:
        folder = Path(scratch)
        (folder / _CALL).write_bytes(pickle.dumps(call))
        status = _run_child(folder, environment)
        if not (folder / _OUTCOME).exists():
            how = f"was ended by signal {-status}" if status < 0 else f"ended with status {status}"
            raise SentlabError(f"sentlab's process {how} before it was done. Finished trials are kept: call again.")
        outcome = pickle.loads((folder / _OUTCOME).read_bytes())
    if isinstance(outcome, SentlabError):
        raise outcome
    return outcome


def _python_path() -> str:
    """Returns the caller's path, on which its own `module:name` may lie."""
    folders = [str(Path(entry).absolute()) for entry in sys.path]
    if ROOT not in folders or clashes(folders):  # the caller has changed its folder or its path since the import
        folders.insert(0, ROOT)
    return os.pathsep.join(dict.fromkeys(folders))


def _run_child(folder: Path, environment: dict[str, str]) -> int:
    """Returns its exit status. Its output goes to files, as a pipe would stay open while any of Ray's processes do."""
    out, err = folder / "stdout", folder / "stderr"
    with (
        out.open("ab") as to_out,
        err.open("ab") as to_err,
        out.open("rb") as from_out,
        err.open("rb") as from_err,
        subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", __name__, str(folder)],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=to_out,
            stderr=to_err,
            start_new_session=True,  # Ctrl-C then reaches it once, through us, and Ray's processes not at all
        ) as process,
    ):
        relays = [_Relay(from_err, sys.stderr), _Relay(from_out, sys.stdout)]
        try:
            _follow(process, relays)
        except BaseException:
            process.terminate()  # it stops its trials, and reports what it has
            _follow(process, relays)
            raise
        finally:
            process.kill()  # it is still there only after a second interruption
            process.wait()
    return process.returncode


def _follow(process: subprocess.Popen[bytes], relays: Sequence[_Relay]) -> None:
    has_ended = False
    while not has_ended:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_SECONDS)
            has_ended = True
        for relay in relays:
            relay.pass_on(is_last=has_ended)


def _joining_variables() -> dict[str, str]:
    """Returns the variables under which a child joins the caller's Ray. It finds the token where the caller did."""
    ray = sys.modules.get("ray")
    if ray is None or not ray.is_initialized():
        return {}
    if ray.util.client.ray.is_connected():
        raise InputError(
            "This process reaches Ray through ray://, over which sentlab can't work. "
            "Call ray.shutdown() first, or send the script to the cluster with `ray job submit`."
        )
    context = ray.get_runtime_context()
    variables = {"RAY_ADDRESS": context.gcs_address}
    if context.runtime_env:  # the workers may get sentlab itself from it
        variables[JOB_CONFIG] = json.dumps({"runtime_env": dict(context.runtime_env)})
    return variables


def _stop_with_the_caller() -> None:
    """Stops this process when its input ends, which is when the caller does, as when a notebook's kernel restarts."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _outcome(folder: Path) -> Any:
    try:
        with explaining_os_errors():
            return pickle.loads((folder / _CALL).read_bytes())()
    except InputError as error:
        return InputError(str(error))
    except SentlabError as error:
        return SentlabError(str(error))
    except Exception as error:
        traceback.print_exc()
        return SentlabError(f"{type(error).__name__}: {first_line(error)} (The traceback is on standard error.)")


def _main() -> None:
    folder = Path(sys.argv[1])
    prepare_driver()
    sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    threading.Thread(target=_stop_with_the_caller, daemon=True).start()
    try:
        (folder / _OUTCOME).write_bytes(pickle.dumps(_outcome(folder)))
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)


if __name__ == "__main__":
    _main()
