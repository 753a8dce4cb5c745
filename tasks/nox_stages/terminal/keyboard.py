"""Passes Nox's input to a debugger, a shell or `watch`. A read cannot be cancelled, so one thread serves all."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from nox_stages_agent import system
from nox_stages_agent.protocol.interactive import EDITING_BEGINS, EDITING_ENDS

Listener = Callable[[bytes], None]


class _State:
    listener: Listener | None = None
    on_keys: Listener | None = None  # while there is no listener
    thread: threading.Thread | None = None
    restore: Callable[[], None] | None = None


def connect(listener: Listener, *, raw: bool = False) -> None:
    """The listener gets lines, and empty bytes at the end of the input. With `raw` it gets each key, even Ctrl-C."""
    _State.listener = listener
    _wait_for_enter()
    if raw:
        _pass_keys_at_once(raw=True)
    if system.in_foreground(0):
        _start_reading()
    else:
        listener(b"")


def disconnect() -> None:
    _State.listener = None
    _wait_for_enter()
    if _State.on_keys:
        _pass_keys_at_once()


def follow_prompt(output: bytes) -> bytes:
    """Pass on each key while a debugger's prompt edits a line. Returns its output without the codes that say so."""
    begins, ends = output.rfind(EDITING_BEGINS), output.rfind(EDITING_ENDS)
    if _State.listener and begins > ends:
        _pass_keys_at_once()
    elif _State.listener and ends > begins:
        _wait_for_enter()
    return output.replace(EDITING_BEGINS, b"").replace(EDITING_ENDS, b"")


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


def _pass_keys_at_once(*, raw: bool = False) -> None:
    if sys.platform != "win32" and os.isatty(0) and not _State.restore and system.in_foreground(0):
        import termios
        import tty

        def restore() -> None:
            with suppress(termios.error):  # the terminal has been closed
                termios.tcsetattr(0, termios.TCSANOW, mode)

        with suppress(termios.error):
            mode = termios.tcgetattr(0)
            _State.restore = restore
            (tty.setraw if raw else tty.setcbreak)(0, termios.TCSANOW)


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
            data = os.read(0, 65536)
        except OSError:
            data = b""
        if listener := _State.listener or _State.on_keys:
            listener(data)
        if not data:
            return
