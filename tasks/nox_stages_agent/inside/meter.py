"""Measures one process under the project's own coverage settings."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import coverage

from nox_stages_agent.job import Measure

_open, _replace = open, os.replace  # bound once, since a save may come while a fixture has them mocked


class _Coverage(coverage.Coverage):
    finishing = False

    def _warn(self, *args: Any, **kwargs: Any) -> None:
        """Say nothing: tests read their children's stderr, and turn warnings into errors."""

    def _post_save_work(self) -> None:
        """Searching for files that never ran is slow, and once is enough."""
        if self.finishing:
            super()._post_save_work()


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
    # Not public, so only the stages that need it depend on it.
    from coverage.files import GlobMatcher, prep_patterns

    return GlobMatcher(prep_patterns([pattern])).match(path)


class Meter:
    def __init__(self, measure: Measure, scratch: str, on_trouble: Callable[[str], None]) -> None:
        with _as_if_started_in(measure.root):
            self._coverage = _Coverage(scratch, data_suffix=True, config_file=measure.config_file or True)
            self._coverage.set_option("run:relative_files", False)
            self._coverage.get_exclude_list()  # loads the plugins, which may change the settings
            self._choose_source(measure)
            self._choose_mode(measure)
            self._coverage.start()
        self._notice_rivals(on_trouble)

    def _get(self, name: str) -> Any:
        return self._coverage.get_option(f"run:{name}")

    def _set(self, **options: Any) -> None:
        for name, value in options.items():
            self._coverage.set_option(f"run:{name}", value)

    def _choose_source(self, measure: Measure) -> None:
        if measure.source:
            self._set(source=measure.source, source_pkgs=[], source_dirs=[])
        elif not any(map(self._get, ("source", "source_pkgs", "source_dirs", "include"))):
            self._set(source=measure.fallback_source)
            if any(os.path.isdir(s) and not os.path.exists(f"{s}/__init__.py") for s in measure.fallback_source):
                self._coverage.set_option("report:include_namespace_packages", measure.fallback_source != ["."])
        source = list(self._get("source") or [])
        folders = [folder for folder in [*source, *self._get("source_dirs")] if os.path.isdir(folder)]
        for ours, installed in measure.twins:
            for folder in folders:
                if _is_within(ours, folder):
                    source.append(installed if os.path.isdir(ours) else os.path.basename(ours)[:-3])
                elif _is_within(folder, ours):
                    source.append(os.path.join(installed, os.path.relpath(folder, ours)))
        self._set(source=source or None)
        for ours, installed in measure.twins:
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

    def _choose_mode(self, measure: Measure) -> None:
        if measure.branch is not None:
            self._set(branch=measure.branch)
        # Following children and saving at every kind of exit is the job of `process.py`.
        concurrency = [name for name in self._get("concurrency") if name != "multiprocessing"]
        self._set(patch=[], sigterm=False, concurrency=concurrency)
        monitoring_fits = sys.version_info >= ((3, 14) if self._get("branch") else (3, 12))
        needs_tracing = self._get("plugins") or self._get("dynamic_context") or set(concurrency) - {"thread"}
        if monitoring_fits and not needs_tracing and not self._get("core"):
            self._set(core="sysmon")

    def _notice_rivals(self, on_trouble: Callable[[str], None]) -> None:
        start = coverage.Coverage.start

        def start_another(rival: coverage.Coverage) -> None:
            on_trouble("started a coverage measurement of its own, which pauses the stage's")
            start(rival)

        coverage.Coverage.start = start_another  # type: ignore[method-assign,assignment]

    def after_fork(self) -> None:
        """Measuring goes on in the child, so that the function that forked is still followed."""
        lock = getattr(self._coverage._collector, "data_lock", None)
        if lock is not None and lock.locked():  # by a thread that the child does not have
            lock.release()

    def save(self, target: str, finishing: bool) -> None:
        """Write all data so far. A kill in the middle leaves the previous save whole."""
        self._coverage.finishing = finishing
        # coverage.py skips a save unless it saw a new function start, which sys.monitoring reports once.
        # Compiled first: evaluating text makes Python forget that it should end by SIGINT after a KeyboardInterrupt.
        eval(compile("0", "<save>", "eval"))
        data = self._coverage.get_data()
        # Makes the file exist, and after a fork makes it the child's own.
        (data.add_arcs if self._get("branch") else data.add_lines)({})
        with _open(data.data_filename(), "rb") as whole, _open(target + ".part", "wb") as copy:
            copy.write(whole.read())
        _replace(target + ".part", target)
