"""Measures one process under the project's own coverage settings."""

import os
import sys
from _thread import get_ident
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from json import dumps
from types import ModuleType
from typing import TYPE_CHECKING, Any

from nox_stages_agent.compat import trace_sharing
from nox_stages_agent.compat.coverage_internals import Measurement, glob_matches
from nox_stages_agent.protocol.job import CoverageSettings
from nox_stages_agent.runtime import reach

if TYPE_CHECKING:
    from nox_stages_agent.runtime.usage import Usage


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


def _trace_all_project_code(measurement: Measurement, usage: "Usage") -> None:
    """Tests also depend on code that is not measured, such as their own."""

    def is_wanted(filename: str) -> bool:
        if is_project_code := usage.is_project_code(filename):
            usage.unmeasured.add(filename)
        return is_project_code

    measurement.also_trace(is_wanted)
    measurement.report_lines_after_each_flush()
    usage.flush = measurement.flush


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


class Meter:
    def __init__(
        self,
        launch: str,
        measure: CoverageSettings,
        earlier_extension: ModuleType | None,
        usage: "Usage | None",
        note_gap: Callable[[str], None],
    ) -> None:
        """`earlier_extension` is the project's `coverage.tracer`, if it has imported that already."""
        self._unsaved = _Unsaved(usage)
        self._note_gap = note_gap
        self._earlier_tracer = sys.gettrace()
        self._rival_class: Any = None
        self._paused_tracer: Any = None
        with _as_if_started_in(measure.root):
            self._measurement = Measurement(measure.config_file, self._unsaved, self._on_warning)
            self._coverage = self._measurement.coverage
            self._extension = trace_sharing.extension()
            trace_sharing.complete_extension(self._extension, earlier_extension)
            self._coverage.set_option("run:relative_files", False)
            self._coverage.get_exclude_list()  # loads the plugins, which may change the settings
            self._choose_source(measure)
            self._choose_mode(measure)
            source = [entry for name in ("source", "source_pkgs", "source_dirs") for entry in self._get(name) or ()]
            if source and not self._get("plugins"):
                reach.publish(launch, source)
            self._measurement.start()
            # Holding the tracer itself would keep the project's objects from being finalised.
            self._tracer_id, self._thread = id(sys.gettrace()), get_ident()
            if usage:
                _trace_all_project_code(self._measurement, usage)

    def _on_warning(self, message: str) -> None:
        """The others are about settings, or about a whole run."""
        if message.startswith(("Disabling plug-in", "Plugin file tracers")):
            self._note_gap(f"was measured without a plugin: {message.splitlines()[0].rstrip(':')}")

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
            if glob_matches(pattern, ours + sample):
                include.append(os.path.join(installed, "*") if is_package else installed)
            elif os.path.abspath(pattern).startswith(ours + os.sep):
                include.append(installed + os.path.abspath(pattern).removeprefix(ours))
        # Those that match the checkout's own files are applied again when the copies get their names.
        omit = [pattern for pattern in self._get("omit") if not glob_matches(pattern, installed + sample)]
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
        return self._measurement.measures(filename)

    def pause(self) -> bool:
        """Remove the trace function, if there is one and it is ours alone. Returns whether it did."""
        if not self._measurement.has_trace_function or self._earlier_tracer or self._rival_class:
            return False
        self._paused_tracer = sys.gettrace()
        sys.settrace(None)
        return True

    def resume(self) -> None:
        tracer, self._paused_tracer = self._paused_tracer, None
        if sys.gettrace() is None:  # else another has come, which would have replaced ours anyway
            sys.settrace(tracer)

    def notice_rivals(self) -> None:
        trace_sharing.complete_extension(trace_sharing.extension(), self._extension)
        found = trace_sharing.rival_class()
        is_new = self._measurement.has_trace_function and found not in (None, self._rival_class)
        if is_new and self._measurement.share_with(found, self._earlier_tracer):
            self._rival_class = found

    def restore_earlier_tracer(self) -> bool:
        """A debugger's trace function comes before ours. Returns whether there was one."""
        if not self._earlier_tracer or not self._measurement.has_trace_function or self._rival_class:
            return False
        sys.settrace(self._earlier_tracer)
        return True

    def has_lost_its_tracer(self) -> bool:
        """Whether the project has removed or replaced the trace function. Only the first thread can tell."""
        if not self._measurement.has_trace_function or self._paused_tracer or get_ident() != self._thread:
            return False
        tracer = sys.gettrace()
        return id(tracer) != self._tracer_id and getattr(tracer, "__module__", None) != trace_sharing.__name__

    def follow_threads(self) -> None:
        """The project's `threading` may be another copy than coverage.py's, or have had its trace function removed."""
        threading = sys.modules.get("threading")
        if threading and self._measurement.thread_trace_function and not threading.gettrace():
            threading.settrace(self._measurement.thread_trace_function)

    def after_fork(self) -> None:
        """Measuring goes on in the child, so that the function that forked is still followed."""
        self._measurement.after_fork()

    def save(self, finishing: bool, write: Callable[[str], None]) -> None:
        """Hand what is new to `write`, as JSON."""
        unsaved = self._unsaved
        self._measurement.save(with_unexecuted_files=False)
        if finishing and unsaved.has_grown:
            self._measurement.save(with_unexecuted_files=True)
            unsaved.has_grown = False
        executed, files = unsaved.executed[:], dict(unsaved.files)
        write(dumps({"branch": bool(self._get("branch")), "executed": executed, "files": files}))
        del unsaved.executed[: len(executed)]
        for name, plugin in files.items():  # another thread, or a signal's handler, may have added some since
            if unsaved.files.get(name) == plugin:
                unsaved.files.pop(name, None)

    def stop(self) -> None:
        self._measurement.stop()
