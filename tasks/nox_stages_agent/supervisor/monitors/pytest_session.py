"""Follows pytest processes through their session. `independent.py` and `lockstep.py` say how they relate."""

from abc import abstractmethod
from collections.abc import Iterable

from nox_stages_agent.protocol import identity, nox_messages
from nox_stages_agent.protocol import pytest_messages as messages
from nox_stages_agent.protocol.identity import CollectedTest
from nox_stages_agent.protocol.known_failures import error_in, errors_of
from nox_stages_agent.protocol.outcomes import BAD, RankResult
from nox_stages_agent.protocol.wire import unexpected
from nox_stages_agent.supervisor import units
from nox_stages_agent.supervisor.inbox import Disconnected, Peer
from nox_stages_agent.supervisor.monitors.base import GRACE_SECONDS, LaunchContext, Monitor
from nox_stages_agent.supervisor.monitors.pytest_process import PytestProcess
from nox_stages_agent.supervisor.monitors.running_test import RunningTest
from nox_stages_agent.supervisor.scheduler import UNORDERED

EXIT_SECONDS = 30
_LAST_MESSAGES_SECONDS = 2
BROKE_GPU = "left its GPU unusable"
_INTERNAL_ERROR, _USAGE_ERROR, _NO_TESTS = 3, 4, 5


class PytestMonitor(Monitor):
    def __init__(self, context: LaunchContext) -> None:
        super().__init__(context)
        self.processes: dict[Peer, PytestProcess] = {}
        self.statuses: dict[int, int | None] = {}
        self.heard_at = self.now()
        self.cannot_collect = False
        self._first_collection: list[CollectedTest] | None = None
        self._matches: dict[PytestProcess, dict[str, identity.Match]] = {}  # of that, in each process's own
        self._batch: dict[str, int] = {}  # each test's position in that collection
        self._pending_exits: dict[int, float] = {}

    @abstractmethod
    def running_test_of(self, process: PytestProcess) -> RunningTest | None: ...

    @abstractmethod
    def on_collected(self, process: PytestProcess) -> None: ...

    @abstractmethod
    def on_test_started(self, process: PytestProcess, position: int) -> None: ...

    @abstractmethod
    def on_test_finished(self, process: PytestProcess, running: RunningTest, message: messages.TestFinished) -> None:
        """The process's result has been set."""

    @abstractmethod
    def on_rank_died(self, rank: int, process: PytestProcess | None) -> None:
        """Its main process ended before its session did."""

    def begin(self) -> None:
        self.heard_at = self.now()

    def mains(self) -> list[PytestProcess]:
        return [process for process in self.processes.values() if process.worker is None]

    def main_of(self, rank: int) -> PytestProcess | None:
        return next((process for process in self.mains() if process.rank == rank), None)

    def handle(self, peer: Peer, message: messages.FromPytest | Disconnected) -> None:
        self.heard_at = self.now()
        if isinstance(message, messages.PytestHello):
            self._on_hello(peer, message)
        elif process := self.processes.get(peer):
            self._handle_session(process, message)
        elif not isinstance(message, Disconnected):
            self.abort(f"a process sent {type(message).__name__} without being a pytest of the stage")

    def _handle_session(self, process: PytestProcess, message: messages.SessionMessage | Disconnected) -> None:
        running = self.running_test_of(process)
        match message:
            case messages.TestStarted(position):
                self.on_test_started(process, position)
            case messages.TestFinished():
                if running:  # else it has been stopped
                    setup, teardown = message.setup, message.teardown
                    self.add_time(process.name, setup, message.duration - setup - teardown, teardown)
                    self.set_result(running, process, message.result, is_final=True)
                    self.on_test_finished(process, running, message)
            case messages.TestFailing():
                self.on_test_failing(process, running, message)
            case messages.RestartClock(limit):
                if running:
                    running.clock_started, running.limit = self.now(), limit or running.own_limit
            case messages.InSharedTeardown(scope, result):
                if running and scope is None:
                    running.in_shared_teardown.pop(process.rank, None)
                elif running and scope is not None:
                    running.in_shared_teardown[process.rank] = scope, result and self.on_rank(process.rank, result)
            case messages.SharedError():
                self.on_shared_error(process, running, message)
            case messages.Configured():
                self._on_configured(process, message)
            case messages.NotCollected():
                self._on_not_collected(process, message)
            case messages.Census():
                if self.scheduler.collected is None:
                    self.emit(message)
            case messages.Collected(tests, paths):
                process.collected, process.paths = tests, paths
                self.on_collected(process)
            case messages.LoopEnded():
                self.on_loop_ended(process)
            case messages.SessionFinished():
                self.on_session_finished(process, message)
            case messages.Exiting(status):
                self._on_exiting(process, status)
            case messages.Refused(reason):
                self.refuse(reason)
            case messages.NotInStage():
                self.emit(message)
                self.stop_all()
                self.keep_failures()
            case messages.DebuggerEntered():
                self.in_debugger.add(process.rank)
                self.emit(nox_messages.Debugging(process.rank, self.number))
            case messages.DebuggerLeft():
                self._leave_debugger(process)
            case messages.WorkerDown():
                self.on_worker_down(message)
            case Disconnected():
                self.on_disconnected(process)
            case messages.StillWorking():
                pass
            case _:
                unexpected(message)

    def _on_hello(self, peer: Peer, hello: messages.PytestHello) -> None:
        job, scheduler, batch = self.job, self.scheduler, self.batch
        name = f"xdist worker {hello.worker}" if hello.worker else self.name_of(hello.rank)
        self.processes[peer] = process = PytestProcess(peer, hello, name)
        if len(self.mains()) == self.group.size:
            self.reach("collection")
        maxfail = None if scheduler.collected is None or not scheduler.maxfail else scheduler.failures_left
        # Cutting a launch of retries short would leave some untried.
        if job.ranks or self.lane or job.in_order or batch.purpose != "continue":
            maxfail = 0
        mpi_size = job.ranks if job.check_mpi else 0
        welcome = messages.Welcome(bool(job.ranks), maxfail, batch.serial, self.group.chosen_port, mpi_size)
        if not batch.tests and units.has_units(job):
            welcome = welcome._replace(only_collects=True, declarations=job.per_test and job.per_test.declarations)
        is_packed = job.per_test is not None and (job.per_test.has_sizes or job.per_test.parallel is not None)
        process.send(welcome._replace(lane=self.lane, is_packed=is_packed, in_order=job.in_order))

    def _on_configured(self, process: PytestProcess, options: messages.Configured) -> None:
        self.scheduler.configure(options)
        self.debugging |= options.debugging
        if process.rank == 0:
            self.emit(options)

    def _leave_debugger(self, process: PytestProcess) -> None:
        """The limits begin anew, so that a forgotten `breakpoint()` cannot switch them off for good."""
        if process.rank in self.in_debugger:
            self.in_debugger.remove(process.rank)
            for running in self.running_tests:
                running.clock_started = self.now()
            if self.grace_ends is not None:
                self.grace_ends = self.now() + GRACE_SECONDS

    def refuse(self, reason: str) -> None:
        self.scheduler.problem(reason)
        self.stop_all()
        self.keep_failures()

    def _on_not_collected(self, process: PytestProcess, message: messages.NotCollected) -> None:
        if self.scheduler.may_collect_more(self.number):  # its tests are missed, and get another launch
            process.send(messages.Decision(True))
            return
        result = self.on_rank(process.rank, message.result)
        known = self.scheduler.excusing(message.test, result) if result.outcome == "failed" else None
        process.send(messages.Decision(known is not None))
        self.emit(nox_messages.CollectionProblem(message.test, self.number, result, known))
        if result.outcome == "failed" and known is None:
            self.cannot_collect = True
            if not message.tolerated:
                self.on_collection_failed()

    def on_collection_failed(self) -> None:
        """pytest will end its session by itself."""

    def on_worker_down(self, message: messages.WorkerDown) -> None:
        """Only where xdist may run."""

    def assign_tests(self, process: PytestProcess) -> None:
        """The launch's first collection decides. The other ranks or workers get the same tests from theirs."""
        theirs = process.collected
        assert theirs is not None
        self.reach("tests")
        if self._first_collection is None:
            self._first_collection, self._batch = theirs, self.scheduler.assign(self.number, theirs, process.paths)
        self._matches[process] = identity.match(self._first_collection, theirs)
        if tests := self._hand_over(process, self._batch):
            process.send(tests)

    def _hand_over(self, process: PytestProcess, batch: dict[str, int]) -> messages.RunTests | None:
        """Finds tests of the first collection in the process's own. None if the launch has been refused."""
        first, theirs, matches = self._first_collection, process.collected, self._matches[process]
        assert first is not None and theirs is not None
        handed = messages.RunTests([], [])
        for test_id, position in batch.items():
            test = first[position]
            if (match := matches.get(test.id)) is None:
                continue
            if theirs is not first and identity.may_be_another_member(test, theirs[match.position], match):
                who = "ranks" if self.job.ranks else "xdist workers"
                self.refuse(f"{test_id} may have different parameters on different {who}: {UNORDERED}")
                return None
            process.tests[match.position] = test_id
            if theirs[match.position].expected == "xfailed":
                process.expected_to_fail.add(test_id)
            handed.positions.append(match.position)
            handed.ids.append(test.id)
        return handed

    def go_on_after(self, test: str, processes: Iterable[PytestProcess]) -> int | None:
        """Tell them whether to go on. Returns how many more tests they were given, or None if they are to end."""
        more = self.scheduler.after(self.number, test)
        for process in processes:
            handed = self._hand_over(process, more) if more else None
            if not self.is_stopped:
                process.send(messages.GoOn(more is not None, handed))
        return None if more is None else len(more)

    def start_test(self, process: PytestProcess, position: int) -> None:
        assert process.collected is not None
        limit = process.collected[position].timeout or self.job.test_timeout
        self.running_tests.append(RunningTest(process.tests[position], self.now(), limit, process.worker))

    def set_result(self, running: RunningTest, process: PytestProcess, result: RankResult, *, is_final: bool) -> None:
        running.set_result(process.rank, self.on_rank(process.rank, result), self.now())
        if is_final:
            running.finished.add(process.rank)
            self._leave_debugger(process)

    def on_test_failing(
        self, process: PytestProcess, running: RunningTest | None, message: messages.TestFailing
    ) -> None:
        if running and process.rank not in running.results:
            self.set_result(running, process, message.result, is_final=False)

    def on_shared_error(self, process: PytestProcess, running: RunningTest | None, error: messages.SharedError) -> None:
        error = error._replace(result=self.on_rank(process.rank, error.result))
        if running and process.rank not in running.finished:
            running.shared_errors.append(error)
        else:
            self.report_shared_errors([error])

    def on_loop_ended(self, process: PytestProcess) -> None:
        if process.worker is None:
            self.reach("exit")
        process.counts_failures = self.scheduler.is_red or self.cannot_collect
        process.send(messages.Decision(not process.counts_failures))

    def on_session_finished(self, process: PytestProcess, session: messages.SessionFinished) -> None:
        process.session = session
        self._leave_debugger(process)
        if (running := self.running_test_of(process)) and process.rank not in running.finished:
            reason = session.stop_reason or "an internal error of pytest"
            result = running.results.get(process.rank) or RankResult("failed", f"pytest stopped in this test: {reason}")
            self.set_result(running, process, result, is_final=True)

    def _on_exiting(self, process: PytestProcess, status: int) -> None:
        process.is_exiting = True
        process.session = process.session and process.session._replace(status=status)
        if process.worker is None and not self.job.ranks:
            self.emit(nox_messages.FailuresPrinted())

    def on_disconnected(self, process: PytestProcess) -> None:
        process.is_connected = False
        self._leave_debugger(process)
        self.accept_exits()

    def rank_ended(self, rank: int, status: int | None, entry: str | None) -> None:
        # Its last messages travel apart from its exit status, and may still be on their way.
        self.statuses[rank] = status
        self._pending_exits[rank] = self.now() + _LAST_MESSAGES_SECONDS
        self.accept_exits()

    def accept_exits(self) -> None:
        for rank, deadline in list(self._pending_exits.items()):
            process = self.main_of(rank)
            if process is None or not process.is_connected or self.now() > deadline:
                del self._pending_exits[rank]
                self.ended[rank] = self.describe_end(self.statuses[rank])
                if process is None or process.session is None:
                    self.on_rank_died(rank, process)

    def crash_result(self, rank: int, process: PytestProcess | None, how: str) -> RankResult:
        running = self.running_test_of(process) if process else None
        earlier = (running.results.get(rank) if running else None) or RankResult("passed")
        message, output = f"the process {how}", self.last_output(rank)
        captured = process.take_captured() if process else ""
        crash = RankResult(
            "crashed",
            message,
            text=f"{earlier.text}\n{output}",
            errors=[*(errors_of(earlier) if earlier.outcome in BAD else ()), error_in(message, output)],
            captured=captured and f"--- Captured output ---\n{captured}",
        )
        return self.on_rank(rank, crash)

    def check_limits(self) -> None:
        self.accept_exits()
        if self.running_tests or self.debugging or self.in_debugger or self.is_done():
            return
        mains = self.mains()
        if len(mains) == self.group.size and all(process.is_exiting for process in mains):
            limit, advice = float(EXIT_SECONDS), "A thread or an exit handler keeps it alive"
            what = f"pytest had not exited {limit:g} s after its session"
        else:
            limit, advice = self.job.collect_timeout, "If it needs longer, raise `collect-timeout`"
            collecting = not mains or any(process.collected is None for process in mains)
            doing = "collecting tests" if collecting else "between tests"
            what = f"pytest made no progress for {limit:g} s while {doing}"
        if self.now() > self.heard_at + limit:
            self.scheduler.problem(f"{what}. {advice}.", self.with_stacks(self.stop_all(), "timeout", "was here"))

    def start_over(self, reason: str) -> None:
        """With no test left to repeat, nothing would reach the session's end, where a hook may still fail it."""
        completed = (
            [] if self.running_tests else [test for process in self.processes.values() for test in process.completed]
        )
        super().start_over(reason)
        if completed and not self.scheduler.confirm_later(completed) and not self.scheduler.is_red:
            self.scheduler.problem(f"{reason} after its last test. Pass --stage-no-preload")

    def conclude(self) -> None:
        for process in self.processes.values():
            process.take_captured()
            is_explained = process.is_lost or (self.is_stopped and process.session is None)
            self.emit(nox_messages.TestProcessEnded(process.entry, process.name, must_save=not is_explained))
            if process.session is None:
                self.scheduler.confirm_later(process.unconfirmed_tests)
        for process in self.mains():
            if process.session:
                self._judge_session(process, process.session)

    def _judge_session(self, process: PytestProcess, session: messages.SessionFinished) -> None:
        """pytest may fail a session for reasons of its own, and a process may crash after it."""
        if process.rank not in self.ended:  # it was stopped, for a reason that has been reported
            return
        status, ended = self.statuses[process.rank], self.ended[process.rank]
        who = f"pytest on rank {process.rank}" if self.job.ranks else "pytest"
        is_broken = session.status in (_INTERNAL_ERROR, _USAGE_ERROR)
        if session.reached_maxfail:
            self.restart_reason = self.restart_reason or "pytest counted an excused failure towards --maxfail"
        elif session.stop_reason or is_broken:
            self.may_relaunch = False
        output = self.on_rank(
            process.rank, RankResult("crashed", "its last output", text=self.last_output(process.rank))
        )
        if session.raised and status == 1:
            return  # a `SharedError` has reported it
        if status != session.status:
            self.on_bad_exit(f"{who} {ended} after its session", output)
        elif session.stop_reason and not process.counts_failures:
            self.scheduler.problem(f"{who} stopped early: {session.stop_reason}")
        elif is_broken or not (session.status in (0, _NO_TESTS) or process.counts_failures):
            why = "a hook or plugin failed the session; see its output" if status == 1 else "its output says why"
            self.scheduler.problem(f"{who} {ended}; {why}", [output] if process.rank or self.lane else [])

    def on_bad_exit(self, message: str, output: RankResult) -> None:
        self.scheduler.problem(message, [output])
