"""Every difference between Linux, macOS and Windows, for the agent and for Nox's side alike."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

WINDOWS = sys.platform == "win32"
LINUX = sys.platform == "linux"
NAME = "windows" if WINDOWS else "macos" if sys.platform == "darwin" else "linux"
SCRIPTS = "Scripts" if WINDOWS else "bin"
EXE = ".exe" if WINDOWS else ""
LOOPBACK_INTERFACE = {"linux": "lo", "macos": "lo0"}.get(NAME)

if sys.platform == "win32":
    # Without these, Python and the C runtime cannot start, or find no home folder or compiler.
    VARIABLES = (
        "SYSTEMROOT SYSTEMDRIVE WINDIR COMSPEC PATHEXT USERPROFILE USERNAME USERDOMAIN HOMEDRIVE HOMEPATH "
        "APPDATA LOCALAPPDATA PROGRAMDATA PROGRAMFILES* PROGRAMW6432 COMMONPROGRAM* PROCESSOR_* OS "
        "NUMBER_OF_PROCESSORS COMPUTERNAME INCLUDE LIB LIBPATH"
    )
elif sys.platform == "darwin":
    VARIABLES = "DYLD_* SDKROOT DEVELOPER_DIR MACOSX_DEPLOYMENT_TARGET __CF_USER_TEXT_ENCODING"
else:
    VARIABLES = "XDG_* DISPLAY WAYLAND_DISPLAY XAUTHORITY"


def detached() -> dict[str, Any]:
    """Popen's options for a child that the terminal's Ctrl-C must not reach directly."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}


def in_foreground(descriptor: int) -> bool:
    """Whether reading is safe: a background job that reads its terminal is suspended."""
    if sys.platform == "win32":
        return True
    try:
        return os.tcgetpgrp(descriptor) == os.getpgrp()
    except OSError:
        return True


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with code {status:#x}" if died(status) else f"exited with code {status}"
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"was killed by signal {-status}"


def oom_kills() -> int:
    """How often the kernel has killed for lack of memory: in this container, else on this machine."""
    for path in ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control", "/proc/vmstat"):
        with suppress(OSError), open(path, encoding="ascii") as file:
            for line in file:
                if line.startswith("oom_kill "):
                    return int(line.split()[1])
    return 0


def describe_death(status: int, oom_kills_before: int) -> str:
    if status in (-9, 137) and oom_kills() > oom_kills_before:
        return f"{describe_exit(status)} because it ran out of memory (use less, or raise the memory limit)"
    return describe_exit(status)


def died(status: int) -> bool:
    """Whether an exit status means a signal, or on Windows an unhandled exception."""
    return status < 0 or status >= 0xC0000000


def send(pid: int, number: int) -> None:
    with suppress(OSError):
        os.kill(pid, number)


def interrupt(pid: int) -> None:
    if sys.platform == "win32":
        send(pid, signal.CTRL_BREAK_EVENT)
    else:
        send(pid, signal.SIGINT)


def kill(pid: int) -> None:
    if sys.platform == "win32":
        send(pid, signal.SIGTERM)  # TerminateProcess
    else:
        send(pid, signal.SIGKILL)


def wake(pid: int) -> None:
    """A stopped process answers no signal until it is continued."""
    if sys.platform != "win32":
        send(pid, signal.SIGCONT)


def read_proc(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""


def is_running(pid: int) -> bool:
    if sys.platform == "linux":
        return read_proc(pid, "stat").rpartition(b")")[2].split()[:1] not in ([], [b"Z"], [b"X"])
    return pid in _process_table()


def _process_table() -> dict[int, tuple[int, int]]:
    """Each live process's parent and process group."""
    if sys.platform == "win32":
        from nox_stages_agent import windows

        return {pid: (parent, 0) for pid, parent in windows.parents().items()}
    if sys.platform == "linux":
        table = {}
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            fields = read_proc(pid, "stat").rpartition(b")")[2].split()
            if fields and fields[0] not in b"ZX":
                table[pid] = int(fields[1]), int(fields[2])
        return table
    command = ["/bin/ps", "-axo", "pid=,ppid=,pgid=,stat="]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as ps:
        rows = [line.split() for line in ps.communicate(timeout=30)[0].splitlines()]
    live = (row for row in rows if not row[3].startswith("Z") and int(row[0]) != ps.pid)
    return {int(row[0]): (int(row[1]), int(row[2])) for row in live}


def _is_childless(pid: int) -> bool:
    """A quick answer for the usual case. False if it is not certain."""
    if sys.platform != "linux":
        return False
    try:
        if pid == os.getpid():
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            return False
        with open(f"/proc/{pid}/task/{pid}/children", "rb") as file:
            return not file.read() and len(os.listdir(f"/proc/{pid}/task")) == 1
    except OSError as error:
        return isinstance(error, ChildProcessError)


def descendants(root: int, groups: frozenset[int] = frozenset(), without: Collection[int] = ()) -> list[int]:
    """Live processes below `root`, parents first, apart from those in `without` and all below them.

    `groups` finds orphans where they cannot be adopted.
    """
    if _is_childless(root):
        return []
    table = _process_table()
    found = [root, *(pid for pid, (_, group) in table.items() if group in groups and not LINUX)]
    if sys.platform == "win32" and root == os.getpid() and not without:
        from nox_stages_agent import windows

        found += windows.job_members()
    children: dict[int, list[int]] = {}
    for pid, (parent, _) in table.items():
        if pid not in without:
            children.setdefault(parent, []).append(pid)
    for pid in found:
        found += children.pop(pid, [])
    return [pid for pid in dict.fromkeys(found) if pid != root]


def program(pid: int) -> str:
    """The name of a process's program on Windows, which has no /proc to give its command."""
    if sys.platform == "win32":
        from nox_stages_agent import windows

        return windows.processes().get(pid, (0, ""))[1]
    return ""


def without_stand_ins(pids: list[int], pythons: Collection[int]) -> list[int]:
    """Leaves out what Windows adds to a process: its console's, and the launchers that start a venv's Python."""
    if sys.platform == "win32":
        from nox_stages_agent import windows

        table = {pid: about for pid, about in windows.processes().items() if pid in pids}
        added = {pid for pid, (_, name) in table.items() if name.lower() == "conhost.exe"}
        below = [pid for pid in pythons if pid in table]
        for pid in below:
            if (parent := table[pid][0]) in table and parent not in pythons and parent not in added:
                added.add(parent)
                below.append(parent)
        return [pid for pid in pids if pid not in added]
    return pids


def _prctl(option: int, value: int) -> None:
    with suppress(ImportError, OSError):  # some Pythons are built without ctypes
        import ctypes

        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def adopt_orphans(enabled: bool = True) -> None:
    """Keep descendants findable after their parents have gone."""
    if sys.platform == "linux":
        _prctl(36, enabled)  # PR_SET_CHILD_SUBREAPER


def own_descendants() -> None:
    """As `adopt_orphans`, for a process that exists only to run them."""
    adopt_orphans()
    if sys.platform == "win32":
        from nox_stages_agent import windows

        windows.enter_job()
    else:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # while it is ignored, exit statuses are lost


def die_with_parent() -> None:
    if sys.platform == "linux":
        _prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG


def reap_orphans(spare: set[int]) -> list[int]:
    """Collect adopted processes that have ended, or tests that wait for one to vanish would hang.

    Returns their exit statuses.
    """
    statuses: list[int] = []
    if sys.platform == "linux":
        with suppress(ChildProcessError):
            while (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) is not None:
                if ended.si_pid in spare:
                    break
                statuses.append(os.waitstatus_to_exitcode(os.waitpid(ended.si_pid, 0)[1]))
    return statuses


def _ending(status: int, usage: Any) -> tuple[int, int]:
    return os.waitstatus_to_exitcode(status), usage.ru_maxrss * (1024 if LINUX else 1)


def wait(process: "subprocess.Popen[bytes]") -> tuple[int, int]:
    """Its exit status, and its peak memory in bytes, which is 0 on Windows."""
    if sys.platform == "win32":
        return process.wait(), 0
    process.returncode, peak_memory = _ending(*os.wait4(process.pid, 0)[1:])
    return process.returncode, peak_memory


def reap_children() -> list[tuple[int, int, int]]:
    """Collect those that have ended: each one's id, exit status and peak memory."""
    found: list[tuple[int, int, int]] = []
    if sys.platform != "win32":
        with suppress(ChildProcessError):
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                found.append((ended[0], *_ending(*ended[1:])))
    return found


def kill_descendants() -> None:
    for _ in range(500):
        if not (left := descendants(os.getpid())):
            return
        for pid in left:
            kill(pid)
        time.sleep(0.02)


def children() -> list[int]:
    table = {} if _is_childless(os.getpid()) else _process_table()
    return [pid for pid, (parent, _) in table.items() if parent == os.getpid()]
