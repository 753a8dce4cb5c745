import hashlib
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from projects import Project

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and every Nox that the tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def make(tmp_path_factory):
    """Makes the project `calc`. Tests with equal `deps` take turns in one folder, and so share its environment."""
    made = []

    def make(files, settings="", deps=()):
        name = "calc-" + hashlib.sha256(repr(deps).encode()).hexdigest()[:6]
        project = Project(tmp_path_factory.getbasetemp() / name)
        project.clear()
        made.append(project)
        return project.make(files, settings, deps)

    yield make
    for project in made:
        project.end_survivors()


@pytest.fixture
def fresh(tmp_path):
    """An empty project folder with no environment, for tests of installing."""
    project = Project(tmp_path / "project")
    yield project
    project.end_survivors()


@pytest.fixture
def here(fresh, monkeypatch):
    """An empty project that is the current folder, away from GitHub."""
    monkeypatch.chdir(fresh.root)
    for name in [name for name in os.environ if name.startswith(("GITHUB_", "NOX_STAGES_NEEDS"))]:
        monkeypatch.delenv(name)
    return fresh


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("STAGES_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"no test may skip here: {report.longrepr[2]}"
    return report
