"""Owns the processes below this one: starts them, reads their stacks, and ends them by id."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Lock, Thread
from typing import IO, Any, ClassVar

from nox_stages_agent import system
from nox_stages_agent.protocol import registry, requests
from nox_stages_agent.protocol.job import Preload
from nox_stages_agent.protocol.outcomes import ProcessStack, RankProgress
from nox_stages_agent.protocol.rank_messages import Exited, Output
from nox_stages_agent.supervisor import collectives
from nox_stages_agent.supervisor.captures import Captures
from nox_stages_agent.supervisor.inbox import Inbox, in_background
from nox_stages_agent.supervisor.spawners import Child, spawn

_LEFTOVER_SECONDS = 5  # for children that are still working when their parent exits
_SAVE_SECONDS = 10
_ANSWER_SECONDS = 3
_RECORD_SECONDS = 2  # for torch's flight record
_WATCH_SECONDS = 0.2
_GATHER_SECONDS = 0.03
_SMALL_CHUNK = 1024  # bytes


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    pause = 0.002
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
        pause = min(pause * 2, 0.05)
    return True


class ProcessTree:
    """Each launch has one. It owns all below this process, apart from other trees' children and what is below them."""

    _all_children: ClassVar[list[Child]] = []  # of every tree, while they run
    _starting = Lock()  # held until a new child is in that list

    def __init__(self, inbox: Inbox[Any], launch: str | None = None) -> None:
        self._inbox = inbox
        self._launch = launch
        self._children: list[Child] = []
        self._pumps: list[Thread] = []
        self._watcher: Thread | None = None

    def start(
        self,
        argv: list[str],
        env: dict[str, str],
        cwd: str,
        rank: int | None,
        preload: Preload | None = None,
        **options: Any,
    ) -> None:
        """Start a child whose output and exit arrive in the inbox under `rank`. `options` are Popen's."""
        if self._launch:
            os.makedirs(os.path.join(self._launch, requests.FOLDER), exist_ok=True)
        if system.WINDOWS and self._launch:  # see `runtime/on_windows.py`
            registry.append(requests.path(self._launch, os.getpid(), requests.READS_OUTPUT))
        elif system.WINDOWS:
            env = {"PYTHONIOENCODING": "utf-8", **env}
        try:
            with self._starting:
                child = spawn(argv, env, cwd, rank, preload, self._inbox, options)
                self._all_children[:] = [child, *(other for other in self._all_children if other.is_running)]
        except OSError as error:
            text = f"cannot start {argv[0]}: {error.strerror}. Check its name, and that it is installed.\n"
            self._inbox.post(Output(rank, text.encode(errors="replace"), is_stderr=True))
            self._inbox.post(Exited(rank, 127, None))
            return
        self._children.append(child)
        pipes = filter(None, (child.stdout, child.stderr))
        pumps = [in_background(self._pump, pipe, rank, pipe is child.stderr) for pipe in pipes]
        self._pumps += pumps
        in_background(self._await_exit, child, rank, pumps)
        if self._launch and system.LINUX and not (self._watcher and self._watcher.is_alive()):
            self._watcher = in_background(self._watch_sigterms, self._launch)

    def _watch_sigterms(self, launch: str) -> None:
        """Finds the processes that got SIGTERM and cannot act on it, being stuck in C. See `runtime/signals.py`."""
        earlier: set[int] = set()
        asked: set[int] = set()
        with suppress(OSError):  # the launch's folder has been deleted
            while any(child.is_running for child in self._children):
                time.sleep(_WATCH_SECONDS)
                signalled = {pid for pid in requests.holders(launch) if _has_had_sigterm(launch, pid)}
                if stuck := (signalled & earlier) - asked:
                    asked |= stuck
                    ours = [pid for pid in self._descendants(None) if pid in stuck]
                    for pid in requests.ask(launch, ours, requests.PING, _SAVE_SECONDS):
                        system.send(pid, signal.SIGTERM)
                earlier = signalled

    def _pump(self, pipe: IO[bytes], rank: int | None, is_stderr: bool) -> None:
        last = 0.0
        with pipe:
            while data := os.read(pipe.fileno(), 65536):
                self._inbox.post(Output(rank, data, is_stderr))
                # pytest writes one dot at a time, and each would wake three processes. Let a burst gather.
                in_a_burst, last = time.monotonic() - last < _GATHER_SECONDS, time.monotonic()
                if in_a_burst and len(data) < _SMALL_CHUNK:
                    time.sleep(_GATHER_SECONDS)
                    last = time.monotonic()

    def _await_exit(self, child: Child, rank: int | None, pumps: list[Thread]) -> None:
        if not (ending := child.wait()):  # limited by whoever calls `end`
            return
        for pump in pumps:
            pump.join(0.2)  # its last output comes first, unless a descendant holds the pipe open
        entry = os.path.basename(self._registered([child.pid]).get(child.pid, "")) or None
        self._inbox.post(Exited(rank, ending[0], entry, ending[1]))

    def feed(self, data: bytes) -> None:
        """Give the child input; nothing means its end."""
        for child in self._children:
            if child.stdin:
                with suppress(OSError, ValueError):
                    if data:
                        os.write(child.stdin.fileno(), data)
                    else:
                        child.stdin.close()

    def reap(self) -> list[int]:
        """Returns the exit statuses of the orphans that have ended."""
        with self._starting:
            return system.reap_orphans(self._running())

    def _running(self) -> set[int]:
        return {child.pid for child in self._all_children if child.is_running}

    def kill_orphans(self) -> None:
        """End what the children that have exited left behind."""

        def none_left() -> bool:
            kept = self._running()
            left = [pid for pid in system.children() if pid not in kept and system.is_running(pid)]
            for pid in left:
                system.kill(pid)
            return not left

        wait_until(none_left, 5)

    def interrupt(self) -> None:
        for child in self._children:
            if not (child.is_running and child.pid):
                continue
            # Windows can send a process only Ctrl-Break, which would end Python with no teardown.
            if system.WINDOWS and (pythons := self._registered(self._descendants(child.pid))):
                self._ask(list(pythons)[:1], requests.INTERRUPT, _ANSWER_SECONDS)
            else:
                system.interrupt(child.pid)

    def _descendants(self, root: int | None) -> list[int]:
        if root is None:
            ours = frozenset(child.pid for child in self._children)
            with self._starting:
                own = system.descendants(os.getpid(), ours, without=self._running() - ours)
            return own + [pid for fork in self._children if fork.adopter for pid in system.descendants(fork.adopter)]
        return [root, *system.descendants(root)] if root in self._descendants(None) else []

    def _registered(self, pids: list[int]) -> dict[int, str]:
        with suppress(OSError):  # its processes must end even if the launch's folder has been deleted
            return registry.local_entries(self._launch, pids) if self._launch and pids else {}
        return {}

    def stacks(self, root: int | None = None) -> list[ProcessStack]:
        """Where each Python process is, from `root` down."""
        entries = self._registered(self._descendants(root))
        self._ask(list(entries), requests.STACKS, _ANSWER_SECONDS)
        return self._answers(entries)

    def blocked_child(self) -> ProcessStack | None:
        """Where the child is, if it is blocked in C. One that is at work is left alone, since it is to go on."""
        entries = self._registered([child.pid for child in self._children if child.is_running])
        with suppress(OSError):  # then nothing is known
            for pid, entry in entries.items():
                if self._launch and requests.is_blocked(self._launch, pid):
                    requests.ask(self._launch, [pid], requests.STACKS, _ANSWER_SECONDS, are_blocked=True)
                    return self._answers({pid: entry})[0]
        return None

    def _answers(self, entries: dict[int, str]) -> list[ProcessStack]:
        deadline = time.monotonic() + _RECORD_SECONDS
        found = []
        for pid, entry in entries.items():
            assert self._launch
            answer, log, stack = requests.path(self._launch, pid, requests.ANSWER), registry.Log(entry), ""
            with suppress(OSError), open(answer, encoding="utf-8", errors="replace") as file:
                stack = file.read()
            requests.remove(answer)
            command = _command(pid) or log.last(registry.COMMAND)
            progress = _progress(self._launch, pid, stack, deadline)
            found.append(ProcessStack(pid, command, log.last(registry.RANK), stack, Captures(pid).take(), progress))
        return found

    def _ask(self, pids: list[int], kind: str, seconds: float) -> None:
        if self._launch and pids:
            for pid in pids:
                system.wake(pid)
            requests.ask(self._launch, pids, kind, seconds)

    def has_processes(self) -> bool:
        return bool(self._descendants(None))

    def await_leftovers(self) -> list[str]:
        """Give the remaining processes time to finish, and name those that do not."""
        wait_until(lambda: not self._descendants(None), _LEFTOVER_SECONDS)
        pids = self._descendants(None)
        entries = self._registered(pids)
        return [_name(pid, entries.get(pid)) for pid in system.without_stand_ins(pids, entries)]

    def end(self, root: int | None = None) -> None:
        """Take the coverage of `root` and all below it (by default, of everything), then end them."""
        pids = self._descendants(root)
        entries = self._registered(pids)
        self._ask(list(entries), requests.SAVE, _SAVE_SECONDS)
        for pid in pids:
            if pid in entries:
                system.kill(pid)
            else:
                system.wake(pid)
                system.send(pid, signal.SIGTERM)  # launchers and servers get to clean up
        wait_until(lambda: not any(map(system.is_running, pids)), 2)

        def none_left() -> bool:
            left = self._descendants(None) if root is None else list(filter(system.is_running, pids))
            for pid in left:
                system.kill(pid)
            return not left

        if pids:
            wait_until(none_left, 10)
        if root is None:
            for child in self._children:
                child.release()
            for pump in self._pumps:
                pump.join(1)
        self.reap()


def _progress(launch: str, pid: int, stack: str, deadline: float) -> RankProgress | None:
    """A process that has a flight record writes it a moment after its stacks."""
    path = requests.path(launch, pid, requests.COLLECTIVES)
    try:
        wait_until(lambda: registry.Log(path).last(registry.DATA), deadline - time.monotonic())
        return collectives.read(registry.Log(path).last(registry.DATA), stack, pid)
    except OSError:  # it has none
        return None
    finally:
        requests.remove(path)


def _has_had_sigterm(launch: str, pid: int) -> bool:
    status = requests.Status(pid)
    if not status.is_alive:
        requests.remove(requests.path(launch, pid, requests.HOLDS_SIGTERM))
    is_default = not status.catches(signal.SIGTERM) and not status.has(b"SigIgn", signal.SIGTERM)
    return is_default and status.catches(requests.FORCE) and not status.is_stopped


def _command(pid: int) -> str:
    program, _, arguments = system.read_proc(pid, "cmdline").decode(errors="replace").partition("\0")
    return " ".join([os.path.basename(program), *arguments.replace("\0", " ").split()])


def _name(pid: int, entry: str | None) -> str:
    command = _command(pid)
    variables = "\0" + system.read_proc(pid, "environ").decode(errors="replace")
    test = variables.partition("\0PYTEST_CURRENT_TEST=")[2].partition("\0")[0].rpartition(" (")[0]
    if entry:
        log = registry.Log(entry)
        command, test = command or log.last(registry.COMMAND), test or log.last(registry.TEST).partition(" ")[2]
    return f"{command[:300] or system.program(pid) or 'a process'} (pid {pid}{f', from {test}' if test else ''})"
