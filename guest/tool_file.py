"""`/projects/user_tools.py` as a list of pieces, so that a broken one costs only itself."""

import ast
import re
from dataclasses import dataclass

from .storage import DirectoryLock, write_atomically

PATH = "/projects/user_tools.py"
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

_STATEMENT_START = re.compile(r"(?!(else|elif|except|finally)\b)[@A-Za-z_]")
_DEFINED_NAME = re.compile(r"^(?:(?:async )?def|class) (\w+)|\A(\w+) = ", re.MULTILINE)
_lock = DirectoryLock("/projects")


@dataclass
class Piece:
    text: str
    line: int = 1

    @property
    def identity(self) -> str:
        """What it defines, or else its text: a piece replaces those with the same identity."""
        match = _DEFINED_NAME.search(self.text)
        return match[1] or match[2] if match else self.text.strip()


def _parses(text: str) -> bool:
    try:
        ast.parse(text)
    except (SyntaxError, ValueError):
        return False
    return True


def _split(text: str) -> list[Piece]:
    lines = text.split("\n")
    starts = [0] + [
        number
        for number, line in enumerate(lines)
        if number and _STATEMENT_START.match(line) and not lines[number - 1].startswith("@")
    ]
    bounds = zip(starts, [*starts[1:], len(lines)], strict=True)
    blocks = [Piece("\n".join(lines[start:end]), start + 1) for start, end in bounds]
    pieces = []
    while blocks:
        # A line inside a string or brackets can look like a start, so blocks may belong together.
        joined = blocks[0].text
        for count in range(1, min(len(blocks), 200) + 1):
            if _parses(joined):
                break
            joined += "\n" + blocks[count].text if count < len(blocks) else ""
        else:
            joined, count = blocks[0].text, 1
        pieces.append(Piece(joined, blocks[0].line))
        del blocks[:count]
    return pieces


def read() -> list[Piece]:
    try:
        with open(PATH, encoding="utf-8-sig", errors="surrogateescape") as file:
            return _split(file.read())
    except FileNotFoundError:
        return []


def _trailing_comments(text: str) -> str:
    """They describe the next piece, so they stay when this one is replaced."""
    match = re.search(r"(\n(#.*|[ \t]*))*\Z", text)
    return match[0].rstrip() if match and "#" in match[0] else "\n\n"


def _values_bound(text: str) -> dict[str, str]:
    """For each name that an import or an assignment in `text` binds, what it is bound to."""
    bound = {}
    for statement in ast.parse(text).body if _parses(text) else ():
        if isinstance(statement, ast.Assign):
            bound[ast.unparse(statement.targets[0])] = ast.unparse(statement.value)
        elif isinstance(statement, (ast.Import, ast.ImportFrom)):
            for alias in statement.names:
                target = alias.name if alias.asname else alias.name.partition(".")[0]
                bound[alias.asname or target] = f"{getattr(statement, 'module', '')}.{target}"
    return bound


def _make_room(pieces: list[Piece], texts: list[str]) -> None:
    """Saved tools share their globals, so a name can change meaning only if no other uses it."""
    replaced = {Piece(text).identity for text in texts}
    needed = _values_bound("\n".join(texts))
    for piece in list(pieces):
        bound = _values_bound(piece.text)
        for name in (name for name in bound.keys() & needed.keys() if bound[name] != needed[name]):
            others = (
                other for other in pieces if other is not piece and other.identity not in replaced
            )
            for user in (other for other in others if re.search(rf"\b{name}\b", other.text)):
                raise ValueError(
                    f"the saved `{user.identity}` uses `{name}` for something else: "
                    "use another name, or set it inside the function"
                )
            if len(bound) == 1 and piece.identity not in replaced:
                pieces.remove(piece)


def store(texts: list[str]) -> None:
    """Adds or replaces `texts`, each of which may need those before it. The rest is kept."""
    with _lock:
        pieces = [piece for piece in read() if piece.text.strip()]
        _make_room(pieces, texts)
        position = len(pieces)
        for text in reversed(texts):
            new = Piece(text + "\n\n")
            same = [number for number, old in enumerate(pieces) if old.identity == new.identity]
            for number in same:
                pieces[number] = Piece(text + _trailing_comments(pieces[number].text))
            if not same or same[0] > position:
                pieces.insert(position, new)
            position = min([position, *same])
        content = "\n".join(piece.text for piece in pieces).rstrip() + "\n"
        write_atomically(PATH, content.encode("utf-8", "surrogateescape"))
