"""The modules of a warm interpreter, and what makes a fork's import of them equal to a real one.

They stay out of `sys.modules` until a fork imports them. At that moment, all that the real import depended on must
still hold, and its effects on variables and warnings are repeated.
"""

import copy
import os
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NoReturn

from nox_stages_agent.protocol import forks
from nox_stages_agent.protocol.job import PLUGIN, Preload
from nox_stages_agent.runtime import events, fork_safety, imports, meter
from nox_stages_agent.runtime.startup import could_be_measured

assert sys.platform == "linux"

_NOT_FOR_LIBRARIES = (*forks.PER_LAUNCH, "PYTEST_", "NOX_STAGES_")  # prefixes


def _top(name: str) -> str:
    return name.partition(".")[0]


def _file_of(module: object) -> str:
    """Without running the code of a lazy module."""
    try:
        found = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return ""
    return found if isinstance(found, str) and os.path.isabs(found) else ""


def _version(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


@contextmanager
def _noting_reads(names: set[str]) -> Iterator[None]:
    kind: Any = type(os.environ)
    original = kind.__getitem__

    def read(environ: object, name: Any) -> Any:
        names.add(os.fsdecode(name))
        return original(environ, name)

    kind.__getitem__ = read
    try:
        yield
    finally:
        kind.__getitem__ = original


class _Loader:
    """Passes for a module's own."""

    def __init__(self, own: object, reveal: Callable[[str], None]) -> None:
        self._own, self._reveal = own, reveal

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        """`import` returns whatever `sys.modules` holds afterwards."""
        self._reveal(placeholder.__name__)


class Preloaded:
    def __init__(self, settings: Preload, folder: str) -> None:
        self._named = {_top(name) for name in settings.modules}
        self._read: set[str] = set()
        self._hidden: dict[str, dict[str, ModuleType]] = {}  # by top-level name
        self._variables = dict(os.environ)
        self._give_up: Callable[[str], NoReturn] | None = None
        self._process = fork_safety.Snapshot(folder)
        at_start = set(sys.modules)
        for name in ("pytest", PLUGIN):
            import_module(name)
        imports.ahead(meter.import_coverage)
        visible = set(sys.modules)
        made: list[str] = []
        with warnings.catch_warnings(record=True) as self._warnings, _noting_reads(self._read):
            warnings.simplefilter("always")
            events.handlers["tempfile.mkdtemp"] = made.append
            failure = _import_all(settings.modules)
            events.handlers.clear()
        self._folders = list(filter(os.path.isdir, made))  # a fork's exit handlers may remove them
        self._written = {name: value for name, value in os.environ.items() if self._variables.get(name) != value}
        os.environ.clear()
        os.environ.update(self._variables)
        loaded = {name: _file_of(sys.modules[name]) for name in list(sys.modules) if name not in at_start}
        self._files = {name: file for name, file in loaded.items() if file and _top(name) != _top(PLUGIN)}
        self._watched = [*self._files.values(), *(folder for folder in sys.path if "-packages" in folder)]
        self._versions = list(map(_version, self._watched))
        self.why_unsafe = failure or self._not_third_party(settings) or self._process.why_unsafe()
        third_party = (set(map(_top, self._files)) & loaded.keys()) - visible - sys.stdlib_module_names
        for name in loaded:
            if _top(name) in third_party:
                self._hidden.setdefault(_top(name), {})[name] = sys.modules.pop(name)

    def _not_third_party(self, settings: Preload) -> str | None:
        """Such code can be edited, and has coverage."""
        root, temporary = (os.path.join(one, "") for one in (settings.root, os.environ.get("TMPDIR", "/tmp")))

        def is_editable(file: str) -> bool:
            is_generated = file.startswith(temporary) and not file.startswith(root)  # some releases of torch do that
            return could_be_measured(file) and "-packages" not in file and not is_generated

        found = next((name for name in self._files if name in settings.project), None) or self.first_where(is_editable)
        return found and f"{found} would be preloaded, and is not an installed third-party module"

    def first_where(self, condition: Callable[[str], bool]) -> str | None:
        """The first package with a file that meets the condition."""
        return next((_top(name) for name, file in self._files.items() if condition(file)), None)

    def is_outdated(self) -> bool:
        return list(map(_version, self._watched)) != self._versions or not all(map(os.path.isdir, self._folders))

    def enter_fork(self, give_up: Callable[[str], NoReturn]) -> None:
        self._give_up = give_up
        fork_safety.reseed({name: one for package in self._hidden.values() for name, one in package.items()})
        for finalizer in list(vars(weakref.finalize).get("_registry", ())):  # they clean up for the warm interpreter
            finalizer.atexit = False
        finder: Any = self
        sys.meta_path.insert(0, finder)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._hidden:
            return None
        spec = copy.copy(vars(self._hidden[name][name]).get("__spec__")) or ModuleSpec(name, None)
        spec.loader = _Loader(spec.loader, self._reveal)
        return spec

    def _reveal(self, name: str) -> None:
        """A named module comes with all that it has imported."""
        assert self._give_up
        del sys.modules[name]
        is_named = name in self._named
        names = [name, *(self._hidden.keys() - self._named if is_named else ())]
        if reason := self._what_differs(names):
            self._give_up(reason)
        for top in names:
            sys.modules.update(self._hidden.pop(top))
        if is_named:
            written, self._written, emitted, self._warnings = self._written, {}, self._warnings, []
            os.environ.update(written)
            self._variables |= written
            try:
                for one in emitted:
                    module = next((own for own, file in self._files.items() if file == one.filename), None)
                    warnings.warn_explicit(one.message, one.category, one.filename, one.lineno, module)
            except Warning as error:  # the real import might have failed, or caught it
                self._give_up(f"importing {name} warns, and warnings are errors here: {error}")

    def _what_differs(self, names: list[str]) -> str | None:
        for name in names:
            found = PathFinder.find_spec(name)
            if name in sys.modules or (found and found.origin not in (None, self._files.get(name))):
                return f"the tests have another {name} than the preloaded one"
        before, now = self._variables, dict(os.environ)
        for variable in sorted(name for name in before.keys() | now.keys() if before.get(name) != now.get(name)):
            is_read = variable in self._read
            if is_read or (not variable.startswith(_NOT_FOR_LIBRARIES) and self._process.libraries_name(variable)):
                return f"{variable} is set before {names[0]} is imported, which may read it. Set it in `env` instead"
        return None


def _import_all(names: list[str]) -> str | None:
    """Returns what went wrong, if anything."""
    for name in names:
        try:
            import_module(name)
        except (Exception, SystemExit) as error:
            return f"importing {name} failed: {type(error).__name__}: {error}".partition("\n")[0]
    return None
