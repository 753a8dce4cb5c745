"""Runs the command of `nox -s shell`, on a terminal of its own or on pipes, and ends all that it leaves."""

import os
import queue
import shutil
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from nox_stages_agent import system
from nox_stages_agent.protocol.interactive import RunShell
from nox_stages_agent.protocol.job import FREE_PORT, JOB_VARIABLE, environment
from nox_stages_agent.protocol.nox_messages import ToolExited
from nox_stages_agent.protocol.rank_messages import Exited, Input, Output
from nox_stages_agent.supervisor.channel import free_port
from nox_stages_agent.supervisor.inbox import Inbox, in_background
from nox_stages_agent.supervisor.link import NoxLink
from nox_stages_agent.supervisor.process_tree import ProcessTree

_LAST_OUTPUT_SECONDS = 2


class _Terminal:
    """A pseudo-terminal in the command's own place, so that a container needs none from its engine."""

    _ours: int
    theirs: int
    reader: threading.Thread

    def __init__(self, window: Sequence[int], inbox: Inbox[Exited]) -> None:
        if sys.platform == "win32":
            raise OSError("Windows has no pseudo-terminals")
        self._ours, self.theirs = os.openpty()
        self.resize(window)
        self.reader = in_background(self._read, inbox)

    def resize(self, window: Sequence[int]) -> None:
        if sys.platform != "win32":
            import fcntl
            import struct
            import termios

            fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("4H", window[1], window[0], 0, 0))

    def control(self) -> None:
        """For the new child. Ctrl-C and job control work only on a session's controlling terminal."""
        if sys.platform != "win32":
            os.close(os.open(os.ttyname(0), os.O_RDWR))

    def feed(self, data: bytes) -> None:
        with suppress(OSError):
            os.write(self._ours, data)

    def _read(self, inbox: Inbox[Exited]) -> None:
        with suppress(OSError):  # that is how Linux says that the last process has closed it
            while data := os.read(self._ours, 65536):
                inbox.post(Output(0, data))


def _shell(env: dict[str, str], name: str) -> tuple[list[str], dict[str, str]]:
    """Its command and variables. It reads no start-up file, since those often put another Python first on PATH."""
    if system.WINDOWS:
        return [env.get("COMSPEC", "cmd"), "/d"], {}
    if shutil.which("bash", path=env.get("PATH")):
        # Without the user's settings, bash would cut their history down to 500 lines. Apptainer sets its own prompt.
        return ["bash", "--norc"], {"PS1": f"({name}) \\W \\$ ", "PROMPT_COMMAND": "", "HISTFILE": ""}
    return ["/bin/sh"], {"PS1": f"({name}) $ "}


def run_shell(task: RunShell, nox: NoxLink) -> None:
    port = str(free_port())
    own = {name: port if value == FREE_PORT else value for name, value in task.env.items()}
    env = environment({**own, JOB_VARIABLE: ""}, task.unset, task.prepend, task.extend)
    argv, for_shell = (task.argv, {}) if task.argv else _shell(env, task.name)
    inbox = Inbox[Exited]()
    tree = ProcessTree(inbox)
    terminal = _Terminal(task.window, inbox) if task.window else None
    streams: dict[str, Any] = {"stdin": subprocess.PIPE}
    if terminal:
        streams = {"stdin": terminal.theirs, "stdout": terminal.theirs, "preexec_fn": terminal.control}
    if task.has_own_stderr:
        streams["stderr"] = subprocess.PIPE
    tree.start(argv, env | for_shell, task.cwd, 0, **streams)
    unread: queue.Queue[bytes] = queue.Queue()

    def take(message: Input) -> None:
        if not message.window:
            unread.put(message.data)
        elif terminal:
            terminal.resize(message.window)

    def feed() -> None:
        while True:
            nox.emit(Output(0, b""))
            (terminal or tree).feed(unread.get())

    nox.on_input = take
    in_background(feed)
    status, oom_kills = None, system.oom_kills()
    while status is None and not nox.cancelled:
        message, _ = inbox.take(0.1)
        if isinstance(message, Output):
            nox.emit(message)
        elif isinstance(message, Exited):
            status = message.status
        tree.reap()
    with inbox.unthrottled():
        tree.end()
        if terminal:
            os.close(terminal.theirs)
            terminal.reader.join(_LAST_OUTPUT_SECONDS)
    for left in inbox.remaining():
        if isinstance(left, Output):
            nox.emit(left)
    nox.emit(ToolExited(status, None if status is None else system.describe_death(status, oom_kills)))
