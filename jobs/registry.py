"""The tasks that there are. No other module outside `jobs/tasks/` names one."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from corpora.errors import InputError
from corpora.saved_model import plain_task
from jobs.task import Task

if TYPE_CHECKING:
    from jobs.spec.schema import Spec

# Each has a TASK. They are imported when first asked for, as they build on modules that use this one.
_MODULES = ("jobs.tasks.ordering.task", "jobs.tasks.paraphrase.task")


@cache
def tasks() -> dict[str, Task]:
    """By name."""
    built_in = [import_module(module).TASK for module in _MODULES]
    return {task.name: task for task in built_in}


def register(task: Task) -> None:
    """Adds a task that lives outside this package. Call it before the command line starts."""
    tasks()[task.name] = task


def task_named(name: str) -> Task:
    if name not in tasks():
        raise InputError(f"This sentlab has no task {name}, only {' and '.join(tasks())}. Upgrade sentlab.")
    return tasks()[name]


def task_name_of_model(folder: Path) -> str | None:
    """Returns the name of the task whose manifest the folder has."""
    by_manifest = (name for name, task in tasks().items() if (folder / task.model_record).exists())
    return plain_task(folder) or next(by_manifest, None)


def task_of_model(folder: Path, *, trust_code: bool = False) -> Task | None:
    """Returns the task whose model is in the folder. One that has to be imported counts only if it is trusted."""
    name = task_name_of_model(folder)
    return task_named(name) if name and (trust_code or name in tasks()) else None


def load_spec(path: Path, overrides: Sequence[str] = ()) -> Spec:
    from jobs.spec.loading import read_spec  # pydantic would slow the start of every command

    return read_spec(path, overrides, {name: task.spec_type() for name, task in tasks().items()})
