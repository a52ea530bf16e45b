"""Finds what a user's code needs by reading its source, and runs none of it.

The first half follows imports, and tells which of them a call of one function can reach. The second half finds those
modules and their data on this machine, and tells the packages that can be copied from those that must stay in place.
"""

import ast
import glob
import hashlib
import json
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import decode_source, find_spec, resolve_name
from pathlib import Path
from typing import NamedTuple

from corpora.errors import InputError, first_line
from corpora.files import file_hash, visible_files

_IMPORTING_FUNCTIONS = {"import_module", "__import__"}
_OWN_LOOKUPS = {"globals", "locals", "eval", "exec"}
_LOOKUPS_ANYWHERE = {"__globals__", "f_globals", "getmodule", "__import__"}
_COMMAND_LINES = {"click", "typer"}
# Decorators that keep no list of their functions.
_WRAPPERS = re.compile(r"(click|functools|contextlib)\.\w+|hydra\.main|torch\.(no_grad|inference_mode)")
_EVERY_MODULE = "*"

OURS = ("sentlab", "corpora", "encoder_kit", "coherence", "paraphrase", "jobs")
_RECORD = ".sentlab.json"
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_COMPILED = tuple(EXTENSION_SUFFIXES)
# With any of these, a package reaches parts of itself that no import statement names.
_LOADERS = {"import_module", "__import__", "__path__", "__spec__", "pkgutil", "pkg_resources", "importlib_resources"}
_LOADING_MODULES = ("importlib.resources", "importlib.util", "importlib.machinery")


@dataclass(frozen=True)
class Module:
    name: str
    path: str  # where it was read, for messages
    content: bytes

    @property
    def source(self) -> str:
        """Returns the text, which is the same whatever the file's encoding and line ends."""
        return decode_source(self.content)

    @property
    def is_package(self) -> bool:
        return self.path.endswith("__init__.py")

    @property
    def file(self) -> str:
        """Returns its path in a folder that holds the code."""
        return self.name.replace(".", "/") + ("/__init__.py" if self.is_package else ".py")


@dataclass(frozen=True)
class DataFile:
    file: str  # its path in a folder that holds the code
    content: bytes = field(repr=False)

    @cached_property
    def checksum(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


Find = Callable[[str], Module | None]


def follow_imports(first: str, find: Find, nodes_of: Callable[[Module], Iterable[ast.AST]]) -> dict[str, Module]:
    """Returns the module and all that it leads to, by the import statements among each module's `nodes_of`."""
    found: dict[str, Module] = {}
    wanted, asked = [first], set()
    while wanted:
        if (name := wanted.pop()) in asked:
            continue
        asked.add(name)
        if module := find(name):
            found[name] = module
            parts = name.split(".")
            wanted += [".".join(parts[:end]) for end in range(1, len(parts))]
            wanted += _imports(module, nodes_of(module))
        elif name.endswith(".*") and (package := find(name.removesuffix(".*"))) and package.is_package:
            wanted += [f"{package.name}.{listed}" for listed in _exported(package)]
    return found


def needed_modules(name: str, find: Find) -> dict[str, Module]:
    """Returns the modules that a call of `module:name` can import. An unreached function such as `main` adds none."""
    first, _, attribute = name.partition(":")
    reach = _Reach(attribute)
    while True:
        known = reach.size
        found = follow_imports(first, find, reach.nodes_of)
        if reach.size == known:
            return found


def all_nodes(module: Module) -> Iterator[ast.AST]:
    return ast.walk(parse(module))


def running_code(module: Module) -> Iterator[ast.AST]:
    return running_nodes(parse(module))


def running_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Yields what `ast.walk` does, without the blocks that are only for a script or a type checker."""
    yield node
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.If) and _is_false_on_import(node.test):
        children = [node.test, *node.orelse]
    for child in children:
        yield from running_nodes(child)


def words_in(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """Yields the names, attributes and strings, any of which may refer to a function."""
    for node in nodes:
        match node:
            case ast.Name(id=word) | ast.Attribute(attr=word) | ast.alias(name=word) | ast.Constant(value=str(word)):
                yield word


def imported_by_call(module: Module) -> Iterator[str]:
    """Yields the modules that it asks for as in `import_module("name")`."""
    for node in running_code(module):
        match node:
            case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called), args=[ast.Constant(str(name)), *_]):
                if called in _IMPORTING_FUNCTIONS and not name.startswith("."):
                    yield name


def parse(module: Module) -> ast.Module:
    try:
        return ast.parse(module.source)
    except SyntaxError as error:
        line = f", line {error.lineno}" if error.lineno else ""
        raise InputError(f"{module.path}{line}: SyntaxError: {error.msg}") from error
    except ValueError as error:
        raise InputError(f"{module.path} can't be read as a module: {first_line(error)}") from error


def _imports(module: Module, nodes: Iterable[ast.AST]) -> Iterator[str]:
    """Yields all that the import statements may mean as a module."""
    package = module.name if module.is_package else module.name.rpartition(".")[0]
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                base = resolve_name("." * node.level + (node.module or ""), package)
            except ImportError as error:
                raise InputError(f"{module.path} can't be read as a module: {first_line(error)}") from error
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _exported(package: Module) -> Iterator[str]:
    """Yields the names in its `__all__`. A `*` imports those that are modules."""
    for node in parse(package).body:
        if isinstance(node, ast.Assign) and "__all__" in words_in(node.targets):
            yield from filter(str.isidentifier, words_in(ast.walk(node.value)))


def _is_false_on_import(test: ast.expr) -> bool:
    match test:
        case ast.Name(id="TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING"):
            return True
        case ast.Compare(left=left, ops=[ast.Eq()], comparators=[right]):
            return {ast.unparse(left), ast.unparse(right)} == {"__name__", "'__main__'"}
        case ast.BoolOp(op=ast.And(), values=values):
            return any(map(_is_false_on_import, values))
    return False


class _Reach:
    """What the code that can run has named so far. A word counts in every module, which errs towards keeping one."""

    def __init__(self, first: str) -> None:
        self._used = {first}
        self._handed_on: set[str] = set()  # words that stand for a whole value, as `m` in `getattr(m, x)` but not `m.f`
        self._meanings: defaultdict[str, set[str]] = defaultdict(set)  # the modules that imports bind to each word
        self._open: set[str] = set()  # modules whose functions can be called without being named

    @property
    def size(self) -> int:
        return sum(map(len, [self._used, self._handed_on, self._open, *self._meanings.values()]))

    def nodes_of(self, module: Module) -> list[ast.AST]:
        tree = parse(module)
        is_open = any(own == _EVERY_MODULE or f"{module.name}.".startswith(f"{own}.") for own in self._open)
        imported = {name.partition(".")[0] for name in _imports(module, tree.body)}
        has_commands = not imported.isdisjoint(_COMMAND_LINES)
        parts = tree.body if is_open else [part for node in tree.body for part in self._parts(node, has_commands)]
        nodes = [node for part in parts for node in running_nodes(part)]
        self._note_words(nodes)
        for node in nodes:
            self._note_import(node, module, is_open)
        if looked_into := {target for node in nodes if (target := _looks_into(node, module))}:
            strings = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
            words = re.findall(r"\w+", " ".join(strings))
            self._open |= looked_into
            self._used.update(words)
            self._handed_on.update(words)
        self._open.update(name for word in self._handed_on for name in self._meanings.get(word, ()))
        return nodes

    def _parts(self, node: ast.stmt, has_commands: bool) -> list[ast.AST]:
        """Returns the parts of a statement that can run: of an uncalled function, what runs as it is defined."""
        if not isinstance(node, ast.FunctionDef) or node.name in self._used or node.name.startswith("__"):
            return [node]  # Python itself calls a module's `__getattr__`
        parts: list[ast.AST] = [node.args, *filter(None, [node.returns])]
        for decorator in node.decorator_list:
            if isinstance(decorator, ast.Call):
                parts += [*decorator.args, *decorator.keywords]
            called = ast.unparse(decorator.func if isinstance(decorator, ast.Call) else decorator)
            group = re.fullmatch(r"(\w+)\.(command|group|callback)", called) if has_commands else None
            if not _WRAPPERS.fullmatch(called) and not (group and group[1] not in self._used):
                return [node]  # the decorator may register it
        return parts

    def _note_words(self, nodes: list[ast.AST]) -> None:
        owners = {node.value for node in nodes if isinstance(node, ast.Attribute) and not node.attr.startswith("__")}
        for node in nodes:
            match node:
                case ast.Name(id=word, ctx=ast.Load()) | ast.Attribute(attr=word):
                    self._used.add(word)
                    if node not in owners:
                        self._handed_on.add(word)

    def _note_import(self, node: ast.AST, module: Module, is_open: bool) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                parts = alias.name.split(".")
                for end, word in enumerate(parts, 1):
                    self._meanings[word].add(".".join(parts[:end]))
                if alias.asname:
                    self._meanings[alias.asname].add(alias.name)
        elif isinstance(node, ast.ImportFrom):
            base, *names = _imports(module, [node])
            for alias, name in zip(node.names, names, strict=True):
                self._used.add(alias.name)
                self._meanings[alias.asname or alias.name] |= {name, *self._meanings[alias.name]}
                if alias.name == "*" and is_open:
                    self._open.add(base)


def _looks_into(node: ast.AST, module: Module) -> str | None:
    """Returns the module whose functions the node can reach, though no import statement gave it that module."""
    match node:
        case ast.Name(id=word) | ast.Attribute(value=ast.Name(id="builtins"), attr=word) if word in _OWN_LOOKUPS:
            return module.name
        case ast.Call(func=ast.Name(id="vars"), args=[]):
            return module.name
        case ast.Name(id=word) | ast.Attribute(attr=word) if word in _LOOKUPS_ANYWHERE:
            return _EVERY_MODULE
        case ast.ImportFrom(module="sys", names=names) if any(alias.name == "modules" for alias in names):
            return _EVERY_MODULE
        case ast.Subscript(value=table, slice=key) | ast.Call(func=table, args=[key, *_]):
            if re.fullmatch(r"sys\.modules(\.get)?|(\w+\.)?import_module", ast.unparse(table)):
                if ast.unparse(key) == "__name__":
                    return module.name
                return None if re.fullmatch(r"'\w[\w.]*'", ast.unparse(key)) else _EVERY_MODULE
    return None


class Library(NamedTuple):
    """A package of the user's that a copy of its imported modules can't stand for. Python imports it where it lies."""

    name: str
    source_hash: str
    compiled_hash: str


Sources = tuple[tuple[Module, ...], tuple[DataFile, ...], tuple[Library, ...]]


def gather(first: str, places: Sequence[Path], data: Sequence[str]) -> Sources:
    """Returns all that the module `first` needs. `places` come before the Python path."""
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
    """Returns all that a saved `module:name` needs. What its folder lacks is imported where it lies."""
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
    """Returns the modules that `module:name` can import and, if it has libraries, a record of both."""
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


@cache  # a process imports it only once
def check_library(library: Library) -> None:
    """Raises an InputError if its source has changed. Its compiled files may differ from node to node."""
    if library_named(library.name).source_hash != library.source_hash:
        raise InputError(
            f"The package {library.name} is missing on this machine, or is not as it was when the run began or the "
            "model was trained. Put that version on the Python path of every node, or run the spec again."
        )


def in_folders(places: Sequence[Path]) -> Find:
    return lambda name: read_module(name, locations_in(places, _top(name))) if _may_be_the_users(name) else None


def locations_in(places: Iterable[Path], top: str) -> list[Path]:
    """Returns where `top` may be. A location is a top-level package's folder, or a module's file less its suffix."""
    return [place / top for place in places]


def on_the_python_path(top: str) -> list[Path]:
    """Returns the locations of the module or package of that name."""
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
    """Returns the module from `places` or else the Python path, where without `packages` only lone files count."""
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
    """Returns whether the imported modules of a package on the Python path are all that it needs."""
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
    """Returns the user's packages that run and are not copied."""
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
        library_named(top)
        for top in sorted(tops)
        if _may_be_the_users(top) and _own_locations(top) and _code_files(top)
    )


def library_named(top: str) -> Library:
    hashes = {name: file_hash(file).hex() for name, file in sorted(_code_files(top).items())}
    source = {name: own for name, own in hashes.items() if not name.endswith(_COMPILED)}
    compiled = {name: own for name, own in hashes.items() if name not in source}
    return Library(top, *(hashlib.sha256(json.dumps(part).encode()).hexdigest() for part in (source, compiled)))


def _code_files(top: str) -> dict[str, Path]:
    """Returns the code files of a module or package on the Python path, by name. A server may have it installed."""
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
    """Returns each pattern's files, from the first of the code's folders that has any."""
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
