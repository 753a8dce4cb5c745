"""pytest on every rank: all begin each test together, and it has one outcome."""

import re
from collections.abc import Sequence

from nox_stages_agent.protocol import identity
from nox_stages_agent.protocol import pytest_messages as messages
from nox_stages_agent.protocol.nox_messages import Debugging
from nox_stages_agent.protocol.outcomes import RankResult
from nox_stages_agent.protocol.pytest_messages import SharedError
from nox_stages_agent.protocol.rank_messages import Probed
from nox_stages_agent.supervisor.inbox import Disconnected, Peer
from nox_stages_agent.supervisor.monitors.base import LaunchContext
from nox_stages_agent.supervisor.monitors.deadlock import DeadlockCheck
from nox_stages_agent.supervisor.monitors.pytest_process import PytestProcess
from nox_stages_agent.supervisor.monitors.pytest_session import BROKE_GPU, PytestMonitor
from nox_stages_agent.supervisor.monitors.running_test import RunningTest
from nox_stages_agent.supervisor.process_group import StacksByRank

_FROM_A_COLLECTIVE = re.compile(r"torch[/\\.]distributed|mpi4py|gloo|nccl", re.I)


class LockstepMonitor(PytestMonitor):
    """Goes through these states.

    - Collecting, until every rank has sent its tests. Each then gets the same ones.
    - In a test. A rank that has finished waits for the others. A failure or death on some ranks starts the grace
      period, after which all are stopped. It ends early once the ranks that are left wait in a collective for good.
    - Between tests, the ranks go on if they are *in step*: all left the test at the same lines, or some only skipped.
      Otherwise they are dismissed, since a half-done collective would pair with the next test's.
    - Ending. If the ranks are *out of step* after a failure, a hang, a crash or an error from a collective in their
      teardown may be that failure's doing. It is set aside, if fresh ranks can run that teardown again.
    """

    def __init__(self, context: LaunchContext) -> None:
        super().__init__(context)
        self._failing: dict[int, Sequence[str]] = {}  # the lines at which each rank failed in the current test
        self._finishes: dict[PytestProcess, messages.TestFinished] = {}
        self._waiting_since: dict[PytestProcess, float] = {}
        self._deaths: dict[int, RankResult] = {}
        self._deadlock = DeadlockCheck(self.group.probe, self.now)
        self._tests_left = -1
        self._last_test = ""
        self._is_dismissed = False  # and its session has only the grace period to end
        self._is_out_of_step = False
        self._doubtful_errors: list[SharedError] = []
        self._doubtful_exits: list[tuple[str, RankResult]] = []

    @property
    def _running(self) -> RunningTest | None:
        return self.running_tests[0] if self.running_tests else None

    def running_test_of(self, process: PytestProcess) -> RunningTest | None:
        return self._running

    def handle(self, peer: Peer, message: messages.FromPytest | Disconnected) -> None:
        """The last rank to enter the debugger has the keyboard. When one leaves it, another may be waiting there."""
        debugged = len(self.in_debugger)
        super().handle(peer, message)
        if 0 < len(self.in_debugger) < debugged:
            self.emit(Debugging(min(self.in_debugger), self.number))

    def on_collection_failed(self) -> None:
        self.start_grace()

    def _wait_for_others(self, process: PytestProcess) -> None:
        self._waiting_since[process] = self.now()
        if len(self._waiting_since) == self.group.size:
            self._end_waits()

    def _end_waits(self) -> None:
        now = self.now()
        while self._waiting_since:
            process, since = self._waiting_since.popitem()
            self.add_time(process.name, waited=now - since)

    def on_collected(self, process: PytestProcess) -> None:
        self._wait_for_others(process)
        ranks = sorted(self.mains(), key=lambda main: main.rank)
        if len(ranks) < self.group.size or any(main.collected is None for main in ranks):
            return
        if self.grace_ends is not None:  # a rank could not collect, so none may run a test
            self.may_relaunch, self._is_dismissed = False, True
            if self.scheduler.collected is None:
                self.scheduler.admit(ranks[0].collected or [])
            for main in ranks:
                main.send(messages.RunTests([], []))
        elif difference := _difference(ranks):
            self.refuse(difference)
        else:
            for main in ranks:
                if not self.is_stopped:
                    self.assign_tests(main)
            self._tests_left = len(ranks[0].tests)

    def on_test_started(self, process: PytestProcess, position: int) -> None:
        self.forget_output(process.rank)
        if self._running is None:
            self.start_test(process, position)
            self._failing, self._finishes = {}, {}
        elif self._running.test != process.tests[position] and not self.is_stopped:
            self.refuse("the ranks began different tests. Switch off the plugin that reorders them.")

    def on_test_failing(
        self, process: PytestProcess, running: RunningTest | None, message: messages.TestFailing
    ) -> None:
        super().on_test_failing(process, running, message)
        self._failing[process.rank] = message.exits
        if sum(exits == message.exits for exits in self._failing.values()) == self.group.size and not self._deaths:
            self.grace_ends = None  # no rank waits for another, so the teardown has the test's own time
        elif message.result.outcome == "failed" or self._expects_failure_everywhere():
            self.start_grace()

    def _expects_failure_everywhere(self) -> bool:
        """Otherwise, stopping the other ranks after an xfail could hide a real failure of theirs."""
        return self._running is not None and all(self._running.test in main.expected_to_fail for main in self.mains())

    def on_test_finished(self, process: PytestProcess, running: RunningTest, message: messages.TestFinished) -> None:
        self._finishes[process] = message
        self._wait_for_others(process)
        if len(self._finishes) < self.group.size or self._deaths:
            self._end_grace_if_none_runs(running)
            return
        finishes = self._finishes
        left_alike = all(finish.exits == message.exits for finish in finishes.values())
        for rank, result in running.results.items():
            if result.outcome == "flaky" and not left_alike:  # its rerun met other ranks' later collectives
                remark = f"{result.message} (rerun on some ranks only; use `retries`)"
                running.results[rank] = result._replace(outcome="failed", message=remark)
        why_restart = None if left_alike else _why_restart(running, list(finishes.values()))
        self._is_out_of_step = not left_alike and running.went_wrong
        if any(finish.broke_gpu for finish in finishes.values()):
            why_restart, self._is_out_of_step = BROKE_GPU, True
        self.record(running)
        self._tests_left -= 1
        self.grace_ends = None
        for main, finish in finishes.items():
            main.completed.append(running.test)
            is_adding_up = self._is_out_of_step and main.unconfirmed
            main.unconfirmed = main.unconfirmed + 1 if is_adding_up else finish.unconfirmed
        if why_restart:
            self.restart_after(running.test, why_restart)
            for process in finishes:
                process.send(messages.GoOn(False))
        added = None if why_restart else self.go_on_after(running.test, finishes)
        self._tests_left = 0 if added is None else self._tests_left + added
        if self._is_out_of_step:
            self._is_dismissed = True
            self.start_grace()
        if why_restart == BROKE_GPU:  # any teardown that uses it would fail
            self.stop_all()
        for process, finish in finishes.items():
            if added is not None and finish.following is not None:
                self.on_test_started(process, finish.following)

    def record(self, running: RunningTest, duration: float | None = None) -> None:
        self._last_test = running.test
        if len(self._finishes) < self.group.size:
            self._is_out_of_step = running.went_wrong
        super().record(running, duration)

    def _end_grace_if_none_runs(self, running: RunningTest) -> None:
        """With a rank gone and the rest waiting for it, there is nothing to wait for."""
        if not self._ranks_in(running):
            self.grace_ends = self.now()

    def on_shared_error(self, process: PytestProcess, running: RunningTest | None, error: SharedError) -> None:
        super().on_shared_error(process, running, error)
        if running:
            self.start_grace()  # the other ranks may be waiting for this one

    def report_shared_errors(self, errors: Sequence[SharedError]) -> None:
        def is_doubtful(error: SharedError) -> bool:
            result = error.result
            return self._is_out_of_step and (result.outcome != "failed" or bool(_FROM_A_COLLECTIVE.search(result.text)))

        self._doubtful_errors += filter(is_doubtful, errors)
        super().report_shared_errors([error for error in errors if not is_doubtful(error)])

    def on_bad_exit(self, message: str, output: RankResult) -> None:
        if self._is_out_of_step:
            self._doubtful_exits.append((message, output))
        else:
            super().on_bad_exit(message, output)

    def on_session_finished(self, process: PytestProcess, session: messages.SessionFinished) -> None:
        if not session.in_test and self._running and not self._running.results:
            self.running_tests.clear()  # it was announced, and a plugin ended the session first
        super().on_session_finished(process, session)
        if self._tests_left and not self._is_dismissed:  # it left by itself, and the others may be waiting
            self.may_relaunch = False
            self.start_grace()

    def on_rank_died(self, rank: int, process: PytestProcess | None) -> None:
        if process:
            process.is_lost = True
        if self._is_dismissed:
            return
        self._deaths[rank] = crash = self.crash_result(rank, process, self.ended[rank])
        self.start_grace()
        if self._running:
            self._running.set_result(rank, crash, self.now())
            self._end_grace_if_none_runs(self._running)

    def check_limits(self) -> None:
        if self.grace_ends is None:
            if self._running and self.is_late(self._running):
                self.time_out(self._running, self.stop_all())
            super().check_limits()
        elif self.now() >= self.grace_ends and not self.in_debugger:
            self._give_up(self.stop_all())
        else:
            self.accept_exits()
            if self._running and not self.in_debugger:
                self._deadlock.probe(self._running.test, self._ranks_in(self._running))

    def on_probed(self, answer: Probed) -> None:
        is_deadlock = self._deadlock.take(answer)
        running = self._running
        if is_deadlock and running and self.grace_ends is not None and running.test == self._deadlock.test:
            self.grace_ends = self.now()

    def _ranks_in(self, running: RunningTest) -> set[int]:
        return set(range(self.group.size)) - running.finished - self._deaths.keys()

    def _give_up(self, stacks: StacksByRank) -> None:
        stopped = self.with_stacks(stacks, "stopped", "was stopped")
        if running := self._running:
            for rank in self._deaths.keys() - running.results.keys():  # it died just before the test began
                running.set_result(rank, self._deaths[rank], self.now())
            cause = "failed" if running.has_failed else "left it"
            self.abandon(
                running, stacks, "stopped", f"was still in the test after another rank {cause}, and was stopped"
            )
            self.restart_after(running.test, "did not end on all ranks")
        elif self._deaths:
            rank = next(iter(self._deaths))
            when = "before its first test" if self._tests_left < 0 else "outside any test"
            self.scheduler.problem(f"rank {rank} {self.ended[rank]} {when}", [*self._deaths.values(), *stopped])
        elif not self._is_dismissed:
            left = [
                RankResult("failed", "ended its session", main.rank, text=self.last_output(main.rank))
                for main in self.mains()
                if main.session
            ]
            self.scheduler.problem("a rank failed outside any test", left + stopped)
        self._deaths = {}

    def conclude(self) -> None:
        self._end_waits()
        if self.running_tests or self._deaths:
            self._give_up({})
        super().conclude()
        if self._doubtful_errors or self._doubtful_exits or (self._is_out_of_step and self.is_stopped):
            self._resolve_doubts()

    def _resolve_doubts(self) -> None:
        """Fresh ranks will show whether they were real. Where nothing can run again, they count."""
        runs_again = self.scheduler.confirm_later(test for main in self.mains() for test in main.unconfirmed_tests)
        if not (runs_again or self.scheduler.will_retry(self._last_test)):
            self._is_out_of_step = False
            self.report_shared_errors([error for error in self._doubtful_errors if error.result.outcome != "timeout"])
            for message, output in self._doubtful_exits:
                self.on_bad_exit(message, output)


def _why_restart(running: RunningTest, finishes: list[messages.TestFinished]) -> str | None:
    """For a test that the ranks left at different lines. One that some ranks never began leaves nothing behind."""
    if running.went_wrong or running.shared_errors:
        return "ended differently on different ranks"
    if any(finish.may_have_sent and finish.exits for finish in finishes):
        return "skipped on some ranks after it had begun, and may have left an MPI message (`skipif` avoids this)"
    if len({finish.collectives for finish in finishes}) > 1:
        return "skipped on some ranks while others began a collective"
    return None


def _difference(ranks: list[PytestProcess]) -> str | None:
    first = ranks[0].collected or []
    for process in ranks[1:]:
        other = process.collected or []
        # Ids may differ where the values are equal, and values where the ids are.
        matches = identity.match(first, other).items()
        same = {test: other[n].id for test, (n, is_certain) in matches if is_certain or test == other[n].id}
        if not len(same) == len(first) == len(other):
            lines = ["the ranks collected different tests. Make collection the same on all, and skip inside the test."]
            ours, theirs = {test.id for test in first} - same.keys(), {test.id for test in other} - {*same.values()}
            for rank, only in ((0, ours), (process.rank, theirs)):
                lines += [f"  only on rank {rank}: {test}" for test in sorted(only)[:10]]
                if len(only) > 10:
                    lines.append(f"  and {len(only) - 10} more on rank {rank}")
            return "\n".join(lines)
    return None
