"""The program of the child process: it makes the call that is in a folder, and leaves the outcome there."""

import os
import pickle
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

from corpora.errors import InputError, SentlabError, first_line
from jobs.entry import explaining_os_errors, prepare_driver

CALL = "call.pickle"
OUTCOME = "outcome.pickle"  # what the call returned, or the error to raise
_INTERRUPTED = 130


def _stop_with_the_caller() -> None:
    """The caller writes nothing, so the input ends only when the caller does, as when a notebook's kernel restarts."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _outcome(folder: Path) -> Any:
    try:
        with explaining_os_errors():
            return pickle.loads((folder / CALL).read_bytes())()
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
        (folder / OUTCOME).write_bytes(pickle.dumps(_outcome(folder)))
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)


if __name__ == "__main__":
    _main()
