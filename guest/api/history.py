"""The code of a session's earlier runs, and the hint for a name that was lost with them."""

import ast
from typing import Any

from ..channel import query_sync

_RUNS_SEARCHED = 100


def earlier_runs(limit: int, *, is_for_a_hint: bool = False) -> list[dict[str, Any]]:
    """A hint passes none of the code on, so the host's guard does not label the session for it."""
    return list(query_sync("history", limit=limit, is_for_a_hint=is_for_a_hint))


def _defines(code: str, name: str) -> bool:
    if name not in code:
        return False
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError):
        return False
    for node in ast.walk(tree):
        match node:
            case (
                ast.Name(id=bound, ctx=ast.Store())
                | ast.FunctionDef(name=bound)
                | ast.AsyncFunctionDef(name=bound)
                | ast.ClassDef(name=bound)
                | ast.alias(asname=str(bound))
                | ast.alias(name=bound)
            ) if bound.partition(".")[0] == name:
                return True
    return False


def hint_for_undefined(name: str) -> str | None:
    """Returns a hint for a `NameError` that may be due to a restart of the session."""
    runs = earlier_runs(_RUNS_SEARCHED, is_for_a_hint=True)
    advice = (
        "runtime.history() has the code of earlier runs; "
        "repeat only the parts that you need, and none of their writes"
    )
    if any(run["lost"] and _defines(run["code"], name) for run in runs):
        return f"this session is new, and `{name}` was lost with an earlier one. {advice}"
    if all(run["lost"] for run in runs):
        return "this session is new, so it has no variables yet" + (f". {advice}" if runs else "")
    return None
