"""A stage that runs a command, in one process or on each rank. It is one test."""

from nox_stages_agent import system
from nox_stages_agent.protocol.nox_messages import TestProcessEnded
from nox_stages_agent.protocol.outcomes import RankResult
from nox_stages_agent.protocol.pytest_messages import FromPytest
from nox_stages_agent.supervisor.inbox import Disconnected, Peer
from nox_stages_agent.supervisor.monitors.base import Monitor
from nox_stages_agent.supervisor.monitors.running_test import RunningTest


class CommandMonitor(Monitor):
    def begin(self) -> None:
        assert self.job.command
        self.reach("tests")
        self.running_tests.append(RunningTest(self.job.command, self.now(), self.job.test_timeout))

    def handle(self, peer: Peer, message: FromPytest | Disconnected) -> None:
        if not isinstance(message, Disconnected):
            self.abort("the command loaded the pytest plugin of nox-stages. Use `tests` in place of `command`")

    def rank_ended(self, rank: int, status: int | None, entry: str | None) -> None:
        self.ended[rank] = self.describe_end(status)
        if entry:
            self.emit(TestProcessEnded(entry, self.name_of(rank), status == 0))
        self.add_time(self.name_of(rank), call=self.now() - self.running_tests[0].started)
        result = RankResult("passed")
        if status != 0:
            has_died = status is None or system.died(status)
            message = f"the command {self.ended[rank]}"
            result = RankResult("crashed" if has_died else "failed", message, text=self.last_output(rank))
            self.start_grace()
        self.running_tests[0].set_result(rank, self.on_rank(rank, result), self.now())

    def check_limits(self) -> None:
        for running in list(self.running_tests):
            if self.grace_ends is None:
                if self.is_late(running):
                    self.time_out(running, self.stop_all())
            elif self.now() > self.grace_ends:
                self.abandon(running, self.stop_all(), "stopped", "was still running, and was stopped")

    def conclude(self) -> None:
        for running in list(self.running_tests):
            self.record(running)
