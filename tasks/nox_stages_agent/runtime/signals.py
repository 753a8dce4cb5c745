"""Answers requests, and puts a save before SIGTERM's usual effect.

A Python process of the stage that is about to send SIGTERM first asks its target to save. The target then waits with
the GIL held, and the signal ends it as it would by hand. From any other sender, SIGTERM runs a Python handler that
saves and sends it again. That handler cannot run while the main thread is stuck in C. So it is installed for one use
only: the supervisor sees that the process no longer catches SIGTERM, and forces it to run its handlers.

A Python that is about to send SIGKILL asks in the same way, but does not force a target that is stuck in C.
"""

from __future__ import annotations

import os
import sys
from _thread import start_new_thread
from os import close, getpid, kill  # bound once, since tests and gevent replace them
from os import open as open_descriptor
from time import sleep

from nox_stages_agent.compat import stdlib
from nox_stages_agent.protocol import registry, requests
from nox_stages_agent.protocol.requests import FORCE, SIGKILL, SIGTERM, WAKE
from nox_stages_agent.runtime import events
from nox_stages_agent.runtime.flight_record import FlightRecord
from nox_stages_agent.runtime.wrappers import wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Protocol

    class Saver(Protocol):
        launch: str
        in_forked_child: list[Callable[[], None]]

        def save(self, final: bool = True) -> None: ...

        def between_saves(self, action: Callable[[], None]) -> None: ...


_signal = stdlib.signal
_set_handler, _get_handler = _signal.signal, _signal.getsignal
_DEFAULT, _IGNORE = 0, 1
_SAVE_SECONDS = 4  # that a sender waits for its target to save
_SIGTERM_SECONDS = 5  # that the target then waits for the signal


class _Handler(int):
    """A handler that equals `SIG_DFL`, which is what `signal.getsignal` then shows the project."""

    action: Callable[[], None]

    def __call__(self, *_: object) -> None:
        self.action()


class PostponedHandlers:
    """Holds back the signals that the project handles, so that what its handlers raise is not taken for our error."""

    def __enter__(self) -> None:
        if sys.platform != "win32":
            handlers = {number: _get_handler(number) for number in _signal.valid_signals()}
            handled = {
                number
                for number, handler in handlers.items()
                if callable(handler) and not isinstance(handler, _Handler)
            }
            self._blocked = handled - _signal.pthread_sigmask(_signal.SIG_BLOCK, handled)

    def __exit__(self, *_: object) -> None:
        if sys.platform != "win32":
            try:
                _signal.pthread_sigmask(_signal.SIG_UNBLOCK, self._blocked)
            except Exception as error:
                events.from_signal_handlers.append(error)
                raise


class _Library:
    """The C library. Its functions keep the GIL, and unlike `signal.signal` they work in any thread."""

    def __init__(self, on_force: Callable[[], None]) -> None:
        import ctypes

        library = ctypes.PyDLL(None)
        setter = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
        self.set_handler = setter(("signal", library))
        self.set_for_one_use = setter(("sysv_signal", library)) if hasattr(library, "sysv_signal") else None
        self.get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", library))
        self.usleep = library.usleep

        def forced_out_of_c(_: int) -> None:  # `supervisor/collectives.py` looks for this name in the stacks
            on_force()

        self.force_handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(forced_out_of_c)


class Signals:
    def __init__(self, process: Saver) -> None:
        """Raises ImportError or ValueError in a subinterpreter, which gets no signals."""
        from faulthandler import dump_traceback

        self._dump_traceback = dump_traceback
        self._process = process
        self._flight_record = FlightRecord()
        process.in_forked_child.append(self._flight_record.after_fork)
        self._has_data = False
        self._pythons_handler: int | None = None  # the C function behind every handler written in Python
        self._on_sigterm = self._handler(self._end_by_sigterm)
        self._library: _Library | None = None
        if sys.platform == "win32":
            start_new_thread(self._watch, ())
            return
        on_wake = self._handler(self._answer)
        _set_handler(WAKE, on_wake)
        wrap(_signal, "signal", self._set_handler)
        wrap(_signal, "raise_signal", self._raise)
        try:
            self._library = _Library(on_wake)
        except (ImportError, AttributeError, MemoryError, OSError):  # some Pythons are built without ctypes
            return
        self._pythons_handler = self._library.get_handler(WAKE)
        self._allow_force(True)

    def _handler(self, action: Callable[[], None]) -> _Handler:
        handler = _Handler(_DEFAULT)
        handler.action = lambda: self._process.between_saves(action)
        return handler

    def _path(self, kind: str) -> str:
        return requests.path(self._process.launch, getpid(), kind)

    def _allow_force(self, allowed: bool) -> None:
        if self._library:
            self._library.set_handler(FORCE, self._library.force_handler if allowed else _IGNORE)

    def _watch(self) -> None:
        while True:
            sleep(0.1)
            self._answer()
            if requests.exists(self._path(requests.INTERRUPT)):
                requests.remove(self._path(requests.INTERRUPT))
                _signal.raise_signal(_signal.SIGINT)  # unlike `interrupt_main`, this also ends a sleep

    def _answer(self) -> None:
        self._allow_force(False)
        try:
            for kind in (requests.STACKS, requests.SAVE, requests.TERM, requests.KILL, requests.PING):
                if requests.exists(self._path(kind)):
                    self._serve(kind)
        finally:
            self._allow_force(True)

    def _serve(self, kind: str) -> None:
        is_ending = kind == requests.KILL or (kind == requests.TERM and self._holds_sigterm())
        if kind == requests.STACKS:
            self._write_stacks()
            if self._flight_record.is_kept():
                self._save_quickly(final=False)  # torch asks the GPU for its record, and a broken one may never answer
                self._flight_record.write_soon(self._path(requests.COLLECTIVES))
        elif kind == requests.SAVE or is_ending:
            self._save_quickly()
        ends_at_once = kind == requests.KILL or (is_ending and self._release_sigterm())
        requests.remove(self._path(kind))
        if is_ending and self._library:
            # The request may have cut a blocking call short. A handler in C, such as torch's, may let the process live.
            self._library.usleep(_SIGTERM_SECONDS * 1_000_000 if ends_at_once else 200_000)

    def _save_quickly(self, *, final: bool = True) -> None:
        """Busy threads would stretch a save to seconds, since it releases the GIL for each file that it looks at."""
        interval = sys.getswitchinterval()
        sys.setswitchinterval(1e-5)
        self._process.save(final)
        sys.setswitchinterval(interval)

    def _write_stacks(self) -> None:
        try:
            descriptor = open_descriptor(self._path(requests.ANSWER), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
        except OSError:
            return
        self._dump_traceback(descriptor)
        close(descriptor)

    def _holds_sigterm(self) -> bool:
        return _get_handler(SIGTERM) is self._on_sigterm

    def hold_sigterm(self) -> None:
        """Called once there is data to lose. A handler of the project's, in Python or in C, stays."""
        self._has_data = sys.platform != "win32"
        is_default = _get_handler(SIGTERM) == _DEFAULT and not (self._library and self._library.get_handler(SIGTERM))
        if self._has_data and is_default:
            try:
                self._set_handler(_set_handler, SIGTERM, _DEFAULT)
            except ValueError:  # this is not the main thread
                return

    def _set_handler(self, original: Callable[..., object], /, *args: Any) -> object:
        """Replaces `signal.signal`, so that SIGTERM is held again when the project puts the default back."""
        if len(args) != 2 or args[0] not in (SIGTERM, WAKE):
            return original(*args)
        number, handler = args
        if isinstance(handler, int) and handler == _DEFAULT:
            if number == WAKE:
                handler = self._handler(self._answer)
            elif self._has_data:
                handler = self._on_sigterm
        earlier = original(number, handler)
        if handler is self._on_sigterm and self._library and self._library.set_for_one_use:
            self._library.set_for_one_use(SIGTERM, self._pythons_handler)
        if number == SIGTERM:
            self.publish_hold()
        return _DEFAULT if isinstance(earlier, _Handler) else earlier

    def publish_hold(self) -> None:
        try:
            if self._holds_sigterm():
                registry.append(self._path(requests.HOLDS_SIGTERM))
            else:
                requests.remove(self._path(requests.HOLDS_SIGTERM))
        except OSError:  # the launch is over
            return

    def _release_sigterm(self) -> bool:
        """Give SIGTERM its usual effect. Returns False if a C library has put its own handler in place of ours."""
        requests.remove(self._path(requests.HOLDS_SIGTERM))
        if not self._library or self._library.get_handler(SIGTERM) not in (self._pythons_handler, None):
            return False
        self._library.set_handler(SIGTERM, _DEFAULT)
        return True

    def _end_by_sigterm(self) -> None:
        self._allow_force(False)
        _set_handler(SIGTERM, _IGNORE)
        try:
            self._save_quickly()
        finally:
            _set_handler(SIGTERM, _DEFAULT)
            kill(getpid(), SIGTERM)

    def _raise(self, original: Callable[..., None], /, *args: Any) -> None:
        if args == (SIGTERM,):
            self.before_kill(getpid(), SIGTERM)
        original(*args)

    def before_kill(self, target: int, number: int) -> None:
        """`target` is as `os.kill` takes it: a process, or a group if it is not positive."""
        if sys.platform == "linux" and number == SIGKILL:
            self._before_sigkill(target)
        elif sys.platform != "win32" and number == SIGTERM:
            launch = self._process.launch
            if target > 0:
                pids = [target] if requests.exists(requests.path(launch, target, requests.HOLDS_SIGTERM)) else []
            else:
                pids = [pid for pid in requests.holders(launch) if _group(pid) == (-target or os.getpgrp())]
            if not pids:  # the signal must not be delayed, since the sender may be in a race with its target
                return
            others = [pid for pid in pids if pid != getpid() and _would_end_now(pid)]
            requests.ask(launch, others, requests.TERM, _SAVE_SECONDS)
            if getpid() in pids and self._holds_sigterm():
                self._process.between_saves(self._process.save)
                self._release_sigterm()

    def _before_sigkill(self, target: int) -> None:
        """That is how Jupyter's kernels and many servers are ended."""
        launch = self._process.launch
        pids = [target] if target > 0 else [pid for pid in _all_pids() if _group(pid) == (-target or _group(0))]
        others = [pid for pid in pids if pid != getpid() and _can_answer(requests.Status(pid))]
        if others:
            requests.ask(launch, list(registry.local_entries(launch, others)), requests.KILL, _SAVE_SECONDS)

    def close(self) -> None:
        """Python is exiting, and soon cannot be called into."""
        self._has_data = False
        if self._holds_sigterm():
            self._release_sigterm()
        if self._library:
            self._library.set_handler(FORCE, _IGNORE)
        self._library = None


def _group(pid: int) -> int | None:
    if sys.platform == "win32":
        return None
    try:
        return os.getpgid(pid)
    except OSError:
        return None


def _all_pids() -> list[int]:
    return [int(name) for name in registry.native.listdir("/proc") if name.isdigit()]


def _can_answer(status: requests.Status) -> bool:
    return status.catches(FORCE) and status.is_alive and not status.is_stopped


def _would_end_now(pid: int) -> bool:
    status = requests.Status(pid)
    return _can_answer(status) and not status.has(b"SigBlk", SIGTERM)
