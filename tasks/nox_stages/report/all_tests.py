"""Every test's result in each run, packed for the page's script, which makes rows only of those on view."""

from collections import Counter

from nox_stages.report.failures import Group
from nox_stages.report.inspection import StoredRun
from nox_stages.report.never_ran import NeverRan
from nox_stages.results import timing
from nox_stages.results.causes import Cause
from nox_stages.results.record import TestResult, shown_outcome
from nox_stages.util.text import escape_unprintable, first_line

_LONGEST_ID = 1000


def _reason(test: TestResult, summary: str) -> str:
    parts = [summary or first_line(test.message)]
    if test.outcome == "flaky":
        parts = [f"passed on a retry, after {parts[0]}"]
    elif test.outcome == "not-run":
        parts = ["the stage ended before this test had run"]
    parts += [f"known: {attempt.known}" for attempt in test.attempts if attempt.known][:1]
    if test.reused:
        parts.append(f"{test.outcome} in an earlier run" + ", whose inputs have changed" * test.outdated)
    return "; ".join(filter(None, parts))


def packed(
    runs: list[StoredRun], found: dict[str, list[Cause]], groups: list[Group], never_ran: NeverRan
) -> dict[str, object]:
    """`tests` pairs each id with its results. A result is five positions in `texts`; see `page.js`."""
    summaries = {id(case.test): case.summary for own in found.values() for cause in own for case in cause.cases}
    anchors: dict[int, str] = {}
    for group in groups:
        for number, card in enumerate(group.cards, 1):
            anchors |= {id(case.test): f"{group.anchor}-{number}" for case in card.cases}
    texts: dict[str, int] = {}
    results: dict[str, list[list[int]]] = {}
    outcomes: Counter[str] = Counter()

    def add(test: str, *fields: str) -> None:
        outcomes[fields[0]] += 1
        results.setdefault(test, []).append([texts.setdefault(text, len(texts)) for text in fields])

    for stored in runs:
        run = stored.folder.name
        for test in stored.run.tests:
            time = "" if test.outcome == "not-run" else timing.duration(test.duration)
            reason = _reason(test, summaries.get(id(test), ""))
            add(test.id, shown_outcome(test), run, time, reason, anchors.get(id(test), ""))
    for idle in (*never_ran.nowhere, *never_ran.allowed, *never_ran.elsewhere):
        for name in idle.names:
            if name not in results:
                add(name, "unselected", "", "", idle.reason, "")
    return {
        "outcomes": outcomes,
        "texts": [text if text.isprintable() else escape_unprintable(text) for text in texts],
        "tests": [(test[:_LONGEST_ID], own) for test, own in results.items()],
    }
