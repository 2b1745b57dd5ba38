"""Functions that outlast the session."""

import __future__

import ast
import builtins
import symtable
import sys
from collections.abc import Callable, Iterator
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


class SavedTools:
    """Saved tools have a module of their own, so a session's variables cannot break them."""

    def __init__(self, session: dict[str, Any]) -> None:
        self._session = session
        self._module = sys.modules["user_tools"] = ModuleType("user_tools")
        self._helpers: dict[str, Any] = {}
        self._definitions: dict[str, tuple[str, ast.stmt]] = {}
        self._imports: dict[str, set[str]] = {}

    def provide(self, helpers: dict[str, Any]) -> None:
        self._helpers.update(helpers)
        vars(self._module).update(helpers)

    def note_run(self, source: str, tree: ast.Module) -> None:
        """Remembers where each global came from, for a later `save_tool`."""
        for statement in _module_level(tree.body):
            if isinstance(statement, tool_file.DEFINITIONS):
                self._definitions[statement.name] = (source, statement)
                self._imports.pop(statement.name, None)
            elif isinstance(statement, (ast.Import, ast.ImportFrom)):
                self._note_import(statement)

    def _note_import(self, statement: ast.Import | ast.ImportFrom) -> None:
        start = f"from {statement.module} " if isinstance(statement, ast.ImportFrom) else ""
        for alias in statement.names:
            name = alias.asname or alias.name.partition(".")[0]
            line = f"{start}import {alias.name}" + (f" as {name}" if alias.asname else "")
            # `import a.b` and `import a.c` both bind `a`, and both are needed.
            earlier = self._imports.get(name, set()) if "." in alias.name else set()
            self._imports[name] = earlier | {line}
            self._definitions.pop(name, None)

    def save_tool(self, func: Callable[..., Any]) -> None:
        """Stores a function, with what it needs, so that every later session has it."""
        names = [name for name in self._definitions if self._session.get(name) is func]
        if not names and any(func is loaded for loaded in vars(self._module).values()):
            return
        if not names:
            raise TypeError("save_tool needs a function defined with `def` at a run's top level")
        if self._is_reserved(names[0]):
            raise ValueError(f"{names[0]} is a helper or a builtin: give the function another name")
        tool_file.store(list(self._pieces(names[0], set())))

    def _pieces(self, name: str, seen: set[str]) -> Iterator[str]:
        """The source that brings `name` back, with what it needs first."""
        if name in seen or name not in self._session or name.startswith("__"):
            return
        seen.add(name)
        value = self._session[name]
        if name in self._imports:
            yield from sorted(self._imports[name])
        elif name in self._definitions and callable(value):
            source = self._source_of(name)
            for used in _globals_used(symtable.symtable(source, name, "exec")):
                yield from self._pieces(used, seen)
            yield source
        elif name in vars(self._module) and vars(self._module)[name] is value:
            return
        elif isinstance(value, ToolProxy):
            yield value.import_statement(name)
        elif len(text := repr(value)) <= _LARGEST_CONSTANT and _is_literal(text):
            yield f"{name} = {text}"
        else:
            raise ValueError(
                f"the function uses the global `{name}`, which cannot be saved: "
                "create it inside the function, or pass it as an argument"
            )

    def _source_of(self, name: str) -> str:
        source, statement = self._definitions[name]
        if statement.col_offset:
            # Removing the indentation as text would also change strings.
            return ast.unparse(statement)
        first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
        lines = source.replace("\r\n", "\n").split("\n")
        return "\n".join(lines[first - 1 : statement.end_lineno])

    def _is_reserved(self, name: str) -> bool:
        return name in self._helpers or hasattr(builtins, name)

    def load(self) -> list[str]:
        """Defines the saved tools, and returns a note for each part that could not be."""
        try:
            pieces = tool_file.read()
        except OSError as error:
            return [f"Saved tools were not loaded: {error}"]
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
