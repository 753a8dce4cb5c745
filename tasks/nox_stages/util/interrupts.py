"""Turns SIGTERM, SIGHUP and Ctrl-Break into KeyboardInterrupt, so that one code path cleans up and records the run."""

import os
import select
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_PARENT = os.getppid()
_PATIENCE_SECONDS = 1
_received: set[int] = set()


def raise_if_lost() -> None:
    """For loops that only a signal ends. Python drops a KeyboardInterrupt that it raises inside a finalizer."""
    if _received:
        raise KeyboardInterrupt


def _interrupt(number: int, _frame: object) -> None:
    _received.add(number)
    if sys.platform != "win32":
        signal.signal(signal.SIGURG, lambda *_: None)
        threading.Thread(target=_drop_unread_output, args=[threading.get_ident()], daemon=True).start()
    raise KeyboardInterrupt


def _drop_unread_output(main_thread: int) -> None:
    """A pager or a stalled connection must not keep an interrupted run alive. The logs have all of the output."""
    if sys.platform == "win32":
        return
    with suppress(OSError):
        while True:
            for descriptor in (1, 2):
                if not select.select([], [descriptor], [], _PATIENCE_SECONDS)[1]:
                    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
                    # A write that is blocked starts again after a signal, and then goes to the new target.
                    signal.pthread_kill(main_thread, signal.SIGURG)
            time.sleep(0.1)


def _watch_parent(finished: threading.Event) -> None:
    while not finished.wait(0.2):
        if os.getppid() != _PARENT:
            os.kill(os.getpid(), signal.SIGTERM)
            return


@contextmanager
def as_keyboard_interrupt(*, with_parent: bool) -> Iterator[None]:
    """Handle the signals while the block runs. `with_parent` also stops a `nox -j` worker when its parent exits."""
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
    # A signal that is ignored, as under nohup, stays ignored.
    unhandled = (signal.SIG_DFL, signal.default_int_handler)
    previous = {
        number: signal.signal(number, _interrupt) for number in numbers if signal.getsignal(number) in unhandled
    }
    finished = threading.Event()
    if with_parent:
        threading.Thread(target=_watch_parent, args=[finished], daemon=True).start()
    try:
        yield
    finally:
        finished.set()
        for number, handler in previous.items():
            signal.signal(number, handler)
        _received.clear()
