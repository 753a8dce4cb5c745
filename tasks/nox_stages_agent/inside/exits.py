"""Wraps the calls by which a process ends or multiplies without Python's exit handlers."""

import os
import signal
import sys
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nox_stages_agent.inside.process import Process


def _before(owner: object, name: str, prepare: Callable[..., None]) -> None:
    original = getattr(owner, name)

    @wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        prepare(*args)
        return original(*args, **kwargs)

    setattr(owner, name, call)
    if original in os.supports_fd:
        os.supports_fd.add(call)


def intercept(process: "Process") -> None:
    def save(*_: object) -> None:
        process.save()

    def before_signal(pid: object = None, number: object = None, *_: object) -> None:
        # A process that ends itself expects not to run another line.
        if pid == process.pid and number == signal.SIGTERM and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            process.save()
            process.release_sigterm()

    for name in ("_exit", "execv", "execve"):  # every other exec function calls these two
        _before(os, name, save)
    _before(os, "kill", before_signal)
    _before(signal, "raise_signal", lambda *args: before_signal(process.pid, *args))

    if sys.platform != "win32":
        set_handler = signal.signal

        @wraps(set_handler)
        def set_handler_and_hold(signalnum: Any, handler: Any) -> Any:
            earlier = set_handler(signalnum, handler)
            if signalnum == signal.SIGTERM:  # putting the default back has taken our hold away
                process.hold_sigterm()
            return earlier

        signal.signal = set_handler_and_hold

        def around(fork: Callable[[], Any]) -> Callable[[], Any]:
            @wraps(fork)
            def call() -> Any:
                blocked = process.before_fork()
                try:
                    return fork()
                finally:
                    process.after_fork(blocked)

            return call

        os.fork = around(os.fork)
        os.forkpty = around(os.forkpty)
