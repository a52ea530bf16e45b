"""The command line. Each command imports what it needs, so that help and spec errors come at once."""

import errno
import json
import os
import signal
import sys
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from corpora.errors import InputError, SentlabError
from jobs.startup import collect_garbage_less_often

_QUIET_LIBRARIES = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_VERBOSITY": "error", "TRANSFORMERS_VERBOSITY": "error"}

app = typer.Typer(
    help="Sentence ordering and paraphrase experiments on Ray and MLflow. Start with: sentlab run quickstart",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
StorageOption = Annotated[str, typer.Option(envvar="SENTLAB_STORAGE", help="A folder, or an s3:// or gs:// URI.")]


class Kind(StrEnum):
    documents = "documents"
    pairs = "pairs"


class Form(StrEnum):
    jsonl = "jsonl"
    parmex = "parmex"


class Device(StrEnum):
    cpu = "cpu"
    cuda = "cuda"


@app.command()
def run(
    spec: Annotated[str, typer.Argument(help="A YAML file, or the name of a bundled spec.")],
    overrides: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Dotted spec keys.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the trials and their disk use; run none.")] = False,
) -> None:
    """Run the trials of an experiment that have no result yet, and report on all."""
    from jobs.spec.loading import find_spec, load_spec

    path = find_spec(spec)
    settings = load_spec(path, overrides or ())

    from jobs import engine

    if not engine.run(settings, path.parent, dry_run=dry_run):
        sys.exit(1)


@app.command()
def report(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="Experiments.")],
    storage: StorageOption = "runs",
) -> None:
    """Rebuild results.json, the report and MLflow from the storage. Several names give one report over all."""
    from jobs.publish import rebuild
    from jobs.storage import Location

    print(rebuild(Location.parse(storage), names, _note))


@app.command()
def ui(storage: StorageOption = "runs", port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Open MLflow on the storage."""
    from jobs.storage import Location
    from jobs.tracking.store import Store
    from jobs.tracking.ui import serve

    serve(Store.of(Location.parse(storage)), port)


@app.command()
def read(file: Path, kind: Annotated[Kind, typer.Option("--as", help="What the file holds.")]) -> None:
    """Print what was understood of a data file, a JSON line each."""
    from corpora import read_documents, read_pairs

    corpus = read_documents(file) if kind is Kind.documents else read_pairs(file)
    _print_lines(map(asdict, corpus.items))
    _note(f"{len(corpus.items)} {kind}, read as {corpus.form}")
    _note_skipped(corpus.skipped)


@app.command()
def predict(
    model: Annotated[str, typer.Argument(help="A saved paraphrase model: a folder or a URI.")],
    file: Path,
    form: Annotated[Form, typer.Option("--format", help="parmex: the shared task's submission file.")] = Form.jsonl,
    device: Device = Device.cpu,
    storage: StorageOption = "runs",
) -> None:
    """Say for each pair in a file whether it is a paraphrase. A large file's features are cached in the storage."""
    from corpora import read_pairs
    from jobs.paraphrasing import predict as paraphrases
    from jobs.storage import Location

    corpus = read_pairs(file)
    _note_skipped(corpus.skipped)
    answers = paraphrases.predict(Location.parse(model), corpus.items, Location.parse(storage), device.value)
    if form is Form.parmex:
        sys.stdout.write(paraphrases.submission(corpus.items, answers))
    else:
        _print_lines({"id": pair.id, **asdict(answer)} for pair, answer in zip(corpus.items, answers, strict=True))


def _print_lines(records: Iterable[Mapping[str, Any]]) -> None:
    for record in records:
        print(json.dumps(record, ensure_ascii=False))


def _note(text: str) -> None:
    print(text, file=sys.stderr)


def _note_skipped(skipped: Mapping[str, int]) -> None:
    for reason, count in skipped.items():
        _note(f"left out {count} ({reason})")


def _interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt


def _fail(message: object, status: int) -> NoReturn:
    _note(f"sentlab: {message}")
    sys.exit(status)


def main() -> None:
    collect_garbage_less_often()
    for name, value in _QUIET_LIBRARIES.items():
        os.environ.setdefault(name, value)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, _interrupt)  # `ray job stop` then ends a run as Ctrl-C does
    try:
        app(prog_name="sentlab")
    except InputError as error:
        _fail(error, 2)
    except SentlabError as error:
        _fail(error, 1)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            _fail(f"The disk is full ({error}). Finished trials are whole: make room and run the command again.", 1)
        _fail(error, 2)
