"""For `preload`: which packages the import of each package brings with it in a cold start."""

import builtins
import importlib
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType, ModuleType
from typing import Any
from warnings import WarningMessage


def top(name: str) -> str:
    return name.partition(".")[0]


def _package_being_imported(frame: FrameType | None) -> str:
    """A function's import belongs to the module that called it, since importing the function's own would not do it."""
    while frame and not (frame.f_code.co_name == "<module>" and frame.f_globals.get("__spec__")):
        frame = frame.f_back
    return top(str(frame.f_globals.get("__name__"))) if frame else ""


class ImportGraph:
    def __init__(self) -> None:
        self._imports: defaultdict[str, set[str]] = defaultdict(set)  # by top-level name
        self._warnings: list[WarningMessage] | None = None  # None unless it is noting

    def add(self, package: str, imported: Iterable[str]) -> None:
        self._imports[package].update(imported)

    def brought_by(self, package: str) -> set[str]:
        """With the package itself."""
        found, waiting = {package}, [package]
        while waiting:
            new = self._imports[waiting.pop()] - found
            found |= new
            waiting += new
        return found

    def _wrapped(self, original: Callable[..., ModuleType]) -> Callable[..., ModuleType]:
        def import_and_note(name: str, *args: Any, **kwargs: Any) -> ModuleType:
            if self._warnings is None:
                return original(name, *args, **kwargs)
            caller, earlier_warnings = sys._getframe(1), len(self._warnings)
            is_relative = args[3] if len(args) > 3 else kwargs.get("level")
            if not is_relative:
                self.add(_package_being_imported(caller), [top(name)])
            try:
                return original(name, *args, **kwargs)
            finally:
                for warning in self._warnings[earlier_warnings:]:
                    if warning.filename == __file__:  # it was meant for the importer
                        warning.filename, warning.lineno = caller.f_code.co_filename, caller.f_lineno

        return import_and_note

    @contextmanager
    def noting(self, warnings: list[WarningMessage]) -> Iterator[None]:
        """Wraps the import functions, as a module that is loaded already raises no audit event.

        `warnings` is the list in which they are being recorded.
        """
        earlier_modules = set(sys.modules)
        originals: dict[str, Any] = {"__import__": builtins.__import__, "import_module": importlib.import_module}
        wrappers = {name: self._wrapped(original) for name, original in originals.items()}
        vars(builtins)["__import__"] = wrappers["__import__"]
        vars(importlib)["import_module"] = wrappers["import_module"]
        self._warnings = warnings
        try:
            yield
        finally:
            self._warnings = None
            new_modules = [module for name, module in sys.modules.items() if name not in earlier_modules]
            for module in (builtins, importlib, *new_modules):  # some have run `from importlib import import_module`
                names = vars(module) if type(module) is ModuleType else {}
                names.update({name: originals[name] for name in wrappers if names.get(name) is wrappers[name]})
