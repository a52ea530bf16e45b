"""Where a user defined a feature or an estimator, for faults that no traceback leads to."""

import ast

from corpora.user_code import Code


def defined_at(code: Code) -> str:
    """Opens a message: the file, the line and the name. An installed library's code has only its name."""
    module = next((own for own in code.modules if own.name == code.name.partition(":")[0]), None)
    if module is None:
        return code.name
    lines = [node.lineno for node in ast.parse(module.source).body if code.short_name in _names_bound(node)]
    return f"{module.path}, line {lines[-1]}: {code.name}" if lines else f"{module.path}: {code.name}"


def _names_bound(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name for alias in node.names]
    return [part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)]
