"""Reads and adapts pytest's options for life under the supervisor."""

import os
import sys

import pytest

from nox_stages_agent.protocol.job import SEED_VARIABLE
from nox_stages_agent.protocol.pytest_messages import Welcome

_REPORTS = {
    "htmlpath": "--html",
    "json_report": "--json-report",
    "report_log": "--report-log",
    "csv_path": "--csv",
    "ctrf": "--ctrf",
    "md": "--md",
    "md_report_output": "--md-report-output",
    "excelpath": "--excelreport",
    "nunit_xmlpath": "--nunit-xml",
    "cucumber_json_path": "--cucumberjson",
    "tap_files": "--tap-files",
    "tap_combined": "--tap-combined",
    "benchmark_json": "--benchmark-json",
    "clean_alluredir": "--clean-alluredir",
}


def is_debugging(config: pytest.Config) -> bool:
    asked = config.getoption("usepdb", False) or config.getoption("trace", False)
    return bool(asked) or "pydevd" in sys.modules


def cache_folder(config: pytest.Config) -> str | None:
    if not config.pluginmanager.has_plugin("cacheprovider"):
        return None
    return str(config.rootpath / os.path.expandvars(os.path.expanduser(config.getini("cache_dir"))))


def junit_file(config: pytest.Config) -> str | None:
    path = getattr(config.option, "xmlpath", None)
    return os.path.abspath(os.path.expanduser(os.path.expandvars(path))) if path else None


def other_reports(config: pytest.Config) -> list[str]:
    """The options in use by which a plugin writes one file for the whole session."""
    return [option for name, option in _REPORTS.items() if getattr(config.option, name, None)]


def adapt(config: pytest.Config, rank: int | None, welcome: Welcome, *, colour: bool) -> None:
    option = config.option
    if colour and getattr(option, "color", None) == "auto":
        option.color = "yes"
    if welcome.maxfail is not None:  # earlier launches have used up some of it
        option.maxfail = welcome.maxfail
    if getattr(option, "randomly_seed", None) == "default":  # else each rank and launch would draw its own
        option.randomly_seed = int(os.environ.get(SEED_VARIABLE, "0")) % 2**32
    if hasattr(option, "numprocesses"):
        # xdist may run a crashed test again by itself. The supervisor starts fresh workers instead.
        option.maxworkerrestart = "0"
        is_one_process = welcome.is_packed or (welcome.in_order and option.dist != "each")
        if rank is not None or is_one_process or (is_debugging(config) and option.numprocesses):
            option.numprocesses, option.dist, option.tx = None, "no", []
        elif welcome.serial and option.numprocesses and option.dist != "each":
            option.numprocesses = 1
    if rank:
        # Ranks would overwrite each other's files, and wipe each other's folders.
        if getattr(option, "basetemp", None):
            option.basetemp = f"{option.basetemp}-rank{rank}"
        if getattr(option, "xmlpath", None):
            option.xmlpath = os.devnull  # rank 0's file gets the outcomes of all


def keep_apart(config: pytest.Config, lane: int, junit: str | None) -> None:
    """Launches that run at once would wipe each other's folders, and write one file."""
    if getattr(config.option, "basetemp", None):
        config.option.basetemp = f"{config.option.basetemp}-lane{lane}"
    if junit:
        config.option.xmlpath = junit


def hide_summary(config: pytest.Config) -> None:
    """Nox prints the failures and counts of all ranks. Rank 0's own may say "passed" where another rank failed."""
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    if terminal is not None:
        terminal.summary_failures = terminal.summary_errors = lambda: None
    hide_counts(config)


def hide_counts(config: pytest.Config) -> None:
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    if terminal is not None and not config.option.collectonly:  # Nox prints no counts then
        terminal.summary_stats = lambda: None
