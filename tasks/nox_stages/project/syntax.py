"""Parses the project's Python files, from any thread and without printing their warnings."""

import ast
import threading
import warnings

_FILE_NAME = "<project source>"
_LOCK = threading.Lock()  # some releases of Python 3.11 and 3.12 fail when two threads parse at once


def parse(source: bytes | str) -> ast.Module | None:
    """None for a file that this Python cannot parse."""
    with _LOCK:
        warnings.filterwarnings("ignore", module=_FILE_NAME)  # `catch_warnings` would affect the other threads
        try:
            return ast.parse(source, _FILE_NAME)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None
