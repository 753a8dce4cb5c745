"""The union of coverage.py data files. It never changes them, and can mix line data with branch data."""

import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

import msgspec

from nox_stages.coverage_data import compat
from nox_stages.util import files

# An arc as one number, so that SQLite can hand over a whole file's arcs as one JSON list.
_SHIFT, _OFFSET = 2**32, 2**31
_NUMBERS = msgspec.json.Decoder(list[int])
Key = tuple[str, str]  # a file and a context


class Damaged(Exception):
    """Coverage data cannot be read."""


class Saved(msgspec.Struct):
    """One save of a stage's process."""

    branch: bool
    executed: list[tuple[str, dict[str, list[int | tuple[int, int]]]]]  # a context, and each file's lines or arcs
    files: dict[str, str]


class Union:
    def __init__(self) -> None:
        self._lines: dict[Key, int] = {}  # bit n stands for line n
        self._arcs: dict[Key, set[int]] = {}
        self._modes: set[bool] = set()  # for each data set that is not empty, whether it has branches
        self.files: dict[str, str] = {}  # each with the plugin that traces it, if any

    @property
    def has_branches(self) -> bool:
        return self._modes == {True}

    @property
    def has_executed(self) -> bool:
        return any(self._lines.values()) or any(self._arcs.values())

    def add(self, path: Path) -> None:
        """Adds a data file. If its schema is known, the rows are read directly, which is several times faster."""
        try:
            with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&immutable=1", uri=True)) as database:
                if (found := database.execute("pragma quick_check").fetchone()[0]) != "ok":
                    raise Damaged(found)
                if database.execute("select version from coverage_schema").fetchone() == (compat.KNOWN_SCHEMA,):
                    self._add_rows(database)
                    return
        except (sqlite3.Error, msgspec.DecodeError, KeyError, TypeError) as error:
            raise Damaged(str(error)) from None
        self._add_through_coverage(path)

    def add_saved(self, text: str) -> None:
        try:
            saved = msgspec.json.decode(text, type=Saved)
        except msgspec.DecodeError as error:
            raise Damaged(str(error)) from None
        for context, executed in saved.executed:
            for name, found in executed.items():
                self.add_executed(name, found, branch=saved.branch, context=context)
        self.files |= {name: tracer or self.files.get(name, "") for name, tracer in saved.files.items()}
        if saved.executed or saved.files:
            self._modes.add(saved.branch)

    def add_executed(
        self, name: str, found: Iterable[int | tuple[int, int]], *, branch: bool, context: str = ""
    ) -> None:
        """Adds one file's lines, or with `branch` its arcs."""
        key = name, context
        self.files.setdefault(name, "")
        self._modes.add(branch)
        if branch:
            self._arcs.setdefault(key, set()).update(
                arc[0] * _SHIFT + arc[1] + _OFFSET for arc in found if isinstance(arc, tuple)
            )
        else:
            bits = sum(1 << line for line in set(found) if isinstance(line, int) and line >= 0)
            self._lines[key] = self._lines.get(key, 0) | bits

    def _add_rows(self, database: sqlite3.Connection) -> None:
        names = dict(database.execute("select id, path from file"))
        contexts = dict(database.execute("select id, context from context"))
        mode = database.execute("select value from meta where key = 'has_arcs'").fetchone()
        if names and mode:
            self._modes.add(mode[0] == "1")
        self.files = dict.fromkeys(names.values(), "") | self.files
        self.files |= {names[file]: tracer for file, tracer in database.execute("select file_id, tracer from tracer")}
        for file, context, bits in database.execute("select file_id, context_id, numbits from line_bits"):
            key = names[file], contexts[context]
            self._lines[key] = self._lines.get(key, 0) | int.from_bytes(bits, "little")
        packed = f"group_concat(fromno * {_SHIFT} + tono + {_OFFSET})"
        for file, context, arcs in database.execute(f"select file_id, context_id, {packed} from arc group by 1, 2"):
            self._arcs.setdefault((names[file], contexts[context]), set()).update(_NUMBERS.decode(f"[{arcs}]"))

    def _add_through_coverage(self, path: Path) -> None:
        from coverage import CoverageData, CoverageException

        try:
            data = CoverageData(path)
            data.read()
            for name in data.measured_files():
                self._modes.add(data.has_arcs())
                self.files[name] = data.file_tracer(name) or self.files.get(name, "")
            for context in data.measured_contexts():
                data.set_query_context(context)
                for name in data.measured_files():
                    if data.has_arcs():
                        arcs = (start * _SHIFT + end + _OFFSET for start, end in data.arcs(name) or ())
                        self._arcs.setdefault((name, context), set()).update(arcs)
                    else:
                        bits = sum(1 << line for line in set(data.lines(name) or ()))
                        self._lines[name, context] = self._lines.get((name, context), 0) | bits
        except CoverageException as error:
            raise Damaged(f"{error}; upgrade coverage beside Nox to the tested environment's version") from None

    def absorb(self, other: "Union", rename: Callable[[str], str | None]) -> None:
        """Adds another union's files under new names, and leaves out those that get none."""
        names = {old: new for old in other.files if (new := rename(old))}
        if names:
            self._modes |= other._modes
        for old, new in names.items():
            self.files[new] = other.files[old] or self.files.get(new, "")
        for (old, context), bits in other._lines.items():
            if old in names:
                self._lines[names[old], context] = self._lines.get((names[old], context), 0) | bits
        for (old, context), arcs in other._arcs.items():
            if old in names:
                self._arcs.setdefault((names[old], context), set()).update(arcs)

    def digests(self) -> dict[str, str]:
        """One for each file's data."""
        found: dict[str, list[object]] = {name: [self.has_branches, tracer] for name, tracer in self.files.items()}
        for (name, context), bits in sorted(self._lines.items()):
            found[name] += [context, hex(bits)]
        for (name, context), arcs in sorted(self._arcs.items()):
            found[name] += [context, sorted(arcs)]
        return {name: files.digest(msgspec.json.encode(parts)) for name, parts in found.items()}

    def _arcs_by_context(self) -> dict[str, dict[str, set[tuple[int, int]]]]:
        found: dict[str, dict[str, set[tuple[int, int]]]] = {"": {}}
        for (name, context), packed in self._arcs.items():
            found.setdefault(context, {})[name] = {(arc // _SHIFT, arc % _SHIFT - _OFFSET) for arc in packed}
        return found

    def _lines_by_context(self) -> dict[str, dict[str, set[int]]]:
        found: dict[str, dict[str, set[int]]] = {"": {}}
        for (name, context), bits in self._lines.items():
            found.setdefault(context, {})[name] = {line for line, bit in enumerate(reversed(f"{bits:b}")) if bit == "1"}
        for context, measured in self._arcs_by_context().items():
            for name, arcs in measured.items():
                lines = found.setdefault(context, {}).setdefault(name, set())
                lines.update(line for arc in arcs for line in arc if line > 0)
        return found

    def write(self, target: Path) -> None:
        from coverage import CoverageData, CoverageException

        draft = target.with_name(f"{target.name}.part")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            files.remove(draft)
            with closing(CoverageData(draft)) as data:
                if self.has_branches:
                    for context, arcs in self._arcs_by_context().items():
                        data.set_context(context)
                        data.add_arcs(arcs)
                else:
                    for context, lines in self._lines_by_context().items():
                        data.set_context(context)
                        data.add_lines(lines)
                data.touch_files(self.files)
                data.add_file_tracers({name: tracer for name, tracer in self.files.items() if tracer})
            draft.replace(target)
        except (CoverageException, sqlite3.Error) as error:
            raise OSError(f"could not write {files.display_path(target)}: {error}") from None
        finally:
            files.remove(draft)
