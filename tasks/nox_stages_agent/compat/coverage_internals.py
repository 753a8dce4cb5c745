"""coverage.py's private names.

The copy that measures a process is ours alone (see `runtime/imports.py`), so it can be changed without the project
noticing. It is in `sys.modules` only while the measurement starts.
"""

import sys
from collections.abc import Callable
from copy import copy
from functools import cache
from itertools import compress
from types import ModuleType
from typing import Any

from nox_stages_agent.compat import Unsupported, require, stdlib
from nox_stages_agent.compat.trace_sharing import TraceSharing

# They load sqlite3, multiprocessing and xml, which keep state in C that the project's copies would share with ours.
_UNUSED = ("sqldata", "multiproc", "html", "xmlreport", "jsonreport", "lcovreport", "annotate", "report")
_TOOL_ID = 4  # of `sys.monitoring`: one that has no assigned use, so that the project's coverage.py finds its own free


class _Unused(ModuleType):
    def __getattr__(self, name: str) -> None:
        if name.startswith("__"):
            raise AttributeError(name)


def import_coverage() -> None:
    sys.modules.update({f"coverage.{name}": _Unused(name) for name in _UNUSED})
    # Only reports need `decimal`, whose C part would stay bound to our hidden copy of `numbers`.
    decimal = sys.modules.setdefault("decimal", _Unused("decimal"))
    try:
        __import__("coverage")
    finally:
        if isinstance(decimal, _Unused):
            del sys.modules["decimal"]


def _require(owner: object, *paths: str) -> None:
    require("coverage.py", sys.modules["coverage"].__version__, owner, *paths)


def glob_matches(pattern: str, path: str) -> bool:
    """For a pattern such as those of `omit`."""
    package = sys.modules["coverage"]
    _require(package, "files.GlobMatcher.match", "files.prep_patterns")
    return bool(package.files.GlobMatcher(package.files.prep_patterns([pattern])).match(path))


def plugins_reporter(measured: Any, path: str) -> Any:
    """The `FileReporter` that a plugin has for a file that it traces. None if it leaves that to coverage.py."""
    _require(measured, "_get_file_reporter")
    reporter = measured._get_file_reporter(path)
    return None if type(reporter).__module__.startswith("coverage.") else reporter


def coverage_that_parses_once() -> Any:
    """A `Coverage` class for reports under equal settings. If the method is gone, each parses every file again."""
    import coverage

    parsed: dict[str, Any] = {}

    class Coverage(coverage.Coverage):
        def _get_file_reporter(self, morf: Any) -> Any:
            if morf not in parsed:
                reporter: Any = super()._get_file_reporter(morf)
                reporter.code_regions = cache(reporter.code_regions)
                parsed[morf] = reporter
            return parsed[morf]

    return Coverage


def _new_coverage(config_file: str | None, data: object, on_warning: Callable[[str], None]) -> Any:
    import_coverage()
    import coverage

    _require(coverage.Coverage, "_warn", "_init_data", "_init_for_start", "_post_save_work")
    _require(coverage, "inorout.file_and_path_for_module", "sysmon.SysMonitor.start", "collector.Collector")
    package: Any = coverage

    class Coverage(coverage.Coverage):
        finds_unexecuted_files = False
        may_stop = False

        def _warn(self, msg: str, *args: Any, **kwargs: Any) -> None:
            """Print nothing: tests read their children's stderr, and turn warnings into errors."""
            on_warning(msg)

        def _init_data(self, *args: Any, **kwargs: Any) -> None:
            self._data = data  # type: ignore[assignment]

        def _init_for_start(self) -> None:
            super()._init_for_start()
            _require(self, "_collector.data_lock", "_collector._activity", "_collector.tracers")
            _require(self, "_inorout.should_trace", "_inorout.check_include_omit_etc")
            collector: Any = self._collector
            collector.data_lock = stdlib.new_lock()  # a signal's handler may save while its thread has the lock
            collector._activity = lambda: True  # `sys.monitoring` reports a function's start only once

        def _post_save_work(self) -> None:
            if self.finds_unexecuted_files:
                super()._post_save_work()

        def stop(self) -> None:
            """coverage.py's exit handler calls this, before the project's earlier ones have run."""
            if self.may_stop:
                super().stop()

    # To find `a.b`, coverage.py would import `a` and then forget it. It only needs to know where `a` is installed.
    locate = package.inorout.file_and_path_for_module
    package.inorout.file_and_path_for_module = lambda modulename: locate(modulename.partition(".")[0])

    start = package.sysmon.SysMonitor.start

    def start_as_another_tool(monitor: Any) -> None:
        _require(monitor, "myid")
        monitor.myid = _TOOL_ID
        start(monitor)

    package.sysmon.SysMonitor.start = start_as_another_tool
    created = Coverage(data_file=None, config_file=config_file or True)
    _require(created, "_data")
    return created


class Measurement:
    """A `Coverage` that can be saved at any moment, and hands what it has measured to `data` in place of a database.

    Set the options of `coverage`, and then call `start`.
    """

    def __init__(self, config_file: str | None, data: object, on_warning: Callable[[str], None]) -> None:
        self.coverage = _new_coverage(config_file, data, on_warning)
        self.has_trace_function = False  # or else it uses `sys.monitoring`
        self.thread_trace_function: Any = None  # for `threading.settrace`, if it follows threads in that way
        self._monitoring: Any = None
        self._reported: dict[int, Any] = {}  # the code objects whose lines `sys.monitoring` will not report again

    def start(self) -> None:
        import threading  # coverage.py's copy

        earlier, earlier_for_threads = sys.gettrace(), threading.gettrace()
        self.coverage.start()
        self._collector = collector = self.coverage._collector
        self.has_trace_function = sys.gettrace() is not earlier
        if threading.gettrace() is not earlier_for_threads:
            self.thread_trace_function = threading.gettrace()
        try:
            if self.has_trace_function:
                _require(collector, *TraceSharing.NEEDS)
            else:
                self._monitoring, self._tool_id = vars(sys)["monitoring"], collector.tracers[0].myid
            _require(collector, "data", "flush_data")
        except Unsupported:
            self.stop()
            raise
        self._flusher = copy(collector)

    def measures(self, filename: str) -> bool:
        return bool(self.coverage._inorout.should_trace(filename).trace)

    def also_trace(self, is_wanted: Callable[[str], bool]) -> None:
        """`is_wanted` is asked about each file that the settings leave out."""
        inorout = self.coverage._inorout
        why_left_out = inorout.check_include_omit_etc

        def check(filename: str, frame: object) -> object:
            reason = why_left_out(filename, frame)
            return None if reason and is_wanted(filename) else reason

        inorout.check_include_omit_etc = check

    def report_lines_after_each_flush(self) -> None:
        """`sys.monitoring` reports each line only once, and `restart_events` would affect all code and all tools."""
        if not self._monitoring:
            return
        reported = self._reported

        def on_line(code: Any, line: int) -> object:
            reported[id(code)] = code
            return original(code, line)

        original: Any = self._monitoring.register_callback(self._tool_id, self._monitoring.events.LINE, on_line)

    def _rearm(self) -> None:
        while self._reported:
            code = self._reported.popitem()[1]
            events = self._monitoring.get_local_events(self._tool_id, code)
            self._monitoring.set_local_events(self._tool_id, code, 0)
            self._monitoring.set_local_events(self._tool_id, code, events)

    def flush(self) -> None:
        """Fast enough for every test: a copy of the collector is shown only the files in which something has run."""
        data = self._collector.data.copy()
        self._flusher.data = dict(compress(data.items(), data.values()))
        self._flusher.flush_data()
        self._rearm()

    def save(self, *, with_unexecuted_files: bool) -> None:
        """Searching for files that never ran is slow."""
        self.coverage.finds_unexecuted_files = with_unexecuted_files
        self.coverage.get_data()

    def share_with(self, rival_class: Any, earlier_tracer: Any) -> bool:
        """Share the trace function with the project's own copy of coverage.py, which may be measuring already.

        Returns False if the class is that of our own copy.
        """
        if rival_class is type(self._collector):
            return False
        TraceSharing(self._collector, rival_class).join_running(earlier_tracer)
        return True

    def after_fork(self) -> None:
        stdlib.release_after_fork(self._collector.data_lock)
        self._rearm()

    def stop(self) -> None:
        """Leaves nothing behind that would keep objects from being finalised; see `runtime/events.py`."""
        self.coverage.may_stop = True
        self.coverage.stop()
        self._collector.tracers.clear()  # the garbage collector cannot see a cycle that runs through the C tracer
        if self._monitoring:
            for event in filter(None, vars(self._monitoring.events).values()):
                self._monitoring.register_callback(self._tool_id, event, None)
