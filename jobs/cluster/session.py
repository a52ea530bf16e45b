"""Joins the user's Ray cluster, or starts a private Ray that stays on this machine and within its limits.

Ray reads several settings when it is imported, so modules that import it are imported inside a session.
"""

import json
import logging
import math
import os
import secrets
import shlex
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any, Self

import psutil

from corpora.errors import InputError, SentlabError
from jobs import packages as packages
from jobs.cluster.gpus import agree_on_visible_gpus
from jobs.cluster.nodes import check_nodes_gpus
from jobs.cluster.resources import Capacity, cluster_capacity, machine_capacity
from jobs.cluster.watchdog import watch
from jobs.spec.schema import Resources

# A socket's path holds 103 bytes on macOS and 107 on Linux, and Ray adds up to 64 to its folder's.
_LONGEST_FOLDER = 39
_OBJECT_STORE_SHARE = 0.3  # of the memory, as Ray takes by default
_SMALLEST_LIMIT = 200 * 10**6  # Ray refuses an object store under 75 MiB

JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"  # by which `ray job submit` gives a driver its runtime environment
_SETUP_HOOK = "worker_process_setup_hook"
_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0", "RAY_AIR_NEW_OUTPUT": "0"}
_TOKEN = secrets.token_hex(32)  # one for the process, as Ray keeps the first that it reads
_STARTS = 3


@contextmanager
def short_ray_folder() -> Iterator[str | None]:
    """Yields a link to Ray's folder if that path is too long, so that logs still go where the user said."""
    base = os.environ.get("RAY_TMPDIR") or (os.environ.get("TMPDIR") if sys.platform == "linux" else None)
    if not base or len(os.fsencode(folder := Path(base, "ray").absolute())) <= _LONGEST_FOLDER:
        yield None
        return
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="sentlab-", dir="/tmp") as short:
        Path(short, "ray").symlink_to(folder)
        yield str(Path(short, "ray"))


def check_file_size_limit() -> None:
    if (limit := _file_size_limit()) < _SMALLEST_LIMIT:
        raise SentlabError(
            f"Files may be {limit:,} bytes at most here, and Ray needs a limit of {_SMALLEST_LIMIT:,} or more. "
            "Raise it with `ulimit -f`."
        )


def object_store_bytes() -> int | None:
    """Returns None for Ray's default.

    Its object store is one file, and it dies without a word if that is over the limit.
    """
    check_file_size_limit()
    half = _file_size_limit() / 2
    return int(half) if half < _OBJECT_STORE_SHARE * psutil.virtual_memory().total else None


def _file_size_limit() -> float:
    if sys.platform == "win32":
        return math.inf
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    return math.inf if limit == resource.RLIM_INFINITY else limit


def cluster_address() -> str | None:
    """Returns the cluster to join. `ray job submit` sets RAY_ADDRESS for its drivers."""
    address = os.environ.get("RAY_ADDRESS")
    return address if address and address != "local" else None


def private_environment(home: Path) -> dict[str, str]:
    """Returns the variables under which a Ray head listens on loopback only and contacts nothing.

    Prepares `home` for it.
    """
    # Every head probes the clouds' metadata addresses at start, unless this file is in its home folder.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        **_QUIET,
        "HOME": str(home),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # selects loopback, on Linux too
    }


@contextmanager
def ray_session(cpus: int | None = None, gpus: int = 0) -> Iterator[None]:
    """Connects this process to Ray for the block. `cpus` and `gpus` size a private Ray; a cluster has its own."""
    address = cluster_address()
    agree_on_visible_gpus()
    with ExitStack() as session:
        # Ray prints its own notices, such as a worker's death, to stdout, where the results go.
        session.enter_context(redirect_stdout(sys.stderr))
        if address:
            with _stoppable():
                _join(address)
        else:
            home = session.enter_context(tempfile.TemporaryDirectory(prefix="sentlab-ray-"))
            folder = session.enter_context(short_ray_folder())
            with _stoppable():
                session.enter_context(watch(_start_patiently(Path(home), cpus, gpus, folder)))
        import ray

        session.callback(ray.shutdown)
        yield


@contextmanager
def _stoppable() -> Iterator[None]:
    """ray.init puts in handlers of its own for SIGTERM, which exit with 15 or 1. Here it ends a run as Ctrl-C does."""
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        yield
    except SystemExit as stop:
        raise KeyboardInterrupt from stop
    finally:
        signal.signal(signal.SIGTERM, on_terminate)


def _join(address: str) -> None:
    os.environ.update(_QUIET)
    import ray

    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False, runtime_env=_against_clashes())
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"Cannot join the Ray cluster at RAY_ADDRESS={address}: {error}") from error


def _against_clashes() -> dict[str, Any]:
    """Ray puts the working folder first on its workers' path. Returns what their runtime environment then needs."""
    if not (clashing := packages.clashes([str(Path.cwd()), *sys.path])):
        return {}
    from ray import cloudpickle

    if _SETUP_HOOK in json.loads(os.environ.get(JOB_CONFIG, "{}")).get("runtime_env", {}):
        raise InputError(
            f"{clashing[0]} would hide a package of sentlab's from the workers. "
            f"Rename it, or take {_SETUP_HOOK} out of the job's runtime environment, as Ray allows only one."
        )
    cloudpickle.register_pickle_by_value(packages)
    return {_SETUP_HOOK: packages.put_ours_first}


def _start_patiently(home: Path, cpus: int | None, gpus: int, folder: str | None = None) -> set[psutil.Process]:
    """Returns Ray's processes.

    Ray gives its agent 15 seconds to come up. That is too few on a busy machine where Python has yet to compile the
    agent's modules, as after an install by uv. The next start finds them compiled.
    """
    others = _children()
    for left in reversed(range(_STARTS)):
        try:
            _start_private(home, cpus, gpus, folder)
            return _children() - others
        except BaseException as error:  # for a timeout, Ray raises a bare Exception
            for process in _children() - others:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            if "timed out during startup" not in str(error):
                raise
        if left:
            print("Ray timed out while starting; trying again", file=sys.stderr)
    raise SentlabError(
        f"Ray timed out while starting, {_STARTS} times. Run this again when the machine is less busy. "
        "After an install by uv, it helps to add --compile-bytecode there, or to unset PYTHONDONTWRITEBYTECODE."
    )


def _children() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))


def _start_private(home: Path, cpus: int | None, gpus: int, folder: str | None) -> None:
    store_bytes = object_store_bytes()
    real_home = str(Path.home())
    workers: dict[str, Any] = {"env_vars": {"HOME": real_home}}  # they need the user's model cache and credentials
    if (python := shlex.quote(sys.executable)) != sys.executable and sys.platform != "win32":
        workers["py_executable"] = python  # Ray hands this path to bash as it is, and waits for ever if that fails
    os.environ.update(private_environment(home))
    try:
        import ray
        from ray._private import ray_constants

        assert not ray_constants.ENABLE_RAY_CLUSTER, "ray was imported before its loopback setting was made"
        ray.init(
            address="local",
            num_cpus=cpus,
            num_gpus=gpus,
            object_store_memory=store_bytes,
            _temp_dir=folder,
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            runtime_env=workers | _against_clashes(),
        )
    finally:
        os.environ["HOME"] = real_home


class Runtime(ExitStack):
    """Entering it finds the capacity, for which a cluster is joined at once. Closing it lets go of Ray."""

    capacity: Capacity

    def __init__(self, request: Resources) -> None:
        super().__init__()
        self.is_cluster = cluster_address() is not None
        self._request = request

    def __enter__(self) -> Self:
        with ExitStack() as joined:
            if self.is_cluster:
                joined.enter_context(ray_session())
            self.capacity = cluster_capacity(self._request) if self.is_cluster else machine_capacity(self._request)
            self.push(joined.pop_all())
        return self

    def check_gpus(self) -> float:
        """Checks a cluster's GPUs, as a machine's were on entering. Returns the smallest one's memory."""
        gpus = self.capacity.machine_gpus
        if self.is_cluster and self._request.may_use_cuda and any(nodes.gpu for nodes in self.capacity.nodes):
            gpus = tuple(check_nodes_gpus())
        return min((gpu.memory for gpu in gpus if gpu.memory and not gpu.fault), default=math.inf)

    def start(self) -> None:
        """Call once, before anything imports Ray."""
        if not self.is_cluster:
            (machine,) = self.capacity.nodes
            self.enter_context(ray_session(int(machine.cpu), int(machine.gpu)))
