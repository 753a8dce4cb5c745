"""What every monitor does: keeps the running tests, stops the processes, and records outcomes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from nox_stages_agent import system
from nox_stages_agent.protocol.job import Job
from nox_stages_agent.protocol.known_failures import errors_of
from nox_stages_agent.protocol.nox_messages import Reached, Spent, StageEvent
from nox_stages_agent.protocol.outcomes import BAD, RankOutcome, RankProgress, RankResult
from nox_stages_agent.protocol.pytest_messages import FromPytest, SharedError
from nox_stages_agent.protocol.rank_messages import Exited, Probed
from nox_stages_agent.supervisor.inbox import Disconnected, Peer
from nox_stages_agent.supervisor.monitors.running_test import RunningTest
from nox_stages_agent.supervisor.packing import Batch
from nox_stages_agent.supervisor.process_group import ProcessGroup, StacksByRank
from nox_stages_agent.supervisor.scheduler import Scheduler

GRACE_SECONDS = 5  # for the other ranks, once one has failed
_OUTPUT_TAIL = 8000
_CRASH_TAIL = 100_000  # a dying Python's report lists every frame and extension module, after the part that matters
_ENDINGS = {"crashed": "crashed", "timeout": "timed out"}


class LaunchContext(NamedTuple):
    job: Job
    number: int
    scheduler: Scheduler
    group: ProcessGroup
    emit: Callable[[StageEvent], None]
    now: Callable[[], float]
    lane: int = 0  # from 1, if other launches may run beside it


def _progress_in(stacks: StacksByRank) -> list[RankProgress]:
    return [process.progress for processes in stacks.values() for process in processes if process.progress]


class Monitor(ABC):
    def __init__(self, context: LaunchContext) -> None:
        self.job, self.number, self.scheduler, self.group, self.emit, self.now, self.lane = context
        self.running_tests: list[RunningTest] = []
        self.ended: dict[int, str] = {}  # how each rank's process ended
        self.grace_ends: float | None = None
        self.debugging = False  # asked for on the command line
        self.in_debugger: set[int] = set()
        self.is_stopped = False
        self.may_relaunch = True  # whether tests that are left get another launch
        self.restart_reason = ""
        self.spent: dict[str, Spent] = {}
        self._stopped_at: float | None = None
        self._phases: set[str] = set()
        self._tails: dict[int, bytes] = {}
        self._oom_kills = system.oom_kills()

    @abstractmethod
    def begin(self) -> None:
        """The ranks have been started."""

    @abstractmethod
    def handle(self, peer: Peer, message: FromPytest | Disconnected) -> None: ...

    @abstractmethod
    def rank_ended(self, rank: int, status: int | None, entry: str | None) -> None:
        """`status` is None where the rank's parent ended too, and could not tell."""

    @abstractmethod
    def check_limits(self) -> None: ...

    @abstractmethod
    def conclude(self) -> None:
        """Record what is still open, now that no more messages will come."""

    def on_probed(self, answer: Probed) -> None:  # noqa: B027
        """Only where ranks wait for each other."""

    @property
    def batch(self) -> Batch:
        return self.scheduler.batch_of(self.number)

    def is_done(self) -> bool:
        return self.is_stopped or len(self.ended) == self.group.size

    def reach(self, phase: Literal["collection", "tests", "exit"]) -> None:
        if not self._phases & {phase, "exit"}:
            self._phases.add(phase)
            self.emit(Reached(phase))

    def name_of(self, rank: int) -> str:
        return f"rank {rank}" if self.job.ranks else "the command" if self.job.command else "pytest"

    def add_time(self, name: str, setup: float = 0, call: float = 0, teardown: float = 0, waited: float = 0) -> None:
        old = self.spent.get(name) or Spent(name)
        self.spent[name] = Spent(
            name, old.setup + setup, old.call + call, old.teardown + teardown, old.waited + waited, old.peak_memory
        )

    def note_memory(self, ended: Exited) -> None:
        if ended.rank is not None:
            name = self.name_of(ended.rank)
            self.spent[name] = self.spent.get(name, Spent(name))._replace(peak_memory=ended.peak_memory)

    def note_output(self, rank: int, data: bytes) -> None:
        self._tails[rank] = (self._tails.get(rank, b"") + data[-_CRASH_TAIL:])[-_CRASH_TAIL:]

    def forget_output(self, rank: int) -> None:
        self._tails.pop(rank, None)

    def last_output(self, rank: int) -> str:
        tail = self._tails.get(rank, b"")
        report = max(tail.rfind(b"Fatal Python error: "), tail.rfind(b"Windows fatal exception: "))
        end = report if report >= 0 else len(tail)
        return tail[max(0, end - _OUTPUT_TAIL) :].decode(errors="replace")

    def on_rank(self, rank: int, result: RankResult) -> RankResult:
        return result._replace(rank=rank) if self.job.ranks else result

    def describe_end(self, status: int | None) -> str:
        if status is None:
            return "was ended by its launcher, or lost with its machine"
        return system.describe_death(status, self._oom_kills)

    def start_grace(self) -> None:
        if self.grace_ends is None:
            self.grace_ends = self.now() + GRACE_SECONDS

    def is_late(self, running: RunningTest) -> bool:
        return not (self.debugging or self.in_debugger) and self.now() > running.clock_started + running.limit

    def stop_all(self) -> StacksByRank:
        self._stopped_at = self._stopped_at or self.now()  # taking the stacks is no part of a test's time
        self.reach("exit")
        stacks = self.group.stacks()
        self.group.end()
        self.is_stopped = True
        return stacks

    def with_stacks(self, stacks: StacksByRank, outcome: RankOutcome, message: str) -> list[RankResult]:
        results, progress = [], _progress_in(stacks)
        for rank, own in sorted(stacks.items()):
            if own:
                results.append(self.on_rank(rank, RankResult(outcome, message, stacks=own, progress=progress)))
                progress = []
        return results

    def abandon(self, running: RunningTest, stacks: StacksByRank, outcome: RankOutcome, message: str) -> None:
        """Record a test whose unfinished ranks were stopped."""
        progress = _progress_in(stacks)
        for rank in sorted(set(range(self.group.size)) - running.finished - self.ended.keys()):
            result = running.results.get(rank)
            if result is None:
                result = self.on_rank(rank, RankResult(outcome, message))
            elif outcome == "timeout":  # it failed, and then hung in its teardown
                both = f"{message}, after: {result.message}"
                result = result._replace(outcome=outcome, message=both, errors=[*errors_of(result), message])
            running.set_result(rank, result._replace(stacks=stacks.get(rank, []), progress=progress), self.now())
            progress = []
        self.record(running)

    def time_out(self, running: RunningTest, stacks: StacksByRank) -> None:
        if self.group.lost_contact():  # that is the cause, and the launch reports it
            return
        self.abandon(running, stacks, "timeout", f"still running after the test's limit of {running.limit:g} s")

    def record(self, running: RunningTest, duration: float | None = None) -> None:
        self.running_tests.remove(running)
        endings = [_ENDINGS[result.outcome] for result in running.results.values() if result.outcome in _ENDINGS]
        running.separate_shared_teardown()
        for error in filter(self._is_listed, running.shared_errors):
            # An entry for the whole class or file makes it a known failure of this test.
            own = running.results.get(rank := error.result.rank or 0)
            if own is None or own.outcome not in BAD:
                running.set_result(rank, error.result, self.now())
        self.report_shared_errors(running.shared_errors)
        duration = (self._stopped_at or self.now()) - running.started if duration is None else duration
        self.scheduler.record(running.test, (self.number, running.worker), duration, running.first_failure_first())
        if endings:
            self.restart_after(running.test, endings[0])

    def restart_after(self, test: str, what_it_did: str) -> None:
        self.restart_reason = self.restart_reason or f"{test} {what_it_did}"
        self.scheduler.note_restart_after(self.number, test)

    def _is_listed(self, error: SharedError) -> bool:
        return bool(error.scope) and self.scheduler.excusing(error.scope, error.result) is not None

    def report_shared_errors(self, errors: Sequence[SharedError]) -> None:
        by_scope: dict[str, list[RankResult]] = {}
        for error in errors:
            if not self._is_listed(error):
                by_scope.setdefault(error.scope, []).append(error.result)
        is_rerun = self.batch.purpose in ("retry", "devices", "skipped")
        for scope, results in by_scope.items():
            headline = results[0].message.replace(": \n", ": ", 1).partition("\n")[0]  # NumPy's begin with a newline
            when = " after a retry of only some tests" * is_rerun
            self.scheduler.problem(f"the teardown of {scope or 'the session'} failed{when}: {headline}", results)

    def abort(self, message: str) -> None:
        """End the launch, and with it the stage. Tests in progress get no outcome."""
        names = ", ".join(running.test for running in self.running_tests)
        results = [] if self.is_stopped else self.with_stacks(self.stop_all(), "stopped", "was stopped")
        self.scheduler.problem(message + (f" during {names}" if names else ""), results)
        self.keep_failures()

    def start_over(self, reason: str) -> None:
        """End the launch. Tests in progress get their turn in the next."""
        self.group.end()
        self.is_stopped = True
        self.keep_failures()
        self.may_relaunch, self.restart_reason = True, reason

    def keep_failures(self) -> None:
        """A test that had already failed stays failed, though it never finished."""
        for running in list(self.running_tests):
            if running.has_failed:
                self.record(running)
        self.running_tests.clear()
        self.may_relaunch = False
