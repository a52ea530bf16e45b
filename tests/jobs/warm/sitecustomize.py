"""Hands this process's work to `warm_server.py`, which explains why. Python runs this file as it starts.

The process stays as a stand-in: it passes signals on, and exits with the status of the one that did the work.
"""

import json
import os
import signal
import socket
import sys
from itertools import dropwhile

MODULES = ("jobs", "jobs.api.subprocess", "mlflow", "uvicorn")  # as in `python -m jobs`
SCRIPTS = ("setup_worker.py", "default_worker.py")  # Ray's workers. Its head and agents always start by themselves


def hand_over(folder, command):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(f"{folder}/socket")
        socket.send_fds(server, [b"."], [0, 1, 2])
        state = {"command": command, "environment": dict(os.environ), "path": sys.path, "stand_in": os.getpid()}
        server.sendall(json.dumps({**state, "cwd": os.path.realpath(".")}).encode() + b"\n")
        answers = server.makefile()
        pid = int(answers.readline())
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: os.kill(pid, number))
        os._exit(int(answers.readline() or 1))


def is_handed_over(command):
    return command[1] in MODULES if command[0] == "-m" else command[0].endswith(SCRIPTS)


arguments = list(dropwhile(lambda word: word in ("-P", "-u"), sys.orig_argv[1:]))
if (folder := os.environ.get("WARM_PYTHON")) and len(arguments) > 1 and is_handed_over(arguments):
    hand_over(folder, arguments)
if "CUDA_STAND_IN" in os.environ:  # Python runs only the first sitecustomize on its path
    import tests.cuda_stand_in.site.sitecustomize  # noqa: F401
