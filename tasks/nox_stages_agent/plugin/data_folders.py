"""Keeps the tracer from slowing pytest's walk through folders of data, where it calls several hooks for each file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from nox_stages_agent.runtime.process import Process

_HOOKS_FOR_EACH_FILE = ("pytest_ignore_collect", "pytest_collect_file", "pytest_collect_directory")


def _runs_no_project_code(collector: pytest.Collector, process: Process) -> bool:
    try:
        if any(name.endswith(".py") for name in os.listdir(collector.path)):  # such as a conftest.py
            return False
    except OSError:  # it is a file
        return False
    for hook in filter(
        None, (getattr(collector.config.pluginmanager.hook, name, None) for name in _HOOKS_FOR_EACH_FILE)
    ):
        for implementation in hook.get_hookimpls():
            filename = getattr(getattr(implementation.function, "__code__", None), "co_filename", "")
            is_installed = "-packages" in filename or "nox_stages_agent" in filename
            if not is_installed or process.measures(filename):
                return False
    return True


@contextmanager
def untraced(collector: pytest.Collector, process: Process) -> Iterator[None]:
    is_folder = not isinstance(collector, (pytest.File, pytest.Class, pytest.Session))
    # A recording run would take our look into the folder for the project's.
    if is_folder and not process.usage and _runs_no_project_code(collector, process):
        process.pause_tracing()
    try:
        yield
    finally:
        process.startup.resume_tracing()
