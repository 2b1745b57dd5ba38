"""Turns a function of the session into the source of a workflow, which must stand on its own."""

import ast
import enum
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ..api.calls import current_run
from ..folders import grants
from ..saved_tools import constants
from ..saved_tools.registry import saved_tools
from ..saved_tools.statements import FUNCTIONS, parse
from . import references

_LONGEST_SETTING = 2000
_DRAWS_CHARTS = re.compile(r"matplotlib|seaborn|\.(plot|hist|boxplot)\b")
_USES_PROJECTS = re.compile(r"""["']/projects|\b(load|update)_memory\b""")
# The sandbox chooses these Matplotlib settings itself.
_SETTINGS_OF_THE_SANDBOX = ("backend", "backend_fallback", "interactive")


def _added_fonts() -> Iterator[str]:
    """Yields a statement for each font that the session has loaded from a granted folder."""
    manager = getattr(sys.modules.get("matplotlib.font_manager"), "fontManager", None)
    for path in sorted({str(font.fname) for font in getattr(manager, "ttflist", ())}):
        if grants.granted_folder_of(path):
            yield f"matplotlib.font_manager.fontManager.addfont({path!r})"
        elif path.startswith(("/projects/", "/workspace/", "/tmp/")) or not path.startswith("/"):
            current_run.notes.append(
                f"The workflow will not have the font {path}: load it from a granted folder, and "
                "propose the workflow again."
            )


def _chart_settings() -> list[str]:
    """Returns statements that repeat the session's changes to Matplotlib, such as its font."""
    if not (matplotlib := sys.modules.get("matplotlib")):
        return []
    lines = list(_added_fonts())
    for key in matplotlib.rcParams:
        if key in _SETTINGS_OF_THE_SANDBOX:
            continue
        if repr(value := matplotlib.rcParams[key]) != repr(matplotlib.rcParamsOrig[key]):
            value = value.name if isinstance(value, enum.Enum) else value
            source = constants.source_of(value, _LONGEST_SETTING) or repr(str(value))
            lines.append(f"matplotlib.rcParams[{key!r}] = {source}")
    return ["import matplotlib.font_manager", *lines] if lines else []


def source_of(function: Callable[..., Any]) -> str:
    refusal = TypeError("a workflow needs a function defined with `def` in one of the runs")
    try:
        name, pieces = saved_tools.standalone_pieces(function)
    except TypeError:
        raise refusal from None
    statements = parse("\n".join(pieces)).statements
    if not any(isinstance(it.node, FUNCTIONS) and name in it.binds for it in statements):
        raise refusal
    if name != "main":
        if any("main" in statement.binds for statement in statements):
            raise ValueError("the function uses something else that is called `main`: rename that")
        pieces.append(f"main = {name}")
    if any(map(_DRAWS_CHARTS.search, pieces)):
        pieces[:0] = _chart_settings()
    if any(map(_USES_PROJECTS.search, pieces)):
        current_run.notes.append(
            "A workflow's /projects and memories are its own, and start empty."
        )
    return _joined(pieces)


def _joined(pieces: list[str]) -> str:
    """Lays the statements out as a person would, with blank lines around each definition."""
    source, was_definition = "", False
    for piece in pieces:
        is_definition = isinstance(ast.parse(piece).body[0], (*FUNCTIONS, ast.ClassDef))
        source += "\n\n" * bool(source and (is_definition or was_definition)) + piece + "\n"
        was_definition = is_definition
    return source


def packages_of_the_session() -> list[str]:
    """Returns the installed packages that the session has loaded, also through other packages."""
    loaded = list(sys.modules.items())
    files = (
        (name, getattr(module, "__file__", None)) for name, module in loaded if "." not in name
    )
    return references.packages_of(
        name for name, file in files if str(file).startswith("/packages/")
    )
