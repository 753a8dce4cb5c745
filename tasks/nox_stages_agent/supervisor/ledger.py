"""Keeps account of the tests across launches: which are to run, which have, and which run again."""

from collections.abc import Callable
from typing import Any

from nox_stages_agent.job import BAD, HIDDEN, WORST_FIRST, Job
from nox_stages_agent.known import Matcher, error_in, holders_of, matches_glob

Part = dict[str, Any]  # how a test went on one rank: rank, outcome, message, text, stacks


def errors_of(part: Part) -> list[str]:
    """A test can fail more than once: in subtests, and in its teardown."""
    return part.get("errors") or [error_in(part["message"], part.get("text", ""))]


def _found_again(recorded: list[str], collected: list[str]) -> list[str]:
    """A file or folder that could not be collected stands for its tests. A test that has gone is not run."""
    held_by: dict[str, list[str]] = {".": collected}
    for test in collected:
        for holder in dict.fromkeys(holders_of(test)):
            held_by.setdefault(holder, []).append(test)
    tests = []
    for one in recorded:
        found = held_by.get(one, [])
        if not found and HIDDEN in one:
            found = [test for test in collected if matches_glob(one, test)]
        tests += found or ([one] if "::" in one else [])
    return list(dict.fromkeys(tests))


class Ledger:
    def __init__(self, job: Job, emit: Callable[..., None]) -> None:
        self._job = job
        self._emit = emit
        self._known = Matcher(job.known)
        self.collected: list[str] | None = None
        self.planned: list[str] = []
        self.maxfail = 0
        self.narrowed = False
        self.pytests_cache: str | None = None
        self.recorded = 0
        self._launches: dict[str, set[int]] = {}
        self._failing: dict[str, int] = {}  # unexcused failures, and the launch of each
        self._never_again: set[str] = set()

    def admit(self, collected: list[str]) -> None:
        """Plan the stage from its first collection."""
        job = self._job
        self.collected = tests = collected
        cut = ""
        if job.only is not None:
            tests = _found_again(job.only, collected)
            if job.may_narrow and self.narrowed:
                chosen = set(collected)
                tests = [test for test in tests if test in chosen]
        if job.shard or job.seed is not None:
            from nox_stages_agent.supervisor import schedule

            if job.shard:
                cut = schedule.digest(tests, job.durations)
                tests = schedule.shard(tests, job.shard[0], job.shard[1], job.durations)
            if job.seed is not None:
                tests = schedule.shuffled(tests, job.seed)
        self.planned = tests
        self._emit("planned", tests=tests, collected=collected, cut=cut)
        for test in tests if job.known else ():
            if (number := self._known.skipping(test)) is not None:
                part = {"rank": None, "outcome": "skipped", "message": job.known[number].reason}
                self._enter(test, 0, "skipped", 0.0, [part], number)

    def positions(self, collected: list[str]) -> dict[str, int]:
        """Where the planned tests stand in a later collection."""
        assert self.collected is not None
        if len(collected) == len(self.collected) and set(collected) != set(self.collected):
            # Ids made of addresses or random values change between launches, but keep their places.
            pairs = zip(collected, self.collected, strict=True)
            if all(now.partition("[")[0] == before.partition("[")[0] for now, before in pairs):
                collected = self.collected
        return {test: position for position, test in enumerate(collected)}

    def record(self, test: str, launch: int, duration: float, parts: list[Part], *, may_retry: bool = True) -> None:
        if not may_retry:
            self._never_again.add(test)
        outcomes = [part["outcome"] for part in parts if part["outcome"] in WORST_FIRST]
        outcome = min(outcomes, key=WORST_FIRST.index)
        # Only the first failure counts: what it did to other ranks says nothing of its cause.
        entry = self.excusing(test, parts[0]) if outcome in BAD else None
        self._enter(test, launch, outcome, duration, parts, entry)

    def excusing(self, test: str, part: Part) -> int | None:
        """The position of the known failure that accounts for what went wrong in a test or a file."""
        return self._known.excusing(test, errors_of(part))

    def _enter(
        self, test: str, launch: int, outcome: str, duration: float, parts: list[Part], entry: int | None
    ) -> None:
        self.recorded += 1
        self._launches.setdefault(test, set()).add(launch)
        if outcome in BAD and entry is None:
            self._failing[test] = launch
        elif self._failing.get(test) != launch:  # under `--dist=each`, one launch reports a test many times
            self._failing.pop(test, None)
        self._emit("attempt", test=test, launch=launch, outcome=outcome, duration=duration, parts=parts, known=entry)

    @property
    def failures_left(self) -> int:
        """How many more may fail before `--maxfail` ends the stage."""
        return self.maxfail - len(self._failing) if self.maxfail else len(self.planned) + 1

    @property
    def failing(self) -> list[str]:
        return list(self._failing)

    def untried(self) -> list[str]:
        return [test for test in self.planned if test not in self._launches] if self.failures_left > 0 else []

    def to_retry(self) -> list[str]:
        failing = (test for test in self._failing if test not in self._never_again)
        return [test for test in failing if len(self._launches[test]) <= self._job.retries]
