"""Tracebacks and warnings that show the user's frames and none of ours."""

import errno
import json
import os
import sys
import warnings
from typing import TypeGuard

from ..api.calls import current_run
from ..api.history import hint_for_undefined
from ..folders import grants
from ..lazy_imports import traceback
from .limit_hints import hint_for_limit

# Far longer than a reply shows. The host shortens the cause itself, after redacting secrets, so
# that a secret is not cut in half and missed.
LONGEST_CAUSE = 8000

_STANDARD_LIBRARY = os.path.dirname(os.path.dirname(json.__file__))
_GUEST_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_HIDDEN = (_GUEST_PACKAGE + "/", _STANDARD_LIBRARY + "/asyncio/")
# The message for awaiting a plain value: before Python 3.14, and from 3.14 on.
_NOT_AWAITABLE = ("can't be used in 'await' expression", "object can't be awaited")
_MISSING_GLYPH = (
    "Matplotlib drew boxes for characters that its font lacks. Set `plt.rcParams['font.family']` "
    "to one of `matplotlib.font_manager.get_font_names()` that has them. If none does, ask the "
    "user for a .ttf or .otf file, such as a Noto font, in a granted folder or in /projects, and "
    "load it with `matplotlib.font_manager.fontManager.addfont(path)` first."
)
# Well-known modules whose package has another name.
_PACKAGES = {
    "Crypto": "pycryptodome",
    "PIL": "pillow",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "fitz": "pymupdf",
    "jwt": "pyjwt",
    "pptx": "python-pptx",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}


def _hide_frames(report: "traceback.TracebackException") -> None:
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_HIDDEN)]
    grouped = getattr(report, "exceptions", None) or []
    for linked in (report.__cause__, report.__context__, *grouped):
        if linked:
            _hide_frames(linked)


def hide_frames_in_warnings() -> None:
    """Removes our own file names from warnings.

    Python attributes a warning such as "never awaited" to whichever code drops the object, often
    ours.
    """
    standard = warnings.formatwarning

    def format_warning(
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        line: str | None = None,
    ) -> str:
        if str(message).startswith("Glyph ") and "missing from" in str(message):
            # Matplotlib warns of each character, and one example is enough.
            if _MISSING_GLYPH in current_run.notes:
                return ""
            current_run.notes.append(_MISSING_GLYPH)
        if filename.startswith(_HIDDEN):
            return f"{category.__name__}: {message}\n"
        return standard(message, category, filename, lineno, line)

    warnings.formatwarning = format_warning


def is_unknown_proxy(error: BaseException) -> TypeGuard[NameError]:
    return isinstance(error, NameError) and (error.name or "").startswith("mcp_")


def _missing_package(error: BaseException) -> str | None:
    # Libraries such as pandas raise their own `ImportError` for a missing optional package, so look
    # at the original error.
    if type(error) is ImportError and error.__context__:
        error = error.__context__
    if not (isinstance(error, ModuleNotFoundError) and error.name):
        return None
    top = error.name.partition(".")[0]
    # Suggest no install for these names: a package of that name would not be what the code wants.
    if top in sys.stdlib_module_names or top in sys.modules or top.startswith(("_", "mcp_")):
        return None
    return _PACKAGES.get(top, top)


def _hint(error: BaseException, names: list[str]) -> str | None:
    if is_unknown_proxy(error):
        import difflib

        proxies = [name for name in names if name.startswith("mcp_") and name != "mcp_servers"]
        nearest = difflib.get_close_matches(error.name or "", proxies, cutoff=0.5)
        if nearest:
            return f"the nearest servers are {', '.join(nearest)}"
        return "runtime.discovered_servers() lists the servers"
    if isinstance(error, NameError) and error.name:
        return hint_for_undefined(error.name)
    if package := _missing_package(error):
        return f'`await runtime.install("{package}")` asks the user to add it'
    if isinstance(error, RuntimeError) and str(error) == "no running event loop":
        return "the loop runs only in code with a top-level `await`; add `await asyncio.sleep(0)`"
    if isinstance(error, EOFError):
        return "stdin is empty in the sandbox, so put the input in the code"
    if "'coroutine' object" in str(error):
        return "did you forget `await`?"
    if isinstance(error, TypeError) and any(text in str(error) for text in _NOT_AWAITABLE):
        return "that returns its value directly, so drop the `await`"
    if (
        isinstance(error, AttributeError)
        and type(error.obj) is dict
        and hasattr("", error.name or "")
    ):
        return f"this is a dict with the keys {list(error.obj)[:5]}; a tool's text is in `.text`"
    if str(error) == "unable to open database file" and grants.granted():
        return (
            "check the path. In a read-only folder, a database in WAL mode opens only as "
            "`file:PATH?immutable=1`, which misses commits that are still in its `-wal` file; to "
            "get those, copy both files to /workspace"
        )
    if isinstance(error, FileNotFoundError):
        return grants.hint_for_missing(error.filename)
    if isinstance(error, OSError) and error.errno == errno.EROFS:
        return grants.hint_for_read_only(error.filename)
    if isinstance(error, PermissionError):
        return grants.hint_for_denied(error.filename)
    return hint_for_limit(error)


def report_error(error: BaseException, names: list[str]) -> str:
    """Prints the traceback, and returns its one-line cause."""
    message = str(error).partition("\n")[0][:LONGEST_CAUSE]
    cause = type(error).__name__ + (f": {message}" if message else "")
    try:
        report = traceback.TracebackException.from_exception(error)
    except (OSError, MemoryError):
        # Importing `traceback` failed, because the code has used up the memory or descriptors.
        sys.stderr.write(cause + "\n")
    else:
        _hide_frames(report)
        sys.stderr.write("".join(report.format()))
    if hint := _hint(error, names):
        sys.stderr.write(f"hint: {hint}\n")
    return cause


def report_interruption(error: BaseException) -> None:
    """Prints where the code was when it was stopped."""
    report = traceback.TracebackException.from_exception(error)
    _hide_frames(report)
    # asyncio replaces the exception that holds the user's frames with one of its own.
    while not report.stack and report.__context__:
        report = report.__context__
    if report.stack:
        sys.stderr.write("Interrupted at:\n" + "".join(report.stack.format()))
