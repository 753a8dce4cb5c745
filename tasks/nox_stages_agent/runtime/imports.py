"""Keeps the modules that we import out of `sys.modules`. The project imports copies of its own, as it would by hand."""

from __future__ import annotations

import builtins
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType

    _Attributes = tuple[ModuleType, dict[str, object]]

_AGENT = "nox_stages_agent"
_ahead: dict[str, ModuleType] = {}  # our copy of coverage.py, in a warm interpreter


def _take(names: list[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in names}


def _package(name: str) -> list[str]:
    return [loaded for loaded in list(sys.modules) if loaded.partition(".")[0] == name]


def ahead(work: Callable[[], object]) -> None:
    """Import coverage.py for `PrivateImports.run` to find."""
    theirs = _take(_package("coverage"))
    work()
    _ahead.update(_take(_package("coverage")))
    sys.modules.update(theirs)


def _put_in_place(attributes: list[_Attributes]) -> list[_Attributes]:
    """Give modules these attributes. Returns those that were replaced."""
    replaced = []
    for module, wanted in attributes:
        present = vars(module)
        others = {name: present[name] for name in wanted.keys() & present.keys() if present[name] is not wanted[name]}
        present.update({name: wanted[name] for name in others})
        replaced.append((module, others))
    return replaced


class PrivateImports:
    def __init__(self, hides_all: bool) -> None:
        """Without `hides_all`, only coverage.py is hidden."""
        self._hides_all = hides_all
        # The script's folder is not on the path yet. Its files may shadow the standard library.
        self._as_at_start: list[_Attributes] = [(sys, {"path": list(sys.path)})]
        if hides_all:  # until its measurement starts, a child may replace `__import__`, mock `os` or add an import hook
            self._as_at_start += [(module, dict(vars(module))) for module in (builtins, os, os.path)]
            self._as_at_start.append((sys, {"meta_path": list(sys.meta_path)}))
        self._agent: dict[str, ModuleType] = {}

    def hide_all_but(self, earlier: set[str]) -> None:
        if self._hides_all:
            new = _take([name for name in list(sys.modules) if name not in earlier])
            self._agent |= {name: module for name, module in new.items() if name.partition(".")[0] == _AGENT}

    def show_agent(self) -> None:
        """pytest is about to import the plugin, which must find this very process in it."""
        if _AGENT not in sys.modules:
            sys.modules.update(self._agent)

    def run(self, work: Callable[[], None]) -> None:
        theirs = _take(_package("coverage") + (_package(_AGENT) if self._agent else []))
        earlier = set(sys.modules)
        sys.modules.update(self._agent | _ahead)
        _ahead.clear()
        the_projects = _put_in_place(self._as_at_start)
        try:
            work()
        finally:
            _put_in_place(the_projects)
            _take(_package("coverage"))
            self.hide_all_but(earlier)
            sys.modules.update(theirs)
