"""Turns a live function back into source, with the source of all that it needs."""

import ast
import contextlib
import linecache
import re
import sys
from collections import ChainMap, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FrameType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from ..api.proxies import ToolProxy
from ..lazy_imports import inspect
from . import constants
from .statements import DEFINITIONS, FUNCTIONS, IMPORTS, import_lines, names_in

if TYPE_CHECKING:
    from symtable import SymbolTable

_LARGEST_CONSTANT = 10_000
# Stands for a variable whose value is unknown, because its function has returned.
_UNKNOWN = object()


def _module_level(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yields the statements at module level, including those inside `if`, `try` and the like."""
    for statement in statements:
        yield statement
        if not isinstance(statement, DEFINITIONS):
            for block in ("body", "handlers", "orelse", "finalbody", "cases"):
                yield from _module_level(getattr(statement, block, []))


def _globals_used(table: "SymbolTable") -> Iterator[str]:
    for symbol in table.get_symbols():
        if symbol.is_referenced() and (symbol.is_global() or table.get_type() == "module"):
            yield symbol.get_name()
    for child in table.get_children():
        yield from _globals_used(child)


def _binds(import_line: str, name: str, value: object) -> bool:
    """Whether running `import_line` binds `name` to `value`. The run may have skipped that line."""
    bound: dict[str, Any] = {}
    with contextlib.suppress(ImportError):
        exec(import_line, bound)
    return name in bound and bool(
        bound[name] is value or (callable(value) and bound[name] == value)
    )


def _code_of(value: Any) -> CodeType | None:
    is_function = callable(value) and not inspect.ismethod(value)
    code = getattr(inspect.unwrap(value), "__code__", None) if is_function else None
    return code if isinstance(code, CodeType) else None


class _Definition(NamedTuple):
    source: str
    filename: str
    statement: ast.stmt

    @property
    def _first_line(self) -> int:
        decorators = getattr(self.statement, "decorator_list", ())
        return min(node.lineno for node in (self.statement, *decorators))

    def made(self, value: Any) -> bool:
        code = _code_of(value)
        place = (self.filename, self._first_line)
        return code is not None and (code.co_filename, code.co_firstlineno) == place

    def text(self) -> str:
        if self.statement.col_offset:
            # Unparse an indented definition, since dedenting its text would change multi-line
            # strings.
            return ast.unparse(self.statement)
        lines = re.split(r"\r\n?|\n", self.source)
        return "\n".join(lines[self._first_line - 1 : self.statement.end_lineno])


class History:
    """The definitions and imports in the session's runs, by the global name that each binds."""

    def __init__(self) -> None:
        self.definitions: defaultdict[str, deque[_Definition]] = defaultdict(
            lambda: deque(maxlen=8)
        )
        self.imports: defaultdict[str, set[str]] = defaultdict(set)

    def note_run(self, source: str, tree: ast.Module, filename: str) -> None:
        for statement in _module_level(tree.body):
            if isinstance(statement, DEFINITIONS):
                self.definitions[statement.name].append(_Definition(source, filename, statement))
            elif isinstance(statement, IMPORTS):
                self.note_import(statement)

    def note_import(self, statement: ast.Import | ast.ImportFrom) -> None:
        for name, line in import_lines(statement):
            self.imports[name].add(line)


def _variables_around(function: Any, outer: ast.stmt, inner: ast.stmt) -> dict[str, Any]:
    """Returns the variables that a nested function can see in its enclosing functions."""
    variables: dict[str, Any] = {}
    # Names in the function's defaults and decorators are not in its closure, so find those too.
    assert isinstance(inner, FUNCTIONS)
    in_header = names_in(*inner.decorator_list, *inner.args.defaults, *inner.args.kw_defaults)
    own = set(ast.walk(inner))
    for node in (node for node in ast.walk(outer) if node not in own):
        if isinstance(node, ast.arg) and node.arg in in_header:
            variables[node.arg] = _UNKNOWN
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            variables.update(dict.fromkeys({node.id} & in_header, _UNKNOWN))
    frame: FrameType | None = sys._getframe()
    while frame and function.__code__ not in frame.f_code.co_consts:
        frame = frame.f_back
    if frame:
        variables.update(frame.f_locals)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            variables[name] = cell.cell_contents
        except ValueError:
            variables[name] = _UNKNOWN
    return variables


def _refuse_changed_defaults(value: Any, statement: ast.stmt, variables: Mapping[str, Any]) -> None:
    """Refuses a default such as `n=LIMIT` if its source would now give another value."""
    function = inspect.unwrap(value)
    if not (isinstance(statement, FUNCTIONS) and inspect.isfunction(function)):
        return
    written = [*statement.args.defaults, *filter(None, statement.args.kw_defaults)]
    actual = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for node, default in zip(written, actual, strict=False):
        names = names_in(node) & variables.keys()
        # A call may have effects, or give another value each time, so it is not repeated here.
        if not names or any(isinstance(it, ast.Call | ast.Lambda) for it in ast.walk(node)):
            continue
        try:
            now = eval(ast.unparse(node), {name: variables[name] for name in names})
            has_changed = now is not _UNKNOWN and now is not default and bool(now != default)
        except Exception:
            continue
        if has_changed:
            raise ValueError(
                f"`{ast.unparse(node)}` has changed since {statement.name} took it as a default: "
                "define the function again, or write the value itself"
            )


class Capture:
    """Collects the source of one function and of all that it needs.

    `provided` holds the names that saved tools can already use, which need no source.
    """

    def __init__(
        self,
        history: History,
        session: Mapping[str, Any],
        provided: Mapping[str, Any],
        is_reserved: Callable[[str], bool],
    ) -> None:
        self._history = history
        self._session = session
        self._provided = provided
        self._is_reserved = is_reserved
        self._seen: dict[str, Any] = {}
        # The names from `provided` that the collected source relies on.
        self.borrowed: set[str] = set()

    def pieces_of(self, function: Any) -> list[str]:
        names = [name for name in self._history.definitions if self._session.get(name) is function]
        if not names and (code := _code_of(function)) and self._find(code.co_name, function):
            names = [code.co_name]
        if not names:
            raise TypeError("save_tool needs a function defined with `def` in one of the runs")
        return list(self._pieces(names[0], function))

    def _find(self, name: str, value: Any) -> tuple[_Definition, Mapping[str, Any]] | None:
        """Returns the definition that created `value`, and the variables visible to it."""
        candidates = self._history.definitions.get(name)
        made = next((candidate for candidate in candidates or () if candidate.made(value)), None)
        if not made and (inner := self._find_inner(name, value)):
            return inner
        if candidates and callable(value) and (made or self._session.get(name) is value):
            return made or candidates[-1], self._session
        return None

    def _find_inner(self, name: str, value: Any) -> tuple[_Definition, Mapping[str, Any]] | None:
        code = _code_of(value)
        if not (code and code.co_name == name and code.co_filename.startswith("<run ")):
            return None
        source = "".join(linecache.getlines(code.co_filename))
        for outer in ast.parse(source).body:
            for node in (node for node in ast.walk(outer) if isinstance(node, FUNCTIONS)):
                if (definition := _Definition(source, code.co_filename, node)).made(value):
                    for statement in (s for s in ast.walk(outer) if isinstance(s, IMPORTS)):
                        self._history.note_import(statement)
                    variables = _variables_around(inspect.unwrap(value), outer, node)
                    return definition, ChainMap(variables, dict(self._session))
        return None

    def _pieces(self, name: str, value: Any) -> Iterator[str]:
        """Yields the statements that recreate `name`, after those that they depend on."""
        if name in self._seen:
            if self._seen[name] is not value:
                raise ValueError(f"the function needs two things called `{name}`: rename one")
            return
        self._seen[name] = value
        is_provided = name in self._provided and self._provided[name] is value
        if self._is_reserved(name) and not is_provided:
            raise ValueError(f"{name} is a helper or a builtin here: use another name for it")
        # `import a.b` and `import a.c` both bind `a`, and both may be needed.
        lines = self._history.imports.get(name, ())
        if imports := sorted(line for line in lines if _binds(line, name, value)):
            yield from imports
        elif is_provided:
            self.borrowed.add(name)
        elif isinstance(value, ToolProxy):
            yield value.import_statement(name)
        elif isinstance(value, ModuleType) and sys.modules.get(name) is value:
            yield f"import {name}"
        elif found := self._find(name, value):
            yield from self._definition(name, *found)
        elif source := constants.source_of(value, _LARGEST_CONSTANT):
            if "re" in names_in(ast.parse(source)):
                yield from self._pieces("re", re)
            yield f"{name} = {source}"
        else:
            raise ValueError(
                f"the function uses `{name}`, which cannot be saved: "
                "create it inside the function, or pass it as an argument"
            )

    def _definition(
        self, name: str, definition: _Definition, variables: Mapping[str, Any]
    ) -> Iterator[str]:
        import symtable

        _refuse_changed_defaults(self._seen[name], definition.statement, variables)
        source = definition.text()
        try:
            table = symtable.symtable(source, name, "exec")
        except SyntaxError as error:
            raise ValueError(f"`{name}` cannot be saved on its own: {error.msg}") from None
        for used in _globals_used(table):
            if used in variables and used != name and not used.startswith("__"):
                yield from self._pieces(used, variables[used])
        yield source
