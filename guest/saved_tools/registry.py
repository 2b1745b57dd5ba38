"""The session's saved tools: saving, listing, and loading each when a run first names it."""

import __future__

import ast
import builtins
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import CodeType, ModuleType
from typing import Any

from ..interrupts import interrupts
from ..projects.read_reports import read_reports
from . import tool_file
from .capture import Capture, History
from .statements import FUNCTIONS, Fault, Statement, parse

_MOST_NOTES = 6
_LONGEST_QUOTE = 2000
# Code that uses one of these names can reach any global without naming it, so all tools are loaded.
_REFLECTION = frozenset(["__main__", "eval", "exec", "globals", "locals", "user_tools", "vars"])


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_loadable(statement: Statement) -> bool:
    return bool(statement.binds) and not tool_file.is_computed(statement)


def _is_bare_constant(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _describe(node: ast.FunctionDef | ast.AsyncFunctionDef) -> dict[str, str]:
    start = "await " if isinstance(node, ast.AsyncFunctionDef) else ""
    result = f" -> {ast.unparse(node.returns)}" if node.returns else ""
    return {
        "name": node.name,
        "signature": f"{start}{node.name}({ast.unparse(node.args)}){result}",
        "description": (ast.get_docstring(node) or "").encode(errors="replace").decode(),
    }


def _needed_for(names: set[str], statements: list[Statement]) -> list[Statement]:
    binders = defaultdict(list)
    for statement in statements:
        for name in statement.binds:
            binders[name].append(statement)
    # Always include `import *` statements, since the names that they bind are unknown.
    needed, waiting = set(), [*names, "*"]
    while waiting:
        if (name := waiting.pop()) in _REFLECTION:
            return statements
        for statement in binders.pop(name, ()):
            needed.add(statement)
            waiting += statement.uses | statement.binds
    return [statement for statement in statements if statement in needed]


class _SavedTools:
    """Loads saved tools into their own module, where a session's variables cannot break them."""

    def open(self, session: dict[str, Any]) -> None:
        self._session = session
        self._module = sys.modules["user_tools"] = ModuleType("user_tools")
        vars(self._module)["__getattr__"] = self._attribute
        self._helpers: dict[str, Any] = {}
        self._replaceable: set[str] = set()
        self._history = History()
        self._has_read = self._is_off = False
        # Statements not yet loaded, in file order. After an interrupt they stay, and load again.
        self._unloaded: list[Statement] = []
        self._loaded_texts: set[str] = set()
        self._notes: dict[str, None] = {}
        self.names_used: set[str] = set()

    def provide(self, helpers: dict[str, Any]) -> None:
        self._helpers.update(helpers)
        vars(self._module).update(helpers)

    def provide_replaceable(self, helpers: dict[str, Any]) -> None:
        self._replaceable.update(helpers)
        vars(self._module).update(helpers)

    def switch_off(self) -> None:
        """Loads no saved tool from now on, since a workflow runs only its approved source."""
        self._has_read = self._is_off = True

    def take_notes(self) -> list[str]:
        notes, self._notes = list(self._notes), {}
        if (more := len(notes) - _MOST_NOTES) > 1:
            notes[_MOST_NOTES:] = [f"{more} more notes on {tool_file.PATH} are left out."]
        return notes

    def _note(self, fault: Fault) -> None:
        note = (
            f"{tool_file.PATH}, line {fault.line}, was not loaded: {fault.cause[:_LONGEST_QUOTE]}"
        )
        self._notes[note] = None

    def prepare_for(self, source: str, tree: ast.Module, code: CodeType) -> None:
        # Read the file at the first run and not at start-up, since a spare sandbox may wait a long
        # time for its session.
        if not self._has_read:
            self._read_first()
            self._has_read = True
        if self._unloaded:
            self._load({*_names_in(code), *(["globals"] if "dir()" in source else [])})
        self._history.note_run(source, tree, code.co_filename)

    def _read_first(self) -> None:
        try:
            # Every session makes this read, which shows the code nothing until a tool is loaded.
            with read_reports.paused():
                statements, faults = tool_file.read()
        except OSError as error:
            self._notes[f"Saved tools were not loaded: {error}"] = None
            return
        if faults:
            read_reports.report(is_code=False)
        cause = "only imports, definitions and assignments of constants are"
        others = (s.node for s in statements if not (_is_loadable(s) or _is_bare_constant(s.node)))
        for fault in sorted([*faults, *(Fault(node.lineno, cause) for node in others)]):
            self._note(fault)
        self._sync_with_file(statements)

    def _sync_with_file(self, statements: list[Statement]) -> None:
        if self._is_off:
            return
        self._loaded_texts &= {statement.text for statement in statements}
        fresh = (s for s in statements if s.text not in self._loaded_texts)
        self._unloaded = list(filter(_is_loadable, fresh))
        # Reload changed names at once, without waiting for a run to name them, since tools that are
        # already loaded may use them.
        bound = {name for statement in self._unloaded for name in statement.binds}
        if changed := (bound & vars(self._module).keys()) - self._helpers.keys():
            self._load(changed)

    def _load(self, names: set[str]) -> None:
        if not (needed := _needed_for(names, self._unloaded)):
            return
        for statement in needed:
            self.names_used |= statement.uses
            try:
                self._execute(statement.node)
            except (Exception, SystemExit) as error:
                self._note(Fault(statement.node.lineno, f"{type(error).__name__}: {error}"))
        done = set(needed)
        self._unloaded = [statement for statement in self._unloaded if statement not in done]
        self._loaded_texts.update(statement.text for statement in needed)

    def _execute(self, node: ast.stmt) -> None:
        flags = __future__.annotations.compiler_flag
        module, bound = vars(self._module), dict[str, Any]()
        exec(compile(ast.Module([node], []), tool_file.PATH, "exec", flags), module, bound)
        allowed = {name: value for name, value in bound.items() if not self._is_reserved(name)}
        # Copy the new names into the session, except where it has defined a name itself.
        session = self._session
        shared = {
            n: v for n, v in allowed.items() if n not in session or session[n] is module.get(n)
        }
        with interrupts:
            module.update(allowed)
            session.update(shared)
        for name in bound.keys() - allowed.keys():
            if not name.startswith("__") and bound[name] is not self._helpers.get(name):
                raise ValueError(f"{name} would replace a helper or a builtin")

    def _attribute(self, name: str) -> Any:
        """Loads a tool that a file imports from `user_tools`. Only runs are scanned for names."""
        if any(name in statement.binds for statement in self._unloaded):
            self._load({name})
        if name not in vars(self._module):
            raise AttributeError(f"no saved tool is called {name!r}")
        return vars(self._module)[name]

    def _is_reserved(self, name: str) -> bool:
        return name in self._helpers or hasattr(builtins, name)

    def save_tool(self, func: Callable[..., Any]) -> None:
        """Stores a function, with what it needs, so that every later session has it."""
        provided = vars(self._module)
        is_ours = getattr(func, "__module__", None) == self._module.__name__
        capture = Capture(self._history, self._session, provided, self._is_reserved)
        if is_ours and (names := {name for name, value in provided.items() if value is func}):
            self._require_in_file(names)
            return
        pieces = capture.pieces_of(func)
        self._require_in_file(capture.borrowed - self._helpers.keys() - self._replaceable)
        asked_for = parse(pieces[-1]).statements[0].binds
        if others := [old.text for old in tool_file.store(pieces) if old.binds != asked_for]:
            were = "\n".join(others)[:_LONGEST_QUOTE]
            note = f"save_tool also replaced these in {tool_file.PATH}, for every tool:\n{were}"
            self._notes[note] = None
        self._sync_with_file(tool_file.read().statements)

    def standalone_pieces(self, func: Callable[..., Any]) -> tuple[str, list[str]]:
        """Returns a function's name, and the statements that define it where no tool is saved."""
        provided = vars(self._module)
        is_ours = getattr(func, "__module__", None) == self._module.__name__
        if is_ours and (names := {name for name, value in provided.items() if value is func}):
            name, own, borrowed = min(names), [], names
        else:
            capture = Capture(self._history, self._session, provided, self._is_reserved)
            own = capture.pieces_of(func)
            name = min(parse(own[-1]).statements[0].binds)
            borrowed = capture.borrowed - self._helpers.keys() - self._replaceable
        if not borrowed:
            return name, own
        self._require_in_file(borrowed)
        saved = _needed_for(borrowed, list(filter(_is_loadable, tool_file.read().statements)))
        texts = [statement.text for statement in saved]
        own = [piece for piece in own if piece not in texts]
        taken = {name for statement in saved for name in statement.binds}
        for statement in parse("\n".join(own)).statements:
            # `import a.b` and `import a.c` both bind `a`, and to the same thing.
            if (both := statement.binds & taken) and not isinstance(statement.node, ast.Import):
                raise ValueError(f"the function needs two things called `{min(both)}`: rename one")
        return name, texts + own

    def _require_in_file(self, names: set[str]) -> None:
        bound = {name for statement in tool_file.read().statements for name in statement.binds}
        if "*" not in bound and (gone := names - bound):
            raise ValueError(f"the saved `{min(gone)}` was deleted meanwhile: define it again")

    def describe(self) -> list[dict[str, str]]:
        """Lists the saved tools, and makes those of other sessions callable in later runs."""
        statements = tool_file.read().statements
        self._sync_with_file(statements)
        latest = {s.node.name: s.node for s in statements if isinstance(s.node, FUNCTIONS)}
        return [_describe(node) for name, node in latest.items() if not self._is_reserved(name)]

    def searchable(self) -> list[dict[str, str]]:
        """Lists the public saved tools. An unreadable file has none; the first run said so."""
        try:
            return [tool for tool in self.describe() if not tool["name"].startswith("_")]
        except OSError:
            return []

    def delete(self, name: str) -> bool:
        if not isinstance(name, str):
            raise TypeError("delete_saved_tool takes the tool's name, as a string")
        if not tool_file.delete(name):
            return False
        self._unloaded = [statement for statement in self._unloaded if name not in statement.binds]
        if not self._is_reserved(name):
            loaded = vars(self._module).pop(name, None)
            if loaded is not None and self._session.get(name) is loaded:
                del self._session[name]
        return True


saved_tools = _SavedTools()
