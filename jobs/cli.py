"""The command line's entry, and the exit status of each kind of failure."""

import errno
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

import typer

from corpora.errors import InputError, SentlabError
from jobs.commands import data, doctor, evaluate, experiments
from jobs.registry import tasks
from jobs.startup import prepare_process
from jobs.terminal.output import note

_QUIET_LIBRARIES = {"HF_HUB_VERBOSITY": "error", "TRANSFORMERS_VERBOSITY": "error"}


def _app() -> typer.Typer:
    app = typer.Typer(
        help="NLP experiments on Ray and MLflow. Start with: sentlab run quickstart",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    commands: list[Callable[..., None]] = [experiments.run, experiments.report, experiments.ui, doctor.doctor]
    commands += [data.read, data.fetch, evaluate.evaluate]
    for task in tasks().values():
        commands += task.commands
    for command in commands:
        app.command()(command)
    return app


def _interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt


def _fail(message: object, status: int) -> NoReturn:
    note(f"sentlab: {message}")
    sys.exit(status)


def main() -> None:
    prepare_process()
    for name, value in _QUIET_LIBRARIES.items():
        os.environ.setdefault(name, value)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, _interrupt)  # `ray job stop` then ends a run as Ctrl-C does
    try:
        _app()(prog_name="sentlab")
    except InputError as error:
        _fail(error, 2)
    except SentlabError as error:
        _fail(error, 1)
    except OSError as error:
        from jobs.store.location import is_disk_full  # pyarrow would slow every command's start

        if is_disk_full(error):
            _fail(f"The disk is full ({error}). Finished trials are whole: make room and run the command again.", 1)
        if error.errno == errno.EFBIG:
            _fail(f"A file is over the limit on size ({error}). Raise it with `ulimit -f`, and run again.", 1)
        _fail(error, 2)
