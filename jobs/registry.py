"""The tasks that there are: the built-in ones, and the plug-ins that a spec, an experiment or a model names.

No other module outside `jobs/tasks/` names a task.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from corpora.errors import InputError
from corpora.saved_model import ModelFormat, parsing, plain_task
from corpora.user_code import is_code, stored_code, with_installed_source
from jobs.task import Task

if TYPE_CHECKING:
    from jobs.spec.schema import Spec
    from jobs.store.experiment import Experiment

ENTRY_POINTS = "sentlab.tasks"

# These are imported when first asked for, as they build on modules that use this one.
_BUILT_IN = ("jobs.tasks.ordering.task", "jobs.tasks.paraphrase.task")
_PLUGIN = "jobs.tasks.plugin.task"


@cache
def tasks() -> dict[str, Task]:
    """Returns the built-in tasks by name."""
    built_in = [import_module(module).TASK for module in _BUILT_IN]
    return {task.name: task for task in built_in}


def task_named(name: str, plugin: Mapping[str, str] | None = None) -> Task:
    """Returns a stored experiment's task. `plugin` is what its plan says of a plug-in, whose code is not imported."""
    if plugin:
        return import_module(_PLUGIN).PluginTask(plugin)
    if name not in tasks():
        raise InputError(f"This sentlab has no task {name}, only {' and '.join(tasks())}. Upgrade sentlab.")
    return tasks()[name]


def task_of(experiment: Experiment) -> Task:
    return task_named(experiment.task, experiment.plugin)


def task_of_spec(spec: Spec) -> Task:
    return import_module(_PLUGIN).PluginTask.of(spec.plugin_code) if spec.plugin_code else task_named(spec.task)


def task_of_model(folder: Path, *, trust_code: bool = False) -> Task | None:
    """Returns the task whose model is in the folder. A plug-in's runs the model's own code, and only if trusted."""
    if not (name := plain_task(folder)):
        return next((task for task in tasks().values() if (folder / task.model_record).exists()), None)
    manifest = ModelFormat(name).read(folder)

    def checked_code(code: str) -> Any:
        if trust_code:
            manifest.check()
        return stored_code(code, folder, trust_code=trust_code)

    with parsing(manifest.file):
        (code,) = manifest.code
        task: Task = import_module(_PLUGIN).PluginTask(manifest.fields["plugin"], partial(checked_code, code))
    return task


def load_spec(path: Path, overrides: Sequence[str] = ()) -> Spec:
    from jobs.spec.loading import read_spec  # pydantic would slow the start of every command

    return read_spec(path, overrides, _spec_type)


def _spec_type(name: Any, folder: Path, code_files: Mapping[str, Sequence[str]]) -> type[Spec]:
    """Returns the type of spec for the value of `task`. It imports a plug-in that has this name, and no other."""
    from importlib.metadata import entry_points

    from jobs.spec.paths import find_user_code
    from jobs.spec.schema import suggestion

    if isinstance(name, str) and name in tasks():
        return tasks()[name].spec_type()
    installed = {own.name: f"{own.module}:{own.attr}" for own in entry_points(group=ENTRY_POINTS)}
    if not isinstance(name, str) or not (name in installed or is_code(name)):
        found, known = "is missing" if name is None else f"is {name!r}", [*tasks(), *installed]
        raise InputError(
            f"task {found}; it must be {' or '.join(known)}, or name a plug-in as module:NAME."
            f"{suggestion(str(name), known)}"
        )
    code = with_installed_source(find_user_code(installed.get(name, name), folder, code_files))
    task: Task = import_module(_PLUGIN).PluginTask.of(code)
    return task.spec_type()
