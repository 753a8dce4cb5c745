"""Adds up repeated runs: how often each test ran, and how it failed with which seeds."""

import re
from collections import Counter
from collections.abc import Iterator

from nox_stages.commands.flaky import rates
from nox_stages.results.record import Run
from nox_stages.util.text import first_line, plural
from nox_stages_agent.protocol.outcomes import BAD

_OUTSIDE_TESTS = "(outside any test)"
# A numerical test misses its tolerance by another amount each time, but it is the same failure.
_VARYING_PARTS = re.compile(r"0x[0-9a-f]+|-?\d+(\.\d+)?e[-+]?\d+|-?\d+\.\d+|(?<=^failed: rank )\d+")


class Counts:
    def __init__(self) -> None:
        self.tries: Counter[str] = Counter()
        self.failures: dict[str, dict[str, list[int]]] = {}  # by test and message, the seeds
        self._expected: Counter[str] = Counter()  # failures under an xfail mark
        self._examples: dict[tuple[str, str], str] = {}
        self._runs: Counter[str] = Counter()  # by stage
        self._hash_seeds: set[tuple[str, int]] = set()
        self._stage_of_file: dict[str, str] = {}  # for those that could not always be collected

    def add(self, run: Run, seeds_per_hash_seed: int = 1) -> None:
        self._runs[run.stage] += 1
        self._hash_seeds.add((run.stage, run.inputs.seed // seeds_per_hash_seed))
        for test in run.tests:
            self.tries[test.id] += test.outcome not in ("skipped", "not-run")
            self._expected[test.id] += test.outcome == "xfailed"
            if test.outcome in (*BAD, "flaky"):
                self._fail(test.id, f"{test.outcome}: {test.message}", run)
                if test.uncollected:
                    self._stage_of_file[test.id] = run.stage
        if run.problems:
            self._fail(_OUTSIDE_TESTS, run.problems[0].message, run)

    def always_passed(self, test: str) -> bool:
        return self.tries[test] > self._expected[test] and test not in self.failures

    def _fail(self, test: str, message: str, run: Run) -> None:
        line = first_line(message)
        example = self._examples.setdefault((test, _VARYING_PARTS.sub("#", line)), line)
        self.failures.setdefault(test, {}).setdefault(example, []).append(run.inputs.seed)

    def lines(self) -> Iterator[str]:
        for test, tries in self.tries.items():
            # A file is imported in every run, and is in the records only of those in which that failed.
            stage = self._stage_of_file.get(test)
            yield from self._lines_of(test, self._runs[stage] if stage else tries)
        if _OUTSIDE_TESTS in self.failures:
            yield from self._lines_of(_OUTSIDE_TESTS, self._runs.total())
        if len(self._hash_seeds) < self._runs.total():
            yield (
                f"With `preload`, the {self._runs.total()} repeats had {plural(len(self._hash_seeds), 'hash seed')}, "
                "so these rates do not hold for failures that depend on the order of a set. "
                "--stage-no-preload gives each repeat its own."
            )

    def _lines_of(self, test: str, tries: int) -> Iterator[str]:
        groups, expected = self.failures.get(test, {}), self._expected[test]
        failed = sum(map(len, groups.values())) + expected
        yield f"{test}: {rates.describe(failed, tries) if tries else 'never ran, which proves nothing'}"
        for message, seeds in sorted(groups.items(), key=lambda group: -len(group[1])):
            yield f"    {len(seeds)} x {message}"
            yield f"        seeds: {', '.join(map(str, seeds))}"
        if expected:
            yield f"    {expected} x xfailed, as its mark allows"
