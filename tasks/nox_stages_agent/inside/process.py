"""Enrols this process in the launch, and saves its coverage however it ends."""

import atexit
import faulthandler
import os
import signal
import sys
from _thread import RLock
from contextlib import suppress
from json import dumps
from os import getpid
from typing import TYPE_CHECKING

from nox_stages_agent import roster, system
from nox_stages_agent.inside import exits, startup
from nox_stages_agent.inside.watcher import Watcher, offer_the_gil
from nox_stages_agent.job import MEASURE_FILE, Measure, read_json

if TYPE_CHECKING:
    from nox_stages_agent.inside.meter import Meter

current: "Process | None" = None


class Process:
    def __init__(self, launch: str, measure: Measure | None) -> None:
        self.launch = launch
        self.cannot_measure = ""
        self._measure = measure
        self._meter: Meter | None = None
        self._watcher: Watcher | None = None
        self._enrol()

    def _enrol(self) -> None:
        self.pid = getpid()
        self.entry = roster.new_entry(self.launch)
        self._lock = RLock()
        self._forking = RLock()
        self._saving = self._handed_over = False
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
        command = " ".join([os.path.basename(sys.executable), *" ".join(sys.orig_argv[1:]).split()])
        card = roster.Card(self.pid, command, test, os.environ.get("RANK", ""))
        self._card = os.open(self.entry + roster.CARD, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        os.write(self._card, dumps(card._asdict()).encode() + b"\n")
        if sys.platform != "win32":
            faulthandler.register(system.STACK_SIGNAL, self._card)

    def start(self) -> None:
        # Handlers run last to first, so the project's own are still measured.
        atexit.register(self._at_exit)
        if self._measure:
            try:
                from nox_stages_agent.inside.meter import Meter

                self._meter = Meter(self._measure, self.entry + ".scratch", self.note_trouble)
            except Exception as error:
                self.cannot_measure = f"{type(error).__name__}: {error}"
                self.note_trouble(f"could not start coverage: {self.cannot_measure}")
        holds_sigterm = self._meter is not None and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        self._watcher = Watcher(self._on_wake, holds_sigterm)
        if self._meter:
            offer_the_gil()

    def note_trouble(self, text: str) -> None:
        with suppress(OSError):
            roster.touch(self.entry + roster.TROUBLE, text + "\n")

    def save(self, final: bool = True) -> None:
        if self._meter is None or self.pid != getpid():
            return
        with self._lock:
            if self._saving:  # a signal handler came in the middle of a save
                return
            self._saving = True
            try:
                self._meter.save(self.entry + roster.DATA, final)
                if final:
                    roster.touch(self.entry + roster.DONE)
            except Exception as error:
                self.note_trouble(f"could not save coverage: {error}")
            finally:
                self._saving = False

    def _at_exit(self) -> None:
        self.save()
        self.release_sigterm()

    def hold_sigterm(self) -> None:
        if self._watcher and self.pid == getpid():
            self._watcher.hold_sigterm()

    def release_sigterm(self) -> None:
        if self._watcher:
            self._watcher.release_sigterm()

    def _on_wake(self) -> None:
        asked = os.path.exists(self.entry + roster.STOP)
        if self._handed_over or (system.WINDOWS and not asked):
            return
        sys.setswitchinterval(1e-5)  # a busy main thread would stretch the save to seconds
        if system.WINDOWS:
            faulthandler.dump_traceback(self._card)
        with self._lock:
            if asked:
                os.replace(self.entry + roster.STOP, self.entry + roster.SAVING)
            self.save()
            if asked:
                # Stay alive: a launcher that saw one rank end would kill those that have not saved.
                self._handed_over = True
                os.remove(self.entry + roster.SAVING)
            elif self._watcher:
                self._watcher.end_by_sigterm(self.pid)

    if sys.platform != "win32":

        def before_fork(self) -> set[int]:
            # Python forgets a signal that reaches a child before it is set up.
            blocked: set[int] = set(signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM}))
            self._forking.acquire()
            if self._watcher:
                with suppress(OSError):
                    self._watcher.pause()
            self._lock.acquire()
            return blocked

        def after_fork(self, blocked: set[int]) -> None:
            if self.pid == getpid():
                self._lock.release()
                if self._watcher:
                    self._watcher.resume()
                self._forking.release()
            else:
                self._become_the_child()
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

        def _become_the_child(self) -> None:
            inherited, card = self._watcher, self._card
            try:
                self._enrol()
                if self._meter:
                    self._meter.after_fork()
                if inherited:
                    self._watcher = Watcher(self._on_wake, inherited.holds_sigterm)
                    inherited.close()
                os.close(card)
            except OSError:  # the launch is over, or the descriptors are gone
                self.release_sigterm()


def join(launch: str) -> None:
    global current  # noqa: PLW0603
    if current is not None:
        return
    try:
        settings = read_json(launch, MEASURE_FILE)
        current = Process(launch, settings["measure"] and Measure(**settings["measure"]))
    except (OSError, ValueError, RuntimeError):  # the launch is over, or this is another user's process
        return
    exits.intercept(current)
    if settings["carry"]:
        from nox_stages_agent.inside import carry

        carry.into_children(settings["carry"])
    current.start()
    startup.set_the_tools_aside()
