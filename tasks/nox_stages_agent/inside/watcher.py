"""A thread that acts on signals while the main thread is stuck in C, as it is in a collective.

Python's own handlers would wait for the main thread. faulthandler's run at once and write to a pipe,
which wakes this thread; and `signal.getsignal` still shows the default that the project expects.
They write only the interrupted thread's stack, since walking one that is running can crash.
"""

import _thread
import faulthandler
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from os import kill, read, write  # bound once, since tests and gevent replace them
from time import sleep

from nox_stages_agent import system

_new_lock = _thread.allocate_lock
_start_thread = _thread.start_new_thread
_thread_id = _thread.get_native_id
_PAUSE = b"\0"

_callbacks: list[object] = []


def _set_c_handler(number: int, function: str | None) -> bool:
    """Have a function of the C library handle a signal, or none. Unlike `signal.signal`, this works in any thread."""
    try:
        import ctypes

        library = ctypes.CDLL(None)
        library.signal(number, getattr(library, function) if function else None)
    except (ImportError, OSError, AttributeError):
        return False
    return True


def offer_the_gil() -> None:
    """Some calls block while they hold the GIL, as mpi4py's first collective does, and then no thread runs.

    A handler in C that calls into Python can sleep on the stuck thread, which frees the GIL. That is not
    safe in general, so the signal comes only to a process that is about to be killed anyway.
    """
    if system.YIELD_SIGNAL:
        with suppress(ImportError, MemoryError, OSError):
            import ctypes

            _callbacks.append(ctypes.CFUNCTYPE(None, ctypes.c_int)(lambda _: sleep(60)))
            ctypes.CDLL(None).signal(system.YIELD_SIGNAL, _callbacks[0])


class Watcher:
    """Calls `on_wake` after SIGTERM or the signal to save; on Windows, a few times a second."""

    def __init__(self, on_wake: Callable[[], None], holds_sigterm: bool) -> None:
        self._on_wake = on_wake
        self._running = _new_lock()
        self._native_id = 0
        self.holds_sigterm = holds_sigterm
        self._reading, self._writing = os.pipe()
        if sys.platform != "win32":
            os.set_blocking(self._writing, False)
            faulthandler.register(system.SAVE_SIGNAL, self._writing, all_threads=False)
        self.hold_sigterm()
        self.resume()

    def hold_sigterm(self) -> None:
        """Put a save before SIGTERM's usual effect, unless the project handles the signal itself."""
        if sys.platform != "win32" and self.holds_sigterm and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
            faulthandler.unregister(signal.SIGTERM)
            # The thread never wakes while C code keeps the GIL. So the signal also calls `alarm` with its
            # own number, and SIGALRM ends the process 15 s later.
            has_alarm = _set_c_handler(signal.SIGTERM, "alarm")
            faulthandler.register(signal.SIGTERM, self._writing, all_threads=False, chain=has_alarm)
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    def resume(self) -> None:
        if self._running.acquire(blocking=False):
            try:
                _start_thread(self._watch, ())
            except RuntimeError:  # Python is shutting down, or the system is out of threads
                self._running.release()
                self.release_sigterm()

    def pause(self) -> None:
        """End the thread, since forking beside one raises a warning in the project's code."""
        if self._running.locked():
            write(self._writing, _PAUSE)
            if self._running.acquire(timeout=10):
                self._running.release()
        for _ in range(1000):
            if not system.read_proc(self._native_id, "comm"):
                break
            sleep(0.0001)

    def release_sigterm(self) -> None:
        """Give SIGTERM its usual effect again."""
        if sys.platform != "win32" and self.holds_sigterm and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            faulthandler.unregister(signal.SIGTERM)
            _set_c_handler(signal.SIGTERM, None)
        self.holds_sigterm = False

    def end_by_sigterm(self, pid: int) -> None:
        """A handler that has not yet returned puts itself back and swallows the signal, so it is sent again."""
        self.release_sigterm()
        for _ in range(20):
            kill(pid, signal.SIGTERM)
            sleep(0.05)
            if signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
                return
            _set_c_handler(signal.SIGTERM, None)

    def close(self) -> None:
        os.close(self._reading)
        os.close(self._writing)

    def _watch(self) -> None:
        self._native_id = _thread_id()
        try:
            if sys.platform == "win32":
                while True:
                    sleep(0.2)
                    self._on_wake()
            else:
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
                while text := read(self._reading, 65536):
                    if text.strip(_PAUSE):
                        self._on_wake()
                    if _PAUSE in text:
                        return
                self.release_sigterm()  # the project closed our descriptors, as daemons do
        except OSError:
            self.release_sigterm()
        finally:
            self._running.release()
