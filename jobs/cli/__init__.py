"""The command line's entry, and the exit status of each kind of failure."""

import sys
from collections.abc import Callable
from typing import Annotated, NoReturn

import typer

from corpora.errors import InputError, SentlabError
from jobs.cli import commands, data
from jobs.registry import tasks
from jobs.startup import explaining_os_errors, prepare_driver
from jobs.terminal import note


def _print_version(asked: bool) -> None:
    if asked:
        from jobs.provenance import release

        if not (version := release()):
            raise SentlabError("The version is unknown: sentlab is not installed, and has no pyproject.toml beside it.")
        print(f"sentlab {version}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Declares the options that stand before any command."""


def _app() -> typer.Typer:
    app = typer.Typer(
        help="NLP experiments on Ray and MLflow. Start with: sentlab run quickstart",
        callback=_options,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    functions: list[Callable[..., None]] = [commands.run, commands.report, commands.ui, commands.doctor]
    functions += [data.read, data.fetch, commands.init, commands.evaluate, commands.export]
    functions += [commands.status, commands.remove, commands.items, commands.bundle, commands.verify]
    for task in tasks().values():
        functions += task.commands
    for command in functions:
        app.command()(command)
    app.command("list")(commands.list_experiments)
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
