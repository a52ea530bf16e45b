"""Times a call, or a whole `sentlab` command."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_POLL_SECONDS = 0.05
_POLLS_BETWEEN_SURVEYS = 20  # listing the workers takes time from them


@dataclass(frozen=True)
class Cost:
    seconds: float  # from start to exit
    driver: float  # peak resident MB
    worker: float  # of the largest


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def timed_run(spec: Path | str, *overrides: str, environment: Mapping[str, str] | None = None) -> Cost:
    return timed_command("run", str(spec), *overrides, environment=environment)


def timed_command(*arguments: str, environment: Mapping[str, str] | None = None) -> Cost:
    command = [sys.executable, "-m", "jobs", *arguments]
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        driver = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT, env={**os.environ, **(environment or {})})
        own = worker = polls = 0
        while driver.poll() is None:
            polls += 1
            with suppress(psutil.NoSuchProcess):
                own = max(own, driver.memory_info().rss)
                if polls % _POLLS_BETWEEN_SURVEYS == 0:
                    worker = max([worker, *(child.memory_info().rss for child in driver.children(recursive=True))])
            time.sleep(_POLL_SECONDS)
        cost = Cost(time.perf_counter() - started, own / 1e6, worker / 1e6)
        if driver.returncode:
            log.seek(0)
            sys.exit(log.read())
    return cost
