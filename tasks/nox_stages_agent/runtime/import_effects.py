"""For `preload`: what the imports read, and what they did to the variables and warnings, which each fork repeats."""

import os
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from importlib import import_module
from pathlib import Path
from types import FrameType
from typing import Any

from nox_stages_agent.compat import stdlib
from nox_stages_agent.runtime import events
from nox_stages_agent.runtime.import_graph import ImportGraph, top

_NOT_FILES = ("/proc/", "/sys/", "/dev/")
_LOOK_FOR_FILES = ((os.path, "exists"), (os.path, "isfile"), (Path, "exists"), (Path, "is_file"))  # with no audit event


def _packages_on_the_stack() -> Iterator[str]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield top(str(frame.f_globals.get("__name__")))
        frame = frame.f_back


class ImportEffects:
    def __init__(self) -> None:
        self.read: set[str] = set()  # variables
        self.lists_variables = False
        self.files: set[str] = set()  # those that were read or tried, other than modules
        self.absent: set[str] = set()  # files that were looked for, and do not exist
        self._is_importing = False
        self.folders: list[str] = []  # temporary ones, which a fork's exit handlers may remove
        self._written: dict[str, str] = {}
        self._writers: dict[str, set[str]] = {}
        self.graph = ImportGraph()
        self._loaded_with: dict[str, str] = {}  # for each package, the named one whose import loaded it
        self._warnings: dict[str, list[warnings.WarningMessage]] = {}  # by named package
        self._filters: dict[str, list[Any]] = {}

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

    def _noting_misses(self, exists: Callable[..., bool]) -> Callable[..., bool]:
        @wraps(exists)
        def look(path: Any, *args: Any, **kwargs: Any) -> bool:
            found = exists(path, *args, **kwargs)
            if self._is_importing and not found and isinstance(path, str | bytes | os.PathLike):
                self.absent.add(os.path.abspath(os.fsdecode(path)))
            return found

        return look

    @contextmanager
    def _noting_absent_files(self) -> Iterator[None]:
        originals = [(owner, name, getattr(owner, name)) for owner, name in _LOOK_FOR_FILES]
        for owner, name, original in originals:
            setattr(owner, name, self._noting_misses(original))
        self._is_importing = True
        try:
            yield
        finally:
            self._is_importing = False
            for owner, name, original in originals:
                setattr(owner, name, original)
        self.absent = {path for path in self.absent if not ("\0" in path or os.path.exists(path))}

    def import_all(self, names: list[str]) -> str | None:
        """Returns what went wrong, if anything. Afterwards the variables and the warning filters are as they were."""
        variables = dict(os.environ)
        events.handlers |= {"tempfile.mkdtemp": self.folders.append, "open": self._on_open, "os.putenv": self._on_write}
        with (
            warnings.catch_warnings(record=True) as caught,
            self._noting_reads(),
            self._noting_absent_files(),
            self.graph.noting(caught),
        ):
            warnings.simplefilter("always")
            failures = (self._import(name, caught) for name in names)
            failure = next(filter(None, failures), None)
        events.handlers.clear()
        self.folders = list(filter(os.path.isdir, self.folders))
        self._written = {name: value for name, value in os.environ.items() if variables.get(name) != value}
        os.environ.clear()
        os.environ.update(variables)
        return failure

    def _import(self, name: str, caught: list[warnings.WarningMessage]) -> str | None:
        earlier_modules, earlier_filters = set(sys.modules), stdlib.warning_filters()
        try:
            import_module(name)
        except (Exception, SystemExit) as error:
            return f"importing {name} failed: {type(error).__name__}: {error}".partition("\n")[0]
        named = top(name)
        loaded = {module for module in sys.modules.keys() - earlier_modules if "." not in module}
        self.graph.add(named, loaded)  # also those that compiled code has imported
        self._loaded_with |= dict.fromkeys(loaded, named)
        self._warnings.setdefault(named, []).extend(caught)
        caught.clear()
        added_filters = [entry for entry in stdlib.warning_filters() if entry not in earlier_filters]
        self._filters[named] = added_filters + self._filters.get(named, [])
        return None

    def repeat_variables(self, packages: Collection[str]) -> dict[str, str]:
        """Set those that the imports of these packages wrote. Returns them."""
        names = [name for name in self._written if not self._writers.get(name, set()).isdisjoint(packages)]
        written = {name: self._written.pop(name) for name in names}
        os.environ.update(written)
        return written

    def repeat_warnings(self, packages: Collection[str], files: Mapping[str, str]) -> None:
        """Raises one that is an error here.

        No warning or filter names its origin. So a package that came with a named one repeats only that one's errors.
        """
        concerned = {*packages, *map(self._loaded_with.get, packages)}
        for named in [named for named in self._warnings if named in concerned]:
            if named in packages:
                _warn(self._warnings.pop(named), files)
                _add_filters(self._filters.pop(named))
                continue
            if self._warnings[named]:
                with warnings.catch_warnings(record=True):
                    _warn(self._warnings[named], files)
            _add_filters([entry for entry in self._filters[named] if entry[0] == "error"])


def _warn(caught: list[warnings.WarningMessage], files: Mapping[str, str]) -> None:
    for warning in caught:
        module = next((name for name, file in files.items() if file == warning.filename), None)
        warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno, module)


def _add_filters(filters: list[Any]) -> None:
    for action, message, category, module, line in reversed(filters):
        message_text, module_text = (getattr(regex, "pattern", "") for regex in (message, module))
        warnings.filterwarnings(action, message_text, category, module_text, line)
