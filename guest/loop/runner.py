"""Runs one piece of code in the session, as a notebook runs a cell."""

import ast
import contextlib
import gc
import io
import linecache
import os
import sys
from types import CodeType, CoroutineType
from typing import NamedTuple

from .. import ownership, ownership_patches
from ..api.calls import ToolCall, current_run
from ..api.images import show_value
from ..api.recent_results import recent_results
from ..channel import channel
from ..interrupts import interrupts, stop_children
from ..projects.read_reports import read_reports
from ..projects.storage import release_locks
from .namespace import Namespace
from .tracebacks import LONGEST_CAUSE, is_unknown_proxy, report_error, report_interruption

_FINAL_VALUE = "__final_value__"
# `inspect.CO_COROUTINE`, copied because `inspect` is slow to import.
_CO_COROUTINE = 0x80


class Outcome(NamedTuple):
    exit_code: int = 0
    error: str | None = None
    used_unknown_proxy: bool = False


def _parse(source: str, filename: str) -> ast.Module:
    # A collection can log a leftover task's traceback, which parses source too. In some releases of
    # Python 3.11, a parse inside another makes the outer one fail with a `SystemError`.
    was_collecting = gc.isenabled()
    try:
        gc.disable()
        # `ast.parse` is avoided because its own frame would show in a syntax error's traceback.
        tree = compile(source, filename, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    finally:
        if was_collecting:
            gc.enable()
    assert isinstance(tree, ast.Module)
    return tree


def _compile(tree: ast.Module, filename: str) -> CodeType:
    """Compiles `tree` so that it stores the value of a final expression."""
    if tree.body and isinstance(last := tree.body[-1], ast.Expr):
        target = ast.copy_location(ast.Name(_FINAL_VALUE, ast.Store()), last)
        tree.body[-1] = ast.copy_location(ast.Assign([target], last.value), last)
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    code: CodeType = compile(tree, filename, "exec", flags, dont_inherit=True)
    return code


def _outcome_of_exit(request: SystemExit) -> Outcome:
    if request.code is None or request.code == 0:
        return Outcome()
    if isinstance(request.code, int) and abs(request.code) < 2**31:
        return Outcome(int(request.code), f"exit code {request.code:d}")
    print(request.code, file=sys.stderr)
    return Outcome(1, str(request.code)[:LONGEST_CAUSE])


class Runner:
    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._loop = namespace.loop
        ownership_patches.install()

    def run(self, source: str, number: int) -> Outcome:
        recent_results.begin_run()
        ownership.begin_run(number)
        try:
            try:
                interrupts.arm(self._loop.interrupt)
                read_reports.begin_run(source)
                self._execute(source, f"<run {number}>")
            finally:
                interrupts.disarm()
            outcome, has_raised = Outcome(), False
        except BaseException as error:
            outcome, has_raised = Outcome(1, type(error).__name__), True
            # Reporting can fail: the code may have closed stderr, or raised something unprintable.
            with contextlib.suppress(Exception):
                outcome = self._report(error)
                current_run.notes += recent_results.notes_on(error)
        if channel.in_forked_child():
            os._exit(outcome.exit_code & 0xFF)
        if interrupts.has_arrived:
            release_locks()
            stop_children()
            self._namespace.globals.pop(_FINAL_VALUE, None)
        if loop := self._loop.started:
            loop.cancel_unstarted_tasks()
            if has_raised or interrupts.has_arrived:
                with contextlib.suppress(BaseException):
                    loop.cancel_tasks()
        return outcome

    def _report(self, error: BaseException) -> Outcome:
        if interrupts.has_arrived:
            report_interruption(error)
            return Outcome(1, "interrupted")
        if isinstance(error, SystemExit):
            return _outcome_of_exit(error)
        return Outcome(
            1, report_error(error, list(self._namespace.globals)), is_unknown_proxy(error)
        )

    def _execute(self, source: str, filename: str) -> None:
        # Tracebacks read the run's source from `linecache`, also during later runs.
        lines = io.StringIO(source + "\n", newline=None).readlines()
        linecache.cache[filename] = (len(source), None, lines, filename)
        tree = _parse(source, filename)
        code = _compile(tree, filename)
        self._namespace.prepare_for(source, tree, code)
        loop = self._loop
        if code.co_flags & _CO_COROUTINE:
            loop.start().wait_for(lambda: eval(code, self._namespace.globals))
        else:
            # Code without a top-level `await` runs outside any loop, so that it can start its own.
            if loop.started:
                loop.started.make_current()
            exec(code, self._namespace.globals)
        value = self._namespace.globals.pop(_FINAL_VALUE, None)
        is_gathering = loop.started and loop.started.is_gathering(value)
        if is_gathering or isinstance(value, (ToolCall, CoroutineType)):
            value = loop.start().wait_for(lambda: value)
        if value is not None:
            show_value(value)
        if not any(isinstance(constant, CodeType) for constant in code.co_consts):
            linecache.cache.pop(filename, None)
