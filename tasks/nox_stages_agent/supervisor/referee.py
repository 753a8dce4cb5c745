"""What is common to every kind of launch: turning what processes report into one outcome per test."""

from collections.abc import Callable
from typing import Any

from nox_stages_agent import system
from nox_stages_agent.job import BAD, Job
from nox_stages_agent.supervisor.crew import Solo, Stacks
from nox_stages_agent.supervisor.ledger import Ledger, Part, errors_of
from nox_stages_agent.wire import Message

GRACE_SECONDS = 5  # for the other ranks, once one has failed
EXIT_SECONDS = 30
_OUTPUT_TAIL = 8000


class Trial:
    """One attempt at one test."""

    def __init__(self, test: str, started: float, limit: float) -> None:
        self.test = test
        self.started = started
        self.limit = limit
        self.parts: dict[int, Part] = {}  # in the order of their news
        self.finished: set[int] = set()
        self.others_fixture = ""  # one that its teardown ends, and that only other tests use

    def is_beyond_retrying(self) -> bool:
        """Alone, it would pass without ever building the fixture that may be at fault."""
        went_wrong = (
            part["outcome"] in ("crashed", "timeout") or part.get("in_teardown") for part in self.parts.values()
        )
        return bool(self.others_fixture) and any(went_wrong)


class Referee:
    """Methods named `on_<kind>` take the messages of that kind."""

    def __init__(
        self, job: Job, number: int, ledger: Ledger, crew: Solo, emit: Callable[..., None], now: Callable[[], float]
    ) -> None:
        self.job = job
        self.number = number
        self.ledger = ledger
        self.crew = crew
        self.emit = emit
        self.now = now
        self.trials: dict[object, Trial] = {}
        self.ended: dict[int, str] = {}  # how each rank's process ended
        self.give_up_at: float | None = None
        self.entries: dict[int, str | None] = {}  # of each rank's process that has ended, if it was Python
        self.debugging = False  # asked for on the command line
        self.in_debugger: set[int] = set()
        self.over = False  # everything was stopped
        self.goes_on = True  # whether tests that are left get another launch
        self._tails: dict[int, bytes] = {}
        self._oom_kills = system.oom_kills()

    def begin(self) -> None:
        """The ranks have been started."""

    def check_limits(self) -> None:
        raise NotImplementedError

    def rank_ended(self, rank: int, status: int | None) -> None:
        """`status` is None where the rank's parent went too, and could not tell."""
        raise NotImplementedError

    def is_done(self) -> bool:
        return self.over or len(self.ended) == self.crew.size

    def conclude(self) -> None:
        """Settle what is still open, now that no more news will come."""
        raise NotImplementedError

    def note_output(self, rank: int, data: bytes) -> None:
        self._tails[rank] = (self._tails.get(rank, b"") + data[-_OUTPUT_TAIL:])[-_OUTPUT_TAIL:]

    def forget_output(self, rank: int) -> None:
        self._tails.pop(rank, None)

    def last_output(self, rank: int) -> str:
        return self._tails.get(rank, b"").decode(errors="replace")

    def part(self, rank: int, outcome: str, message: str, **more: Any) -> Part:
        return {"rank": rank if self.job.ranks else None, "outcome": outcome, "message": message, **more}

    def how_it_ended(self, status: int | None) -> str:
        if status is None:
            return "was ended by its launcher, or lost with its machine"
        return system.describe_death(status, self._oom_kills)

    def start_grace(self) -> None:
        if self.give_up_at is None:
            self.give_up_at = self.now() + GRACE_SECONDS

    def is_late(self, trial: Trial) -> bool:
        return not (self.debugging or self.in_debugger) and self.now() > trial.started + trial.limit

    def stop_all(self) -> Stacks:
        stacks = self.crew.stacks()
        self.crew.end()
        self.over = True
        return stacks

    def stack_parts(self, stacks: Stacks, outcome: str, message: str) -> list[Part]:
        return [self.part(rank, outcome, message, stacks=found) for rank, found in sorted(stacks.items()) if found]

    def abandon(self, trial: Trial, stacks: Stacks, outcome: str, message: str) -> None:
        """Record a test whose unfinished ranks were stopped. A "stopped" rank has no say in the outcome."""
        for rank in range(self.crew.size):
            if rank in trial.finished or rank in self.ended:
                continue
            earlier = trial.parts.get(rank)
            if earlier is None:
                trial.parts[rank] = self.part(rank, outcome, message, stacks=stacks.get(rank, []))
            else:  # it failed, and then hung in its teardown
                earlier["stacks"] = stacks.get(rank, [])
                if outcome == "timeout":
                    earlier["errors"] = [*errors_of(earlier), message]
                    earlier |= {"outcome": outcome, "message": f"{message}, after: {earlier['message']}"}
        self.record(trial)

    def time_out(self, trial: Trial, stacks: Stacks) -> None:
        self.abandon(trial, stacks, "timeout", f"still running after the test's limit of {trial.limit:g} s")

    def record(self, trial: Trial, duration: float | None = None) -> None:
        self.trials = {key: other for key, other in self.trials.items() if other is not trial}

        # The first real failure leads. Peers often notice a crash before its parent can report it.
        def order(part: Part) -> tuple[bool, float]:
            head_start = 1.0 if part["outcome"] == "crashed" else 0.0
            return part["outcome"] not in BAD, part.pop("at", self.now()) - head_start

        parts = sorted(trial.parts.values(), key=order)
        may_retry = not (self.job.retries and trial.is_beyond_retrying())
        if not may_retry:
            remark = f"Not retried: its teardown also ended {trial.others_fixture}, a fixture of other tests."
            parts[0]["text"] = f"{parts[0].get('text', '')}\n{remark}"
        duration = self.now() - trial.started if duration is None else duration
        self.ledger.record(trial.test, self.number, duration, parts, may_retry=may_retry)

    def problem(self, message: str, parts: list[Part] | None = None) -> None:
        """Report something that fails the stage, and is no one test's fault."""
        self.emit("problem", message=message, parts=parts or [])

    def cut_off(self, message: str) -> None:
        """End the launch for the stage's sake. Tests in progress have no outcome."""
        running = ", ".join(trial.test for trial in self.trials.values())
        parts = self.stack_parts(self.stop_all(), "stopped", "was stopped")
        self.problem(message + (f" during {running}" if running else ""), parts)
        self.keep_failures()

    def keep_failures(self) -> None:
        """A test that had already failed stays failed, though it never finished."""
        for trial in list(self.trials.values()):
            if any(part["outcome"] in BAD for part in trial.parts.values()):
                self.record(trial)
        self.trials.clear()
        self.goes_on = False

    def hear(self, message: Message) -> None:
        getattr(self, f"on_{message['kind']}", lambda _: None)(message)
