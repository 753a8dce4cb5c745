"""The union of coverage.py data files. It never changes them, and can mix line data with branch data."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from nox_stages.util import files

if TYPE_CHECKING:
    from coverage import CoverageData

Point = int | tuple[int, int]  # a line or an arc


class Damaged(Exception):
    """Coverage data cannot be read."""


class Saved(msgspec.Struct):
    """One save of a stage's process."""

    branch: bool
    executed: list[tuple[str, dict[str, list[Point]]]]  # a context, and each file's lines or arcs
    files: dict[str, str]


def _lines_in(points: set[Point]) -> set[int]:
    lines = {point for point in points if isinstance(point, int)}
    arcs = (point for point in points if isinstance(point, tuple))
    return lines | {line for arc in arcs for line in arc if line > 0}


class Union:
    def __init__(self) -> None:
        self._executed: defaultdict[tuple[str, str], set[Point]] = defaultdict(set)  # by file and context
        self._modes: set[bool] = set()  # for each data set that is not empty, whether it has branches
        self.files: dict[str, str] = {}  # each with the plugin that traces it, if any

    @property
    def has_branches(self) -> bool:
        return self._modes == {True}

    @property
    def has_executed(self) -> bool:
        return any(self._executed.values())

    def add(self, path: Path) -> None:
        """Adds a data file."""
        from coverage import CoverageData, CoverageException

        if not (path.is_file() and path.stat().st_size):  # coverage.py would make a new one
            raise Damaged(f"{path.name} is missing or empty")
        try:
            with closing(CoverageData(path)) as data:
                data.read()
                has_contexts = bool(data.measured_contexts() - {""})
                for name in data.measured_files():
                    self._add_file(data, name, has_contexts=has_contexts)
        except (CoverageException, sqlite3.Error) as error:
            advice = "; upgrade coverage beside Nox" if "wrong schema" in str(error) else ""
            raise Damaged(f"{error}{advice}") from None

    def _add_file(self, data: "CoverageData", name: str, *, has_contexts: bool) -> None:
        branch = data.has_arcs()
        read: Callable[[str], Iterable[Point] | None] = data.arcs if branch else data.lines
        self.files[name] = data.file_tracer(name) or self.files.get(name, "")
        data.set_query_contexts(None)
        rest = set(read(name) or ())
        # Most tests never reach a given file, so only the contexts that did are asked for.
        for context in set().union(*data.contexts_by_lineno(name).values()) if has_contexts else ():
            data.set_query_context(context)
            found = set(read(name) or ())
            self.add_executed(name, found, branch=branch, context=context)
            rest -= found
        self.add_executed(name, rest, branch=branch)

    def add_saved(self, text: str) -> None:
        try:
            saved = msgspec.json.decode(text, type=Saved)
        except msgspec.DecodeError as error:
            raise Damaged(str(error)) from None
        for context, executed in saved.executed:
            for name, found in executed.items():
                self.add_executed(name, found, branch=saved.branch, context=context)
        self.files |= {name: tracer or self.files.get(name, "") for name, tracer in saved.files.items()}
        if saved.files:
            self._modes.add(saved.branch)

    def add_executed(self, name: str, found: Iterable[Point], *, branch: bool, context: str = "") -> None:
        """Adds one file's lines, or with `branch` its arcs."""
        self.files.setdefault(name, "")
        self._modes.add(branch)
        self._executed[name, context].update(found)

    def absorb(self, other: "Union", rename: Callable[[str], str | None]) -> None:
        """Adds another union's files under new names, and leaves out those that get none."""
        names = {old: new for old in other.files if (new := rename(old))}
        if names:
            self._modes |= other._modes
        for old, new in names.items():
            self.files[new] = other.files[old] or self.files.get(new, "")
        for (old, context), points in other._executed.items():
            if old in names:
                self._executed[names[old], context] |= points

    def _by_context(self) -> dict[str, dict[str, set[Any]]]:
        """Each file's arcs if all the data has them, and otherwise its lines."""
        found: dict[str, dict[str, set[Any]]] = {"": {}}
        for (name, context), points in sorted(self._executed.items()):
            found.setdefault(context, {})[name] = _lines_in(points) if len(self._modes) > 1 else points
        return found

    def digest(self) -> str:
        contents = [self.has_branches, self.files, self._by_context()]
        return files.digest(msgspec.json.encode(contents, order="sorted"))

    def write(self, target: Path, tracer: str | None = None) -> None:
        """`tracer` takes the place of every plugin that traces a file."""
        from coverage import CoverageData, CoverageException

        draft = target.with_name(f"{target.name}.part")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            files.remove(draft)
            with closing(CoverageData(draft)) as data:
                add = data.add_arcs if self.has_branches else data.add_lines
                for context, executed in self._by_context().items():
                    data.set_context(context)
                    add(executed)
                data.touch_files(self.files)
                data.add_file_tracers({name: tracer or own for name, own in self.files.items() if own})
            draft.replace(target)
        except (CoverageException, sqlite3.Error) as error:
            raise OSError(f"could not write {files.display_path(target)}: {error}") from None
        finally:
            files.remove(draft)
