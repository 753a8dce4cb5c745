"""Translates between the paths that a stage's processes see and the names that the evidence has for them."""

import os
from pathlib import Path

from nox_stages.affected.evidence import IN_PLACE
from nox_stages.coverage_data import scope
from nox_stages.coverage_data.sources import text_digest
from nox_stages.environments.context import StageContext
from nox_stages.project.file_kinds import may_be_read


class Paths:
    def __init__(self, context: StageContext) -> None:
        self._place, self._project = context.place, context.place.project
        self._real_root = self._project.root.resolve()
        self._copies = scope.installed_copies(context)
        self._names: dict[str, str | None] = {}

    @property
    def roots(self) -> list[str]:
        """The place's folders whose code is the project's."""
        return [self._place.inside(self._project.root), *self._copies]

    def in_place(self, name: str) -> str:
        return name.removeprefix(IN_PLACE) if name[0] == IN_PLACE else self._place.inside(self._project.root / name)

    def name_of(self, path: str) -> str | None:
        """None for a file that is no input, such as a cache."""
        if path not in self._names:
            self._names[path] = self._find_name(path)
        return self._names[path]

    def _original(self, path: str) -> Path | None:
        """The checkout's file or folder that an installed one is a copy of."""
        for copy, original in self._copies.items():
            if original and (path == copy or path.startswith((copy + "/", copy + os.sep))):
                return original / path[len(copy) + 1 :]
        return None

    def _find_name(self, path: str) -> str | None:
        project, found, original = self._project, self._place.outside(path), self._original(path)
        if original and (found is None or found.is_dir() or text_digest(found) == text_digest(original)):
            found = original
        elif found is None:
            return IN_PLACE + path
        elif path.startswith(tuple(self._copies)):  # the build has made or changed it
            return found.as_posix()
        if found.is_relative_to(project.nox_folder) or found.is_relative_to(project.results):
            return None
        for root in (project.root, self._real_root):
            if found.is_relative_to(root):
                found = found.relative_to(root)
                break
        return found.as_posix() if may_be_read(found.as_posix()) else None
