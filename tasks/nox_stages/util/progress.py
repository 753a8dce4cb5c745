"""Shows the progress of a long task: one redrawn line on a terminal, an occasional plain line elsewhere."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from nox_stages.util import console
from nox_stages.util.text import strip_escapes

_REDRAW_SECONDS = 0.25
_HEARTBEAT_SECONDS = 30
_BAR_WIDTH = 20


class Progress:
    """The state of a task. Report a program's output to `feed`, or counted steps to `update`."""

    def __init__(self, title: str, total: int | None) -> None:
        self._title, self._total = title, total
        self._done, self._detail = 0, ""
        self.is_paused = False
        self._output = console.redacting_stream()

    def feed(self, data: bytes) -> None:
        """Show the last line of a program's output."""
        if lines := strip_escapes(self._output.feed(data).decode(errors="replace")).strip().splitlines():
            self._detail = lines[-1].strip()

    def update(self, done: int, detail: str, total: int | None = None) -> None:
        """Record that `done` steps are complete. Without a terminal, print a line for each tenth of the total."""
        self._done, self._detail, self._total = done, detail, total or self._total
        if self._total and not console.is_live() and done % max(1, self._total // 10) == 0:
            console.say(f"{self._title}: {done} of {self._total} done, {detail}")

    def status(self, elapsed: float) -> str:
        if not self._total:
            return f"{elapsed:.0f} s  {self._detail}"
        bar = "#" * (_BAR_WIDTH * self._done // self._total)
        left = f"about {elapsed * (self._total / self._done - 1):.0f} s left" if self._done else f"{elapsed:.0f} s"
        return f"{self._title} [{bar:-<{_BAR_WIDTH}}] {self._done}/{self._total}  {left}  {self._detail}"


@contextmanager
def show_progress(title: str, total: int | None = None) -> Iterator[Progress]:
    """Display a task's progress while the block runs. `total` is its number of steps, if it has any."""
    progress, started, finished = Progress(title, total), time.monotonic(), threading.Event()

    def redraw() -> None:
        while not finished.wait(_REDRAW_SECONDS):
            if not progress.is_paused:
                width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
                console.redraw_line(f"  {progress.status(time.monotonic() - started)}", width - 1)
        console.redraw_line("", 0)

    def heartbeat() -> None:
        while not total and not finished.wait(_HEARTBEAT_SECONDS):
            console.say(f"still {title}: {progress.status(time.monotonic() - started)}")

    if not total:
        console.detail(title)
    thread = threading.Thread(target=redraw if console.is_live() else heartbeat, daemon=True)
    thread.start()
    try:
        yield progress
    finally:
        finished.set()
        thread.join(5)
