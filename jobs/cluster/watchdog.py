"""Ends a private Ray's processes with their driver, however that ends.

After a SIGKILL most of them follow by themselves, but Ray's two agents spend a minute trying to report the death.
"""

import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress

import psutil


def watch(processes: Iterable[psutil.Process]) -> subprocess.Popen[bytes]:
    """Starts the watchdog. It acts when its input closes: at the end of a `with` block, or when this process dies."""
    command = [sys.executable, __file__, *(str(process.pid) for process in processes)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)  # out of Ctrl-C's reach


def _main() -> None:
    processes = []  # psutil notes each one's start time, and so never signals another that has taken its id
    for pid in sys.argv[1:]:
        with suppress(psutil.NoSuchProcess):
            processes.append(psutil.Process(int(pid)))
    sys.stdin.read()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


if __name__ == "__main__":
    _main()
