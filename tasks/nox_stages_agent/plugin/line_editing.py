"""Gives a debugger's prompt the line history and completion that it has by hand.

pytest's input and output are pipes, and Python uses readline only on a terminal. So while the prompt reads a line, a
pseudo-terminal stands in for both pipes, and a thread copies between it and them.
"""

import builtins
import os
import select
import sys
import threading
from contextlib import suppress

from nox_stages_agent.protocol.interactive import EDITING_BEGINS, EDITING_ENDS

_END_OF_INPUT = b"\x04"
_PAUSE_SECONDS = 0.2  # for readline to show its prompt, or to return a line


class LineEditing:
    """A pytest plugin, for a Nox that has a terminal."""

    def pytest_enter_pdb(self) -> None:
        import cmd

        vars(cmd)["input"] = _read_line  # pdb's loop finds this name before the built-in one


def _read_line(prompt: str = "") -> str:
    is_redirected = (sys.stdin, sys.stdout) != (sys.__stdin__, sys.__stdout__)
    if sys.platform == "win32" or is_redirected or os.isatty(0):
        return builtins.input(prompt)
    import termios

    try:
        ours, theirs = os.openpty()
    except OSError:  # a container may have none
        return builtins.input(prompt)
    mode = termios.tcgetattr(theirs)
    mode[1] &= ~termios.OPOST  # the user's terminal does that
    termios.tcsetattr(theirs, termios.TCSANOW, mode)
    sys.stdout.flush()
    keys, screen = os.dup(0), os.dup(1)
    woken, wake = os.pipe()
    copier = threading.Thread(target=_copy, args=(ours, keys, screen, woken), daemon=True)
    copier.start()
    try:
        os.dup2(theirs, 0)
        os.dup2(theirs, 1)
        return builtins.input(prompt)
    finally:
        os.dup2(keys, 0)
        os.dup2(screen, 1)
        os.write(wake, b".")
        copier.join(5)
        for descriptor in (ours, theirs, keys, screen, woken, wake):
            os.close(descriptor)


def _copy(terminal: int, keys: int, screen: int, woken: int) -> None:
    """Keys are taken one by one, and not beyond the line's end, since the rest is for whoever reads next."""
    with suppress(OSError):
        os.write(screen, EDITING_BEGINS)
        select.select([terminal], [], [], _PAUSE_SECONDS)
        takes_keys = True
        while True:
            sources = [terminal, woken, keys] if takes_keys else [terminal, woken]
            ready = select.select(sources, [], [], None if takes_keys else _PAUSE_SECONDS)[0]
            if terminal in ready:
                os.write(screen, os.read(terminal, 4096))
            elif woken in ready:
                break
            elif keys in ready:
                key = os.read(keys, 1) or _END_OF_INPUT
                os.write(terminal, key)
                takes_keys = key not in (b"\n", b"\r", _END_OF_INPUT)
            else:  # that key did not end the line after all
                takes_keys = True
        os.write(screen, EDITING_ENDS)
