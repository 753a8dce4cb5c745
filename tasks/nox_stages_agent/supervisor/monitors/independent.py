"""One pytest, or xdist's workers: each runs its tests without waiting for another."""

from nox_stages_agent.protocol import pytest_messages as messages
from nox_stages_agent.protocol.outcomes import RankResult
from nox_stages_agent.supervisor.monitors.base import LaunchContext
from nox_stages_agent.supervisor.monitors.pytest_process import PytestProcess
from nox_stages_agent.supervisor.monitors.pytest_session import BROKE_GPU, PytestMonitor
from nox_stages_agent.supervisor.monitors.running_test import RunningTest

_PYTEST_ERRORS = (1, 3, 4)  # exit codes after which pytest has said what is wrong


class IndependentMonitor(PytestMonitor):
    def __init__(self, context: LaunchContext) -> None:
        super().__init__(context)
        self._lost_workers: dict[str | None, str] = {}  # how each ended, until its last messages have arrived

    def running_test_of(self, process: PytestProcess) -> RunningTest | None:
        return next((running for running in self.running_tests if running.worker == process.worker), None)

    def on_collected(self, process: PytestProcess) -> None:
        self.assign_tests(process)

    def on_test_started(self, process: PytestProcess, position: int) -> None:
        if not process.is_lost:  # else this was already on its way
            self.start_test(process, position)
        if process.worker is None:
            self.forget_output(0)

    def on_test_finished(self, process: PytestProcess, running: RunningTest, message: messages.TestFinished) -> None:
        self.record(running, message.duration)
        process.completed.append(running.test)
        process.unconfirmed = message.unconfirmed
        if message.broke_gpu:
            process.is_lost = True
            self.restart_after(running.test, BROKE_GPU)
            if process.worker is None:
                self.reach("exit")
                self.is_stopped = True
            self.group.end(process.pid if process.worker else None)
        elif self.lane:
            self.go_on_after(running.test, [process])

    def on_loop_ended(self, process: PytestProcess) -> None:
        self._accept_lost_workers(at_once=process.worker is None)
        super().on_loop_ended(process)

    def on_session_finished(self, process: PytestProcess, session: messages.SessionFinished) -> None:
        super().on_session_finished(process, session)
        if running := self.running_test_of(process):
            self.record(running)

    def on_worker_down(self, message: messages.WorkerDown) -> None:
        how = "ended suddenly" if message.status is None else self.describe_end(message.status)
        self._lost_workers[message.worker] = how
        self._accept_lost_workers()

    def on_disconnected(self, process: PytestProcess) -> None:
        super().on_disconnected(process)
        self._accept_lost_workers()

    def _accept_lost_workers(self, *, at_once: bool = False) -> None:
        for process in self.processes.values():
            if process.worker in self._lost_workers and (at_once or not process.is_connected):
                self._lose(process, self._lost_workers.pop(process.worker))

    def _lose(self, process: PytestProcess, how: str) -> None:
        if process.is_lost or process.session:
            return
        process.is_lost = True
        crash = self.crash_result(0, process, how)
        if running := self.running_test_of(process):
            running.set_result(0, crash, self.now())
            self.record(running)
        else:
            self.scheduler.problem(f"{process.name} {how} outside any test", [crash])

    def on_rank_died(self, rank: int, process: PytestProcess | None) -> None:
        # Nox does not show the output of a launch in a lane.
        output = [RankResult("crashed", "its last output", text=self.last_output(rank))] if self.lane else []
        if process is None:
            self.scheduler.problem(f"pytest {self.ended[rank]} before its session began; its output says why", output)
        elif process.collected is None and len(self.processes) == 1 and self.statuses[rank] in _PYTEST_ERRORS:
            process.is_lost = True
            self.scheduler.problem(f"pytest {self.ended[rank]} before collecting tests; its output says why", output)
        else:
            self._lose(process, self.ended[rank])
        self.stop_all()  # what the test started has lost its owner
        self.running_tests.clear()  # those of workers that lost their controller run again

    def check_limits(self) -> None:
        for process in self.processes.values():
            if (running := self.running_test_of(process)) and self.is_late(running):
                process.is_lost = True
                if process.worker is None:
                    stacks = self.stop_all()
                else:
                    stacks = self.group.stacks(process.pid)
                    self.group.end(process.pid)
                self.time_out(running, stacks)
                self.heard_at = self.now()
                return  # that took a while, so the others' messages come first
        super().check_limits()

    def conclude(self) -> None:
        self._accept_lost_workers(at_once=True)
        for process in self.processes.values():
            if self.running_test_of(process):
                self._lose(process, "ended suddenly")
        super().conclude()
