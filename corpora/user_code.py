"""A function or class that a setting names as `module:name`, with the source that it needs."""

import ast
import hashlib
import json
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module, metadata
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from corpora.errors import InputError, SentlabError, Unreadable, first_line
from corpora.user_modules import PREFIX, Module, import_privately

CODE_FOLDER = "code"
CODE_NAME = r"^[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*$"

_OURS = ("sentlab", "corpora", "encoder_kit", "coherence", "paraphrase", "jobs")
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


def is_code(name: str) -> bool:
    return re.fullmatch(CODE_NAME, name) is not None


@dataclass(frozen=True)
class Code:
    """It pickles with its source, so a worker runs what was hashed, whatever has become of the files."""

    name: str  # module:name
    modules: tuple[Module, ...]  # the named one and those of the user's that it imports; none of an installed library
    version: str = ""  # of an installed library

    @property
    def digest(self) -> str:
        """For a trial's id. It changes with any edit of the modules, and not with their place."""
        sources = [(module.name, module.source) for module in self.modules]
        return hashlib.sha256(json.dumps([self.name, sources, self.version]).encode()).hexdigest()[:16]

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

    def load(self) -> Any:
        name, _, attribute = self.name.partition(":")
        with self.calling():
            module = import_privately(name, self.modules) if self.modules else import_module(name)
        if not hasattr(module, attribute):
            own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
            known = f" It defines {', '.join(own)}." if own else ""
            raise InputError(f"{getattr(module, '__file__', name)} has no {attribute}.{known}")
        return getattr(module, attribute)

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
        """Writes the source under `folder`/code, where `stored_code` finds it."""
        for module in self.modules:
            path = folder.joinpath(CODE_FOLDER, *module.name.split("."))
            file = path / "__init__.py" if module.is_package else path.with_suffix(".py")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(module.content)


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
    return f"{code.co_filename}, line {line}, in {code.co_name}: {type(error).__name__}: {first_line(error)}"


def find_code(name: str, places: Sequence[Path]) -> Code:
    """Looks for the module in `places`, and then on the Python path. It runs none of it."""
    if not is_code(name):
        raise InputError(f"{name!r} does not name code. Write module:name, as in my_ideas:margin for my_ideas.py.")
    module = name.partition(":")[0]
    top = module.partition(".")[0]
    if top == "__main__":
        raise InputError(
            f"{name} is in a notebook or a running script, where workers can't find it. Save it in a file."
        )
    if top in _OURS or top in sys.stdlib_module_names:
        return Code(name, ())
    for root in [*places, *_on_the_python_path(top)]:
        if _file_of(module, root):
            if _LIBRARY_FOLDERS & set(root.parts):
                versions = [metadata.version(own) for own in metadata.packages_distributions().get(top, ())]
                return Code(name, (), " ".join(sorted(set(versions))))
            return Code(name, _with_imports(module, [root, *places]))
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
    return find_code(name, [folder / CODE_FOLDER])


def _on_the_python_path(top: str) -> list[Path]:
    """The folders that hold a module or package of that name."""
    try:
        found = find_spec(top)
    except (ImportError, ValueError):
        return []
    places = (found.submodule_search_locations or [found.origin or ""]) if found else []
    return [Path(place).parent for place in places if place]


def _file_of(module: str, root: Path) -> Path | None:
    path = root.joinpath(*module.split("."))
    return next((file for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()), None)


def _with_imports(first: str, places: Sequence[Path]) -> tuple[Module, ...]:
    """An edit of a module that the named one imports must make new trials too."""
    found: dict[str, Module] = {}
    wanted = [first]
    while wanted:
        name = wanted.pop()
        top = name.partition(".")[0]
        if name in found or top in _OURS or top in sys.stdlib_module_names:
            continue
        # Of the Python path only lone files count: a package there is a library, even if it is installed as editable.
        loose = [root for root in _on_the_python_path(top) if (root / f"{top}.py").is_file()]
        roots = [root for root in (*places, *loose) if not _LIBRARY_FOLDERS & set(root.parts)]
        if not (file := next(filter(None, (_file_of(name, root) for root in roots)), None)):
            continue
        found[name] = Module(name, str(file), file.read_bytes())
        parts = name.split(".")
        wanted += [".".join(parts[:end]) for end in range(1, len(parts))]
        wanted += _imports(found[name])
    return tuple(found[name] for name in sorted(found))


def _imports(module: Module) -> Iterator[str]:
    """All that its import statements may mean as a module."""
    package = module.name if module.is_package else module.name.rpartition(".")[0]
    try:
        for node in ast.walk(ast.parse(module.source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
    except SyntaxError as error:
        line = f", line {error.lineno}" if error.lineno else ""
        raise InputError(f"{module.path}{line}: SyntaxError: {error.msg}") from error
    except (ValueError, ImportError) as error:
        raise InputError(f"{module.path} can't be read as a module: {first_line(error)}") from error


def _names_bound(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name for alias in node.names]
    return [part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)]
