"""The pytest plugin, loaded with `-p`. It reports to the supervisor, and runs the tests that it is given.

PYTEST_DONT_REWRITE
"""

from collections.abc import Generator
from hashlib import sha256
from pathlib import Path

import pytest

from nox_stages_agent.inside import process
from nox_stages_agent.plugin.reporter import Reporter

_PARSER = pytest.StashKey[pytest.Parser]()


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, None, None]:
    """pytest-cov would pause our measurement, whether the project or another plugin switches it on."""
    early_config.stash[_PARSER] = parser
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
    assert process.current is not None  # or this plugin could not have been imported
    config.pluginmanager.register(Reporter(config, config.stash[_PARSER], process.current), "nox-stages")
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
