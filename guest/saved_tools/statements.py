"""The top-level statements of a Python file, found by Python's parser even among broken lines."""

import ast
import bisect
import functools
import io
import itertools
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)

_FILENAME = "<statements>"
# How many lines of a broken file are searched for the end of a string or bracket. The limit keeps
# the work linear.
_LONGEST_REACH = 1000


def import_lines(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str]]:
    """Yields each name that `node` binds, with an import statement for that name alone."""
    start = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
    for alias in node.names:
        name = alias.asname or alias.name.partition(".")[0]
        yield name, f"{start}import {ast.unparse(alias)}"


def names_in(*nodes: ast.AST | None) -> set[str]:
    parts = (part for node in nodes if node for part in ast.walk(node))
    return {p.id for p in parts if isinstance(p, ast.Name) and isinstance(p.ctx, ast.Load)}


class Statement:
    def __init__(self, node: ast.stmt, text: str, start: int, insertion_point: int) -> None:
        self.node = node
        self.text = text
        self.start, self.end = start, start + len(text)
        # The offset at which lines can be inserted before this statement and its comments.
        self.insertion_point = insertion_point
        self.shares_a_line = False

    @functools.cached_property
    def binds(self) -> frozenset[str]:
        node = self.node
        if isinstance(node, DEFINITIONS):
            return frozenset([node.name])
        if isinstance(node, IMPORTS):
            return frozenset(name for name, _ in import_lines(node))
        if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names = [target.id for target in targets if isinstance(target, ast.Name)]
            return frozenset(names if len(names) == len(targets) else ())
        return frozenset()

    @functools.cached_property
    def uses(self) -> set[str]:
        return names_in(self.node)

    @property
    def uses_at_once(self) -> set[str]:
        """The names needed to run this statement. For a function, that leaves out its body."""
        if isinstance(node := self.node, FUNCTIONS):
            return names_in(*node.decorator_list, *node.args.defaults, *node.args.kw_defaults)
        return self.uses


class Fault(NamedTuple):
    line: int
    cause: str


class Parsed(NamedTuple):
    statements: list[Statement]
    # One fault for each stretch of lines that is not valid Python.
    faults: list[Fault]


def _parse_lines(lines: list[str]) -> ast.Module | Fault:
    source = "".join(lines)
    try:
        return ast.parse(source, _FILENAME)
    except SyntaxError as error:
        return Fault(error.lineno or len(lines), f"{type(error).__name__}: {error.msg}")
    except UnicodeEncodeError as error:
        return Fault(source.count("\n", 0, error.start) + 1, "the text is not UTF-8")
    except (ValueError, RecursionError, MemoryError) as error:
        return Fault(len(lines), f"{type(error).__name__}: {error}")


def _possible_starts(lines: list[str]) -> list[int]:
    """Returns the lines that may start a statement, where parsing can resume after a fault."""
    continues = re.compile(r"[\s#]|(else|finally)\s*:|(elif|except)\b.*:").match
    starts, is_decorated = [0], lines[0].startswith("@")
    for number, line in enumerate(lines[1:], 1):
        if not continues(line):
            if not is_decorated:
                starts.append(number)
            is_decorated = line.startswith("@")
    return starts


def _recover(lines: list[str]) -> Iterator[ast.Module | Fault]:
    bounds = [*_possible_starts(lines), len(lines)]
    may_go_on = re.compile(r"[(\[{\\]|'{3}|\"{3}").search
    here = 0
    while (first := bounds[here]) < len(lines):
        block = lines[first : bounds[here + 1]]
        found, end = _parse_lines(block), here + 1
        if isinstance(found, Fault) and may_go_on("".join(block)):
            # The next possible start may be inside a string or bracket, so try the longest stretch
            # that parses.
            reach = bisect.bisect_right(bounds, first + _LONGEST_REACH) - 1
            while reach > end:
                longer = _parse_lines(lines[first : bounds[reach]])
                if isinstance(longer, ast.Module):
                    found, end = longer, reach
                else:
                    reach = min(reach, bisect.bisect_left(bounds, first + longer.line)) - 1
        if isinstance(found, Fault):
            yield Fault(first + min(found.line, len(block)), found.cause)
        else:
            yield ast.increment_lineno(found, first)
        here = end


def _locate(text: str, lines: list[str], nodes: list[ast.stmt]) -> list[Statement]:
    line_starts = [0, *itertools.accumulate(map(len, lines))]

    def offset(line: int, column: int) -> int:
        # The parser counts columns in bytes.
        return line_starts[line - 1] + len(lines[line - 1].encode()[:column].decode())

    statements: list[Statement] = []
    previous_last = 0
    for node in nodes:
        first, last = node.lineno, node.end_lineno or node.lineno
        start, end = offset(first, node.col_offset), offset(last, node.end_col_offset or 0)
        if isinstance(node, DEFINITIONS):
            if node.decorator_list:
                first = node.decorator_list[0].lineno
                while not lines[first - 1].lstrip().startswith("@"):
                    first -= 1
            # Take a definition's lines whole, so that a comment on its last line stays with it.
            start = line_starts[first - 1]
            end = line_starts[last - 1] + len(lines[last - 1].rstrip("\r\n"))
        top = first - 1
        while top > previous_last and lines[top - 1][0] == "#" and lines[top - 1][:2] != "#!":
            top -= 1
        statement = Statement(node, text[start:end], start, line_starts[top])
        if first == previous_last or (statements and _is_continued(text, statements[-1], start)):
            statement.insertion_point = statements[-1].insertion_point
            statement.shares_a_line = statements[-1].shares_a_line = True
        statements.append(statement)
        previous_last = last
    return statements


def _is_continued(text: str, previous: Statement, start: int) -> bool:
    return text[previous.end : start].split() == [";", "\\"]


@functools.lru_cache(maxsize=1)
def parse(text: str) -> Parsed:
    # Hide the parser's warnings about this file, which would appear in an unrelated run's output.
    warnings.filterwarnings("ignore", module=_FILENAME)
    lines = io.StringIO(text, newline="").readlines()
    whole = _parse_lines(lines)
    nodes: list[ast.stmt] = []
    faults = []
    follows_a_fault = False
    for part in [whole] if isinstance(whole, ast.Module) else _recover(lines):
        if isinstance(part, ast.Module):
            nodes += part.body
        elif not follows_a_fault:
            faults.append(part)
        follows_a_fault = isinstance(part, Fault)
    return Parsed(_locate(text, lines, nodes), faults)
