"""Follows pytest processes through their session. `independent.py` and `lockstep.py` say how they relate."""

from typing import Any

from nox_stages_agent.job import BAD
from nox_stages_agent.known import error_in
from nox_stages_agent.supervisor.captures import Captures
from nox_stages_agent.supervisor.ledger import Part, errors_of
from nox_stages_agent.supervisor.referee import EXIT_SECONDS, GRACE_SECONDS, Referee, Trial
from nox_stages_agent.wire import Message, Wire

_INTERNAL_ERROR, _USAGE_ERROR, _NO_TESTS = 3, 4, 5


class Runner:
    """One pytest process: the only one, a rank, an xdist worker, or the workers' controller."""

    def __init__(self, hello: Message) -> None:
        self.wire: Wire = hello["wire"]
        self.rank: int = hello["rank"]
        self.worker: str | None = hello["worker"]
        self.pid: int = hello["pid"]
        self.entry: str = hello["entry"]
        self.captures = Captures(self.pid, hello["captures"]) if hello["captures"] else None
        self.collected: list[str] | None = None
        self.timeouts: dict[str, float] = {}
        self.tests: dict[int, str] = {}  # by position in its collection
        self.closing: Message | None = None
        self.exiting = False
        self.connected = True
        self.excused = False  # it crashed or was stopped

    def captured(self) -> str:
        return self.captures.take().strip() if self.captures else ""


class Pytests(Referee):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.runners: dict[Wire, Runner] = {}
        self.due: list[str] | None = None
        self.retrying = False
        self.statuses: dict[int, int | None] = {}
        self.stopped_early = False  # by us, so pytest's exit status says nothing
        self.heard_at = self.now()
        self.failures_seen = False
        self._unsettled: dict[int, float] = {}

    def hear(self, message: Message) -> None:
        runner = self.runners.get(message["wire"])
        if runner or message["kind"] == "pytest":
            self.heard_at = self.now()
            super().hear({**message, "runner": runner})

    def begin(self) -> None:
        self.heard_at = self.now()

    def mains(self) -> list[Runner]:
        return [runner for runner in self.runners.values() if runner.worker is None]

    def main_of(self, rank: int) -> Runner | None:
        return next((runner for runner in self.mains() if runner.rank == rank), None)

    def on_pytest(self, hello: Message) -> None:
        self.runners[hello["wire"]] = Runner(hello)
        if self.due is None and self.ledger.collected is not None:
            self._choose_tests()
        # A launch of retries is small, and cutting it short would leave failures untried.
        maxfail = None if self.ledger.collected is None or not self.ledger.maxfail else self.ledger.failures_left
        hello["wire"].send(
            "welcome",
            lockstep=bool(self.job.ranks),
            maxfail=0 if self.job.ranks or self.retrying else maxfail,
            mpi_size=self.job.ranks if self.job.check_mpi else 0,
        )

    def _choose_tests(self) -> None:
        self.due = self.ledger.untried()
        if not self.due:
            self.due = self.ledger.to_retry()
            self.retrying = True

    def on_configured(self, message: Message) -> None:
        self.ledger.maxfail, self.ledger.pytests_cache = message["maxfail"], message["cache"]
        self.ledger.narrowed = message["narrowed"]
        self.debugging |= message["debugging"]
        if message["runner"].rank == 0:
            self.emit("configured", **{key: message[key] for key in ("narrowed", "paths", "uncaptured")})

    def on_debugger(self, message: Message) -> None:
        self.in_debugger.add(message["runner"].rank)
        self.emit("debugger", rank=message["runner"].rank)

    def on_debugger_left(self, message: Message) -> None:
        """The limits begin anew, so that a forgotten `breakpoint()` cannot switch them off for good."""
        if message["runner"].rank in self.in_debugger:
            self.in_debugger.remove(message["runner"].rank)
            for trial in self.trials.values():
                trial.started = self.now()
            if self.give_up_at is not None:
                self.give_up_at = self.now() + GRACE_SECONDS

    def on_refusal(self, message: Message) -> None:
        self.problem(message["message"])
        self.stop_all()
        self.keep_failures()

    def on_elsewhere(self, message: Message) -> None:
        self.emit("elsewhere", paths=message["paths"])
        self.stop_all()
        self.keep_failures()

    def on_collector(self, message: Message) -> None:
        """A file was skipped whole, or could not be collected."""
        part = self.part(message["runner"].rank, **message["part"])
        known = self.ledger.excusing(message["test"], part) if part["outcome"] == "failed" else None
        message["runner"].wire.send("answer", excused=known is not None)
        self.emit("collector", test=message["test"], launch=self.number, part=part, known=known)
        if part["outcome"] == "failed" and known is None:
            self.failures_seen = True
            if not message["tolerated"]:
                self.collection_failed()

    def collection_failed(self) -> None:
        """pytest will end its session by itself."""

    def on_collected(self, message: Message) -> None:
        runner: Runner = message["runner"]
        runner.collected, runner.timeouts = message["tests"], message["timeouts"]

    def hand_out_tests(self, runner: Runner) -> None:
        assert runner.collected is not None
        if self.ledger.collected is None:
            self.ledger.admit(runner.collected)
        if self.due is None:
            self._choose_tests()
        assert self.due is not None
        positions = self.ledger.positions(runner.collected)
        runner.tests = {positions[test]: test for test in self.due if test in positions}
        runner.wire.send("run", positions=list(runner.tests))

    def new_trial(self, runner: Runner, position: int) -> Trial:
        return Trial(runner.tests[position], self.now(), runner.timeouts.get(str(position), self.job.test_timeout))

    def trial_of(self, runner: Runner) -> Trial | None:
        raise NotImplementedError

    def on_failing(self, message: Message) -> None:
        """Comes at once, since the teardown that follows may hang."""
        rank = message["runner"].rank
        self.failures_seen |= message["part"]["outcome"] == "failed"
        if trial := self.trial_of(message["runner"]):
            trial.parts.setdefault(rank, self.part(rank, **message["part"], at=self.now()))

    def on_others_fixture(self, message: Message) -> None:
        if trial := self.trial_of(message["runner"]):
            trial.others_fixture = message["name"]

    def finish_part(self, trial: Trial, message: Message) -> None:
        rank = message["runner"].rank
        at = trial.parts.get(rank, {}).get("at", self.now())
        trial.parts[rank] = self.part(rank, **message["part"], at=at)
        trial.finished.add(rank)
        self.on_debugger_left(message)

    def on_closing(self, message: Message) -> None:
        runner: Runner = message["runner"]
        runner.closing = message
        self.on_debugger_left(message)
        trial = self.trial_of(runner)
        if trial and runner.rank not in trial.finished:
            reason = message["reason"] or "an internal error of pytest"
            ended = self.part(runner.rank, "failed", f"pytest stopped in this test: {reason}", at=self.now())
            trial.parts.setdefault(runner.rank, ended)
            trial.finished.add(runner.rank)

    def on_exiting(self, message: Message) -> None:
        message["runner"].exiting = True
        if message["runner"].closing:
            message["runner"].closing |= {"status": message["status"], "overruled": message["overruled"]}
        if message["runner"] is self.main_of(0) and not self.job.ranks:
            self.emit("summarised", launch=self.number)

    def on_closed(self, message: Message) -> None:
        message["runner"].connected = False
        self.on_debugger_left(message)
        self._settle_exits()

    def rank_ended(self, rank: int, status: int | None) -> None:
        # Its last messages travel apart from the news of its end, and may still be on their way.
        self.statuses[rank] = status
        self._unsettled[rank] = self.now() + 2
        self._settle_exits()

    def _settle_exits(self) -> None:
        for rank, deadline in list(self._unsettled.items()):
            runner = self.main_of(rank)
            if runner is None or not runner.connected or self.now() > deadline:
                del self._unsettled[rank]
                self.ended[rank] = self.how_it_ended(self.statuses[rank])
                if runner is None or runner.closing is None:
                    self.rank_died(rank, runner)

    def rank_died(self, rank: int, runner: Runner | None) -> None:
        raise NotImplementedError

    def crash_part(self, rank: int, runner: Runner | None, how: str) -> Part:
        trial = self.trial_of(runner) if runner else None
        earlier = trial.parts.get(rank, {}) if trial else {}
        message, output = f"the process {how}", self.last_output(rank)
        captured = runner.captured() if runner else ""
        return self.part(
            rank,
            "crashed",
            message,
            text=f"{earlier.get('text', '')}\n{output}",
            errors=[*(errors_of(earlier) if earlier.get("outcome") in BAD else ()), error_in(message, output)],
            captured=captured and f"--- Captured output ---\n{captured}",
            at=self.now(),
        )

    def check_limits(self) -> None:
        self._settle_exits()
        if self.trials or self.debugging or self.in_debugger or self.is_done():
            return
        mains = self.mains()
        if len(mains) == self.crew.size and all(runner.exiting for runner in mains):
            limit, advice = float(EXIT_SECONDS), "A thread or an exit handler keeps it alive"
            what = f"pytest had not exited {limit:g} s after its session"
        else:
            limit, advice = self.job.collect_timeout, "If it needs longer, raise `collect-timeout`"
            collecting = not mains or any(runner.collected is None for runner in mains)
            doing = "collecting tests" if collecting else "between tests"
            what = f"pytest made no progress for {limit:g} s while {doing}"
        if self.now() > self.heard_at + limit:
            self.problem(f"{what}. {advice}.", self.stack_parts(self.stop_all(), "timeout", "was here"))

    def name_of(self, runner: Runner) -> str:
        if runner.worker:
            return f"xdist worker {runner.worker}"
        return f"rank {runner.rank}" if self.job.ranks else "pytest"

    def conclude(self) -> None:
        for runner in self.runners.values():
            runner.captured()  # lets its files go
            explained = runner.excused or (self.over and runner.closing is None)
            self.emit("runner", entry=runner.entry, name=self.name_of(runner), must_save=not explained)
        if not self.over and not self.stopped_early:
            for runner in self.mains():
                self._judge_exit(runner)

    def _judge_exit(self, runner: Runner) -> None:
        """pytest may fail a session for reasons of its own, and a process may crash after it."""
        if runner.closing is None:
            return
        status, session = self.statuses.get(runner.rank), runner.closing["status"]
        who = f"pytest on rank {runner.rank}" if self.job.ranks else "pytest"
        if not runner.closing["maxfail"]:
            self.goes_on &= not runner.closing["reason"] and session not in (_INTERNAL_ERROR, _USAGE_ERROR)
        output = [self.part(runner.rank, "crashed", "its last output", text=self.last_output(runner.rank))]
        tests_explain_it = self.failures_seen and not runner.closing.get("overruled")
        if status != session:
            self.problem(f"{who} {self.ended[runner.rank]} after its session", output)
        elif runner.closing["reason"] and not self.failures_seen:
            self.problem(f"{who} stopped early: {runner.closing['reason']}")
        elif session in (_INTERNAL_ERROR, _USAGE_ERROR) or (session not in (0, _NO_TESTS) and not tests_explain_it):
            self.problem(f"{who} {self.ended[runner.rank]}; its output says why", output if runner.rank else None)
