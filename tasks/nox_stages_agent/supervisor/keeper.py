"""Owns the processes below this one: starts them, reads their stacks, and ends them by id."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import IO, Any

from nox_stages_agent import roster, system
from nox_stages_agent.supervisor.captures import Captures
from nox_stages_agent.supervisor.inbox import Inbox, in_background

_STRAGGLER_SECONDS = 5  # for children that are still working when their parent exits
_SAVE_SECONDS = 10
_GATHER_SECONDS = 0.03
_LITTLE = 1024  # bytes


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    pause = 0.002
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
        pause = min(pause * 2, 0.05)
    return True


class Keeper:
    def __init__(self, inbox: Inbox, launch: str | None = None) -> None:
        self._inbox = inbox
        self._launch = launch
        self._children: list[subprocess.Popen[bytes]] = []
        self._pumps: list[Thread] = []

    def start(self, argv: list[str], env: dict[str, str], cwd: str, rank: int | None, **options: Any) -> None:
        """Start a child whose output and exit arrive in the inbox under `rank`."""
        options = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT, **system.apart(), **options}
        try:
            child = subprocess.Popen(_located(argv, env), env=env, cwd=cwd, stdout=subprocess.PIPE, **options)
        except OSError as error:
            text = f"cannot start {argv[0]}: {error.strerror}. Check its name, and that it is installed.\n"
            self._inbox.post("output", rank=rank, data=text.encode(errors="replace"), errors=True)
            self._inbox.post("exit", rank=rank, status=127, entry=None)
            return
        self._children.append(child)
        pumps = [in_background(self._pump, pipe, rank, pipe is child.stderr) for pipe in _pipes(child)]
        self._pumps += pumps
        in_background(self._await_exit, child, rank, pumps)

    def _pump(self, pipe: IO[bytes], rank: int | None, errors: bool) -> None:
        last = 0.0
        with pipe:
            while data := os.read(pipe.fileno(), 65536):
                self._inbox.post("output", rank=rank, data=data, errors=errors)
                # pytest writes one dot at a time, and each would wake three processes. Let a burst gather.
                in_a_burst, last = time.monotonic() - last < _GATHER_SECONDS, time.monotonic()
                if in_a_burst and len(data) < _LITTLE:
                    time.sleep(_GATHER_SECONDS)
                    last = time.monotonic()

    def _await_exit(self, child: "subprocess.Popen[bytes]", rank: int | None, pumps: list[Thread]) -> None:
        status = child.wait()  # limited by whoever calls `end`
        for pump in pumps:
            pump.join(0.2)  # last words first, unless a descendant holds the pipe open
        entry = os.path.basename(self._enrolled([child.pid]).get(child.pid, "")) or None
        self._inbox.post("exit", rank=rank, status=status, entry=entry)

    def feed(self, data: bytes) -> None:
        """Give the child input; nothing means its end."""
        for child in self._children:
            if child.stdin:
                with suppress(OSError, ValueError):
                    if data:
                        os.write(child.stdin.fileno(), data)
                    else:
                        child.stdin.close()

    def reap(self) -> None:
        system.reap_orphans({child.pid for child in self._children if child.returncode is None})

    def interrupt(self) -> None:
        for child in self._children:
            if child.returncode is None:
                system.interrupt(child.pid)

    def _family(self, root: int | None) -> list[int]:
        if root is None:
            return system.descendants(os.getpid(), frozenset(child.pid for child in self._children))
        return [root, *system.descendants(root)] if root in self._family(None) else []

    def _enrolled(self, pids: list[int]) -> dict[int, str]:
        with suppress(OSError):  # its processes must end even if the launch's folder has been deleted
            return roster.local_entries(self._launch, pids) if self._launch and pids else {}
        return {}

    def stacks(self, root: int | None = None) -> list[dict[str, Any]]:
        """Where each Python process is, from `root` down."""
        entries = self._enrolled(self._family(root))

        def sizes() -> dict[int, int]:
            return {pid: os.stat(entry + roster.CARD).st_size for pid, entry in entries.items()}

        before = sizes()
        if system.STACK_SIGNAL:
            for pid in entries:
                system.wake(pid)
                system.send(pid, system.STACK_SIGNAL)
        else:
            self._hand_over(entries)
        wait_until(lambda: all(size > before[pid] or not system.is_running(pid) for pid, size in sizes().items()), 3)
        written: dict[int, int] = {}
        while written != (written := sizes()):  # a stack is written in many small pieces
            time.sleep(0.03)
        found = []
        for pid, entry in entries.items():
            with open(entry + roster.CARD, "rb") as file:
                file.seek(before[pid])
                text = file.read().decode(errors="replace")
            found.append({**roster.read_card(entry)._asdict(), "stack": text, "captured": Captures(pid).take()})
        return found

    def _hand_over(self, entries: dict[int, str]) -> None:
        for entry in entries.values():
            with suppress(OSError):
                roster.touch(entry + roster.STOP)

        def still(*endings: str) -> list[int]:
            owing = (pid for pid, entry in entries.items() if any(os.path.exists(entry + one) for one in endings))
            return list(filter(system.is_running, owing))

        def all_have_heard(number: int) -> bool:
            """Signals each time, as a signal that goes to a thread of a C library has no effect."""
            deaf = still(roster.STOP)
            for pid in deaf if number else ():
                system.wake(pid)
                system.send(pid, number)
            return not deaf

        if not wait_until(lambda: all_have_heard(system.SAVE_SIGNAL), 1):
            wait_until(lambda: all_have_heard(system.YIELD_SIGNAL), 1)
        wait_until(lambda: not still(roster.STOP, roster.SAVING), _SAVE_SECONDS)

    def await_stragglers(self) -> list[str]:
        """Give the remaining processes time to finish, and name those that do not."""
        wait_until(lambda: not self._family(None), _STRAGGLER_SECONDS)
        pids = self._family(None)
        entries = self._enrolled(pids)
        return [_name(pid, entries.get(pid)) for pid in pids]

    def end(self, root: int | None = None) -> None:
        """Take the coverage of `root` and all below it (by default, of everything), then end them."""
        pids = self._family(root)
        entries = self._enrolled(pids)
        self._hand_over(entries)
        for pid in pids:
            if pid in entries:
                system.kill(pid)
            else:
                system.wake(pid)
                system.send(pid, signal.SIGTERM)  # launchers and servers get to clean up
        wait_until(lambda: not any(map(system.is_running, pids)), 2)

        def none_left() -> bool:
            left = self._family(None) if root is None else list(filter(system.is_running, pids))
            for pid in left:
                system.kill(pid)
            return not left

        if pids:
            wait_until(none_left, 10)
        if root is None:
            for pump in self._pumps:
                pump.join(1)
        self.reap()


def _pipes(child: "subprocess.Popen[bytes]") -> list[IO[bytes]]:
    return [pipe for pipe in (child.stdout, child.stderr) if pipe]


def _located(argv: list[str], env: dict[str, str]) -> list[str]:
    """Windows searches our own PATH and folder for a program, rather than the child's."""
    if not system.WINDOWS:
        return argv
    from shutil import which

    return [which(argv[0], path=env.get("PATH")) or argv[0], *argv[1:]]


def _name(pid: int, entry: str | None) -> str:
    if entry:
        _, command, test, _ = roster.read_card(entry)
    else:
        command = " ".join(system.read_proc(pid, "cmdline").decode(errors="replace").replace("\0", " ").split())
        variables = "\0" + system.read_proc(pid, "environ").decode(errors="replace")
        test = variables.partition("\0PYTEST_CURRENT_TEST=")[2].partition("\0")[0].rpartition(" (")[0]
    return f"{command[:300] or 'a process'} (pid {pid}{f', from {test}' if test else ''})"
