"""Reads and adapts pytest's options for life under the supervisor."""

import os
import sys

import pytest

from nox_stages_agent.job import SEED_VARIABLE

_HEAD_START = 5  # seconds


def is_debugging(config: pytest.Config) -> bool:
    asked = config.getoption("usepdb", False) or config.getoption("trace", False)
    return bool(asked) or "pydevd" in sys.modules


def capture_files(config: pytest.Config) -> dict[int, int]:
    """The inodes of the files that hold a test's output, by descriptor. pytest has no public way to them."""
    capture = getattr(config.pluginmanager.get_plugin("capturemanager"), "_global_capturing", None)
    try:
        descriptors = [getattr(capture, name).tmpfile.fileno() for name in ("out", "err")]
        return {descriptor: os.fstat(descriptor).st_ino for descriptor in descriptors}
    except (AttributeError, OSError):  # it captures nothing, or only in memory
        return {}


def cache_folder(config: pytest.Config) -> str | None:
    if not config.pluginmanager.has_plugin("cacheprovider"):
        return None
    return str(config.rootpath / os.path.expandvars(os.path.expanduser(config.getini("cache_dir"))))


def _from_pytest_timeout(item: pytest.Item) -> float | None:
    """Suites already carry that plugin's marker. It gets the first go, but cannot interrupt a collective."""
    marker = item.get_closest_marker("timeout")
    seconds = marker and (marker.args[0] if marker.args else marker.kwargs.get("timeout"))
    if not isinstance(seconds, (int, float)) or not seconds > 0:
        return None
    return seconds + (_HEAD_START if item.config.pluginmanager.has_plugin("timeout") else 0)


def own_timeout(item: pytest.Item) -> float | None:
    marker = item.get_closest_marker("stage_timeout")
    if marker is None:
        return _from_pytest_timeout(item)
    seconds = marker.args[0] if marker.args else marker.kwargs.get("seconds")
    if not isinstance(seconds, (int, float)) or not seconds > 0:
        raise pytest.UsageError(f"{item.nodeid}: stage_timeout needs a number of seconds above 0, not {seconds!r}")
    return seconds


def adapt(config: pytest.Config, rank: int | None, maxfail: int | None) -> None:
    option = config.option
    if maxfail is not None:  # earlier launches have used up some of it
        option.maxfail = maxfail
    if getattr(option, "randomly_seed", None) == "default":  # else each rank and launch would draw its own
        option.randomly_seed = int(os.environ.get(SEED_VARIABLE, "0")) % 2**32
    if hasattr(option, "numprocesses"):
        # xdist may run a crashed test again by itself. The supervisor starts fresh workers instead.
        option.maxworkerrestart = "0"
        if rank is not None or (is_debugging(config) and option.numprocesses):
            option.numprocesses, option.dist, option.tx = None, "no", []
    if rank:
        # Ranks would overwrite each other's files, and wipe each other's folders.
        if getattr(option, "basetemp", None):
            option.basetemp = f"{option.basetemp}-rank{rank}"
        if getattr(option, "xmlpath", None):
            stem, ending = os.path.splitext(option.xmlpath)
            option.xmlpath = f"{stem}-rank{rank}{ending}"


def leave_failures_to_the_suite(config: pytest.Config) -> None:
    """It prints each failure once for all ranks, so rank 0's pytest need not."""
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    if terminal is not None:
        terminal.summary_failures = terminal.summary_errors = lambda: None
