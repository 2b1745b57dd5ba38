"""Functions that outlast the session."""

import __future__

import ast
import builtins
import contextlib
import inspect
import symtable
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from . import tool_file
from .proxies import ToolProxy

_LARGEST_CONSTANT = 10_000


def _module_level(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements that bind globals, also inside `if`, `try` and the like."""
    for statement in statements:
        yield statement
        if not isinstance(statement, tool_file.DEFINITIONS):
            for block in ("body", "handlers", "orelse", "finalbody"):
                yield from _module_level(getattr(statement, block, []))


def _globals_used(table: symtable.SymbolTable) -> Iterator[str]:
    for symbol in table.get_symbols():
        if symbol.is_referenced() and (symbol.is_global() or table.get_type() == "module"):
            yield symbol.get_name()
    for child in table.get_children():
        yield from _globals_used(child)


def _is_loadable(statement: ast.stmt) -> bool:
    if isinstance(statement, (ast.Import, ast.ImportFrom, *tool_file.DEFINITIONS)):
        return True
    if not isinstance(statement, (ast.Assign, ast.AnnAssign)) or statement.value is None:
        return False
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    return all(isinstance(target, ast.Name) for target in targets) and _is_literal(statement.value)


def _is_literal(source: str | ast.expr) -> bool:
    try:
        ast.literal_eval(source)
    except (ValueError, SyntaxError, TypeError):
        return False
    return True


def _binds(import_line: str, name: str, value: object) -> bool:
    """Whether this import, which may be in a branch that never ran, is what gave `value`."""
    bound: dict[str, Any] = {}
    with contextlib.suppress(ImportError):
        exec(import_line, bound)
    return name in bound and bool(
        bound[name] is value or (callable(value) and bound[name] == value)
    )


@dataclass(frozen=True)
class _Definition:
    source: str
    filename: str
    statement: ast.stmt

    @property
    def _first_line(self) -> int:
        return min(
            node.lineno for node in (self.statement, *getattr(self.statement, "decorator_list", ()))
        )

    def made(self, value: Any) -> bool:
        code = getattr(inspect.unwrap(value), "__code__", None)
        return code is not None and (code.co_filename, code.co_firstlineno) == (
            self.filename,
            self._first_line,
        )

    def text(self) -> str:
        if self.statement.col_offset:
            # Removing the indentation as text would also change strings.
            return ast.unparse(self.statement)
        lines = self.source.replace("\r\n", "\n").split("\n")
        return "\n".join(lines[self._first_line - 1 : self.statement.end_lineno])


class SavedTools:
    """Saved tools have a module of their own, so a session's variables cannot break them."""

    def __init__(self, session: dict[str, Any]) -> None:
        self._session = session
        self._module = sys.modules["user_tools"] = ModuleType("user_tools")
        self._helpers: dict[str, Any] = {}
        self._definitions: defaultdict[str, deque[_Definition]] = defaultdict(
            lambda: deque(maxlen=8)
        )
        self._imports: defaultdict[str, set[str]] = defaultdict(set)
        self.loaded_source = ""

    def provide(self, helpers: dict[str, Any]) -> None:
        self._helpers.update(helpers)
        vars(self._module).update(helpers)

    def note_run(self, source: str, tree: ast.Module, filename: str) -> None:
        """Remembers where each global may have come from, for a later `save_tool`."""
        for statement in _module_level(tree.body):
            if isinstance(statement, tool_file.DEFINITIONS):
                self._definitions[statement.name].append(_Definition(source, filename, statement))
            elif isinstance(statement, (ast.Import, ast.ImportFrom)):
                start = f"from {statement.module} " if isinstance(statement, ast.ImportFrom) else ""
                for alias in statement.names:
                    line = f"{start}import {alias.name}" + (
                        f" as {alias.asname}" if alias.asname else ""
                    )
                    self._imports[alias.asname or alias.name.partition(".")[0]].add(line)

    def save_tool(self, func: Callable[..., Any]) -> None:
        """Stores a function, with what it needs, so that every later session has it."""
        if getattr(func, "__module__", None) == self._module.__name__:
            return
        names = [name for name in self._definitions if self._session.get(name) is func]
        if not names:
            raise TypeError("save_tool needs a function defined with `def` at a run's top level")
        tool_file.store(list(self._pieces(names[0], set())))

    def _pieces(self, name: str, seen: set[str]) -> Iterator[str]:
        """The source that brings `name` back, with what it needs first."""
        if name in seen or name not in self._session or name.startswith("__"):
            return
        seen.add(name)
        value = self._session[name]
        is_provided = name in vars(self._module) and vars(self._module)[name] is value
        if self._is_reserved(name) and not is_provided:
            raise ValueError(f"{name} is a helper or a builtin here: use another name for it")
        # `import a.b` and `import a.c` both bind `a`, and both may be needed.
        if imports := sorted(
            line for line in self._imports.get(name, ()) if _binds(line, name, value)
        ):
            yield from imports
        elif is_provided:
            return
        elif isinstance(value, ToolProxy):
            yield value.import_statement(name)
        elif name in self._definitions and callable(value):
            candidates = self._definitions[name]
            source = next((c for c in candidates if c.made(value)), candidates[-1]).text()
            for used in _globals_used(symtable.symtable(source, name, "exec")):
                yield from self._pieces(used, seen)
            yield source
        elif len(text := repr(value)) <= _LARGEST_CONSTANT and _is_literal(text):
            yield f"{name} = {text}"
        else:
            raise ValueError(
                f"the function uses the global `{name}`, which cannot be saved: "
                "create it inside the function, or pass it as an argument"
            )

    def _is_reserved(self, name: str) -> bool:
        return name in self._helpers or hasattr(builtins, name)

    def load(self) -> list[str]:
        """Defines the saved tools, and returns a note for each part that could not be."""
        try:
            pieces = tool_file.read()
        except OSError as error:
            return [f"Saved tools were not loaded: {error}"]
        self.loaded_source = "".join(piece.text for piece in pieces)
        notes = []
        for piece in pieces:
            try:
                tree = ast.parse("\n" * (piece.line - 1) + piece.text, tool_file.PATH)
                for statement in tree.body:
                    self._load(statement)
            except (Exception, SystemExit) as error:
                cause = f"{type(error).__name__}: {error}"
                notes.append(f"{tool_file.PATH}, line {piece.line}, was not loaded: {cause}")
        return notes

    def _load(self, statement: ast.stmt) -> None:
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
            return
        if not _is_loadable(statement):
            raise ValueError("only imports, definitions and literal assignments are")
        flags = __future__.annotations.compiler_flag
        bound: dict[str, Any] = {}
        code = compile(ast.Module([statement], []), tool_file.PATH, "exec", flags)
        exec(code, vars(self._module), bound)
        allowed = {name: value for name, value in bound.items() if not self._is_reserved(name)}
        vars(self._module).update(allowed)
        self._session.update(allowed)
        for name in bound.keys() - allowed.keys():
            if not name.startswith("__") and bound[name] is not self._helpers.get(name):
                raise ValueError(f"{name} would replace a helper or a builtin")
