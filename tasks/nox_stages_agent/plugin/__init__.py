"""The pytest plugin. It reports to the supervisor, and runs the tests that it is given.

It comes through PYTEST_PLUGINS, and takes itself out of that variable before any test can see it. `reporter.py` follows
the session, `progress.py` each test, and `teardown.py` what belongs to a class, a module or the session.

PYTEST_DONT_REWRITE
"""

import os
from collections.abc import Generator
from hashlib import sha256
from pathlib import Path

import pytest

from nox_stages_agent.compat import pytest_internals
from nox_stages_agent.plugin.reporter import Reporter
from nox_stages_agent.plugin.selection import Selector
from nox_stages_agent.protocol import launch_files
from nox_stages_agent.protocol.interactive import TERMINAL_VARIABLE
from nox_stages_agent.protocol.job import PLUGIN, StageFilter
from nox_stages_agent.runtime import process

_SELECTOR = pytest.StashKey[Selector]()
# A conftest may replace its process by `exec`, and so keep its id, or start another pytest, which is not the stage's.
_OWNER = "NOX_STAGES_PYTEST"


def _remove_from_environment() -> None:
    os.environ.pop(_OWNER, None)
    if others := [name for name in os.environ.pop("PYTEST_PLUGINS", "").split(",") if name and name != PLUGIN]:
        os.environ["PYTEST_PLUGINS"] = ",".join(others)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, parser: pytest.Parser) -> Generator[None, None, None]:
    if process.current is not None:
        process.current.startup.resume_tracing()
    if process.current is not None and os.environ.setdefault(_OWNER, str(os.getpid())) == str(os.getpid()):
        selection = launch_files.read(process.current.launch, launch_files.SELECTION_FILE, StageFilter)
        early_config.stash[_SELECTOR] = selector = Selector(early_config, parser, selection)
        selector.skip_other_stages_conftests()
        # pytest-cov would pause our measurement, whether the project or another plugin switches it on.
        if hasattr(early_config.known_args_namespace, "no_cov"):
            early_config.known_args_namespace.no_cov = True
    yield


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, None, None]:
    """Comes before xdist reads its options, which ranks must change."""
    _remove_from_environment()
    has_terminal = os.environ.pop(TERMINAL_VARIABLE, None)
    if process.current is not None and _SELECTOR in config.stash:
        if hasattr(config.option, "no_cov"):
            config.option.no_cov = True
        pytest_internals.unregister_pytest_cov(config)
        if not config.getoption("help", False):  # pytest then leaves its arguments half read
            config.pluginmanager.register(Reporter(config, config.stash[_SELECTOR], process.current), "nox-stages")
        if has_terminal:
            from nox_stages_agent.plugin.line_editing import LineEditing

            config.pluginmanager.register(LineEditing(), "nox-stages-line-editing")
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "stage_timeout(seconds): this test's own limit, in place of `test-timeout`")


@pytest.fixture
def shared_tmp_path(request: pytest.FixtureRequest) -> Path:
    """An empty folder for this test that is the same on every rank and machine."""
    assert process.current is not None
    test = request.config.pluginmanager.getplugin("nox-stages").planned_id(request.node)
    folder = Path(process.current.launch, "shared", sha256(test.encode(errors="replace")).hexdigest()[:12])
    folder.mkdir(parents=True, exist_ok=True)
    return folder
