"""The files that builds leave in the checkout, such as the compiled modules of an editable install.

Every environment's build writes to the same paths, and code may load them by path, so no import hook could keep them
apart. Each environment therefore keeps copies of its own, and puts them in place before a stage runs. A file is only
ever replaced or removed if it is compiled, or if a build was seen to make it and it has not changed since.
"""

import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from nox_stages.environments import sources
from nox_stages.environments.observed import Observation
from nox_stages.project import file_kinds, tree
from nox_stages.project.project import Project
from nox_stages.util import files, fingerprint
from nox_stages.util.fingerprint import Fingerprint
from nox_stages.util.text import short_list

_T = TypeVar("_T")
_RECORD, _SEEN = "outputs.json", "seen.json"
_EXECUTABLE_FORMATS = (b"\x7fELF", b"MZ\x90\x00", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_VERSION_FILE = re.compile(r"(^|/)[^/]*version[^/]*$", re.I)


class Output(msgspec.Struct, frozen=True, kw_only=True):
    digest: str
    is_loaded: bool  # the tests use it, so it must be this environment's
    is_compiled: bool
    is_kept: bool  # it is certainly the build's, and there is a copy
    is_new: bool  # the checkout had no such file of its own


Record = dict[str, Output]  # by path, from the project


def snapshot(project: Project, folder: Path) -> dict[str, int]:
    """When each file below a folder last changed, whether or not git ignores it."""
    found = {}
    for name in tree.walk(folder, skip=frozenset([files.relative(project.nox_folder, folder)])):
        with suppress(OSError):
            if not file_kinds.is_noise(name) and not os.path.islink(folder / name):
                found[name] = (folder / name).stat().st_ctime_ns
    return found


def _is_compiled(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix in (".so", ".pyd", ".dll") or (file.read(4) in _EXECUTABLE_FORMATS and path.suffix != ".o")


def identify(build: sources.Build, changed: Collection[str], before: Collection[str]) -> Record:
    """The build's outputs among the files that changed while it ran. Any other is someone's edit."""
    root, seen = build.project.root, build.observation or Observation(ran_programs=True)
    ignored = tree.ignored(root, list(changed)) if changed and seen.ran_programs else set()
    found = {}
    for name in changed:
        with suppress(OSError):
            is_compiled, is_new = _is_compiled(root / name), name not in before
            if not (is_compiled or name in seen.wrote or (seen.ran_programs and (is_new or name in ignored))):
                continue
            is_kept = is_compiled or name in seen.overwrote or (is_new and name in seen.wrote)
            is_the_same_for_all = not seen.ran_programs and bool(_VERSION_FILE.search(name))
            is_code = is_compiled or (sources.is_under(name, build.packaged) and not file_kinds.is_compiler_input(name))
            found[name] = Output(
                digest=files.file_digest(root / name),
                is_loaded=build.editable and is_code and not is_the_same_for_all and not name.endswith((".o", ".a")),
                is_compiled=is_compiled,
                is_kept=is_kept,
                is_new=is_new,
            )
    return found


class Outputs:
    """One environment's view of them. It reads the records and the checkout when it is made."""

    def __init__(self, project: Project, environment: str) -> None:
        self._root, self._home = project.root, project.work_dir / "outputs"
        self._name = environment
        self._records = {path.parent.name: _read(path, Record) or {} for path in self._home.glob(f"*/{_RECORD}")}
        self.own = self._records.get(environment, {})
        paths = sorted({path for record in self._records.values() for path in record})
        seen = _read(self._home / _SEEN, dict[str, Fingerprint]) or {}
        now = fingerprint.of_files(self._root, paths, before=seen)
        if now != seen:  # a large library is then not read again
            files.write_atomic(self._home / _SEEN, msgspec.json.encode(now))
        # For each path that exists, the environment whose build made what is there: ours if possible, None if none.
        self._makers: dict[str, str | None] = dict.fromkeys(now)
        for name, record in sorted(self._records.items(), key=lambda item: item[0] == environment):
            self._makers |= {path: name for path in record.keys() & now if record[path].digest == now[path].digest}

    @property
    def any_is_loaded(self) -> bool:
        return any(output.is_loaded for record in self._records.values() for output in record.values())

    def paths(self) -> set[str]:
        """Those that are no source."""
        return {*self.own, *(path for path, maker in self._makers.items() if maker)}

    def why_build_again(self) -> str | None:
        if self._name not in self._records:
            return "the record of its build went missing"
        missing, changed = [], []
        for path, output in self.own.items():
            maker = self._makers.get(path)
            if maker == self._name or self._can_restore(path):
                continue
            if path not in self._makers:
                missing.append(path)
            elif output.is_loaded or maker is None:
                changed.append(path)
        if missing:
            return f"{short_list(missing)} went missing"
        return f"{short_list(changed)} changed" if changed else None

    def _copy_of(self, environment: str, path: str) -> Path:
        return self._home / environment / self._records[environment][path].digest

    def _can_restore(self, path: str) -> bool:
        output = self.own[path]
        is_edited = path in self._makers and self._makers[path] is None and not output.is_compiled
        return output.is_loaded and output.is_kept and not is_edited and self._copy_of(self._name, path).exists()

    def _removable(self) -> dict[str, str]:
        """What builds have added to the checkout, and can put back, each with its maker."""
        found = {}
        for path, maker in self._makers.items():
            output = self._records[maker][path] if maker else None
            if maker and output and output.is_kept and (output.is_new or output.is_compiled):
                found[path] = maker
        return found

    def misplaced(self, python: str, *, keep_unknown: bool) -> list[str]:
        """The paths at which the tests would not find what this environment's build left.

        `python` is a version such as `3.12`. With `keep_unknown`, what someone compiled by hand may stay.
        """
        found = []
        for path in filter(self._can_restore, self.own):
            is_unknown = path in self._makers and self._makers[path] is None
            if self._makers.get(path) != self._name and not (is_unknown and keep_unknown):
                found.append(path)
        for path, maker in self._removable().items():
            tag = sources.PYTHON_TAG.search(path)
            is_for_this_python = tag is None or tag[1] == python.replace(".", "")
            if path not in self.own and self._records[maker][path].is_loaded and is_for_this_python:
                found.append(path)
        return found

    def put_right(self, misplaced: list[str]) -> None:
        for path in misplaced:
            if path in self.own:
                self._restore(self._name, path)
            else:
                (self._root / path).unlink()

    def _restore(self, environment: str, path: str) -> None:
        target = self._root / path
        target.parent.mkdir(parents=True, exist_ok=True)
        _copy(self._copy_of(environment, path), target)
        for bytecode in target.parent.glob("__pycache__/*.pyc"):  # which passes for current by its size and second
            if bytecode.name.startswith(f"{target.stem}."):
                bytecode.unlink(missing_ok=True)

    @contextmanager
    def set_aside(self, is_rebuilt: Callable[[str], bool]) -> Iterator[None]:
        """Around a build, which might otherwise take an earlier one's files for up to date."""
        removed = {path: maker for path, maker in self._removable().items() if is_rebuilt(path)}
        removed = {path: maker for path, maker in removed.items() if self._copy_of(maker, path).exists()}
        for path in removed:
            (self._root / path).unlink()
        try:
            yield
            removed = {path: maker for path, maker in removed.items() if maker != self._name}
        finally:
            for path, maker in removed.items():
                if not os.path.lexists(self._root / path):
                    self._restore(maker, path)

    def save(self, made: Record, unchanged: Collection[str]) -> None:
        """Records a build. Earlier outputs stay on the record if they are `unchanged`, as a build may skip them."""
        record = {path: output for path, output in self.own.items() if path in unchanged} | made
        folder = self._home / self._name
        folder.mkdir(parents=True, exist_ok=True)
        for path, output in made.items():
            if output.is_kept:
                _copy(self._root / path, folder / output.digest)
        files.write_atomic(folder / _RECORD, msgspec.json.encode(record))
        for name in set(os.listdir(folder)) - {_RECORD, *(output.digest for output in record.values())}:
            (folder / name).unlink()

    def intact(self) -> set[str]:
        """This environment's outputs that are in the checkout as it left them."""
        return {path for path, maker in self._makers.items() if maker == self._name}


def _copy(source: Path, target: Path) -> None:
    """By renaming, since a process may have the old library mapped."""
    draft = target.with_name(f"{target.name}.{os.getpid()}.part")
    try:
        shutil.copy2(source, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _read(path: Path, kind: type[_T]) -> _T | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, msgspec.DecodeError):
        return None
