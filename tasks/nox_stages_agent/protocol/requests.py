"""Asks a Python process of a launch to do something, even one that is stuck in C.

A request is a file in `<launch folder>/requests/`, which the process removes when it is done. `WAKE` has its main
thread look for such files as soon as it runs Python. A process that stays in C gets `FORCE`, whose handler calls into
Python on the spot. That is not safe in general, so it is the last resort, for a process that is about to be ended,
or that `is_blocked`.
"""

import os
import sys
from os import kill  # bound once, since tests replace it
from time import monotonic, sleep

from nox_stages_agent.compat import stdlib
from nox_stages_agent.protocol import registry

FOLDER = "requests"
SAVE = "save"  # save the coverage
STACKS = "stacks"  # write the stacks to ANSWER, and begin COLLECTIVES if torch has a process group
TERM = "term"  # save the coverage, and wait for the SIGTERM that follows
KILL = "kill"  # likewise for SIGKILL. It is never forced, since a crash would change the exit status
PING = "ping"  # only run the signal handlers that are due
INTERRUPT = "interrupt"  # act as on Ctrl-C, which Windows cannot send to one process
ANSWER = "answer"
COLLECTIVES = "collectives"  # no request: this file is empty until it has torch's flight record
HOLDS_SIGTERM = "holds"  # no request: this file exists while the process puts a save before SIGTERM's usual effect
READS_OUTPUT = "reads"  # no request: on Windows, the pipes that this process made lead to Nox's terminal

SIGKILL, SIGTERM = 9, 15
# Frameworks use SIGUSR1 and 2. A process that does not expect SIGURG ignores it.
WAKE: int
FORCE: int
if sys.platform == "win32":
    WAKE = FORCE = 0  # a thread looks for the files instead
else:
    _signal = stdlib.signal
    WAKE, FORCE = _signal.SIGURG, _signal.SIGRTMAX - 3 if sys.platform == "linux" else _signal.SIGINFO

_ASLEEP_IN_C, _BUSY_IN_C, _ANOTHER_THREAD_IN_C = 0.1, 1.0, 2.0  # seconds without an answer that suggest each
_open = open


def path(launch: str, pid: int, kind: str) -> str:
    return f"{launch}{os.sep}{FOLDER}{os.sep}{registry.HOST}-{pid}.{kind}"


def exists(file: str) -> bool:
    try:
        registry.native.stat(file)
    except OSError:
        return False
    return True


def holders(launch: str) -> list[int]:
    """The processes of this machine that hold SIGTERM back, or did when they ended."""
    names = (name.removesuffix(f".{HOLDS_SIGTERM}").rpartition("-") for name in os.listdir(f"{launch}/{FOLDER}"))
    return [int(pid) for host, _, pid in names if host == registry.HOST and pid.isdigit()]


class Status:
    """What Linux tells of a process's main thread. On other systems, and for a process that is gone, it is empty."""

    def __init__(self, pid: int) -> None:
        try:
            with _open(f"/proc/{pid}/status", "rb") as file:
                self._fields = dict(line.partition(b":")[::2] for line in file)
        except OSError:
            self._fields = {}
        self.state = self._fields.get(b"State", b"").strip()[:1].decode()
        self.switches = self._fields.get(b"voluntary_ctxt_switches", b"")
        self.is_alive = self.state not in ("", "Z", "X")
        self.is_stopped = self.state in ("T", "t")

    def has(self, field: bytes, number: int) -> bool:
        return bool(int(self._fields.get(field, b"0"), 16) >> (number - 1) & 1)

    def catches(self, number: int) -> bool:
        return self.has(b"SigCgt", number)


def _send(pid: int, number: int) -> bool:
    try:
        kill(pid, number)
    except OSError:
        return False
    return True


def _is_alive_on_windows(pid: int) -> bool:
    windows = stdlib.winapi
    try:
        handle = windows.OpenProcess(windows.SYNCHRONIZE, False, pid)
    except OSError:
        return False
    try:
        return bool(windows.WaitForSingleObject(handle, 0) == windows.WAIT_TIMEOUT)
    finally:
        windows.CloseHandle(handle)


class _Target:
    """A process that has not answered yet."""

    def __init__(self, pid: int, *, may_force: bool) -> None:
        self.pid, self._may_force = pid, may_force
        self._forced: set[int] = set()
        self._since = self._moved_at = monotonic()
        self._switches = b""

    def press(self) -> bool:
        """Force it, once it seems to be stuck in C. Returns whether it may still answer."""
        if sys.platform == "win32":
            return _is_alive_on_windows(self.pid)
        status, threads = Status(self.pid), []
        if sys.platform == "darwin":
            threads = [self.pid] if monotonic() - self._since > _BUSY_IN_C else []
        elif not status.is_alive:
            return False
        elif not status.catches(FORCE):  # it ignores the signal while it answers, and once it is exiting
            return status.catches(WAKE)
        else:
            threads = self._stuck_threads(status)
        if threads and not self._may_force:
            return False
        for thread in set(threads) - self._forced:
            self._forced.add(thread)
            _send(thread, FORCE)
        return _send(self.pid, 0)

    def _stuck_threads(self, status: Status) -> list[int]:
        now = monotonic()
        if status.state == "R" and status.has(b"ShdPnd", WAKE) and not status.has(b"SigBlk", WAKE):
            self._since = now  # it is waiting for a core
        if status.state != "S" or status.switches != self._switches:  # a thread that waits for the GIL wakes often
            self._moved_at, self._switches = now, status.switches
        if now - self._since > _ANOTHER_THREAD_IN_C:
            try:
                return [int(name) for name in os.listdir(f"/proc/{self.pid}/task")]
            except OSError:
                return []
        return [self.pid] if now - self._moved_at > _ASLEEP_IN_C or now - self._since > _BUSY_IN_C else []


def ask(launch: str, pids: list[int], kind: str, seconds: float, *, are_blocked: bool = False) -> list[int]:
    """Make a request of each process, and wait for them. Returns those that live and have not answered."""
    waiting = []
    for pid in pids:
        try:
            registry.append(path(launch, pid, kind))
        except OSError:
            continue
        if not WAKE or _send(pid, FORCE if are_blocked else WAKE):
            waiting.append(_Target(pid, may_force=kind != KILL))
    deadline, pause = monotonic() + seconds, 0.0005
    while waiting and monotonic() < deadline:
        sleep(pause)
        pause = min(pause * 1.5, 0.02)
        waiting = [target for target in waiting if exists(path(launch, target.pid, kind)) and target.press()]
    for pid in pids:
        remove(path(launch, pid, kind))
    return [target.pid for target in waiting]


def is_blocked(launch: str, pid: int) -> bool:
    """Whether a process is asleep in C, and none of its threads is at work. This takes a moment, and forces nothing.

    Python's own waits, such as `time.sleep`, run the handler of `WAKE`, and so do not count.
    Raises OSError where there is no `/proc`, or if a thread ends meanwhile.
    """
    ticks = _idle_ticks(pid)
    if ticks is None or not Status(pid).catches(FORCE):
        return False
    request = path(launch, pid, PING)
    registry.append(request)
    _send(pid, WAKE)
    sleep(_ASLEEP_IN_C)
    is_unanswered = exists(request)
    remove(request)
    return is_unanswered and _idle_ticks(pid) in (ticks, ticks + 1)  # gloo's threads poll now and then


def _idle_ticks(pid: int) -> int | None:
    """The process's CPU time so far, in hundredths of a second. None unless all its threads are asleep."""
    ticks = 0
    for thread in os.listdir(f"/proc/{pid}/task"):
        with _open(f"/proc/{pid}/task/{thread}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
        if fields[0] != b"S":
            return None
        ticks += int(fields[11]) + int(fields[12])
    return ticks


def remove(file: str) -> None:
    try:
        registry.native.unlink(file)
    except OSError:
        return
