"""A warm interpreter: it imports the modules of `preload`, and then forks a pytest for each request.

It was started with pytest's own command, and stops just before Python runs that. Each fork goes on from there, so it
has the command line and the stack of a cold start. One fork lives at a time, and this process adopts its orphans.
"""

import gc
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from nox_stages_agent import system
from nox_stages_agent.compat import stdlib
from nox_stages_agent.protocol import forks, registry
from nox_stages_agent.protocol.job import JOB_VARIABLE
from nox_stages_agent.protocol.rank_messages import ColdStart, Exited
from nox_stages_agent.runtime import events, preloaded, startup

assert sys.platform == "linux"

_COLD_FILE = "cold"  # a fork writes there why it must not go on
_CHECKED_FILE = "checked"  # the coverage settings under which no preloaded file is measured
_POLL_SECONDS = 0.1
_sleep, _kill = time.sleep, os.kill  # bound once, since tests replace them

# Joins a launch, unless it is over. Returns the settings that choose the measured files, and a test for one.
Join = Callable[[str], tuple[str, Callable[[str], bool]] | None]


def take_over(folder: str, control: int, join: Join) -> None:
    def serve(*_: object) -> None:
        events.handlers.clear()
        try:
            _Interpreter(folder, control, join).serve()
        except BaseException:  # or Python would go on to run the tests here
            os._exit(1)

    events.install()  # so that the agent's exit handler is the last, as in a cold start
    events.handlers.update({"cpython.run_module": serve, "cpython.run_file": serve})


class _Interpreter:
    def __init__(self, folder: str, control: int, join: Join) -> None:
        self._folder, self._join = folder, join
        self._control = socket.socket(fileno=control)
        self._pid, self._first_variables = os.getpid(), dict(os.environ)
        self._preloaded: preloaded.Preloaded | None = None
        self._imported_at = time.time()
        registry.append(os.path.join(folder, _CHECKED_FILE))
        os.environ[JOB_VARIABLE] = ""  # for any Python that an import starts
        system.own_descendants()
        system.die_with_parent()
        gc.disable()

    def serve(self) -> None:
        """Returns only in a fork."""
        while True:
            select.select([self._control], [], [])  # until the pool closes it
            if self._preloaded and self._preloaded.is_outdated():
                stdlib.run_exit_handlers()
                os.execve(sys.executable, sys.orig_argv, self._first_variables)
            request, descriptors = forks.receive(self._control, forks.ForkRequest)
            if request is None:
                stdlib.run_exit_handlers()
                os._exit(0)
            with socket.socket(fileno=descriptors[0]) as connection:
                if self._fork(request, connection, descriptors[1:]):
                    return

    def _fork(self, request: forks.ForkRequest, connection: socket.socket, streams: list[int]) -> bool:
        """Returns whether this is the fork."""
        why_cold = stdlib.why_no_preload()
        if not why_cold:
            signal.alarm(request.preload.import_seconds)  # the cold start that follows can show where an import hangs
            self._preloaded = self._preloaded or preloaded.Preloaded(request.preload, self._folder)
            signal.alarm(0)
            why_cold = self._preloaded.why_unsafe
        if why_cold:
            _tell(connection, ColdStart(why_cold))
        pid = 0
        if not (why_cold or _is_closed(connection, 0)):
            launch = request.env[JOB_VARIABLE].partition(os.pathsep)[2]
            with open(os.path.join(self._folder, forks.LAUNCH_FILE), "wb") as file:
                file.write(os.fsencode(launch))
            gc.freeze()  # or each collection would copy every page
            if not (pid := os.fork()):
                connection.close()
                self._become_pytest(request, launch, streams)
                return True
        for descriptor in streams:
            os.close(descriptor)
        if pid:
            self._follow(pid, connection)
        return False

    def _become_pytest(self, request: forks.ForkRequest, launch: str, streams: list[int]) -> None:
        assert self._preloaded
        self._control.close()
        os.setsid()
        system.die_with_parent()
        for descriptor, number in zip([*streams, streams[-1]], range(3), strict=True):
            os.dup2(descriptor, number)
        for descriptor in streams:
            os.close(descriptor)
        os.environ.update({name: request.env[name] for name in forks.PER_LAUNCH if name in request.env})
        gc.enable()
        if request.preload.quick_exit:
            _spare_the_imports_at_exit()
        self._preloaded.enter_fork(self._ask_for_cold_start)
        script_folder = [] if getattr(sys.flags, "safe_path", False) else [sys.path.pop(0)]
        joined = self._join(launch)  # as at Python's start, before that folder was added
        sys.path[:0] = script_folder
        if joined is None:
            os._exit(1)
        checked, key = os.path.join(self._folder, _CHECKED_FILE), f"{self._imported_at} {hash(joined[0])}"
        if key not in registry.Log(checked).all(_CHECKED_FILE):  # it is slow
            if name := self._preloaded.first_where(joined[1]):
                self._ask_for_cold_start(f"{name} is measured, and would lose the coverage of its import")
            registry.append(checked, (_CHECKED_FILE, key))

    def _ask_for_cold_start(self, reason: str) -> NoReturn:
        """In a fork, or a fork of that. The supervisor takes its coverage, and ends it."""
        registry.append(os.path.join(self._folder, _COLD_FILE), (_COLD_FILE, reason))
        _kill(self._pid, signal.SIGCHLD)
        _sleep(60)
        os._exit(1)

    def _follow(self, pid: int, connection: socket.socket) -> None:
        cold = os.path.join(self._folder, _COLD_FILE)
        unblocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        _tell(connection, forks.Forked(self._pid, pid))
        is_running = True
        while not _is_closed(connection, 0 if is_running else _POLL_SECONDS):
            if os.path.exists(cold):
                _tell(connection, ColdStart(registry.Log(cold).last(_COLD_FILE)))
                os.remove(cold)
            for ended, status, peak_memory in system.reap_children():
                if ended == pid:
                    is_running = False
                    _tell(connection, Exited(0, status, None, peak_memory))
            if is_running:
                signal.sigtimedwait([signal.SIGCHLD], _POLL_SECONDS)
        system.kill_descendants()
        system.reap_children()
        signal.pthread_sigmask(signal.SIG_SETMASK, unblocked)


def _spare_the_imports_at_exit() -> None:
    """Tearing torch down takes longer than all the rest of a short run. What the tests have made is still finalised."""
    startup.kept_modules = []
    with suppress(ImportError, AttributeError):  # there is no ctypes, or this is not glibc
        import ctypes

        library = ctypes.CDLL(None)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(startup.kept_modules))
        # These run last to first, and so before any destructor that the imports have registered.
        library.on_exit(library._exit, None)
        library["__cxa_atexit"](library.fflush, None, None)


def _is_closed(connection: socket.socket, wait: float) -> bool:
    return bool(select.select([connection], [], [], wait)[0])  # nothing is sent after the request


def _tell(connection: socket.socket, message: forks.FromInterpreter) -> None:
    with suppress(OSError):
        forks.send(connection, message)
