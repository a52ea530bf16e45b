"""A function or class that a setting names as `module:name`: finding it, saving it with a model, and importing it.

A worker serves one trial after another, and a notebook may have imported the same module itself. So each version of
the source becomes a package of its own, and imports between its modules stay within it.
"""

import ast
import atexit
import builtins
import hashlib
import io
import json
import linecache
import pickle
import re
import shutil
import sys
import tempfile
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from corpora.errors import InputError, SentlabError, Unreadable, first_line
from corpora.files import replacing, visible_files
from corpora.user_sources import (
    OURS,
    DataFile,
    Library,
    Module,
    check_library,
    gather,
    gather_stored,
    in_folders,
    is_installed,
    library_named,
    locations_in,
    needed_files,
    needed_modules,
    on_the_python_path,
    read_module,
    running_nodes,
    stored_data,
    stored_record,
)

CODE_FOLDER = "code"
CODE_NAME = r"^[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*$"
PREFIX = "_sentlab_code_"  # of the name of each private package
_ROOT = Path(__file__).resolve().parents[1]

# What a child process, such as one of joblib's, finds on the path that it inherits when a pickle names the package.
_STUB = b"""from corpora.user_code import import_from_copy

__path__ = []
import_from_copy(__name__, __file__)
"""


def is_code(name: str) -> bool:
    return re.fullmatch(CODE_NAME, name) is not None


@dataclass(frozen=True)
class Code:
    """Code pickles with its source, so a worker runs what was hashed, whatever has become of the files."""

    name: str  # module:name
    modules: tuple[Module, ...]  # the named one and those of the user's that it imports; none of an installed library
    version: str = ""  # of an installed library
    data: tuple[DataFile, ...] = ()  # the files that it reads
    libraries: tuple[Library, ...] = ()  # the user's packages that work only where they lie

    @property
    def digest(self) -> str:
        """Returns a hash for a trial's id. Any edit of the code or its data changes it, and moving them does not."""
        sources = [(module.name, module.source) for module in self.modules]
        others = [*((own.file, own.checksum) for own in self.data), *self.libraries]
        return hashlib.sha256(json.dumps([self.name, sources, self.version, *others]).encode()).hexdigest()[:16]

    @property
    def short_name(self) -> str:
        return self.name.partition(":")[2]

    @property
    def _module(self) -> Module | None:
        return next((own for own in self.modules if own.name == self.name.partition(":")[0]), None)

    @property
    def defined_at(self) -> str:
        """Returns its file, line and name, for a fault that no traceback leads to. A library's has only its name."""
        if not (module := self._module):
            return self.name
        lines = [node.lineno for node in ast.parse(module.source).body if self.short_name in _names_bound(node)]
        return f"{module.path}, line {lines[-1]}: {self.name}" if lines else f"{module.path}: {self.name}"

    @property
    def is_defined(self) -> bool:
        """Returns whether the source of its module can give it."""
        nodes = running_nodes(ast.parse(self._module.source)) if self._module else ()
        bound = {name for node in nodes if isinstance(node, ast.stmt) for name in _names_bound(node)}
        return not bound.isdisjoint({self.short_name, "*", "__getattr__"})

    def load(self) -> Any:
        name, _, attribute = self.name.partition(":")
        with self.calling():
            module = import_module(f"{_private_package(self.modules, self.data)}.{name}" if self.modules else name)
        for library in self.libraries:
            check_library(library)
        if not hasattr(module, attribute):
            own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
            known = f" It defines {', '.join(own)}." if own else ""
            file = self._module.path if self._module else getattr(module, "__file__", name)
            raise InputError(f"{file} has no {attribute}.{known}")
        return getattr(module, attribute)

    def extend_path(self) -> None:
        """Imports it where it lies, so that the folders that it adds to `sys.path` are the real ones."""
        with self.calling():
            import_module(f"{_private_package(self.modules, (), in_place=True)}.{self.name.partition(':')[0]}")

    def unpickle(self, content: bytes) -> Any:
        """Returns a value whose classes may be this code's. It runs whatever `content` says."""
        return _unpickle(content, _private_package(self.modules, self.data)) if self.modules else pickle.loads(content)

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Turns whatever goes wrong in the block into one message, which points to the user's line."""
        try:
            yield
        except SentlabError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(
                blame(error) or f"{self.defined_at}: {type(error).__name__}: {first_line(error)}"
            ) from error

    def save(self, folder: Path) -> None:
        """Writes the source that it needs and its data under `folder`/code, where `stored_code` finds them."""
        _write_files(folder / CODE_FOLDER, [*needed_files(self.name, self.modules, self.libraries), *self.data])


def blame(error: BaseException) -> str | None:
    """Returns the error with the last line of the user's code that it came through, if it came through any."""
    frames = [
        (frame.f_code, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(PREFIX)
    ]
    if not frames:
        return None
    code, line = frames[-1]
    cause = f"{code.co_filename}, line {line}, in {code.co_name}: {type(error).__name__}: {first_line(error)}"
    if isinstance(error, FileNotFoundError):
        return f"{cause}. Name a data file under code_files in the spec, and open it from Path(__file__).parent."
    return cause


def find_code(name: str, places: Sequence[Path], data: Sequence[str] = ()) -> Code:
    """Returns the code, from `places` or else from the Python path. It runs none of it.

    `data` has the paths or globs of the files that it reads.
    """
    if not is_code(name):
        raise InputError(f"{name!r} does not name code. Write module:name, as in my_ideas:margin for my_ideas.py.")
    module = name.partition(":")[0]
    top = module.partition(".")[0]
    if top == "__main__":
        raise InputError(
            f"{name} is in a notebook or a running script, where workers can't find it. Save it in a file."
        )
    if top in OURS:
        _refuse_a_name_of_ours(name, places)
    if top in OURS or top in sys.stdlib_module_names:
        return Code(name, ())
    for location in [*locations_in(places, top), *on_the_python_path(top)]:
        if read_module(module, [location]):
            if is_installed(location):
                from importlib import metadata  # it would slow the start of every command

                versions = [metadata.version(own) for own in metadata.packages_distributions().get(top, ())]
                return Code(name, (), " ".join(sorted(set(versions))))
            modules, files, libraries = gather(module, [location.parent, *places], data)
            return Code(name, modules, data=files, libraries=libraries)
    folders = " or ".join(map(str, dict.fromkeys(places)))
    raise InputError(f"{name}: there is no {module.replace('.', '/')}.py in {folders}, nor on the Python path.")


def with_installed_source(code: Code) -> Code:
    """Returns the code with a hash of its package if that is installed, as it may change under one version."""
    return code if code.modules else replace(code, libraries=(library_named(code.name.split(":")[0].split(".")[0]),))


def stored_code(name: str, folder: Path, *, trust_code: bool) -> Code:
    """Returns the code that came with the model in `folder`. The model's maker chose it, so it must be trusted."""
    if not trust_code:
        source = f" Its source is in {folder / CODE_FOLDER}." if (folder / CODE_FOLDER).exists() else ""
        raise Unreadable(
            f"This model runs its own code, {name}.{source} If you trust it, "
            "add --trust-code (in Python, trust_code=True; under MLflow, SENTLAB_TRUST_CODE=1)."
        )
    root, module = folder / CODE_FOLDER, name.partition(":")[0]
    if not in_folders([root])(module):
        return find_code(name, [root])
    modules, files, libraries = gather_stored(name, root)
    return Code(name, modules, data=files, libraries=libraries)


def code_files(folder: Path) -> list[str]:
    """Returns the paths within a model's folder of the user's source and its data."""
    names = visible_files(folder / CODE_FOLDER)
    return [f"{CODE_FOLDER}/{name}" for name in names if "__pycache__" not in name.split("/")]


def copy_needed_code(folder: Path, names: Iterable[str], target: Path) -> None:
    """Copies the code and data that these names need from one model's folder, which may hold more, to another."""
    root = folder / CODE_FOLDER
    for name in names:
        if record := stored_record(name, root):
            _write_files(target / CODE_FOLDER, [*gather_stored(name, root)[0], record])
        else:
            _write_files(target / CODE_FOLDER, list(needed_modules(name, in_folders([root])).values()))
    _write_files(target / CODE_FOLDER, stored_data(root))


def _refuse_a_name_of_ours(name: str, places: Sequence[Path]) -> None:
    module = name.partition(":")[0]
    others = [place for place in places if place.resolve() != _ROOT]
    if theirs := read_module(module, locations_in(others, top := module.partition(".")[0])):
        raise InputError(f"{name}: {theirs.path} can't be used, because {top} is a name of sentlab's. Rename yours.")


def _names_bound(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name for alias in node.names]
    return [part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)]


def _write_files(folder: Path, files: Sequence[Module | DataFile]) -> None:
    """Writes the files that differ. Several processes may do so at once."""
    for own in files:
        path = folder / own.file
        if not path.is_file() or path.read_bytes() != own.content:
            with replacing(path) as unfinished:
                unfinished.write_bytes(own.content)


def _private_package(modules: Sequence[Module], data: Sequence[DataFile], *, in_place: bool = False) -> str:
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
    """Makes a private package importable in a child process. Only the stub calls this."""
    folder = Path(stub).with_name(package.removeprefix(PREFIX))
    names = {file: ".".join(file.relative_to(folder).with_suffix("").parts) for file in folder.rglob("*.py")}
    modules = [Module(name.removesuffix(".__init__"), str(file), file.read_bytes()) for file, name in names.items()]
    sys.meta_path.insert(0, _Importer(package, modules, folder))


def _unpickle(content: bytes, package: str) -> Any:
    """Returns the value with its classes from `package`. The pickle names that of all the code in training."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if module.startswith(PREFIX):
                module = f"{package}.{module.partition('.')[2]}"
            return super().find_class(module, name)

    return Unpickler(io.BytesIO(content)).load()


def _copy(version: str, files: Sequence[Module | DataFile]) -> Path:
    """Returns a folder with the files, as code finds its data beside `__file__` and the originals may be gone."""
    from huggingface_hub import cached_assets_path

    def write_under(root: Path) -> Path:
        _write_files(root / version, files)
        _write_files(root, [DataFile(f"{PREFIX}{version}.py", _STUB)])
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
