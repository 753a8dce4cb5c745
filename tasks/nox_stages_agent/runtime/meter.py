"""Measures one process under the project's own coverage settings.

This copy of coverage.py is ours alone (see `imports.py`), so it can be changed without the project noticing.
"""

import atexit
import os
import sys
from _thread import RLock
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from itertools import compress
from json import dumps
from types import ModuleType
from typing import TYPE_CHECKING, Any

from nox_stages_agent.protocol.job import CoverageSettings
from nox_stages_agent.runtime import reach, rivals

if TYPE_CHECKING:
    from nox_stages_agent.runtime.usage import Usage

# They load sqlite3, multiprocessing and xml, which are slow to import and keep state in C.
_UNUSED = ("sqldata", "multiproc", "html", "xmlreport", "jsonreport", "lcovreport", "annotate", "report")
_TOOL_ID = 4  # of `sys.monitoring`: one that has no assigned use


class _Unused(ModuleType):
    def __getattr__(self, name: str) -> None:
        if name.startswith("__"):
            raise AttributeError(name)


class _Unsaved:
    """Replaces coverage.py's database, and keeps what it is given until the next save."""

    def __init__(self, usage: "Usage | None") -> None:
        self._usage = usage
        self._seen: dict[tuple[str, str], set[Any]] = {}
        self.executed: list[tuple[str, dict[str, list[Any]]]] = []  # a context, and each file's lines or arcs
        self.files: dict[str, str] = {}  # each with the plugin that traces it, if any
        self.has_grown = True  # since the last search for files that never ran
        self._context = ""

    def set_context(self, context: str | None) -> None:
        self._context = context or ""

    def add_lines(self, executed: Mapping[str, Collection[Any]]) -> None:
        if self._usage:
            self._usage.add_executed(executed)
            executed = {
                name: new
                for name in executed.keys() - self._usage.unmeasured
                if (new := self._new(name, executed[name]))
            }
        if executed:
            self.executed.append((self._context, {name: list(found) for name, found in executed.items()}))
            self.has_grown = True

    add_arcs = add_lines

    def _new(self, name: str, found: Collection[Any]) -> set[Any]:
        """Each test reports its lines, most of which earlier ones have run."""
        seen = self._seen.setdefault((self._context, name), set())
        new = set(found) - seen
        seen |= new
        return new

    def add_file_tracers(self, tracers: Mapping[str, str]) -> None:
        self.files.update(tracers)

    def touch_files(self, names: Collection[str], plugin: str | None = None) -> None:
        self.files.update({name: self.files.get(name) or plugin or "" for name in names})


def _trace_all_project_code(inorout: Any, usage: "Usage") -> None:
    """Tests also depend on code that is not measured, such as their own."""
    why_left_out = inorout.check_include_omit_etc

    def check(filename: str, frame: object) -> object:
        reason = why_left_out(filename, frame)
        if reason and usage.is_project_code(filename):
            usage.unmeasured.add(filename)
            return None
        return reason

    inorout.check_include_omit_etc = check


def _rearming() -> Callable[[], None]:
    """`sys.monitoring` reports each line once. Returns a function that has it report those lines again.

    `restart_events` would do so for all code and all tools.
    """
    monitoring: Any = vars(sys)["monitoring"]
    reported: dict[int, Any] = {}

    def on_line(code: Any, line: int) -> object:
        reported[id(code)] = code
        return original(code, line)

    original: Any = monitoring.register_callback(_TOOL_ID, monitoring.events.LINE, on_line)

    def rearm() -> None:
        while reported:
            code = reported.popitem()[1]
            events = monitoring.get_local_events(_TOOL_ID, code)
            monitoring.set_local_events(_TOOL_ID, code, 0)
            monitoring.set_local_events(_TOOL_ID, code, events)

    return rearm


def import_coverage() -> None:
    sys.modules.update({f"coverage.{name}": _Unused(name) for name in _UNUSED})
    # Only reports need `decimal`, whose C part would stay bound to our hidden copy of `numbers`.
    decimal = sys.modules.setdefault("decimal", _Unused("decimal"))
    try:
        __import__("coverage.sysmon")
    finally:
        if isinstance(decimal, _Unused):
            del sys.modules["decimal"]


def _new_coverage(measure: CoverageSettings, unsaved: _Unsaved, usage: "Usage | None") -> Any:
    import_coverage()
    import coverage
    from coverage import inorout, sysmon

    class Coverage(coverage.Coverage):
        finishing = False

        def _warn(self, *args: Any, **kwargs: Any) -> None:
            """Say nothing: tests read their children's stderr, and turn warnings into errors."""

        def _init_data(self, *args: Any, **kwargs: Any) -> None:
            self._data = unsaved  # type: ignore[assignment]

        def _init_for_start(self) -> None:
            super()._init_for_start()
            atexit.unregister(self._atexit)
            collector: Any = self._collector
            collector.data_lock = RLock()  # a signal's handler may save while its thread has the lock
            collector._activity = lambda: True  # `sys.monitoring` reports a function's start only once
            if usage:
                _trace_all_project_code(self._inorout, usage)

        def _post_save_work(self) -> None:
            """Searching for files that never ran is slow."""
            if self.finishing and unsaved.has_grown:
                super()._post_save_work()
                unsaved.has_grown = False

    # To find `a.b`, coverage.py would import `a` and then forget it. It only needs to know where `a` is installed.
    locate = inorout.file_and_path_for_module
    inorout.file_and_path_for_module = lambda modulename: locate(modulename.partition(".")[0])

    start = sysmon.SysMonitor.start

    def start_as_another_tool(self: Any) -> None:
        self.myid = _TOOL_ID
        start(self)

    sysmon.SysMonitor.start = start_as_another_tool  # type: ignore[method-assign]
    return Coverage(data_file=None, config_file=measure.config_file or True)


@contextmanager
def _as_if_started_in(root: str) -> Iterator[None]:
    """Relative paths and local plugins in the settings mean the same wherever a child starts."""
    back = os.open(".", getattr(os, "O_PATH", os.O_RDONLY)) if os.chdir in os.supports_fd else os.getcwd()
    os.chdir(root)
    sys.path.append(root)
    # A test may set these for a coverage run of its own.
    names = [name for name in ("COVERAGE_RCFILE", "COVERAGE_FORCE_CONFIG") if name in os.environ]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(hidden)
        sys.path.reverse()
        sys.path.remove(root)
        sys.path.reverse()
        os.chdir(back)
        if isinstance(back, int):
            os.close(back)


def _is_within(path: str, folder: str) -> bool:
    return (os.path.realpath(path) + os.sep).startswith(os.path.join(os.path.realpath(folder), ""))


def _matches(pattern: str, path: str) -> bool:
    from coverage.files import GlobMatcher, prep_patterns

    return GlobMatcher(prep_patterns([pattern])).match(path)


class Meter:
    def __init__(
        self, launch: str, measure: CoverageSettings, earlier_extension: ModuleType | None, usage: "Usage | None"
    ) -> None:
        """`earlier_extension` is the project's `coverage.tracer`, if it has imported that already."""
        self._unsaved = _Unsaved(usage)
        self._rearm: Callable[[], None] = lambda: None
        self._earlier_tracer = sys.gettrace()
        self._rival_class: Any = None
        self._paused_tracer: Any = None
        with _as_if_started_in(measure.root):
            self._coverage = _new_coverage(measure, self._unsaved, usage)
            self._extension = sys.modules.get("coverage.tracer")
            rivals.complete_extension(self._extension, earlier_extension)
            self._coverage.set_option("run:relative_files", False)
            self._coverage.get_exclude_list()  # loads the plugins, which may change the settings
            self._choose_source(measure)
            self._choose_mode(measure)
            source = [one for name in ("source", "source_pkgs", "source_dirs") for one in self._get(name) or ()]
            if source and not self._get("plugins"):
                reach.publish(launch, source)
            self._coverage.start()
        self._collector = self._coverage._collector
        if usage:
            self._flusher = copy(self._collector)
            usage.flush = self._flush
            if not self._collector.core.systrace:
                self._rearm = _rearming()

    def _flush(self) -> None:
        """coverage.py would go through every file that has ever run, so its copy is shown only those with news."""
        data = self._collector.data.copy()
        self._flusher.data = dict(compress(data.items(), data.values()))
        self._flusher.flush_data()
        self._rearm()

    def _get(self, name: str) -> Any:
        return self._coverage.get_option(f"run:{name}")

    def _set(self, **options: Any) -> None:
        for name, value in options.items():
            self._coverage.set_option(f"run:{name}", value)

    def _choose_source(self, measure: CoverageSettings) -> None:
        if measure.source:
            self._set(source=measure.source, source_pkgs=[], source_dirs=[])
        elif not any(map(self._get, ("source", "source_pkgs", "source_dirs", "include"))):
            self._set(source=measure.fallback_source)
            if any(os.path.isdir(s) and not os.path.exists(f"{s}/__init__.py") for s in measure.fallback_source):
                self._coverage.set_option("report:include_namespace_packages", measure.fallback_source != ["."])
        source = list(self._get("source") or [])
        folders = [folder for folder in [*source, *self._get("source_dirs")] if os.path.isdir(folder)]
        for ours, installed in measure.installed_copies:
            for folder in folders:
                if _is_within(ours, folder):
                    source.append(installed if os.path.isdir(ours) else os.path.basename(ours)[:-3])
                elif _is_within(folder, ours):
                    source.append(os.path.join(installed, os.path.relpath(folder, ours)))
        self._set(source=source or None)
        for ours, installed in measure.installed_copies:
            self._extend_patterns(ours, installed)

    def _extend_patterns(self, ours: str, installed: str) -> None:
        """`include` and `omit` speak of the checkout, so they must not leave out the installed copy of it."""
        is_package = os.path.isdir(ours)
        sample = os.sep + "a_module.py" if is_package else ""
        include = list(self._get("include"))
        for pattern in self._get("include"):
            if _matches(pattern, ours + sample):
                include.append(os.path.join(installed, "*") if is_package else installed)
            elif os.path.abspath(pattern).startswith(ours + os.sep):
                include.append(installed + os.path.abspath(pattern).removeprefix(ours))
        # Those that match the checkout's own files are applied again when the copies get their names.
        omit = [pattern for pattern in self._get("omit") if not _matches(pattern, installed + sample)]
        self._set(include=include, omit=omit)

    def _choose_mode(self, measure: CoverageSettings) -> None:
        if measure.branch is not None:
            self._set(branch=measure.branch)
        # Following children and saving at every kind of exit is the job of `process.py`.
        concurrency = [name for name in self._get("concurrency") if name != "multiprocessing"]
        self._set(patch=[], sigterm=False, concurrency=concurrency)
        monitoring_fits = sys.version_info >= ((3, 14) if self._get("branch") else (3, 12))
        needs_tracing = self._get("plugins") or self._get("dynamic_context") or set(concurrency) - {"thread"}
        if monitoring_fits and not needs_tracing and not self._get("core"):
            self._set(core="sysmon")

    def scope(self) -> str:
        """The settings on which `measures` depends."""
        return repr(
            [self._get(name) for name in ("source", "source_pkgs", "source_dirs", "include", "omit", "plugins")]
        )

    def measures(self, filename: str) -> bool:
        return bool(self._coverage._inorout.should_trace(filename).trace)

    def pause(self) -> bool:
        """Remove the trace function, if there is one and it is ours alone. Returns whether it did."""
        if not self._collector.core.systrace or self._earlier_tracer or self._rival_class:
            return False
        self._paused_tracer = sys.gettrace()
        sys.settrace(None)
        return True

    def resume(self) -> None:
        tracer, self._paused_tracer = self._paused_tracer, None
        if sys.gettrace() is None:  # else another has come, which would have replaced ours anyway
            sys.settrace(tracer)

    def notice_rivals(self) -> None:
        rivals.complete_extension(sys.modules.get("coverage.tracer"), self._extension)
        found = rivals.rival_class()
        if self._collector.core.systrace and found not in (None, self._rival_class, type(self._collector)):
            self._rival_class = found
            sharing = rivals.TraceSharing(self._collector, found)
            if found._collectors and self._earlier_tracer:
                sharing.join_running(found._collectors[-1], self._earlier_tracer)

    def restore_earlier_tracer(self) -> bool:
        """A debugger's trace function comes before ours. Returns whether there was one."""
        if not self._earlier_tracer or not self._collector.core.systrace or self._rival_class:
            return False
        sys.settrace(self._earlier_tracer)
        return True

    def follow_threads(self) -> None:
        """The project's `threading` may be another copy than coverage.py's, or have had its trace function removed."""
        threading = sys.modules.get("threading")
        if threading and self._collector.core.systrace and self._collector.threading and not threading.gettrace():
            threading.settrace(self._collector._installation_trace)

    def after_fork(self) -> None:
        """Measuring goes on in the child, so that the function that forked is still followed."""
        self._collector.data_lock._at_fork_reinit()
        self._rearm()

    def save(self, finishing: bool, write: Callable[[str], None]) -> None:
        """Hand what is new to `write`, as JSON."""
        unsaved, self._coverage.finishing = self._unsaved, finishing
        self._coverage.get_data()
        executed, files = unsaved.executed[:], dict(unsaved.files)
        write(dumps({"branch": bool(self._get("branch")), "executed": executed, "files": files}))
        del unsaved.executed[: len(executed)]
        unsaved.files.clear()

    def stop(self) -> None:
        """Leaves nothing behind that would keep objects from being finalised; see `events.py`."""
        self._coverage.stop()
        self._collector.tracers.clear()  # the garbage collector cannot see a cycle that runs through the C tracer
        if sys.version_info >= (3, 12) and not self._collector.core.systrace:
            for event in filter(None, vars(sys.monitoring.events).values()):
                sys.monitoring.register_callback(_TOOL_ID, event, None)
