"""Finds out whether a failure has left the process unable to use its GPU, as an illegal memory access does."""

import sys
from contextlib import suppress


def is_dead() -> bool:
    """This imports nothing, and asks only a context that torch has already started."""
    for backend in ("cuda", "xpu"):
        module = None
        with suppress(Exception):  # there is no torch, or it is a test's stand-in
            candidate = vars(sys.modules["torch"])[backend]
            module = candidate if candidate.is_initialized() is True else None
        if module is not None:
            try:
                module.synchronize()
            except Exception:
                return True
    return False
