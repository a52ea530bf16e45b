"""Reads from a user's source, without running it, which modules it imports and which of them it can't do without."""

import ast
from collections.abc import Callable, Iterable, Iterator
from importlib.util import resolve_name

from corpora.errors import InputError, first_line
from corpora.user_modules import Module

Find = Callable[[str], Module | None]

_IMPORTING_FUNCTIONS = {"import_module", "__import__"}
# With any of these, code can call a function that it never names.
_LOOKUPS = {"globals", "locals", "vars", "getattr", "getmembers", "attrgetter", "__dict__", "eval", "exec"}


def follow_imports(first: str, find: Find, nodes_of: Callable[[ast.Module], Iterable[ast.AST]]) -> dict[str, Module]:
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
            wanted += _imports(module, nodes_of(parse(module)))
        elif name.endswith(".*") and (package := find(name.removesuffix(".*"))) and package.is_package:
            wanted += [f"{package.name}.{listed}" for listed in _exported(package)]
    return found


def needed_modules(name: str, find: Find) -> dict[str, Module]:
    """Those that a call of `module:name` can import. A function that nothing leads to, such as `main`, imports none."""
    first, _, attribute = name.partition(":")
    used = {attribute}

    def reachable(tree: ast.Module) -> list[ast.AST]:
        statements = [node for node in tree.body if used & _LOOKUPS or not _is_unused_function(node, used)]
        nodes = [node for statement in statements for node in running_nodes(statement)]
        used.update(words_in(nodes))
        return nodes

    while True:
        known = len(used)
        found = follow_imports(first, find, reachable)
        if len(used) == known:
            return found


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
    for node in running_nodes(parse(module)):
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


def _is_unused_function(node: ast.stmt, used: set[str]) -> bool:
    """A decorator may register a function, and Python itself calls a module's `__getattr__`."""
    if not isinstance(node, ast.FunctionDef):
        return False
    calls_as_it_is_defined = node.decorator_list or any(isinstance(part, ast.Call) for part in ast.walk(node.args))
    return not (node.name in used or node.name.startswith("__") or calls_as_it_is_defined)
