"""pytest on every rank: all begin each test together, and it has one outcome."""

from typing import Any

from nox_stages_agent.job import BAD
from nox_stages_agent.supervisor.ledger import Part
from nox_stages_agent.supervisor.pytests import Pytests, Runner
from nox_stages_agent.supervisor.referee import Trial
from nox_stages_agent.wire import Message


class Lockstep(Pytests):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._exits: dict[int, list[Any]] = {}  # the lines at which each rank left the current test
        self._failed_at: dict[int, list[Any]] = {}  # the same, for those that are still in its teardown
        self._fixtures: dict[int, list[str]] = {}  # the wide ones that each rank has yet to tear down
        self._announced: dict[Runner, int | None] = {}  # the test that each rank will run next
        self._deaths: dict[int, Part] = {}
        self._tests_left = -1

    def trial_of(self, runner: Runner) -> Trial | None:
        return self.trials.get(None)

    def collection_failed(self) -> None:
        self.start_grace()

    def on_collected(self, message: Message) -> None:
        super().on_collected(message)
        ranks = sorted(self.mains(), key=lambda runner: runner.rank)
        if len(ranks) < self.crew.size or any(runner.collected is None for runner in ranks):
            return
        if self.give_up_at is not None:  # a rank could not collect, so none may run a test
            self.goes_on = False
            self.stopped_early = True
            if self.ledger.collected is None:
                self.ledger.admit(ranks[0].collected or [])
            for runner in ranks:
                runner.wire.send("run", positions=[])
        elif difference := _difference(ranks):
            self.on_refusal({"message": difference})
        else:
            for runner in ranks:
                self.hand_out_tests(runner)
            self._tests_left = len(ranks[0].tests)

    def on_start(self, message: Message) -> None:
        """Only for a test that was not announced with the end of the one before it."""
        self._begin_test(message["runner"], message["position"])

    def _begin_test(self, runner: Runner, position: int) -> None:
        self.forget_output(runner.rank)
        trial = self.trials.get(None)
        if trial is None:
            self.trials[None] = self.new_trial(runner, position)
            self._exits, self._failed_at = {}, {}
        elif trial.test != runner.tests[position] and not self.over:
            self.on_refusal({"message": "the ranks began different tests. Switch off the plugin that reorders them."})

    def on_failing(self, message: Message) -> None:
        super().on_failing(message)
        self._failed_at[message["runner"].rank] = message["exits"]
        alike = sum(exits == message["exits"] for exits in self._failed_at.values())
        if alike == self.crew.size and not self._deaths:
            self.give_up_at = None  # no rank waits for another, so the teardown has the test's own time
        else:
            self.start_grace()

    def on_finish(self, message: Message) -> None:
        trial = self.trials.get(None)
        if trial is None:
            return
        self.finish_part(trial, message)
        self._exits[message["runner"].rank] = message["exits"]
        self._fixtures[message["runner"].rank] = message["fixtures"]
        self._announced[message["runner"]] = message["following"]
        if len(self._exits) < self.crew.size or self._deaths:
            self._settle_if_all_left(trial)
            return
        in_step = all(exits == message["exits"] for exits in self._exits.values())
        for part in trial.parts.values():
            if part["outcome"] == "flaky" and not in_step:  # its rerun met other ranks' later collectives
                part |= {"outcome": "failed", "message": f"{part['message']} (rerun on some ranks only; use `retries`)"}
        self.record(trial)
        self._tests_left -= 1
        self.give_up_at = None
        # A half-done collective would pair with the next test's.
        proceed = in_step and (self.retrying or self.ledger.failures_left > 0)
        if not proceed:
            self._dismiss(trial)
        for runner, position in self._announced.items():
            runner.wire.send("next", proceed=proceed)
            if proceed and position is not None:
                self._begin_test(runner, position)

    def _dismiss(self, trial: Trial) -> None:
        """After a mere skip the session ends as any other.

        Its end may hang or fail, through no fault of its own, after a failure, or if only some ranks built a fixture.
        """
        self._tests_left = 0
        is_uneven = any(fixtures != self._fixtures[0] for fixtures in self._fixtures.values())
        if is_uneven or any(part["outcome"] not in ("passed", "xpassed", "skipped") for part in trial.parts.values()):
            self.stopped_early = True
            self.start_grace()

    def _settle_if_all_left(self, trial: Trial) -> None:
        """With a rank gone and the rest waiting for it, there is no need to sit out the grace."""
        if all(rank in trial.finished or rank in self._deaths for rank in range(self.crew.size)):
            self.give_up_at = self.now()

    def on_closing(self, message: Message) -> None:
        if not message["in_test"] and (trial := self.trials.get(None)) and not trial.parts:
            del self.trials[None]  # it was announced, and a plugin ended the session first
        super().on_closing(message)
        if self._tests_left and not self.stopped_early:  # it left by itself, and the others may be waiting
            self.goes_on = False
            self.start_grace()

    def rank_died(self, rank: int, runner: Runner | None) -> None:
        if runner:
            runner.excused = True
        if self.stopped_early:
            return
        trial = self.trials.get(None)
        self._deaths[rank] = self.crash_part(rank, runner, self.ended[rank])
        self.start_grace()
        if trial:
            self._settle_if_all_left(trial)

    def check_limits(self) -> None:
        trial = self.trials.get(None)
        if self.give_up_at is None:
            if trial and self.is_late(trial):
                self.time_out(trial, self.stop_all())
            super().check_limits()
        elif self.now() >= self.give_up_at and not self.in_debugger:
            self._give_up(self.stop_all())
        else:
            self._settle_exits()

    def _give_up(self, stacks: dict[int, list[dict[str, Any]]]) -> None:
        trial = self.trials.get(None)
        if trial:
            trial.parts |= self._deaths
            expected = not any(part["outcome"] in BAD for part in trial.parts.values())
            waiting = f"was still in the test after another rank {'left it' if expected else 'failed'}, and was stopped"
            self.abandon(trial, stacks, "stopped", waiting)
        elif self._deaths:
            rank = next(iter(self._deaths))
            when = "before its first test" if self._tests_left < 0 else "outside any test"
            stopped = self.stack_parts(stacks, "stopped", "was stopped")
            self.problem(f"rank {rank} {self.ended[rank]} {when}", [*self._deaths.values(), *stopped])
        elif not self.stopped_early:
            left = [runner for runner in self.mains() if runner.closing]
            parts = [self.part(r.rank, "failed", "ended its session", text=self.last_output(r.rank)) for r in left]
            self.problem("a rank failed outside any test", parts + self.stack_parts(stacks, "stopped", "was stopped"))
        self._deaths = {}

    def conclude(self) -> None:
        if self.trials or self._deaths:
            self._give_up({})
        super().conclude()


def _difference(ranks: list[Runner]) -> str | None:
    first = set(ranks[0].collected or ())
    for runner in ranks[1:]:
        other = set(runner.collected or ())
        if other != first:
            lines = ["the ranks collected different tests. Make collection the same on all, and skip inside the test."]
            for rank, only in ((0, first - other), (runner.rank, other - first)):
                lines += [f"  only on rank {rank}: {test}" for test in sorted(only)[:10]]
                if len(only) > 10:
                    lines.append(f"  and {len(only) - 10} more on rank {rank}")
            return "\n".join(lines)
    return None
