"""Reads from a user's source, without running it, which modules it imports and which of them it can't do without."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from importlib.util import resolve_name

from corpora.errors import InputError, first_line
from corpora.user_modules import Module

Find = Callable[[str], Module | None]

_IMPORTING_FUNCTIONS = {"import_module", "__import__"}
_OWN_LOOKUPS = {"globals", "locals", "eval", "exec"}
_LOOKUPS_ANYWHERE = {"__globals__", "f_globals", "getmodule", "__import__"}
_COMMAND_LINES = {"click", "typer"}
# Decorators that keep no list of their functions.
_WRAPPERS = re.compile(r"(click|functools|contextlib)\.\w+|hydra\.main|torch\.(no_grad|inference_mode)")
_EVERY_MODULE = "*"


def follow_imports(first: str, find: Find, nodes_of: Callable[[Module], Iterable[ast.AST]]) -> dict[str, Module]:
    """The module and all that it leads to, by the import statements among each module's `nodes_of`."""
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
    """Those that a call of `module:name` can import. A function that nothing leads to, such as `main`, imports none."""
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
    """As `ast.walk`, without the blocks that are only for a script or a type checker."""
    yield node
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.If) and _is_false_on_import(node.test):
        children = [node.test, *node.orelse]
    for child in children:
        yield from running_nodes(child)


def words_in(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """The names, attributes and strings, any of which may refer to a function."""
    for node in nodes:
        match node:
            case ast.Name(id=word) | ast.Attribute(attr=word) | ast.alias(name=word) | ast.Constant(value=str(word)):
                yield word


def imported_by_call(module: Module) -> Iterator[str]:
    """What it asks for as in `import_module("name")`."""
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
    """All that the import statements may mean as a module."""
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
    """The names in its `__all__`. A `*` imports those that are modules."""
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
        """Of a function that nothing calls, only what runs as it is defined. Python itself calls `__getattr__`."""
        if not isinstance(node, ast.FunctionDef) or node.name in self._used or node.name.startswith("__"):
            return [node]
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
    """The module whose functions it can reach though no import statement gave it that module."""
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
