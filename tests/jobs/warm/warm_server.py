"""Imports the slow libraries once, and forks a copy of itself for each command or Ray worker that a test starts.

A new Python takes about 15 seconds to import them, and a run starts up to a dozen such processes. A fork takes none.
The `warm_python` fixture starts this server, and `sitecustomize.py` sends it the work.

A fork gets the arguments, variables, folder and standard streams of the process that it works for, and imports our own
code afresh. But the libraries are there already and have read their variables, so a test of what a process imports, or
of what the libraries print, must do without `warm_python`.
"""

import atexit
import gc
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading
from contextlib import suppress
from importlib import import_module
from pathlib import Path

LIBRARIES = (
    "ray.data",
    "ray.tune",
    "torch",
    "transformers.models.bert.modeling_bert",
    "sentence_transformers",
    "sklearn.ensemble",
    "sklearn.neural_network",
    "mlflow.store.tracking.sqlalchemy_store",
    "matplotlib.backends.backend_pdf",
    "optuna",
)


def import_libraries():
    gc.disable()
    import ray

    ray._raylet.setproctitle("warm python")  # Ray can title a fork only if it did this before the variables changed
    for name in LIBRARIES:
        import_module(name)
    gc.freeze()  # or each fork's collections would copy all this memory
    gc.enable()


def accept(folder):
    """Returns a connection, in a new process for each one. The server itself ends when its input closes."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "socket"))
        listener.listen()
        print("ready", flush=True)
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            connection, _ = listener.accept()
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return connection
            connection.close()
    sys.exit()


def supervise(pid, connection, record):
    """Tells the stand-in how the fork ended, or kills the fork if the stand-in dies first."""

    def kill_with_the_stand_in():
        with suppress(OSError):
            connection.recv(1)
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    record.symlink_to(str(pid))  # for `descendants` in lab.py
    threading.Thread(target=kill_with_the_stand_in, daemon=True).start()
    with suppress(OSError):
        connection.sendall(b"%d\n" % pid)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    record.unlink(missing_ok=True)
    with suppress(OSError):
        connection.sendall(b"%d\n" % (status if status >= 0 else 128 - status))
    os._exit(0)


def run(request, streams):
    os.setsid()  # Ray kills a dead worker's whole process group
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["environment"])
    command = request["command"]
    if command[0] == "-m":
        sys.argv, sys.path[:] = command[1:], [request["cwd"], *request["path"]]
        runpy.run_module(command[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[:] = command, [str(Path(command[0]).parent), *request["path"]]
        runpy.run_path(command[0], run_name="__main__")


def leave(status):
    """Exits as Python does, but for taking all its modules apart, which would copy this fork's memory page by page."""
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def main(folder):
    import_libraries()
    with accept(folder) as connection:
        _, streams, _, _ = socket.recv_fds(connection, 1, 3)
        with connection.makefile() as lines:
            request = json.loads(lines.readline())
        if pid := os.fork():
            supervise(pid, connection, folder / str(request["stand_in"]))
    try:
        run(request, streams)
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            leave(stop.code or 0)
        raise
    leave(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
