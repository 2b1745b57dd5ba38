"""The values that a file of saved tools may assign: literals and compiled patterns."""

import ast
import re
from typing import Any


def is_constant(node: ast.expr) -> bool:
    if isinstance(node, (ast.List, ast.Tuple, ast.Set)):
        return all(map(is_constant, node.elts))
    if isinstance(node, ast.Dict):
        return all(part and is_constant(part) for part in (*node.keys, *node.values))
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "re.compile":
        arguments = (*node.args, *(keyword.value for keyword in node.keywords))
        return all(is_constant(argument) or _are_flags(argument) for argument in arguments)
    try:
        ast.literal_eval(node)
    except (ValueError, TypeError):
        return False
    return True


def _are_flags(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        return _are_flags(node.left) and _are_flags(node.right)
    return isinstance(node, ast.Attribute) and ast.unparse(node.value) == "re"


class _PatternSource:
    """Prints a compiled pattern as source. A pattern's own `repr` is cut at 200 characters."""

    def __init__(self, pattern: re.Pattern[Any]) -> None:
        self._pattern = pattern

    def __repr__(self) -> str:
        flags = re.RegexFlag(self._pattern.flags & ~re.UNICODE.value)
        return f"re.compile({self._pattern.pattern!r}{f', {flags!r}' if flags else ''})"


def _with_whole_patterns(value: Any) -> Any:
    if isinstance(value, re.Pattern):
        return _PatternSource(value)
    if type(value) in (list, tuple, set):
        return type(value)(map(_with_whole_patterns, value))
    if type(value) is dict:
        return dict(map(_with_whole_patterns, value.items()))
    return value


def source_of(value: object, longest: int) -> str | None:
    """Returns source for `value`, if it is a constant of at most `longest` characters."""
    try:
        source = repr(_with_whole_patterns(value))
        is_fit = len(source) <= longest and is_constant(ast.parse(source, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError):
        return None
    return source if is_fit else None
