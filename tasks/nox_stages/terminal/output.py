"""Sends a stage's output to its logs, one for each rank, and to the terminal."""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import IO

from nox_stages.terminal import keyboard
from nox_stages.terminal.multiplexer import RankMultiplexer
from nox_stages.util import console
from nox_stages.util.progress import Progress
from nox_stages.util.text import ESCAPES
from nox_stages_agent.redact import Redactor, Stream

_ESCAPES = re.compile(ESCAPES.encode())
_TAIL_BYTES = 2000


class ServiceLog:
    """What a service prints while the tests run. It shares nothing with `Output`, so another thread may write it."""

    def __init__(self, path: Path, redactor: Redactor) -> None:
        self.path = path
        self.tail = b""
        self._stream = Stream(redactor)

    def write(self, data: bytes, *, final: bool = False) -> None:
        if data := _ESCAPES.sub(b"", self._stream.feed(data, final=final)):
            self.tail = (self.tail + data)[-_TAIL_BYTES:]
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as log:
                log.write(data)


class Output:
    """Each process's output is redacted as one stream, before it is logged or mixed with that of others."""

    def __init__(self, folder: Path, redactor: Redactor, *, has_ranks: bool, quiet: bool) -> None:
        self._folder = folder
        self._redactor = redactor
        self._has_ranks = has_ranks
        self.quiet = quiet
        self.progress: Progress | None = None  # shown in place of the output
        self._logs: dict[str, IO[bytes]] = {}
        self._streams: dict[int | None, Stream] = defaultdict(lambda: Stream(redactor))
        self._side_streams: dict[str, Stream] = defaultdict(lambda: Stream(redactor))
        self.multiplexer = RankMultiplexer(self._show)
        self.all_ranks = False  # else one rank speaks for all
        self.shown_rank = 0
        self.shows_launcher = True
        self._heading = b""
        self._headed: set[str] = set()

    def speak_up(self) -> None:
        """A debugger's prompt must be seen."""
        self.quiet = False
        if self.progress:
            self.progress.is_paused = True

    def log(self, name: str, data: bytes) -> None:
        """Log a complete text of our own."""
        self._write(name, self._redactor.data(data))

    def take(self, rank: int | None, data: bytes) -> None:
        """`rank` is None for the launcher."""
        self._pass_on(rank, self._streams[rank].feed(data))

    def take_side(self, name: str, data: bytes, *, final: bool = False) -> None:
        """Take the output of a `before` or `after` command."""
        if data := self._side_streams[name].feed(data, final=final):
            self._write(name, data)
            self._show(data)

    def open_service_log(self, name: str) -> "ServiceLog":
        return ServiceLog(self._folder / f"{name}.log", self._redactor)

    def flush(self) -> None:
        """Pass on what was held back, once the processes that wrote it have ended."""
        for name in self._side_streams:
            self.take_side(name, b"", final=True)
        for rank, stream in self._streams.items():
            self._pass_on(rank, stream.feed(b"", final=True))

    def _pass_on(self, rank: int | None, data: bytes) -> None:
        if not data:
            return
        self._write("launcher" if rank is None else f"rank-{rank}" if self._has_ranks else "output", data)
        if self.all_ranks and self._has_ranks and rank is not None:
            self.multiplexer.take(rank, data)
        elif rank == self.shown_rank or (rank is None and self.shows_launcher):
            self._show(data)

    def _write(self, name: str, data: bytes) -> None:
        if name not in self._logs:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._logs[name] = (self._folder / f"{name}.log").open("ab", buffering=0)
        if name not in self._headed and name not in self._side_streams:
            self._headed.add(name)
            data = self._heading + data
        self._logs[name].write(_ESCAPES.sub(b"", data))

    def _show(self, data: bytes) -> None:
        if not self.quiet:
            console.relay(keyboard.follow_prompt(data))

    def mark_launch(self, title: str, *, has_ranks: bool) -> None:
        """Put a line between the output of two launches, in each log that gets more."""
        self.flush()
        self._has_ranks, self._heading = has_ranks, f"\n======== {title} ========\n".encode()
        self._headed.clear()

    def close(self) -> None:
        with suppress(OSError):
            self.flush()
        self.multiplexer.advance(at_once=True)
        for log in self._logs.values():
            with suppress(OSError):
                log.close()
        self._logs.clear()
