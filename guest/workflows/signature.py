"""Reads a workflow's parameters and description from its source, without running any of it."""

import ast
import contextlib
import json
from typing import Any

_Function = ast.FunctionDef | ast.AsyncFunctionDef
# A type as the host's `workflows::signature::Type` has it, such as "str" or {"list": "int"}.
_Type = str | dict[str, Any]

_PLAIN_TYPES = {name: name for name in ("str", "int", "float", "bool", "date")}
_PLAIN_TYPES |= {"Any": "any", "object": "any"}
_LISTS = ("list", "List", "Sequence")
_DICTS = ("dict", "Dict", "Mapping")
_SUPPORTED = "str, int, float, bool, date, list[…], dict[str, …], Literal[…], and unions of those"


class NotAWorkflowError(Exception):
    """The source cannot be a workflow. The message says why, and what to change."""


def _last_name(node: ast.expr) -> str:
    """Returns `date` for both `date` and `datetime.date`."""
    return ast.unparse(node).rpartition(".")[2]


def _generic_type(name: str, parts: list[ast.expr]) -> _Type:
    if name in _LISTS and len(parts) <= 1:
        return {"list": _type_of(parts[0]) if parts else "any"}
    if name in _DICTS and (not parts or (len(parts) == 2 and _type_of(parts[0]) == "str")):
        return {"dict": _type_of(parts[1]) if parts else "any"}
    if name in ("Optional", "Union") and parts:
        return {"union": [*map(_type_of, parts), *(["none"] if name == "Optional" else [])]}
    if name == "Annotated" and parts:
        return _type_of(parts[0])
    if name == "Literal" and parts:
        values = [ast.literal_eval(part) for part in parts]
        if all(isinstance(value, str | int | None) for value in values):
            return {"literal": values}
    raise ValueError(name)


def _type_of(node: ast.expr) -> _Type:
    match node:
        case ast.Constant(value=None):
            return "none"
        case ast.Constant(value=str(quoted)):
            return _type_of(ast.parse(quoted, mode="eval").body)
        case ast.BinOp(op=ast.BitOr()):
            return {"union": [_type_of(node.left), _type_of(node.right)]}
        case ast.Subscript(slice=ast.Tuple(elts=parts)):
            return _generic_type(_last_name(node.value), parts)
        case ast.Subscript():
            return _generic_type(_last_name(node.value), [node.slice])
    return _PLAIN_TYPES.get(_last_name(node)) or _generic_type(_last_name(node), [])


def _json_value(node: ast.expr | None) -> Any:
    """Returns the value of a literal that JSON can hold, and `None` for anything else."""
    with contextlib.suppress(ValueError, TypeError):
        if node:
            return json.loads(json.dumps(ast.literal_eval(node), allow_nan=False))
    return None


def _parameter(argument: ast.arg, default: ast.expr | None) -> dict[str, Any]:
    value = _json_value(default)
    kind: _Type = _PLAIN_TYPES.get(type(value).__name__, "any")
    if argument.annotation:
        try:
            kind = _type_of(argument.annotation)
        except (ValueError, SyntaxError):
            raise NotAWorkflowError(
                f"line {argument.lineno}: `{ast.unparse(argument)}` cannot be a workflow's "
                f"parameter\nhint: use {_SUPPORTED}"
            ) from None
    return {
        "name": argument.arg,
        "type": kind,
        "default": default and ast.unparse(default),
        "default_value": value,
    }


def _find_main(tree: ast.Module) -> _Function:
    """Returns the function that `main` names once the file has run, as in `main = report`."""
    functions: dict[str, _Function] = {}
    for statement in tree.body:
        match statement:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                functions[statement.name] = statement
            case ast.Assign(targets=[ast.Name(id="main")], value=ast.Name(id=other)):
                if other in functions:
                    functions["main"] = functions[other]
    if "main" not in functions:
        raise NotAWorkflowError(
            "it has no function called main\nhint: put its work in `async def main(...):`"
        )
    return functions["main"]


def _refuse_calls_of(names: set[str], node: ast.AST) -> None:
    """Refuses a file that calls `main` as it loads, since each run would then do its work twice."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
            return
        case ast.If() if "__name__" in ast.unparse(node.test):
            return
        case ast.Call(func=ast.Name(id=name)) if name in names:
            raise NotAWorkflowError(
                f"line {node.lineno} calls {name}, which the bridge does itself\n"
                'hint: remove the call, or put it under `if __name__ == "__main__":`'
            )
    for child in ast.iter_child_nodes(node):
        _refuse_calls_of(names, child)


def _yields(node: ast.AST) -> bool:
    """Whether a function's own body, apart from the functions inside it, has a `yield`."""
    parts = (it for it in ast.iter_child_nodes(node) if not isinstance(it, _Function | ast.Lambda))
    return any(isinstance(it, ast.Yield | ast.YieldFrom) or _yields(it) for it in parts)


def read(tree: ast.Module) -> dict[str, Any]:
    """Returns the host's `workflows::Signature` of the file's `main`."""
    main = _find_main(tree)
    _refuse_calls_of({"main", main.name}, tree)
    if _yields(main):
        raise NotAWorkflowError(
            f"line {main.lineno}: main has a `yield`, so calling it would run none of it\n"
            "hint: print the values, or return them in a list"
        )
    given = main.args
    if given.vararg or given.kwarg or given.posonlyargs:
        raise NotAWorkflowError(
            f"line {main.lineno}: main takes *args, **kwargs or arguments by position only\n"
            "hint: name each parameter, since a workflow gets its arguments by name"
        )
    defaults = [*[None] * (len(given.args) - len(given.defaults)), *given.defaults]
    parameters = zip(given.args + given.kwonlyargs, defaults + given.kw_defaults, strict=True)
    return {
        "description": ast.get_docstring(main) or ast.get_docstring(tree) or "",
        "parameters": [_parameter(*parameter) for parameter in parameters],
        "returns": main.returns and ast.unparse(main.returns),
    }
