"""Carries out the host's order to inspect a workflow's source, or to run it."""

import ast
import errno
import io
import json
import linecache
import sys
from collections.abc import Awaitable
from datetime import date
from typing import Any

from ..api.calls import current_run
from ..channel import query_sync
from ..encoding import encode
from ..errors import MCPError
from ..folders import grants
from ..lazy_imports import traceback
from ..loop.namespace import Namespace
from ..results import RecordedWrite, ToolResult, readable_value
from ..saved_tools.registry import saved_tools
from . import signature

_FILENAME = "<workflow>"


def prepare(source: str, order: dict[str, Any], namespace: Namespace) -> str:
    """Returns the code that the run executes in place of `source`."""
    saved_tools.switch_off()

    def start() -> None:
        if order["action"] == "inspect":
            _report(_inspect(source))
        else:
            _run(source, order, namespace)

    namespace.globals["__start__"] = start
    return "__start__()"


def _report(value: object) -> None:
    query_sync("workflow_result", value=value)


def _compile(source: str | ast.Module, flags: int = 0) -> Any:
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    return compile(source, _FILENAME, "exec", flags, dont_inherit=True)


def _inspect(source: str) -> dict[str, Any]:
    from . import references

    try:
        _compile(source)
        tree = _compile(source, ast.PyCF_ONLY_AST)
        (found := references.ToolReferences()).visit(tree)
        inspection = {
            "signature": signature.read(tree),
            "tools": [f"{server}/{tool}" for server, tool in found.tools],
            "has_other_calls": found.has_other_calls,
            "packages": references.packages_of(references.imported_modules(tree)),
        }
    except SyntaxError as error:
        return {"Err": {"cause": f"line {error.lineno}: {error.msg}"}}
    except (signature.NotAWorkflowError, ValueError, RecursionError) as error:
        cause, _, hint = str(error).partition("\nhint: ")
        return {"Err": {"cause": cause, "hint": hint or None}}
    return {"Ok": inspection}


def _converted(kind: Any, value: Any) -> Any:
    """Turns an argument that the host has checked into the Python type that `main` declares."""
    match kind, value:
        case "date", str():
            try:
                return date.fromisoformat(value)
            except ValueError:
                return value  # another member of a union has accepted it
        case "float", int():
            return value if isinstance(value, bool) else float(value)
        case {"list": item}, list():
            return [_converted(item, each) for each in value]
        case {"dict": item}, dict():
            return {key: _converted(item, each) for key, each in value.items()}
        case {"union": _}, _:
            for member in _members(kind):
                converted = _converted(member, value)
                if converted is not value or member in (type(value).__name__, "any"):
                    return converted
    return value


def _members(kind: Any) -> list[Any]:
    is_union = isinstance(kind, dict) and "union" in kind
    return [it for member in kind["union"] for it in _members(member)] if is_union else [kind]


def _call_main(source: str, order: dict[str, Any], namespace: Namespace) -> Any:
    linecache.cache[_FILENAME] = (len(source), None, io.StringIO(source).readlines(), _FILENAME)
    tree = _compile(source, ast.PyCF_ONLY_AST)
    code = _compile(tree)
    namespace.prepare_for(source, tree, code)
    # Under this name, a block that starts `main` when the file is run by hand stays idle.
    namespace.globals["__name__"] = "workflow"
    sys.modules["workflow"] = sys.modules["__main__"]

    def awaited(value: Any) -> Any:
        if isinstance(value, Awaitable):
            return namespace.loop.start().wait_for(lambda: value)
        return value

    # As in any run, code without an `await` runs outside the loop, so that it can start its own.
    if namespace.loop.started:
        namespace.loop.started.make_current()
    awaited(eval(code, namespace.globals))
    types, given = order["types"], order["arguments"]
    arguments = {name: _converted(types[name], value) for name, value in given.items()}
    return awaited(namespace.globals["main"](**arguments))


def _first_of(error: BaseException) -> BaseException:
    """Returns the error of a task group's first failed task, or else the error itself."""
    grouped = getattr(error, "exceptions", None)
    return _first_of(grouped[0]) if isinstance(grouped, tuple) and grouped else error


def _why_a_dry_run_stops(error: BaseException) -> str | None:
    """Returns the reason if the error happened only because this is a dry run."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    was_used = any(isinstance(frame.f_locals.get("self"), RecordedWrite) for frame in frames[-1:])
    if was_used or (isinstance(error, TypeError) and RecordedWrite.__name__ in str(error)):
        return "needs the result of a write"
    if isinstance(error, OSError) and error.errno == errno.EROFS:
        return "changes a file or a memory"
    return None


def _place_of(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename == _FILENAME]
    return f"line {own[-1].lineno}, `{own[-1].line}`" if own else "its start"


def _run(source: str, order: dict[str, Any], namespace: Namespace) -> None:
    current_run.is_dry_run = order["is_dry_run"]
    grants.is_for_a_workflow = True
    try:
        result = _call_main(source, order, namespace)
    except Exception as error:
        if order["is_dry_run"]:
            if why := _why_a_dry_run_stops(first := _first_of(error)):
                place = _place_of(first)
                current_run.notes.append(f"The dry run had to stop at {place}, which {why}.")
                return
            current_run.notes.append(
                "In a dry run, files are read-only and writes have no result, which may be why."
            )
        if isinstance(error, ImportError | OSError):
            current_run.notes.append(order["note_on_access"])
        raise
    result = _as_json(readable_value(result) if isinstance(result, ToolResult) else result)
    _report(result)
    if order["prints_result"] and result is not None:
        print(result if isinstance(result, str) else json.dumps(result, ensure_ascii=False))


def _as_json(result: object) -> Any:
    try:
        return json.loads(encode(result))
    except (TypeError, ValueError, MCPError):
        # The work is done by now, so a result that JSON cannot hold must not fail the run.
        return repr(result)
