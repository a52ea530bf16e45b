"""Imports a user's modules from their source, apart from all else in the process.

A worker serves one trial after another, and a notebook may have imported the same module itself. So each version of
the source becomes a package of its own, and imports between its modules stay within it.
"""

import atexit
import builtins
import hashlib
import io
import json
import linecache
import pickle
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from corpora.files import replacing

PREFIX = "_sentlab_code_"

# What a child process, such as one of joblib's, finds on the path that it inherits when a pickle names the package.
_STUB = b"""from corpora.user_modules import import_from_copy

__path__ = []
import_from_copy(__name__, __file__)
"""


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

    @property
    def file(self) -> str:
        """Its path in a folder that holds the code."""
        return self.name.replace(".", "/") + ("/__init__.py" if self.is_package else ".py")


@dataclass(frozen=True)
class DataFile:
    file: str  # its path in a folder that holds the code
    content: bytes = field(repr=False)

    @cached_property
    def checksum(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


def write_files(folder: Path, files: Sequence[Module | DataFile]) -> None:
    """Several processes may do so at once."""
    for own in files:
        path = folder / own.file
        if not path.is_file() or path.read_bytes() != own.content:
            with replacing(path) as unfinished:
                unfinished.write_bytes(own.content)


def private_package(modules: Sequence[Module], data: Sequence[DataFile], *, in_place: bool = False) -> str:
    """Makes the modules importable, and returns the package that they are in. It is the same in every process.

    They run from a copy, where they find only the files that a saved model has too. `in_place`, they see all.
    """
    contents = [(module.name, module.source) for module in modules] + [(own.file, own.checksum) for own in data]
    contents += [(module.name, module.path) for module in modules if in_place]
    version = hashlib.sha256(json.dumps(contents).encode()).hexdigest()[:16]
    if (package := PREFIX + version) not in sys.modules:
        folder = None if in_place else _copy(version, [*modules, *data])
        sys.meta_path.insert(0, _Importer(package, modules, folder))
        import_module(package)
    return package


def import_from_copy(package: str, stub: str) -> None:
    folder = Path(stub).with_name(package.removeprefix(PREFIX))
    names = {file: ".".join(file.relative_to(folder).with_suffix("").parts) for file in folder.rglob("*.py")}
    modules = [Module(name.removesuffix(".__init__"), str(file), file.read_bytes()) for file, name in names.items()]
    sys.meta_path.insert(0, _Importer(package, modules, folder))


def unpickle(content: bytes, package: str) -> Any:
    """A pickle names the package of all the code that trained a model, of which the model keeps only a part."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if module.startswith(PREFIX):
                module = f"{package}.{module.partition('.')[2]}"
            return super().find_class(module, name)

    return Unpickler(io.BytesIO(content)).load()


def _copy(version: str, files: Sequence[Module | DataFile]) -> Path:
    """Code finds its data beside `__file__`. The originals may be on another machine, or have changed."""
    from huggingface_hub import cached_assets_path

    def write_under(root: Path) -> Path:
        write_files(root / version, files)
        write_files(root, [DataFile(f"{PREFIX}{version}.py", _STUB)])
        if str(root) not in sys.path:
            sys.path.append(str(root))
        return root / version

    try:
        return write_under(cached_assets_path("sentlab", "code", version).parent)
    except (OSError, ValueError):  # a server's home may be read-only, and any folder does as well
        return write_under(_scratch_folder())


@cache
def _scratch_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="sentlab-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


class _Importer(Loader):
    def __init__(self, package: str, modules: Sequence[Module], folder: Path | None) -> None:
        self._package, self._folder = package, folder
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
        file = str(self._folder / module.file) if self._folder else module.path
        vars(target).update(__file__=file, __builtins__={**vars(builtins), "__import__": self._import})
        exec(compile(source, module.path, "exec", dont_inherit=True), vars(target))

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        top = f"{self._package}.{name.partition('.')[0]}"
        if level or not self.find_spec(top):
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self._package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[top]
