"""Registers this process with the launch, starts its measurement when needed, and saves it however it ends."""

from __future__ import annotations

import json
import os
import sys
from _thread import get_ident
from os import getpid  # bound once, since tests replace it

from nox_stages_agent.compat import Unsupported, stdlib, trace_sharing
from nox_stages_agent.protocol import registry
from nox_stages_agent.protocol.requests import SIGTERM
from nox_stages_agent.runtime import children, events
from nox_stages_agent.runtime.carry import Carrier
from nox_stages_agent.runtime.imports import PrivateImports
from nox_stages_agent.runtime.reach import Reach
from nox_stages_agent.runtime.signals import PostponedHandlers, Signals
from nox_stages_agent.runtime.startup import PytestStartup, could_be_measured
from nox_stages_agent.runtime.wrappers import wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from nox_stages_agent.runtime.meter import Meter
    from nox_stages_agent.runtime.usage import Usage

current: Process | None = None

_JOB_VARIABLE = "NOX_STAGES_JOB"  # its own module is slow to import
_to_json = json.JSONEncoder(separators=(",", ":")).encode  # bound once, since tests replace the functions of `json`


class Process:
    def __init__(self, launch: str, settings: dict[str, Any], modules: set[str]) -> None:
        """`modules` are those that were loaded before the agent."""
        self.launch = launch
        self.cannot_measure = ""
        self.in_forked_child: list[Callable[[], None]] = []  # for `os.register_at_fork`; see `events.py`
        self._pending: dict[str, Any] | None = settings["measure"]  # until the measurement starts
        self._meter: Meter | None = None
        self._reach: Reach | None = None
        self._test_files: set[str] = set()
        self._forking: dict[int, set[int]] = {}  # the threads that are in `os.fork`, and the signals they had blocked
        self._reset()
        self.entry = self._enrol(registry.describe_command(sys.executable or "python", sys.orig_argv[1:]))
        self._signals: Signals | None = None
        try:
            self._signals = Signals(self)
        except (ImportError, ValueError):
            self._become_subinterpreter()
        carried = settings["carry"]
        if sys.platform == "win32":
            self._join_on_windows()
        has_proc = sys.platform == "linux" and os.path.exists("/proc/self/environ")
        if not (carried or has_proc):
            # As on Windows and macOS, a child with variables of its own could not find its parent's.
            carried = {_JOB_VARIABLE: os.environ[_JOB_VARIABLE]}
        self.usage: Usage | None = None
        if settings["record"]:
            from nox_stages_agent.runtime import usage

            self.usage = usage.Usage(settings["record"])
            self._log_usage(final=False)  # so that Nox knows whose child it is, even if it is killed
        self._carrier = Carrier(carried) if carried else None

        # pytest needs most of the same modules, and a plugin's may not bear a second import.
        is_pytest = registry.interpreter_options(sys.orig_argv[1:])[1] in ("-m pytest", "pytest")
        at_once = is_pytest or bool(self._pending and self._pending["at_once"])
        self.startup = PytestStartup()
        self._follow()
        self._imports = PrivateImports(hides_all=not at_once)
        self._imports.hide_all_but(modules)
        if is_pytest and self._pending and sys.version_info < (3, 12):
            # `coverage run` has loaded it too. Later, its search for Jython would run the project's import hooks.
            __import__("pickle")
        if at_once:
            self._start_measuring()
            if self._meter and not settings["measure"]["at_once"]:
                self.startup.pause_tracing(self._meter)

    if sys.platform == "win32":

        def _join_on_windows(self) -> None:
            try:
                from nox_stages_agent.runtime import on_windows
            except ImportError:  # a subinterpreter may have no ctypes
                return
            if "PYTHONIOENCODING" not in os.environ:
                on_windows.print_as_to_a_console(self.launch)
            saver = on_windows.SaveFirst(self.launch)
            events.handlers.update({stdlib.TERMINATE_EVENT: saver.before_terminate, "os.kill": saver.before_kill})

    def _reset(self) -> None:
        self._pid = getpid()
        self._lock = stdlib.new_lock()
        self._saving_thread: int | None = None
        self._has_gap = False
        self._postponed: list[Callable[[], None]] = []

    def _enrol(self, command: str, *more: tuple[str, object]) -> str:
        entry = registry.new_entry(self.launch, self._pid)
        about = [(registry.COMMAND, command), (registry.TEST, registry.describe_test())]
        about += [(registry.RANK, os.environ.get("RANK", ""))]
        registry.append(entry, *about, *(more or [(registry.COMMAND_KEY, registry.command_key(sys.orig_argv[1:]))]))
        return entry

    def _become_subinterpreter(self) -> None:
        """Its log must not be taken for the process's own."""
        os.rename(self.entry, self.entry + "-subinterpreter")
        self.entry += "-subinterpreter"
        self._log((registry.COMMAND, "a subinterpreter"))

    def _log(self, *records: tuple[str, object]) -> None:
        try:
            registry.append(self.entry, *records)
        except OSError:  # as on a full disk
            registry.mark_incomplete(self.launch)

    def _log_usage(self, *, final: bool) -> None:
        if self.usage:
            self._log((registry.USED, _to_json(self.usage.take() | {"is_final": final})))

    def note_gap(self, text: str) -> None:
        self._has_gap = True
        self._log((registry.GAP, text))

    def _follow(self) -> None:
        handlers: dict[str, Callable[..., None]] = {
            "exec": self._before_code,
            "function.__new__": self._before_code,  # as when cloudpickle brings a function
            "cpython.run_file": self._before_script,
            **dict.fromkeys(stdlib.THREAD_EVENTS, self._before_thread),
            "os.fork": self._before_fork,
            "os.forkpty": self._before_fork,
            "os.exec": self._before_exec,
            "os.posix_spawn": self._before_spawn,
            "subprocess.Popen": self._before_popen,
            "before": self._block,
            "after_in_parent": self._unblock,
            "after_in_child": self._in_child,
            "exit": self._at_exit,
        }
        if (signals := self._signals) and sys.platform != "win32":
            handlers["os.kill"] = signals.before_kill
            handlers["os.killpg"] = lambda group, number: signals.before_kill(-group, number)
        events.handlers.update(handlers | (self.usage.handlers() if self.usage else {}))
        events.install()
        if self.usage:
            self.usage.follow_lookups()
        wrap(os, "_exit", self._exit)
        for module, name in stdlib.unaudited_thread_starters():
            wrap(module, name, self._start_thread)
        for name in ("setuid", "seteuid", "setreuid", "setresuid"):
            wrap(os, name, self._change_user)

    def _may_be_traced(self, filename: str) -> bool:
        if not could_be_measured(filename):
            return False
        self._reach = self._reach or Reach(self.launch)
        return self._reach.may_include(filename) or bool(self.usage and self.usage.is_project_code(filename))

    def _before_script(self, filename: str) -> None:
        """It may hold bytecode, which raises no event of its own."""
        if filename.endswith(".pyc") or self._may_be_traced(filename):
            self._start_measuring()

    def _before_code(self, code: Any) -> None:
        self.startup.before_file(code.co_filename)
        if code.co_name == "<module>":
            self._note_module(code.co_filename)
        if self._pending and self._may_be_traced(code.co_filename):
            self._start_measuring()
        if "pytest" in sys.modules:
            self._imports.show_agent()
        if self._meter:
            self._meter.notice_rivals()

    def _note_module(self, filename: str) -> None:
        if self.usage:
            self.usage.note_loaded(filename)
        # A command, or a test's child, may run test files that the stage's own pytest never collects.
        may_hold_tests = "test" in filename and filename.endswith(".py") and could_be_measured(filename)
        is_installed = "-packages" in filename or "nox_stages_agent" in filename
        if may_hold_tests and not is_installed and filename not in self._test_files:
            self._test_files.add(filename)
            self._log((registry.LOADED, filename))

    def _before_thread(self, *_: object) -> None:
        """A trace function cannot be given to a thread that is already running."""
        self._start_measuring()
        self.startup.resume_tracing()
        if self._meter:
            self._meter.follow_threads()

    def _start_thread(self, original: Callable[..., int], /, *args: Any, **kwargs: Any) -> int:
        self._before_thread()
        return original(*args, **kwargs)

    def _start_measuring(self) -> None:
        fields, self._pending = self._pending, None
        if fields is None:
            return
        extension = trace_sharing.extension()

        def start() -> None:
            from nox_stages_agent.protocol.job import CoverageSettings
            from nox_stages_agent.runtime.meter import Meter

            self._meter = Meter(self.launch, CoverageSettings(**fields), extension, self.usage, self.note_gap)
            if not self._signals and sys.gettrace():
                self.note_gap("is measured with a trace function, which misses some of a subinterpreter's calls")

        self._log((registry.STARTED, getpid()))
        if self._signals:
            self._signals.hold_sigterm()
        with PostponedHandlers():
            try:
                self._imports.run(start)
            except Exception as error:
                self.cannot_measure = _explain(error)
                self.note_gap(f"could not start coverage: {self.cannot_measure}")
            if self._meter:
                self._meter.notice_rivals()
                if self._meter.restore_earlier_tracer():
                    self.note_gap("was not measured: it has a trace function of its own")

    def pause_tracing(self) -> None:
        if self._meter:
            self.startup.pause(self._meter)

    def scope(self) -> str:
        return self._meter.scope() if self._meter else ""

    def measures(self, filename: str) -> bool:
        return bool(self._meter and could_be_measured(filename) and self._meter.measures(filename))

    def save(self, final: bool = True) -> None:
        if self._pid != getpid():  # C code has forked
            self._become_child()
        with self._lock:
            if self._saving_thread:  # a signal handler of the project's came in the middle of a save
                return
            self._saving_thread = get_ident()
            try:
                done = [(registry.DONE, self._pid)] if final else []
                self._log_usage(final=final)
                if final and self._meter and not self._has_gap and self._meter.has_lost_its_tracer():
                    self.note_gap("stopped being measured when its trace function was replaced")
                if self._meter:
                    self._meter.save(final, lambda data: registry.append(self.entry, (registry.DATA, data), *done))
                else:
                    self._log(*done)
            except Exception as error:
                self.note_gap(f"could not save coverage: {error}")
            finally:
                self._saving_thread = None
        while self._postponed:
            self._postponed.pop()()

    def between_saves(self, action: Callable[[], None]) -> None:
        """Run a signal's handler now, or after the save that it interrupted."""
        if self._saving_thread == get_ident():
            self._postponed.append(action)
        else:
            action()

    def _at_exit(self) -> None:
        self._pending = None
        self.save()
        events.handlers.clear()
        if self._meter:
            self._meter.stop()
        if self._signals:
            self._signals.close()

    def _exit(self, original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        try:
            self.save()
        finally:
            original(*args, **kwargs)

    def _change_user(self, original: Callable[..., None], /, *users: Any) -> None:
        """The new user may not be able to read coverage.py, or to write the log."""
        self._start_measuring()
        if sys.platform != "win32" and self._meter and os.geteuid() == 0:
            self.save(final=False)
            try:
                os.chown(self.entry, users[len(users) > 1], -1)
            except (OSError, LookupError, TypeError, OverflowError):
                return original(*users)
        return original(*users)

    def _before_exec(self, program: Any, argv: Any, env: Any) -> None:
        if isinstance(program, int) or children.is_file(program):  # `os.execvp` tries each folder of PATH
            try:
                self._note_child(program, argv, env, False)
            finally:
                self.save()

    def _before_spawn(self, program: Any, argv: Any, env: Any) -> None:
        if _popen_arguments() is None:
            self._note_child(program, argv, env, False)

    def _before_popen(self, program: Any, argv: Any, cwd: Any, env: Any) -> None:
        try:
            if self._carrier:
                self._carrier.before_popen()
        except Unsupported as error:
            self.note_gap(f"may have children that are not measured: {error}")
        given = _popen_arguments() or {}
        if sys.platform == "win32":  # the event has the arguments as one string, and often no program
            argv = children.split_on_windows(given["args"])
            program = program or argv[0]
        self._note_child(program, argv, env, given.get("user") is not None or given.get("preexec_fn") is not None)

    def _note_child(self, program: Any, argv: Any, env: Any, may_change_user: bool) -> None:
        if self.usage:
            self.usage.note_child(program, argv, env)
        if (self._pending or self._meter) and (text := children.note(program, argv, env, may_change_user)):
            self._log((registry.CHILD, text))

    def _before_fork(self) -> None:
        """Tells `os.fork` from a fork that only runs a `preexec_fn`, which calls the same handlers."""
        self._forking[get_ident()] = stdlib.signal.pthread_sigmask(stdlib.signal.SIG_BLOCK, ())

    def _block(self) -> None:
        """Python forgets a signal that reaches a child before it is set up."""
        if get_ident() in self._forking:
            stdlib.signal.pthread_sigmask(stdlib.signal.SIG_BLOCK, {SIGTERM})

    def _unblock(self) -> None:
        blocked = self._forking.pop(get_ident(), None)
        if blocked is not None and SIGTERM not in blocked:
            stdlib.signal.pthread_sigmask(stdlib.signal.SIG_UNBLOCK, {SIGTERM})

    def _in_child(self) -> None:
        try:
            if get_ident() in self._forking:
                self._become_child()
            for callback in self.in_forked_child:
                callback()
        finally:
            self._unblock()

    def _become_child(self) -> None:
        self._reset()
        started = (registry.STARTED if self._meter else registry.DONE, self._pid)
        command = registry.describe_command(sys.executable or "python", sys.orig_argv[1:])
        try:
            self.entry = self._enrol(f"a fork of {command}", started)
        except OSError:  # it runs as another user, and can only add to its parent's log
            self._log(started)
        if self.usage:
            self.usage.after_fork()
            self._log_usage(final=False)
        if self._meter:
            self._meter.after_fork()
        if self._signals:
            self._signals.publish_hold()


def _explain(error: Exception) -> str:
    if isinstance(error, Unsupported):
        return str(error)
    return f"{type(error).__name__}: {error}. Check the project's coverage settings"


def _popen_arguments() -> dict[str, Any] | None:
    """The arguments of the `subprocess.Popen` that is starting a child, if one is. The audit events do not tell all."""
    frame: Any = sys._getframe()
    for _ in range(10):
        if frame is None:
            break
        if frame.f_code.co_name == "__init__" and frame.f_globals.get("__name__") == "subprocess":
            return dict(frame.f_locals)
        frame = frame.f_back
    return None


def join(launch: str, modules: set[str]) -> None:
    global current  # noqa: PLW0603
    try:
        stdlib.check()
    except Unsupported as error:
        print(f"{error}.", file=sys.stderr, flush=True)
        os._exit(1)
    try:
        with open(os.path.join(launch, "measure.json"), encoding="utf-8") as file:  # `launch_files.MEASURE_FILE`
            settings = json.load(file)
        if "control" not in settings:
            current = Process(launch, settings, modules)
        elif sys.platform == "linux" and _JOB_VARIABLE in os.environ:
            from nox_stages_agent.runtime import warm

            warm.take_over(launch, settings["control"], _join_as_fork)
        else:  # /proc shows a fork with the variables of its warm interpreter
            with open(os.path.join(launch, "launch"), "rb") as pointer:  # `forks.LAUNCH_FILE`
                join(os.fsdecode(pointer.read()), modules)
    except OSError:  # the disk is full, the launch is over, or this is another user's process
        registry.mark_incomplete(launch)
        PrivateImports(hides_all=True).hide_all_but(modules)


def _join_as_fork(launch: str) -> tuple[str, Callable[[str], bool]] | None:
    join(launch, set(sys.modules))
    return (current.scope(), current.measures) if current else None
