"""Imports a user's modules from their source, apart from all else in the process.

A worker serves one trial after another, and a notebook may have imported the same module itself. So each version of
the source becomes a package of its own, and imports between its modules stay within it.
"""

import builtins
import hashlib
import json
import linecache
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.util import decode_source
from types import ModuleType
from typing import Any

PREFIX = "_sentlab_code_"


@dataclass(frozen=True)
class Module:
    name: str
    path: str  # where it was read, for messages
    content: bytes

    @property
    def source(self) -> str:
        """The same whatever the file's encoding and line ends."""
        return decode_source(self.content)

    @property
    def is_package(self) -> bool:
        return self.path.endswith("__init__.py")


def import_privately(name: str, modules: Sequence[Module]) -> ModuleType:
    """Equal sources get the same package in every process, so that what was pickled in one loads in another."""
    sources = json.dumps([(module.name, module.source) for module in modules])
    package = PREFIX + hashlib.sha256(sources.encode()).hexdigest()[:16]
    if package not in sys.modules:
        sys.meta_path.insert(0, _Importer(package, modules))
    return import_module(f"{package}.{name}")


class _Importer(Loader):
    def __init__(self, package: str, modules: Sequence[Module]) -> None:
        self._package = package
        self._modules = {f"{package}.{module.name}": module for module in modules}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        has_children = any(other.startswith(f"{name}.") for other in self._modules)
        if name not in self._modules and not has_children:
            return None
        return ModuleSpec(name, self, is_package=has_children or self._modules[name].is_package)

    def exec_module(self, target: ModuleType) -> None:
        if not (module := self._modules.get(target.__name__)):
            return  # a folder without an __init__.py
        source = module.source
        # Tracebacks then show the lines that ran, on a machine that lacks the file too.
        linecache.cache[module.path] = (len(source), None, source.splitlines(keepends=True), module.path)
        vars(target).update(__file__=module.path, __builtins__={**vars(builtins), "__import__": self._import})
        exec(compile(source, module.path, "exec", dont_inherit=True), vars(target))

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        top = f"{self._package}.{name.partition('.')[0]}"
        if level or not self.find_spec(top):
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self._package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[top]
