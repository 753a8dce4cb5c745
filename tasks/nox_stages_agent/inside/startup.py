"""Keeps the garbage collector away from the modules of coverage.py and pytest, which it would search again and again.

All that exists is set aside, so this must happen before any code of the project has run.
"""

import gc
import sys


class _OncePytestIsImported:
    """`python -m pytest` looks for `pytest.__main__` when it has imported pytest, and before it runs it."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pytest.__main__":
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
            gc.freeze()


def set_the_tools_aside() -> None:
    gc.freeze()
    if sys.orig_argv[1:3] == ["-m", "pytest"]:
        sys.meta_path.insert(0, _OncePytestIsImported())
