"""A function or class that a setting names as `module:name`, with the source that it needs."""

import ast
import hashlib
import json
import pickle
import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from corpora.errors import InputError, SentlabError, Unreadable, first_line
from corpora.files import visible_files
from corpora.user_modules import PREFIX, DataFile, Module, private_package, unpickle, write_files
from corpora.user_sources import (
    OURS,
    Library,
    check_library,
    gather,
    gather_stored,
    in_folders,
    is_installed,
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

_ROOT = Path(__file__).resolve().parents[1]


def is_code(name: str) -> bool:
    return re.fullmatch(CODE_NAME, name) is not None


@dataclass(frozen=True)
class Code:
    """It pickles with its source, so a worker runs what was hashed, whatever has become of the files."""

    name: str  # module:name
    modules: tuple[Module, ...]  # the named one and those of the user's that it imports; none of an installed library
    version: str = ""  # of an installed library
    data: tuple[DataFile, ...] = ()  # the files that it reads
    libraries: tuple[Library, ...] = ()  # the user's packages that work only where they lie

    @property
    def digest(self) -> str:
        """For a trial's id. It changes with any edit of the code or its data, and not with their place."""
        sources = [(module.name, module.source) for module in self.modules]
        others = [*((own.file, own.checksum) for own in self.data), *self.libraries]
        return hashlib.sha256(json.dumps([self.name, sources, self.version, *others]).encode()).hexdigest()[:16]

    @property
    def short_name(self) -> str:
        return self.name.partition(":")[2]

    @property
    def defined_at(self) -> str:
        """Opens a message on a fault that no traceback leads to. An installed library's code has only its name."""
        module = next((own for own in self.modules if own.name == self.name.partition(":")[0]), None)
        if module is None:
            return self.name
        lines = [node.lineno for node in ast.parse(module.source).body if self.short_name in _names_bound(node)]
        return f"{module.path}, line {lines[-1]}: {self.name}" if lines else f"{module.path}: {self.name}"

    @property
    def is_defined(self) -> bool:
        """Whether the source of its module can give it."""
        module = next((own for own in self.modules if own.name == self.name.partition(":")[0]), None)
        nodes = running_nodes(ast.parse(module.source)) if module else ()
        bound = {name for node in nodes if isinstance(node, ast.stmt) for name in _names_bound(node)}
        return not bound.isdisjoint({self.short_name, "*", "__getattr__"})

    def load(self) -> Any:
        name, _, attribute = self.name.partition(":")
        with self.calling():
            module = import_module(f"{private_package(self.modules, self.data)}.{name}" if self.modules else name)
        for library in self.libraries:
            check_library(library)
        if not hasattr(module, attribute):
            own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
            known = f" It defines {', '.join(own)}." if own else ""
            file = next((own.path for own in self.modules if own.name == name), getattr(module, "__file__", name))
            raise InputError(f"{file} has no {attribute}.{known}")
        return getattr(module, attribute)

    def extend_path(self) -> None:
        """Imports it where it lies, so that the folders that it adds to `sys.path` are the real ones."""
        with self.calling():
            import_module(f"{private_package(self.modules, (), in_place=True)}.{self.name.partition(':')[0]}")

    def unpickle(self, content: bytes) -> Any:
        """A value whose classes may be this code's. It runs whatever `content` says."""
        return unpickle(content, private_package(self.modules, self.data)) if self.modules else pickle.loads(content)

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
        write_files(folder / CODE_FOLDER, [*needed_files(self.name, self.modules, self.libraries), *self.data])


def blame(error: BaseException) -> str | None:
    """The error with the last line of the user's code that it came through, if it came through any."""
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
    """Looks for the module in `places`, and then on the Python path. It runs none of it.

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
                versions = [metadata.version(own) for own in metadata.packages_distributions().get(top, ())]
                return Code(name, (), " ".join(sorted(set(versions))))
            modules, files, libraries = gather(module, [location.parent, *places], data)
            return Code(name, modules, data=files, libraries=libraries)
    folders = " or ".join(map(str, dict.fromkeys(places)))
    raise InputError(f"{name}: there is no {module.replace('.', '/')}.py in {folders}, nor on the Python path.")


def stored_code(name: str, folder: Path, *, trust_code: bool) -> Code:
    """The code that came with the model in `folder`. Whoever made the model chose it, so it runs only if trusted."""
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
    """From one model's folder to another, the code and data that these names need. A model may hold more."""
    root = folder / CODE_FOLDER
    for name in names:
        if record := stored_record(name, root):
            write_files(target / CODE_FOLDER, [*gather_stored(name, root)[0], record])
        else:
            write_files(target / CODE_FOLDER, list(needed_modules(name, in_folders([root])).values()))
    write_files(target / CODE_FOLDER, stored_data(root))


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
