"""Finds all of the user's that a module depends on: the modules that it imports, its data files, and libraries.

Whatever lies outside site-packages, the standard library and sentlab is the user's.
"""

import ast
import glob
import hashlib
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from corpora.errors import InputError
from corpora.pretrained import file_hash, visible_files
from corpora.user_imports import (
    Find,
    all_nodes,
    follow_imports,
    imported_by_call,
    needed_modules,
    running_code,
    words_in,
)
from corpora.user_modules import DataFile, Module

OURS = ("sentlab", "corpora", "encoder_kit", "coherence", "paraphrase", "jobs")

_RECORD = ".sentlab.json"
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_COMPILED = tuple(EXTENSION_SUFFIXES)
# With any of these, a package reaches parts of itself that no import statement names.
_LOADERS = {"import_module", "__import__", "__path__", "__spec__", "pkgutil", "pkg_resources", "importlib_resources"}
_LOADING_MODULES = ("importlib.resources", "importlib.util", "importlib.machinery")


class Library(NamedTuple):
    """A package of the user's that a copy of its imported modules can't stand for. Python imports it where it lies."""

    name: str
    source_hash: str
    compiled_hash: str


Sources = tuple[tuple[Module, ...], tuple[DataFile, ...], tuple[Library, ...]]


def gather(first: str, places: Sequence[Path], data: Sequence[str]) -> Sources:
    """`places` come before the Python path."""
    places = [place for place in places if not is_installed(place)]
    anywhere = cache(partial(_find, places=places, packages=True))
    running = follow_imports(first, anywhere, running_code)
    roots = [*places, *(location.parent for top in sorted(_tops(running)) for location in _own_locations(top))]
    files = _data_files(data, list(dict.fromkeys(roots)))
    local = _tops(name for name in running if name == first or in_folders(places)(name))
    staying = {top for top in _tops(running) - local if not _can_be_copied(top, running.values(), files)}
    copied = follow_imports(first, lambda name: None if _top(name) in staying else anywhere(name), running_code)
    # A helper counts wherever it is imported, though a package does only where that import can run.
    helpers = follow_imports(first, partial(_find, places=places, packages=False), all_nodes)
    return _in_order(helpers | copied), files, _libraries(running, copied)


def gather_stored(name: str, root: Path) -> Sources:
    """Of the `module:name` that was saved. What its folder lacks is imported where it lies."""
    first, find = name.partition(":")[0], in_folders([root])
    if record := stored_record(name, root):
        # The folder may hold a part of one of its libraries, which another name needs.
        fields = json.loads(record.content)
        modules = tuple(filter(None, map(find, fields["modules"])))
        return modules, stored_data(root), tuple(Library(**own) for own in fields["libraries"])
    running = follow_imports(first, partial(_find, places=[root], packages=True), running_code)
    saved = follow_imports(first, find, all_nodes)
    return _in_order(saved), stored_data(root), _libraries(running, saved)


def needed_files(name: str, modules: Sequence[Module], libraries: Sequence[Library]) -> list[Module | DataFile]:
    """The modules that `module:name` can import. With libraries, also a record of those modules and libraries."""
    copied, by_top = {module.name: module for module in modules}, {own.name: own for own in libraries}
    asked: set[str] = set()

    def find(wanted: str) -> Module | None:
        asked.add(top := _top(wanted))
        return copied.get(wanted) or (read_module(wanted, on_the_python_path(top)) if top in by_top else None)

    reached = needed_modules(name, find)
    needed = sorted(reached.keys() & copied.keys())
    asked -= _tops(needed)
    asked |= _tops(called for module in reached.values() for called in imported_by_call(module))
    record = {"modules": needed, "libraries": [own._asdict() for own in libraries if own.name in asked]}
    records = [DataFile(_record_file(name), json.dumps(record, indent=2).encode())] if libraries else []
    return [*(copied[own] for own in needed), *records]


def stored_record(name: str, root: Path) -> DataFile | None:
    path = root / _record_file(name)
    return DataFile(path.name, path.read_bytes()) if path.is_file() else None


def stored_data(root: Path) -> tuple[DataFile, ...]:
    return tuple(DataFile(name, (root / name).read_bytes()) for name in sorted(filter(_is_data, visible_files(root))))


@cache
def check_library(library: Library) -> None:
    """Once in a process, which imports it only once. Each node may have compiled its own."""
    if _library(library.name).source_hash != library.source_hash:
        raise InputError(
            f"The package {library.name} is missing on this machine, or is not as it was when the run began or the "
            "model was trained. Put that version on the Python path of every node, or run the spec again."
        )


def in_folders(places: Sequence[Path]) -> Find:
    return lambda name: read_module(name, locations_in(places, _top(name))) if _may_be_the_users(name) else None


def locations_in(places: Iterable[Path], top: str) -> list[Path]:
    """A location is the folder of a top-level package, or the file of such a module without its suffix."""
    return [place / top for place in places]


def on_the_python_path(top: str) -> list[Path]:
    """The locations of the module or package of that name."""
    try:
        found = find_spec(top)
    except (ImportError, ValueError):
        return []
    if found and found.submodule_search_locations is not None:
        return [Path(folder) for folder in found.submodule_search_locations]
    return [Path(found.origin).with_name(top)] if found and found.origin and found.has_location else []


def is_installed(path: Path) -> bool:
    return not _LIBRARY_FOLDERS.isdisjoint(path.parts)


def read_module(name: str, locations: Iterable[Path]) -> Module | None:
    for location in locations:
        path = location.joinpath(*name.split(".")[1:])
        for file in (path / "__init__.py", path.with_name(f"{path.name}.py")):
            if file.is_file():
                return Module(name, str(file), file.read_bytes())
    return None


def _find(name: str, places: Sequence[Path], packages: bool) -> Module | None:
    """In `places`, and then on the Python path, where without `packages` only lone files count."""
    if not _may_be_the_users(name):
        return None
    top = _top(name)
    locations = locations_in(places, top)
    if not read_module(top, locations):  # it would hide one of its name on the path
        locations += [own for own in _own_locations(top) if packages or own.with_name(f"{top}.py").is_file()]
    return read_module(name, locations)


def _may_be_the_users(name: str) -> bool:
    return _top(name) not in OURS and _top(name) not in sys.stdlib_module_names


def _own_locations(top: str) -> list[Path]:
    return [location for location in on_the_python_path(top) if not is_installed(location)]


def _record_file(name: str) -> str:
    return name.replace(":", ".") + _RECORD


def _top(name: str) -> str:
    return name.partition(".")[0]


def _tops(names: Iterable[str]) -> set[str]:
    return set(map(_top, names))


def _in_order(modules: dict[str, Module]) -> tuple[Module, ...]:
    return tuple(modules[name] for name in sorted(modules))


def _can_be_copied(top: str, modules: Iterable[Module], data: Sequence[DataFile]) -> bool:
    """Whether the imported modules of a package on the Python path are all that it needs."""
    locations = on_the_python_path(top)
    if not any(location.is_dir() for location in locations):  # a lone file
        return True
    if any(map(is_installed, locations)) or any(file.name.endswith(_COMPILED) for file in _code_files(top).values()):
        return False
    nodes = [node for module in modules if _top(module.name) == top for node in running_code(module)]
    words = {*words_in(nodes), *(node.module for node in nodes if isinstance(node, ast.ImportFrom))}
    reads_unnamed_files = "__file__" in words and not any(own.file.startswith(f"{top}/") for own in data)
    reads_resources = {"importlib", "resources"} <= words or not words.isdisjoint(_LOADING_MODULES)
    return not reads_unnamed_files and not reads_resources and words.isdisjoint(_LOADERS)


def _libraries(running: dict[str, Module], copied: dict[str, Module]) -> tuple[Library, ...]:
    """The user's code that runs and is not copied."""
    imported = set(running)
    for module in running.values():
        for node in running_code(module):  # a compiled module has no source, and so is not among `running`
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                imported.add(node.module)
    called = {name for module in running.values() for name in imported_by_call(module)}
    tops = (_tops(imported) - _tops(copied)) | _tops(called)
    return tuple(
        _library(top) for top in sorted(tops) if _may_be_the_users(top) and _own_locations(top) and _code_files(top)
    )


def _library(top: str) -> Library:
    hashes = {name: file_hash(file).hex() for name, file in sorted(_code_files(top).items())}
    source = {name: own for name, own in hashes.items() if not name.endswith(_COMPILED)}
    compiled = {name: own for name, own in hashes.items() if name not in source}
    return Library(top, *(hashlib.sha256(json.dumps(part).encode()).hexdigest() for part in (source, compiled)))


def _code_files(top: str) -> dict[str, Path]:
    """All of a module or package on the Python path, by their names within it. A server may have it installed."""
    found: dict[str, Path] = {}
    for location in _own_locations(top) or on_the_python_path(top):
        if location.is_dir():
            found |= {name: location / name for name in visible_files(location) if name.endswith((".py", *_COMPILED))}
        elif archive := next((folder for folder in location.parents if folder.is_file()), None):
            found[top] = archive
        else:
            files = (location.with_name(top + suffix) for suffix in (".py", *_COMPILED))
            found |= {file.name: file for file in files if file.is_file()}
    return found


def _data_files(patterns: Sequence[str], roots: Sequence[Path]) -> tuple[DataFile, ...]:
    """Each pattern's files, from the first of the code's folders that has any."""
    found: dict[str, Path] = {}
    for pattern in patterns:
        if Path(pattern).is_absolute() or ".." in Path(pattern).parts or pattern.startswith("~"):
            raise InputError(
                f"code_files has {pattern}, which could not go along with the code. "
                f"Put the file or a link to it in {roots[0]}, and give its path from there."
            )
        matches = ({name: root / name for name in _matches(pattern, root) if _is_data(name)} for root in roots)
        if not (files := next(filter(None, matches), None)):
            raise InputError(
                f"code_files has {pattern}, but there is no such data file in {' or '.join(map(str, roots))}. "
                "Hidden files and Python files don't count."
            )
        found |= files
    return tuple(DataFile(name, found[name].read_bytes()) for name in sorted(found))


def _matches(pattern: str, root: Path) -> Iterator[str]:
    is_plain = (root / pattern).exists()
    for name in [pattern] if is_plain else glob.glob(pattern, root_dir=root, recursive=True):  # noqa: PTH207
        if (root / name).is_dir():
            yield from (Path(name, inner).as_posix() for inner in visible_files(root / name))
        else:
            yield Path(name).as_posix()


def _is_data(name: str) -> bool:
    parts = name.split("/")
    is_hidden = "__pycache__" in parts or any(part.startswith(".") for part in parts)
    return not name.endswith((".py", _RECORD)) and not is_hidden
