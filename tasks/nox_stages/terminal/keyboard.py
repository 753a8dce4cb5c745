"""Passes Nox's input to a debugger, or keys to `watch`. A read cannot be cancelled, so one thread serves all."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from nox_stages_agent import system

Listener = Callable[[bytes], None]


class _State:
    listener: Listener | None = None
    on_keys: Listener | None = None  # while there is no listener
    thread: threading.Thread | None = None
    restore: Callable[[], None] | None = None


def connect(listener: Listener) -> None:
    """The listener gets lines, and empty bytes at the end of the input."""
    _State.listener = listener
    _wait_for_enter()
    if system.in_foreground(0):
        _start_reading()
    else:
        listener(b"")


def disconnect() -> None:
    _State.listener = None
    if _State.on_keys:
        _pass_keys_at_once()


@contextmanager
def single_keys(listener: Listener) -> Iterator[bool]:
    """Yields whether there is a terminal to take keys from. Input that is no terminal's is read too."""
    if not system.in_foreground(0):
        yield False
        return
    _State.on_keys = listener
    try:
        _pass_keys_at_once()
        _start_reading()
        yield os.isatty(0)
    finally:
        _State.on_keys = None
        _wait_for_enter()


def _pass_keys_at_once() -> None:
    if sys.platform != "win32" and os.isatty(0) and not _State.restore and system.in_foreground(0):
        import termios
        import tty

        def restore() -> None:
            with suppress(termios.error):  # the terminal has been closed
                termios.tcsetattr(0, termios.TCSANOW, mode)

        with suppress(termios.error):
            mode = termios.tcgetattr(0)
            _State.restore = restore
            tty.setcbreak(0, termios.TCSANOW)


def _wait_for_enter() -> None:
    restore, _State.restore = _State.restore, None
    if restore:
        restore()


def _start_reading() -> None:
    if _State.thread is None or not _State.thread.is_alive():
        _State.thread = threading.Thread(target=_read, daemon=True)
        _State.thread.start()


def _read() -> None:
    while True:
        try:
            data = os.read(0, 4096)
        except OSError:
            data = b""
        if listener := _State.listener or _State.on_keys:
            listener(data)
        if not data:
            return
