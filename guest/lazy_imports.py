"""Placeholders for slow standard modules, which import the real module on first use.

Importing these at once would take longer than all the rest of a sandbox's start.
"""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

__all__ = ["asyncio", "inspect", "socket", "traceback"]

# The lazy modules and those that they import. `LibraryFinder` looks for these only in the standard
# library, because by the time they are needed, the user may have a module of the same name.
NAMES = frozenset(
    (
        *("annotationlib", "array", "asyncio", "base64", "codeop", "concurrent"),
        *("copy", "dataclasses", "dis", "heapq", "inspect", "locale", "logging", "math", "opcode"),
        *("selectors", "signal", "socket", "ssl", "string", "struct", "subprocess", "textwrap"),
        *("token", "tokenize", "traceback"),
        *(name for name in sys.stdlib_module_names if name.startswith("_")),
    )
)


class _LazyModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        value = vars(self)[name] = getattr(importlib.import_module(self.__name__), name)
        return value


if TYPE_CHECKING:
    import asyncio
    import inspect
    import socket
    import traceback
else:
    asyncio, inspect, socket, traceback = map(_LazyModule, __all__)

# Every run needs `linecache`. Before Python 3.13 that imports `tokenize`, which only a traceback
# needs.
if "tokenize" not in sys.modules:
    sys.modules["tokenize"] = _LazyModule("tokenize")
    importlib.import_module("linecache")
    del sys.modules["tokenize"]
