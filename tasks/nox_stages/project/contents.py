"""Digests of what a project's files hold. No decision here compares a file's time with this machine's clock."""

import os
import stat
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from nox_stages.project import data_folders, tree
from nox_stages.project.data_folders import DataFolder
from nox_stages.project.file_kinds import is_noise, may_be_read
from nox_stages.project.project import Project
from nox_stages.util import background, files, fingerprint
from nox_stages.util.fingerprint import Fingerprint

COMPILED = (".so", ".pyd")
CODE = (".py", *COMPILED)
_LARGEST_READ = 32 * files.MEGABYTE
_DATA_BUDGET, _COST_OF_OPENING = 100 * files.MEGABYTE, 20_000


class Contents(msgspec.Struct, frozen=True):
    """The digest of each file at one moment, by its path from the project's folder."""

    own: dict[str, str]
    ignored: dict[str, str]  # by git: files, and folders without what is in them
    touched: frozenset[str] = frozenset()  # written since the scanner first saw them, perhaps with the same bytes

    @property
    def digest(self) -> str:
        return fingerprint.of_value([self.own, self.ignored])

    def differs_only_in_output(self, other: "Contents") -> bool:
        """What git ignores may be the tests' output, unless it is code."""
        changed = [*fingerprint.changed(self.ignored, other.ignored), *other.touched]
        return self.own == other.own and not any(name.endswith(CODE) for name in changed)


class _DataCheck:
    """Looks at each file of the data folders once, while the tests run."""

    def __init__(self, project: Project, folders: list[DataFolder]) -> None:
        self.folders = folders
        self._states: list[str] = []
        self._thread: threading.Thread | None = None
        if folders:
            with suppress(OSError):
                began = data_folders.now(project)
                self._thread = background.when_idle(lambda: self._check(project, began))

    def _check(self, project: Project, began: int) -> None:
        found = [data_folders.state(project, folder) for folder in self.folders]
        # A test may have read a file before it changed. A later change shows in the next run's digest.
        if all(latest < began for _, latest in found):
            self._states = [digest for digest, _ in found]

    def result(self) -> list[str]:
        if self._thread:
            self._thread.join(600)
        return self._states


class Scanner:
    """It reads a file again only if the file's size or its own change time differ from the last time."""

    def __init__(self, project: Project, *, reads_all_data: bool = True) -> None:
        """A data file that is not read goes by its size and times, so it counts as changed once it is touched."""
        self._project = project
        self._cache = project.work_dir / "digests"
        self._reads_all_data = reads_all_data
        self._data: _DataCheck | None = None
        self._budget = float("inf") if reads_all_data else _DATA_BUDGET
        self._known: dict[bytes, Fingerprint] = {}
        self._first_mtimes: dict[str, int] = {}
        self.touched: set[str] = set()
        self._cached_at = 0
        self._has_news = False
        with suppress(OSError, msgspec.DecodeError):
            self._cached_at = self._cache.stat().st_ctime_ns
            self._known = msgspec.msgpack.decode(self._cache.read_bytes(), type=dict[bytes, Fingerprint])

    def scan(self) -> Contents:
        project = self._project
        listing, data = (tree.full_listing(project), []) if self._reads_all_data else tree.listing_and_data(project)
        self._data = self._data or _DataCheck(project, data)
        own = [name for name in listing if not is_noise(name)]
        if any(name.endswith(".log") for name in listing):  # one that is committed is data
            own += filter(None, (tree.git(project.root, "ls-files", "-z", "--", "*.log") or "").split("\0"))
        excludes = ["--exclude-standard", "--", ".", *(f":(exclude){folder.path}" for folder in data)]
        listed = tree.git(project.root, "ls-files", "-z", "--others", "--ignored", "--directory", *excludes)
        # git also names a folder in which every file is ignored, such as one that holds only Nox's.
        nox_folder = Path(os.path.relpath(project.nox_folder, project.root)).as_posix() + "/"
        ignored = [
            name
            for name in (listed or "").split("\0")
            if name and not (is_noise(name) or name.startswith(nox_folder) or nox_folder.startswith(name))
        ]
        return Contents(self.digests(own), self.digests(ignored), frozenset(self.touched))

    def with_data(self, digest: str) -> str:
        """Adds to a digest of `Contents` what the data folders held at the first scan. Empty if that is not known."""
        if not (digest and self._data and self._data.folders):
            return digest
        states = self._data.result()
        return fingerprint.of_value([digest, states]) if states else ""

    def digests(self, names: Iterable[str]) -> dict[str, str]:
        """A name may be an absolute path. A file that is missing or cannot be read is left out."""
        root, found = str(self._project.root), {}
        for name in names:
            with suppress(OSError, ValueError):
                found[name] = self._digest(name, os.path.join(root, name))
        if self._has_news:
            self._has_news = False
            with suppress(OSError):
                files.make_ignored_folder(self._project.work_dir)
                files.write_atomic(self._cache, msgspec.msgpack.encode(self._known))
                self._cached_at = self._cache.stat().st_ctime_ns
        return found

    def _digest(self, name: str, path: str) -> str:
        status, link = os.lstat(path), ""
        if stat.S_ISLNK(status.st_mode):
            link = f" -> {os.readlink(path)!a}"
            status = os.stat(path) if os.path.exists(path) else status
        if not stat.S_ISREG(status.st_mode):
            return f"no file{link}"
        if self._first_mtimes.setdefault(name, status.st_mtime_ns) != status.st_mtime_ns:
            self.touched.add(name)
        key = os.fsencode(path + link)
        known = self._known.get(key)
        is_settled = status.st_ctime_ns < self._cached_at - data_folders.COARSEST_TICK_NS
        if not (known and is_settled and (known.ctime_ns, known.size) == (status.st_ctime_ns, status.st_size)):
            known = self._known[key] = Fingerprint(status.st_ctime_ns, status.st_size, self._read(path, status))
            self._has_news = True
        return known.digest + (" executable" if status.st_mode & stat.S_IXUSR else "") + link

    def _read(self, path: str, status: os.stat_result) -> str:
        is_data = not path.endswith(CODE)
        if status.st_size > _LARGEST_READ or (is_data and self._budget < 0):
            return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
        if is_data:
            self._budget -= status.st_size + _COST_OF_OPENING
        return files.file_digest(Path(path))

    def listing_digest(self, folder: str) -> str:
        """Of the names in a folder. Empty if there is no such folder."""
        with suppress(OSError, ValueError):
            names = filter(may_be_read, os.listdir(self._project.root / folder))
            return fingerprint.of_value(sorted(names))
        return ""


def split_digest(digest: str) -> tuple[str, str]:
    """The digest of a file's bytes, and what else counts: its mode, and where it leads if it is a link."""
    of_bytes, _, rest = digest.partition(" ")
    return of_bytes, rest
