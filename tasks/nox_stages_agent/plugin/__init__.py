"""The pytest plugin, loaded with `-p`. It reports to the supervisor, and runs the tests that it is given.

PYTEST_DONT_REWRITE
"""

from collections.abc import Generator
from hashlib import sha256
from pathlib import Path

import pytest

from nox_stages_agent.inside import process
from nox_stages_agent.job import SELECTION_FILE, read_json, selection_from
from nox_stages_agent.plugin.reporter import Reporter
from nox_stages_agent.plugin.selection import Selector

_SELECTOR = pytest.StashKey[Selector]()


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, parser: pytest.Parser) -> Generator[None, None, None]:
    assert process.current is not None  # or this plugin could not have been imported
    selection = selection_from(read_json(process.current.launch, SELECTION_FILE))
    early_config.stash[_SELECTOR] = selector = Selector(early_config, parser, selection)
    selector.spare_other_stages_conftests()
    # pytest-cov would pause our measurement, whether the project or another plugin switches it on.
    if hasattr(early_config.known_args_namespace, "no_cov"):
        early_config.known_args_namespace.no_cov = True
    yield


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, None, None]:
    """Comes before xdist reads its options, which ranks must change."""
    if hasattr(config.option, "no_cov"):
        config.option.no_cov = True
    if config.pluginmanager.has_plugin("_cov"):
        config.pluginmanager.unregister(name="_cov")
    assert process.current is not None
    if not config.getoption("help", False):  # pytest then leaves its arguments half read
        config.pluginmanager.register(Reporter(config, config.stash[_SELECTOR], process.current), "nox-stages")
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "stage_timeout(seconds): this test's own limit, in place of `test-timeout`")


@pytest.fixture
def shared_tmp_path(request: pytest.FixtureRequest) -> Path:
    """An empty folder for this test that is the same on every rank and machine."""
    assert process.current is not None
    name = sha256(request.node.nodeid.encode(errors="replace")).hexdigest()[:12]
    folder = Path(process.current.launch, "shared", name)
    folder.mkdir(parents=True, exist_ok=True)
    return folder
