"""Reads and edits `/projects/user_tools.py`. Users edit it too, so other text is kept as it is."""

import ast
import codecs
import os
import re
from typing import NamedTuple

from ..projects.storage import DirectoryLock, follow_links, write_atomically
from .constants import is_constant
from .statements import DEFINITIONS, FUNCTIONS, IMPORTS, Parsed, Statement, import_lines, parse

PATH = "/projects/user_tools.py"

_BYTE_ORDER_MARK = "\ufeff"
_WIDE_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_lock = DirectoryLock("/projects")


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


class _File:
    def __init__(self) -> None:
        try:
            with open(follow_links(PATH) if os.path.islink(PATH) else PATH, "rb") as file:
                saved = file.read()
        except FileNotFoundError:
            saved = b""
        wide = _WIDE_ENCODINGS.get(saved[:2]) if len(saved) % 2 == 0 else None
        self._codec = (wide, "surrogatepass") if wide else ("utf-8", "surrogateescape")
        content = saved.decode(*self._codec)
        self.text = content.removeprefix(_BYTE_ORDER_MARK)
        self._mark = _BYTE_ORDER_MARK if self.text != content else ""

    def edited(self, edits: list[_Edit]) -> str:
        """Returns the text with `edits` applied, using the file's own line ends.

        Edits at the same place appear in the order given.
        """
        newline = found[0] if (found := re.search(r"\r\n?|\n", self.text)) else "\n"
        parts, done = [], 0
        for start, end, text in sorted(edits, key=lambda edit: (edit.start, edit.end)):
            parts += [self.text[done:start], text.replace("\n", newline)]
            done = end
        return "".join([*parts, self.text[done:]])

    def write(self, text: str) -> None:
        write_atomically(PATH, (self._mark + text).encode(*self._codec))


def read() -> Parsed:
    return parse(text) if (text := _File().text) else Parsed([], [])


def _meaning(statement: Statement, name: str) -> object:
    """Returns a key that is equal for statements that give `name` the same value.

    For example, `import a.b` and `import a` both give `a` the same module.
    """
    node = statement.node
    if isinstance(node, IMPORTS):
        aliases = (a for a in node.names if (a.asname or a.name.partition(".")[0]) == name)
        return getattr(node, "module", None), [a.name if a.asname else name for a in aliases][-1]
    if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
        return ast.dump(node.value)
    return statement.text.replace("\r\n", "\n").replace("\r", "\n")


def _is_equivalent(old: Statement, new: Statement, name: str) -> bool:
    if isinstance(new.node, IMPORTS):
        return isinstance(old.node, IMPORTS) and (name, new.text) in import_lines(old.node)
    return _meaning(old, name) == _meaning(new, name)


def is_computed(statement: Statement) -> bool:
    """Whether this assigns something other than a constant.

    Such a statement is never loaded or saved, so only the user can have written it.
    """
    if not isinstance(node := statement.node, (ast.Assign, ast.AnnAssign)):
        return False
    return not (node.value and is_constant(node.value))


def _refuse_if_used(name: str, others: list[Statement], why: str) -> None:
    for other in others:
        if other.binds and name in other.uses:
            raise ValueError(f"the saved `{min(other.binds)}` uses `{name}`{why}")


def _refuse_conflicts(statements: list[Statement], additions: dict[Statement, str]) -> None:
    """Raises if an addition changes a name that other saved tools use, as they share globals."""
    names = set(additions.values())
    others = [statement for statement in statements if not statement.binds & names]
    for new, name in additions.items():
        old = next((old for old in reversed(statements) if name in old.binds), None)
        if old is None or (isinstance(old.node, DEFINITIONS) and isinstance(new.node, DEFINITIONS)):
            continue
        if _meaning(old, name) != _meaning(new, name):
            why = " for something else: use another name, or set it inside the function"
            _refuse_if_used(name, others, why)


def _plan(text: str, additions: dict[Statement, str]) -> list[_Edit]:
    """Returns the edits that store `additions`.

    Each replaces the statement that binds the same name, or else goes before the addition that
    needs it.
    """
    statements = parse(text).statements
    _refuse_conflicts(statements, additions)
    replacements: dict[Statement, str] = {}
    insertions: list[_Edit] = []
    appended: list[str] = []
    position, needed_at_once = len(text), set[str]()
    for new, name in reversed(additions.items()):
        places, last_conflict = [], -1
        for old in (old for old in statements if name in old.binds):
            if _is_equivalent(old, new, name):
                places.append(old)
            elif _meaning(old, name) == _meaning(new, name):
                continue
            elif (
                len(old.binds) > 1
                or old in replacements
                or is_computed(old)
                or (old.shares_a_line and isinstance(new.node, DEFINITIONS))
            ):
                # The old statement cannot be replaced, so the addition must come after it.
                last_conflict = old.start
            else:
                replacements[old] = new.text
                places.append(old)
        last_place = places[-1].start if places else -1
        if not places or (places[0].start >= position and name in needed_at_once):
            if position < len(text):
                insertions.insert(0, _Edit(position, position, f"{new.text}\n\n\n"))
                last_place = max(last_place, position - 1)
            else:
                last_conflict = position
        if last_conflict > last_place:
            appended.insert(0, new.text)
        position = min([position, *(place.insertion_point for place in places)])
        needed_at_once |= new.uses_at_once
    if appended:
        ending = text[-6:].replace("\r\n", "\n").replace("\r", "\n")
        gap = "\n" * (3 - len(ending) + len(ending.rstrip("\n"))) if text else ""
        insertions.append(_Edit(len(text), len(text), gap + "\n\n\n".join(appended) + "\n"))
    return insertions + [_Edit(old.start, old.end, new) for old, new in replacements.items()]


def store(texts: list[str]) -> list[Statement]:
    """Adds or replaces the statements in `texts`, and returns those that it removed.

    Each text binds one name, and may depend on the texts before it.
    """
    additions = {new: min(new.binds) for new in parse("\n".join(texts)).statements}
    with _lock:
        file = _File()
        before = parse(file.text).statements
        text = file.edited(_plan(file.text, additions))
        after = parse(text).statements
        for new, name in additions.items():
            last = next((old for old in reversed(after) if name in old.binds), None)
            if last is None or _meaning(last, name) != _meaning(new, name):
                raise ValueError(
                    f"`{name}` was not saved, because broken lines in {PATH} would swallow it: "
                    "mend or remove them"
                )
        if text != file.text:
            file.write(text)
    kept = {statement.text for statement in after}
    return [statement for statement in before if statement.text not in kept]


def delete(name: str) -> bool:
    """Removes a function and the blank lines after it. Returns whether there was one."""
    with _lock:
        file = _File()
        statements = parse(file.text).statements
        definitions = [s for s in statements if isinstance(s.node, FUNCTIONS) and name in s.binds]
        if not definitions:
            return False
        _refuse_if_used(
            name, [s for s in statements if s not in definitions], ": delete that first"
        )
        edits = []
        for statement in definitions:
            rest = file.text[statement.end :].lstrip("\r\n")
            edits.append(_Edit(statement.start, len(file.text) - len(rest), ""))
        file.write(file.edited(edits))
    return True
