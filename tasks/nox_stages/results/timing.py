"""What a record says about where its time went."""

from collections import Counter
from typing import get_args

from msgspec.structs import replace

from nox_stages.results.record import Phase, PhaseName, Run, TestResult

LONG_RUN = 10  # seconds; only the page tells where a shorter one's time went
_SLOWER_FACTOR, _SLOWER_SECONDS = 1.5, 0.25  # less is noise


def kind_of(phase: Phase) -> str:
    """All that later launches spend outside their tests counts as `relaunch`."""
    return "relaunch" if phase.is_relaunch and phase.name != "tests" else phase.name


def by_phase(run: Run) -> dict[str, float]:
    seconds: dict[str, float] = dict.fromkeys(get_args(PhaseName), 0.0)
    for phase in run.timeline:
        name = kind_of(phase)
        seconds[name] = seconds.get(name, 0) + phase.seconds
    return {name: value for name, value in seconds.items() if value}


def describe(run: Run) -> str:
    """The phases that took at least a fiftieth of the time, longest first."""
    longest = Counter(by_phase(run)).most_common()
    return ", ".join(f"{name} {duration(value)}" for name, value in longest if value >= run.duration / 50)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    if minutes >= 2:
        return f"{minutes} min {rest} s" if rest else f"{minutes} min"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.2f} s"


def marking_slower(run: Run, last: Run | None) -> Run:
    """Give each test that has become slower its earlier duration. Only a pass is compared with a pass."""
    before = {test.id: test.duration for test in last.tests if test.outcome == "passed"} if last else {}

    def marked(test: TestResult) -> TestResult:
        earlier = before.get(test.id, test.duration)
        is_slower = test.duration >= max(earlier * _SLOWER_FACTOR, earlier + _SLOWER_SECONDS)
        return replace(test, slower_than=earlier) if is_slower and test.outcome == "passed" else test

    return replace(run, tests=tuple(map(marked, run.tests))) if before else run


def slower_tests(runs: list[Run]) -> list[tuple[Run, TestResult]]:
    """Those that lost the most time come first."""
    found = [(run, test) for run in runs for test in run.tests if test.slower_than is not None and not test.reused]
    return sorted(found, key=lambda pair: (pair[1].slower_than or 0) - pair[1].duration)
