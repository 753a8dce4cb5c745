"""The modules of a warm interpreter, and what makes a fork's import of them equal to a real one.

They stay out of `sys.modules` until a fork imports them. At that moment, all that the real import depended on must
still hold, and its effects on variables and warnings are repeated.
"""

import copy
import os
import re
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import entry_points
from types import ModuleType
from typing import Any, NoReturn

from nox_stages_agent.compat import coverage_internals, stdlib
from nox_stages_agent.protocol import forks
from nox_stages_agent.protocol.job import PLUGIN, Preload
from nox_stages_agent.runtime import events, fork_safety, imports
from nox_stages_agent.runtime.import_effects import ImportEffects
from nox_stages_agent.runtime.import_graph import top
from nox_stages_agent.runtime.startup import could_be_measured

assert sys.platform == "linux"

_NOT_FOR_LIBRARIES = (*forks.PER_LAUNCH, "PYTEST_", "NOX_STAGES_")  # prefixes
_INSTALLED = re.compile(r"^\.nox/|-packages/|\.egg-info/")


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


class _Loader:
    """Passes for a module's own."""

    def __init__(self, own: object, reveal: Callable[[ModuleType], None]) -> None:
        self._own, self._reveal = own, reveal

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        """`import` returns whatever `sys.modules` holds afterwards."""
        self._reveal(placeholder)


class Preloaded:
    def __init__(self, settings: Preload, folder: str) -> None:
        self._hidden: dict[str, dict[str, ModuleType]] = {}  # by top-level name
        self._variables, self._cwd = dict(os.environ), os.stat(".")
        self._give_up: Callable[[str], NoReturn] | None = None
        self._process = fork_safety.ProcessState(folder)
        at_start = set(sys.modules)
        for name in ("pytest", PLUGIN, "nox_stages_agent.runtime.meter"):
            import_module(name)
        imports.ahead(coverage_internals.import_coverage)
        visible = set(sys.modules)
        self._effects = effects = ImportEffects()
        seeds = fork_safety.SeedWatch()
        events.handlers["exec"] = seeds.look
        failure = effects.import_all(settings.modules) or seeds.why_unsafe()
        loaded = {name: _file_of(sys.modules[name]) for name in list(sys.modules) if name not in at_start}
        self._files = {name: file for name, file in loaded.items() if file and top(name) != top(PLUGIN)}
        self._data = {path: _version(path) for path in effects.files} | dict.fromkeys(effects.absent)
        self._watched = [*self._files.values(), *self._data, *(folder for folder in sys.path if "-packages" in folder)]
        self._versions = list(map(_version, self._watched))
        self.why_unsafe = (
            failure or self._not_third_party(settings) or self._reads_project(settings) or self._process.why_unsafe()
        )
        third_party = (set(map(top, self._files)) & loaded.keys()) - visible - sys.stdlib_module_names
        for name in loaded:
            if top(name) in third_party:
                self._hidden.setdefault(top(name), {})[name] = sys.modules.pop(name)
        self.why_unsafe = self.why_unsafe or _has_pytest_plugin(third_party)

    def _not_third_party(self, settings: Preload) -> str | None:
        """Such code can be edited, and has coverage."""
        root, temporary = (os.path.join(folder, "") for folder in (settings.root, os.environ.get("TMPDIR", "/tmp")))

        def is_editable(file: str) -> bool:
            is_generated = file.startswith(temporary) and not file.startswith(root)  # some releases of torch do that
            return could_be_measured(file) and "-packages" not in file and not is_generated

        found = next((name for name in self._files if name in settings.project), None) or self.first_where(is_editable)
        return found and f"{found} would be preloaded, and is not an installed third-party module"

    def _reads_project(self, settings: Preload) -> str | None:
        """`--stage-affected` would not see that every test depends on the file."""
        root = os.path.join(os.path.realpath(settings.root), "")
        names = (real.removeprefix(root) for real in map(os.path.realpath, self._data) if real.startswith(root))
        found = next((name for name in names if not _INSTALLED.search(name) and os.path.isfile(root + name)), None)
        return found and f"the imports read {found}, a file of the project's"

    def first_where(self, condition: Callable[[str], bool]) -> str | None:
        """The first package with a file that meets the condition."""
        return next((top(name) for name, file in self._files.items() if condition(file)), None)

    def is_outdated(self) -> bool:
        return list(map(_version, self._watched)) != self._versions or not all(
            map(os.path.isdir, self._effects.folders)
        )

    def enter_fork(self, give_up: Callable[[str], NoReturn]) -> None:
        self._give_up = give_up
        fork_safety.reseed({name: module for package in self._hidden.values() for name, module in package.items()})
        for finalizer in stdlib.finalizers():  # they clean up for the warm interpreter
            finalizer.atexit = False
        finder: Any = self
        sys.meta_path.insert(0, finder)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._hidden:
            return None
        spec = copy.copy(vars(self._hidden[name][name]).get("__spec__")) or ModuleSpec(name, None)
        spec.loader = _Loader(spec.loader, self._reveal)
        return spec

    def _reveal(self, placeholder: ModuleType) -> None:
        """A package comes with all that its import would bring."""
        assert self._give_up
        name = placeholder.__name__
        if not stdlib.is_being_imported(placeholder.__spec__):  # the caller would keep the empty placeholder
            self._give_up(f"{name} is loaded lazily, or by hand")
        del sys.modules[name]
        others = self._effects.graph.brought_by(name).intersection(self._hidden) - {name}
        names = [name, *sorted(others)]
        if reason := self._what_differs(names):
            self._give_up(reason)
        for package in names:
            sys.modules.update(self._hidden.pop(package))
        self._variables |= self._effects.repeat_variables(names)
        try:
            self._effects.repeat_warnings(names, self._files)
        except Warning as error:  # the real import might have failed, or caught it
            self._give_up(f"importing {name} warns, and warnings are errors here: {error}")

    def _what_differs(self, names: list[str]) -> str | None:
        for name in names:
            found = PathFinder.find_spec(name)
            if name in sys.modules or (found and found.origin not in (None, self._files.get(name))):
                return f"the tests have another {name} than the preloaded one"
        if not os.path.samestat(self._cwd, os.stat(".")):
            return f"{names[0]} is imported from another current folder, where it may find other settings"
        if changed := next((path for path, version in self._data.items() if _version(path) != version), None):
            return f"{changed} has changed since the imports read it"
        before, now = self._variables, dict(os.environ)
        for variable in sorted(name for name in before.keys() | now.keys() if before.get(name) != now.get(name)):
            if self._may_have_read(variable):
                return f"{variable} is set before {names[0]} is imported, which may read it. Set it in `env` instead"
        return None

    def _may_have_read(self, variable: str) -> bool:
        if variable in self._effects.read:
            return True
        if variable.startswith(_NOT_FOR_LIBRARIES):
            return False
        return self._effects.lists_variables or self._process.libraries_name(variable)


def _has_pytest_plugin(names: set[str]) -> str | None:
    """pytest imports such a distribution's modules itself, to rewrite their assertions."""
    plugins = (point.dist for point in entry_points(group="pytest11"))
    rewritten = {
        top(path.parts[0])
        for distribution in plugins
        if distribution
        for path in distribution.files or ()
        if path.suffix == ".py"
    }
    found = min(names & rewritten, default=None)
    return found and f"{found} would be preloaded, and has a pytest plugin"
