"""For `--stage-affected` and `--stage-quick`: says which test or shared fixture the process is working for."""

from collections.abc import Callable, Generator
from itertools import count
from typing import Any

import pytest

from nox_stages_agent.compat import pytest_internals
from nox_stages_agent.protocol.identity import key_of
from nox_stages_agent.runtime.usage import Usage

Wrapper = Generator[None, Any, None]


class Owners:
    """A pytest plugin."""

    def __init__(self, usage: Usage, planned_id: Callable[[pytest.Item], str]) -> None:
        self._usage, self._planned_id = usage, planned_id
        usage.is_pytest = True
        self._numbers = count()
        self._owners: dict[object, str] = {}  # of each shared fixture's latest set-up

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        outer = self._usage.switch(f"test {key_of(self._planned_id(item))}")
        if not isinstance(item, pytest.Function):  # such as a doctest, whose code is its file's text
            self._usage.note("read", str(item.path))
        yield
        self._usage.note("finished", str(item.path))
        self._usage.switch(outer)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Wrapper:
        if fixturedef.scope == "function":
            yield
            return
        self._owners[fixturedef] = owner = f"fixture {next(self._numbers)}"
        outer = self._usage.switch(owner)
        yield
        self._usage.switch(outer)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        for owner in filter(None, map(self._owners.get, pytest_internals.fixtures_used(item))):
            self._usage.note("needs", owner)
