"""The command line's entry, and the exit status of each kind of failure."""

import sys
from collections.abc import Callable
from typing import NoReturn

import typer

from corpora.errors import InputError, SentlabError
from jobs.commands import data, doctor, evaluate, experiments, managing
from jobs.entry import explaining_os_errors, prepare_driver
from jobs.registry import tasks
from jobs.terminal.output import note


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
    commands += [managing.status, managing.remove]
    for task in tasks().values():
        commands += task.commands
    for command in commands:
        app.command()(command)
    app.command("list")(managing.list_experiments)
    return app


def _fail(message: object, status: int) -> NoReturn:
    note(f"sentlab: {message}")
    sys.exit(status)


def main() -> None:
    prepare_driver()
    try:
        with explaining_os_errors():
            _app()(prog_name="sentlab")
    except InputError as error:
        _fail(error, 2)
    except SentlabError as error:
        _fail(error, 1)
