"""Folders with thousands of untracked files, such as a data set, which a run must not list again and again.

What such a folder holds is remembered for as long as none of its folders has changed.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from nox_stages.project.file_kinds import is_compiler_input
from nox_stages.project.project import Project
from nox_stages.util import files

MANY = 2000
COARSEST_TICK_NS = 2 * 10**9  # a second change within one tick of a file system's clock leaves the time as it is
_CODE = (".py", ".so", ".pyd", ".sh")
_PLAIN_NAME = re.compile(r"[\w./ -]*\w")  # git takes it as a pattern


class DataFolder(msgspec.Struct, frozen=True):
    path: str
    changed_at: dict[bytes, int]  # for each folder in it
    code: list[bytes]  # the files in it that may be code


def _may_be_code(name: str) -> bool:
    return name.endswith(_CODE) or is_compiler_input(name)


def _entries(root: Path, folder: str) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    """Each folder from this one down, and its other entries."""
    pending = [folder]
    while pending:
        current, others = pending.pop(), []
        with suppress(OSError), os.scandir(root / current) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending += [f"{current}/{entry.name}"] if entry.name != "__pycache__" else []
                else:
                    others.append(entry)
        yield current, others


def _changed_at(root: Path, folder: str | bytes) -> int:
    try:
        return os.stat(root / os.fsdecode(folder)).st_ctime_ns
    except OSError:
        return 0


def _read(root: Path, path: str) -> DataFolder | None:
    changed_at, code, count = {}, [], 0
    for folder, entries in _entries(root, path):
        changed_at[os.fsencode(folder)] = _changed_at(root, folder)
        code += [os.fsencode(f"{folder}/{entry.name}") for entry in entries if _may_be_code(entry.name)]
        count += len(entries)
    return DataFolder(path, changed_at, code) if count - len(code) > MANY > 10 * len(code) else None


def _crowded(names: Iterable[str]) -> list[str]:
    """The innermost folders that hold many of the files, and leave few to the folders around them."""
    by_parent = Counter(name.rpartition("/")[0] for name in names)
    below, children = Counter[str](), dict[str, set[str]]()
    for parent, count in by_parent.items():
        folder = parent
        while folder:
            below[folder] += count
            outer = folder.rpartition("/")[0]
            children.setdefault(outer, set()).add(folder)
            folder = outer
    found, pending = [], [top for top in children.get("", ()) if below[top] > MANY]
    while pending:
        folder = pending.pop()
        large = [child for child in children.get(folder, ()) if below[child] > MANY]
        if below[folder] - sum(below[child] for child in large) > MANY or len(large) > 20:
            found.append(folder)
        else:
            pending += large
    return sorted(filter(_PLAIN_NAME.fullmatch, found))


def _cache(project: Project) -> Path:
    return project.work_dir / "data-folders"


def _save(project: Project, folders: list[DataFolder]) -> list[DataFolder]:
    with suppress(OSError):
        files.make_ignored_folder(project.work_dir)
        files.write_atomic(_cache(project), msgspec.msgpack.encode(folders))
    return folders


def known(project: Project) -> list[DataFolder]:
    """Those that `discover` has found, as they are now."""
    try:
        settled_before = _cache(project).stat().st_ctime_ns - COARSEST_TICK_NS
        remembered = msgspec.msgpack.decode(_cache(project).read_bytes(), type=list[DataFolder])
    except (OSError, msgspec.DecodeError):
        return []

    def is_unchanged(folder: DataFolder) -> bool:
        return all(_changed_at(project.root, name) == time < settled_before for name, time in folder.changed_at.items())

    if all(map(is_unchanged, remembered)):
        return remembered
    return _save(project, list(filter(None, (_read(project.root, folder.path) for folder in remembered))))


def without_code(project: Project) -> frozenset[str]:
    return frozenset(folder.path for folder in known(project) if not folder.code)


def discover(project: Project, untracked: list[str], so_far: list[DataFolder]) -> list[DataFolder]:
    """Returns those `so_far`, and any more among the `untracked` files."""
    crowded = _crowded(untracked) if len(untracked) > MANY else []
    new = list(filter(None, (_read(project.root, path) for path in crowded)))
    outside = [old for old in so_far if not old.path.startswith(tuple(f"{folder.path}/" for folder in new))]
    return _save(project, outside + new) if new else so_far


def now(project: Project) -> int:
    """By the clock of the file system, which need not be this machine's."""
    marker = project.work_dir / "clock"
    marker.touch()
    return marker.stat().st_ctime_ns


def state(project: Project, folder: DataFolder) -> tuple[str, int]:
    """A digest of the names, sizes and times of its files, and when the last of them changed."""
    listed, latest = [], 0
    for name, entries in sorted(_entries(project.root, folder.path), key=lambda pair: pair[0]):
        states = []
        for entry in entries:
            try:
                status = entry.stat()
            except OSError:  # a link that leads nowhere
                continue
            states.append((status.st_ctime_ns, status.st_mtime_ns, status.st_size, entry.name))
        states.sort()
        latest = max(latest, _changed_at(project.root, name), states[-1][0] if states else 0)
        listed.append(files.digest(ascii((name, states)).encode()))
    return files.digest(" ".join(listed).encode()), latest
