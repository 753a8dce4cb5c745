"""Follows each test from its start to its outcome, and in lockstep waits for the other ranks after it."""

import os
import sys
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any

import pytest

from nox_stages_agent.compat import torch_internals
from nox_stages_agent.plugin import gpu_context
from nox_stages_agent.plugin.link import SupervisorLink
from nox_stages_agent.plugin.outcomes import TestReports, describe, describe_error
from nox_stages_agent.plugin.teardown import SharedTeardown
from nox_stages_agent.protocol import pytest_messages as messages

Wrapper = Generator[None, Any, None]


class _OpenTest:
    def __init__(self, item: pytest.Item, *, has_protocol: bool) -> None:
        self.item = item
        self.reports = TestReports()
        self.has_protocol = has_protocol  # else a plugin runs it beside others, and only logs its start and end
        self.is_over = False


class EachTest:
    """A pytest plugin. The supervisor hears of one test at a time: of concurrent ones, the one that began first."""

    def __init__(
        self,
        link: SupervisorLink,
        welcome: messages.Welcome,
        after_test: Callable[[pytest.Item], None],
        accept: Callable[[messages.RunTests], list[pytest.Item]],
    ) -> None:
        """`accept` finds the tests that the supervisor adds while the session runs."""
        self._link, self._after_test, self._accept = link, after_test, accept
        self._lockstep, self._asks = welcome.lockstep, welcome.lockstep or bool(welcome.lane)
        self.teardown = SharedTeardown(self._on_shared_teardown, self._on_shared_error)
        self._positions: dict[pytest.Item, int] = {}
        self._by_id: dict[str, pytest.Item] = {}
        self._open: dict[str, _OpenTest] = {}
        self._announced: pytest.Item | None = None
        self._dismissed = False

    @property
    def in_test(self) -> bool:
        return bool(self._open)

    def expect(self, positions: dict[pytest.Item, int]) -> None:
        self._positions |= positions
        self._by_id |= {item.nodeid: item for item in positions}

    def _first(self) -> _OpenTest | None:
        return next(iter(self._open.values()), None)

    def _begin(self, item: pytest.Item, *, has_protocol: bool) -> None:
        self._open[item.nodeid] = _OpenTest(item, has_protocol=has_protocol)
        if len(self._open) == 1 and item is not self._announced:
            self._link.send(messages.TestStarted(self._positions[item]))

    def _end(self, test: _OpenTest, following: pytest.Item | None) -> None:
        test.is_over = True
        while (first := self._first()) and first.is_over:
            del self._open[first.item.nodeid]
            self._after_test(first.item)
            waiting = self._first()
            self._report(first, waiting.item if waiting else following)
            if self._dismissed:
                self._open.clear()
            elif waiting and not self._lockstep:
                self._link.send(messages.TestStarted(self._positions[waiting.item]))

    def _report(self, test: _OpenTest, following: pytest.Item | None) -> None:
        reports, session = test.reports, test.item.session
        setup, call, teardown = reports.durations.values()
        unconfirmed = self.teardown.count_finished_test()
        result = reports.result()
        finish = messages.TestFinished(result, setup + call + teardown, unconfirmed, setup=setup, teardown=teardown)
        if following is not None and result.outcome in ("failed", "xfailed") and gpu_context.is_dead():
            finish = finish._replace(broke_gpu=True)
        elif not self._asks:
            self._link.send(finish, more_soon=following is not None)
            return
        if self._lockstep:
            # One message for each test instead of two: ranks often have every core busy.
            self._announced = following
            finish = finish._replace(
                exits=tuple(reports.exits),
                collectives=torch_internals.collectives(),
                may_have_sent=reports.was_called and "mpi4py.MPI" in sys.modules,
                following=self._positions.get(following) if following else None,
            )
        answer = self._link.ask(finish, messages.GoOn)
        if answer.more:
            session.items.extend(self._accept(answer.more))  # pytest's loop goes on to them
        if not answer.yes:
            # This ends pytest's loop, and leaves its exit status to say the rest.
            self._dismissed = True
            with suppress(ValueError):
                del session.items[session.items.index(test.item) + 1 :]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> Wrapper:
        # Plugins make up items after collection.
        is_ours = item in self._positions and item.nodeid not in self._open and not self._dismissed
        if is_ours:
            self._begin(item, has_protocol=True)
        result = yield
        if self._link.is_forked:  # the test forked, and its child came back here
            os._exit(0)
        if is_ours and not result.excinfo:  # else the session is ending, and will say why
            self._end(self._open[item.nodeid], nextitem)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if nodeid in self._by_id and nodeid not in self._open and not self._dismissed:
            self._begin(self._by_id[nodeid], has_protocol=False)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if (test := self._open.get(nodeid)) and not test.has_protocol:
            self._end(test, None)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Wrapper:
        test = self._open.get(item.nodeid) if self._lockstep or call.when == "teardown" else None
        if test and self._lockstep:
            test.reports.note_exit(call)
        result = yield
        if not test or call.when != "teardown" or result.excinfo:
            return
        report, error = result.get_result(), call.excinfo.value if call.excinfo else None
        if error and self.teardown.has_reported(error):
            test.reports.disregard(report)
        elif report.failed and (scope := self.teardown.scope_to_blame(error)) is not None:
            self._link.send(messages.SharedError(scope, describe(report)))
            test.reports.disregard(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # A plugin may report under another id, such as one for each step of the test.
        test = self._open.get(report.nodeid) or self._first()
        if test is None:
            return
        attempts = test.reports.attempts
        failure = test.reports.add(report)
        if test.reports.attempts > attempts and test is self._first():
            self._link.send(messages.RestartClock(None))
        elif failure and test is self._first():
            self._link.send(messages.TestFailing(failure, tuple(test.reports.exits)))

    def _on_shared_teardown(self, scope: str | None) -> None:
        if test := self._first():
            self._link.send(
                messages.InSharedTeardown(scope, test.reports.result() if test.reports.has_result else None)
            )

    def _on_shared_error(self, scope: str, error: BaseException) -> None:
        self._link.send(messages.SharedError(scope, describe_error(error)))
