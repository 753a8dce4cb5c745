"""For `preload`: what the imports read, and what they did to the variables and warnings, which each fork repeats."""

import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import FrameType
from typing import Any

from nox_stages_agent.compat import stdlib
from nox_stages_agent.runtime import events

_NOT_FILES = ("/proc/", "/sys/", "/dev/")


def _packages_on_the_stack() -> Iterator[str]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield str(frame.f_globals.get("__name__")).partition(".")[0]
        frame = frame.f_back


class ImportEffects:
    def __init__(self) -> None:
        self.read: set[str] = set()  # variables
        self.lists_variables = False
        self.files: set[str] = set()  # those that were read or tried, other than modules
        self.folders: list[str] = []  # temporary ones, which a fork's exit handlers may remove
        self._written: dict[str, str] = {}
        self._writers: dict[str, set[str]] = {}
        self._warnings: list[warnings.WarningMessage] = []
        self._filters: list[Any] = []

    def _on_open(self, path: object, mode: object, flags: int) -> None:
        if isinstance(path, str | bytes) and not flags & (os.O_WRONLY | os.O_RDWR):
            name = os.path.abspath(os.fsdecode(path))
            if not (name.startswith(_NOT_FILES) or name.endswith((".py", ".pyc"))):
                self.files.add(name)

    def _on_write(self, name: bytes, value: bytes) -> None:
        self._writers.setdefault(os.fsdecode(name), set()).update(_packages_on_the_stack())

    @contextmanager
    def _noting_reads(self) -> Iterator[None]:
        kind: Any = type(os.environ)
        get, iterate = kind.__getitem__, kind.__iter__

        def read(environ: object, name: Any) -> Any:
            self.read.add(os.fsdecode(name))
            return get(environ, name)

        def list_names(environ: object) -> Any:
            self.lists_variables = True
            return iterate(environ)

        kind.__getitem__, kind.__iter__ = read, list_names
        try:
            yield
        finally:
            kind.__getitem__, kind.__iter__ = get, iterate

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Afterwards the variables and the warning filters are as they were."""
        variables = dict(os.environ)
        with warnings.catch_warnings(record=True) as self._warnings, self._noting_reads():
            warnings.simplefilter("always")
            filters = stdlib.warning_filters()
            events.handlers |= {
                "tempfile.mkdtemp": self.folders.append,
                "open": self._on_open,
                "os.putenv": self._on_write,
            }
            yield
            events.handlers.clear()
            self._filters = [one for one in stdlib.warning_filters() if one not in filters]
        self.folders = list(filter(os.path.isdir, self.folders))
        self._written = {name: value for name, value in os.environ.items() if variables.get(name) != value}
        os.environ.clear()
        os.environ.update(variables)

    def repeat_variables(self, package: str | None) -> dict[str, str]:
        """Set those that a package's import wrote, or else all. Returns them."""
        names = [name for name in self._written if package is None or package in self._writers.get(name, ())]
        written = {name: self._written.pop(name) for name in names}
        os.environ.update(written)
        return written

    def repeat_warnings(self, files: Mapping[str, str], *, only_errors: bool) -> None:
        """Raises one that is an error here. `only_errors` is for a part of the imports, since none names its origin."""
        if only_errors:
            if self._warnings:
                with warnings.catch_warnings(record=True):
                    self._warn(files)
            self._add_filters([one for one in self._filters if one[0] == "error"])
        else:
            self._warn(files)
            self._add_filters(self._filters)
            self._warnings, self._filters = [], []

    def _warn(self, files: Mapping[str, str]) -> None:
        for one in self._warnings:
            module = next((name for name, file in files.items() if file == one.filename), None)
            warnings.warn_explicit(one.message, one.category, one.filename, one.lineno, module)

    def _add_filters(self, filters: list[Any]) -> None:
        for action, message, category, module, line in reversed(filters):
            message_text, module_text = (getattr(one, "pattern", "") for one in (message, module))
            warnings.filterwarnings(action, message_text, category, module_text, line)
