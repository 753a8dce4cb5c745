"""Waits for a save or a key, and tells a save from what a run wrote itself."""

import logging
import os
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from watchfiles import Change, watch

from nox_stages.coverage_data.sources import text_digest
from nox_stages.project import tree
from nox_stages.project.file_kinds import is_noise, may_be_read
from nox_stages.project.project import Project
from nox_stages.util import interrupts
from nox_stages.util.errors import StageError

_QUIET_MS = 20  # an editor's save is several events, and a formatter may follow
_LONGEST_MS = 1000
_EDITED_BY_HAND = (".py", ".pyi", ".toml", ".cfg", ".ini")
_MAX_RUNS_IN_A_ROW = 3


class Saves:
    def __init__(self, project: Project) -> None:
        self._project, self._root = project, project.root.resolve()
        self._nox_folder = os.path.join(project.nox_folder.resolve(), "")
        self._events: queue.Queue[dict[str, bool] | str | Exception] = queue.Queue()
        self._streaks: dict[tuple[str, str | None], int] = {}  # during how many runs in a row a file has changed
        self._has_unseen_save = False
        self._on_save: Callable[[], None] | None = None
        self._lock = threading.Lock()
        self.read_by_tests: set[str] = set()  # these count even if git ignores them
        self.left_out: list[str] = []  # the files that the last run seems to have written

    def press(self, key: str) -> None:
        self._events.put(key)
        self._interrupt()

    def _interrupt(self) -> None:
        with self._lock:
            self._has_unseen_save = True
            if self._on_save:
                self._on_save()

    @contextmanager
    def interrupting(self, on_save: Callable[[], None]) -> Iterator[None]:
        """Calls it, perhaps from another thread, once someone has saved a file or pressed a key since the last run."""
        with self._lock:
            self._on_save = on_save
            if self._has_unseen_save:
                on_save()
        try:
            yield
        finally:
            with self._lock:
                self._on_save = None

    def _put(self, is_new: dict[str, bool]) -> None:
        unread = [name for name in is_new if name not in self.read_by_tests]
        ignored = {*filter(is_noise, unread), *(tree.ignored(self._project.root, unread) if unread else ())}
        if saved := {name: new for name, new in is_new.items() if name not in ignored}:
            self._events.put(saved)
        # What a test writes must not keep the run from ever finishing.
        repeated = {name for (name, _), streak in self._streaks.items() if streak >= _MAX_RUNS_IN_A_ROW - 1}
        if any(name.endswith(_EDITED_BY_HAND) or name in self.read_by_tests for name in saved.keys() - repeated):
            self._interrupt()

    def _is_input(self, change: Change, path: str) -> bool:
        if path.startswith(self._nox_folder) or not may_be_read(self._name(path)):
            return False
        return change != Change.modified or not os.path.isdir(path)

    def _name(self, path: str) -> str:
        return Path(path).relative_to(self._root).as_posix() if Path(path).is_relative_to(self._root) else path

    def _follow(self, stop: threading.Event, is_ready: threading.Event) -> None:
        try:
            for batch in watch(
                self._root,
                watch_filter=self._is_input,
                step=_QUIET_MS,
                debounce=_LONGEST_MS,
                stop_event=stop,
                rust_timeout=_QUIET_MS,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            ):
                is_ready.set()
                if batch:
                    self._put({self._name(path): (Change.added, path) in batch for _, path in batch})
        except (OSError, RuntimeError) as error:
            self._events.put(error)
        finally:
            is_ready.set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        logging.getLogger("watchfiles").setLevel(logging.WARNING)  # Nox shows every level
        stop, is_ready = threading.Event(), threading.Event()
        thread = threading.Thread(target=self._follow, args=[stop, is_ready], daemon=True)
        thread.start()
        try:
            is_ready.wait(300)  # so that no save after the first run's start is missed
            yield
        finally:
            stop.set()
            thread.join(5)

    def _take(self, wait: float) -> tuple[set[str], str]:
        """The files and the last key since the last call, without the files that came and went."""
        is_new: dict[str, bool] = {}
        key = ""
        while True:
            try:
                event = self._events.get(timeout=0 if is_new or key else wait)
            except queue.Empty:
                self._has_unseen_save = False
                return {name for name, new in is_new.items() if not new or os.path.lexists(self._root / name)}, key
            if isinstance(event, Exception):
                raise StageError(
                    f"cannot watch the project's files: {event}. With WATCHFILES_FORCE_POLLING=1 they are polled."
                )
            is_new, key = (is_new, event) if isinstance(event, str) else (event | is_new, key)

    def during_run(self) -> tuple[list[str], str]:
        """Call it after each run. Tests that write into the project must not start themselves again for ever."""
        names, key = self._take(3 * _QUIET_MS / 1000)
        # Someone who is editing may well save during each run, but not the same text.
        versions = [
            (name, text_digest(self._root / name) if name.endswith(_EDITED_BY_HAND) else None) for name in names
        ]
        self._streaks = {version: self._streaks.get(version, 0) + 1 for version in versions}
        self.left_out = sorted(name for (name, _), streak in self._streaks.items() if streak >= _MAX_RUNS_IN_A_ROW)
        return sorted(names.difference(self.left_out)), key

    def next(self) -> tuple[list[str], str]:
        while True:
            interrupts.raise_if_lost()
            names, key = self._take(1)
            if names or key:
                return sorted(names), key
