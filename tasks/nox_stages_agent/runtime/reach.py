"""Where measured code can be. The launch's first process that has read the coverage settings tells those that follow.

A child that only runs other code, such as a tool or a library, then need not load coverage.py.
"""

from __future__ import annotations

import os
from os.path import isabs, isdir, join, normcase, realpath  # bound once, since tests replace them

from nox_stages_agent.protocol import registry

_FILE = "reach"
_FOLDER, _PACKAGE, _BY_NAME, _END = "folder", "package", "by-name", "end"


def publish(launch: str, source: list[str]) -> None:
    """`source` is coverage.py's: folders, from the current one, and packages."""
    if os.access(launch, os.W_OK) and not os.path.exists(join(launch, _FILE)):
        folders = [(_FOLDER, normcase(join(realpath(entry), ""))) for entry in source if isdir(entry)]
        # The project's own copy of coverage.py has to share the trace function from its start.
        packages = [(_PACKAGE, normcase(entry.partition(".")[0])) for entry in [*source, "coverage"]]
        by_name = [] if len(folders) == len(source) else [(_BY_NAME, "")]
        registry.append(join(launch, _FILE), *folders, *packages, *by_name, (_END, ""))


class Reach:
    def __init__(self, launch: str) -> None:
        self._folders: tuple[str, ...] | None = None
        try:
            log = registry.Log(join(launch, _FILE))
        except OSError:
            return
        # A path that is not plain text would not match itself.
        if log.all(_END) and not any("?" in folder for folder in log.all(_FOLDER)):
            self._folders, self._packages = tuple(log.all(_FOLDER)), set(log.all(_PACKAGE))
            self._by_name = bool(log.all(_BY_NAME))

    def may_include(self, filename: str) -> bool:
        if self._folders is None or not isabs(filename):
            return True
        real = normcase(realpath(filename))
        if self._by_name and "-packages" not in real:  # an editable package's folder may have any name
            return True
        parts = f"{normcase(filename)}{os.sep}{real}".split(os.sep)
        return real.startswith(self._folders) or any(part.partition(".")[0] in self._packages for part in parts)
