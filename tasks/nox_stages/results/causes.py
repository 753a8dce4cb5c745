"""Groups failures by cause, for the terminal, the annotations, the summary and the page.

Two failures have one cause if the same kind of error was raised at the same place, in much the same words. Numbers,
quoted values and the test's parameters do not count as words. A library raises at one place for all of its callers, so
there the quoted names must agree too. A few errors, such as a full GPU, are one cause wherever they are raised.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from nox_stages.results import tracebacks
from nox_stages.results.record import Attempt, Run, TestResult
from nox_stages.util.text import plural, short_list
from nox_stages_agent.protocol.outcomes import BAD

_ANYWHERE = re.compile(
    r"out of memory|\bMemoryError|No space left on device|Too many open files|Address already in use"
    r"|(CUDA|HIP) error: (?!out of memory)[a-z -]+|No module named '.+?'|cannot import name '.+?' from '.+?'"
    r"|\S+: cannot open shared object file|module '.+?' has no attribute '.+?'|fixture '.+?' not found"
    r"|[\w.]+\(\) got an unexpected keyword argument '.+?'"
)
_KIND = re.compile(r"(?:in (?:setup|teardown): )?(?:([\w.]+)(?:: |:?$))?(.*)", re.DOTALL)
_VALUES = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|<[^<>]*>|\[[^\[\]]*\]|[^\s(]*(\d|/|\w\.\w)\S*|\b(nan|inf)\b""")
_TEMPORARY = re.compile(r"pytest-\d+[/\\]+(popen-gw\d+[/\\]+)?\w+|\btmp\w{8}\b|0x[0-9a-fA-F]+")
_WORD = re.compile(r"[^\W\d]+")
_MOST_COMPARED = 20  # of the causes at one place, so that the time stays linear in the number of failures
_MOST_NAMED = 5


class Case(NamedTuple):
    """One test's failure in one run."""

    run: Run
    test: TestResult
    attempt: Attempt  # the one that gave the test its message
    summary: str
    place: str


class Cause(NamedTuple):
    kind: str  # such as "ValueError" or "timeout"
    words: frozenset[str]
    cases: list[Case]

    @property
    def first(self) -> Case:
        """The one that is shown for all."""
        return self.cases[0]

    @property
    def place(self) -> str:
        places = list(dict.fromkeys(case.place for case in self.cases if case.place))
        return short_list(places, 1)

    @property
    def headline(self) -> str:
        return f"{self.first.summary} (at {self.place})" if self.place else self.first.summary

    @property
    def tests(self) -> str:
        """Their ids, or, where there are many, each function once."""
        ids = list(dict.fromkeys(case.test.id for case in self.cases))
        if len(ids) > _MOST_NAMED:
            by_function = defaultdict(list)
            for test in ids:
                by_function[test.partition("[")[0]].append(test)
            ids = [f"{name} ({plural(len(own), 'case')})" if own[1:] else own[0] for name, own in by_function.items()]
        return short_list([test[:1000] for test in ids], _MOST_NAMED)


def origin_of(attempt: Attempt) -> tuple[str, str]:
    """Its summary and its place."""
    if attempt.summary and attempt.raised_at:
        return attempt.summary, attempt.raised_at
    message = attempt.message.removeprefix(f"rank {attempt.rank}: ")
    summary, place, _ = tracebacks.origin(message, attempt.details[0].text if attempt.details else attempt.text)
    return summary or attempt.outcome, place or (f"{attempt.file}:{attempt.line}" if attempt.line else "")


def _deciding_attempt(test: TestResult) -> Attempt:
    """The last one with the test's own message."""
    failed = [attempt for attempt in test.attempts if attempt.outcome in (*BAD, "flaky")]
    for attempt in reversed(failed):
        if attempt.message == test.message:
            return attempt
    stand_in = failed[-1] if failed else Attempt(launch=0, outcome=test.outcome, duration=0)
    return replace(stand_in, message=test.message)


def _signature(case: Case) -> tuple[str, str, frozenset[str]]:
    """The kind of error, where it counts as raised, and its words."""
    outcome = case.attempt.outcome
    parts = _KIND.match(case.summary)
    assert parts
    kind, message = outcome if outcome in ("timeout", "crashed") else parts[1] or "", parts[2]
    function, _, parameters = case.test.id.partition("[")
    if message.startswith("assert ") and kind in ("", "AssertionError"):  # the rest is values
        return "AssertionError", case.place or function, frozenset()
    if anywhere := _ANYWHERE.search(case.summary):
        return anywhere[0], kind if kind == outcome else "", frozenset()
    if kind == "crashed":  # another signal is another cause
        return message, case.place or function, frozenset()
    words = frozenset(_WORD.findall(_VALUES.sub(" ", message)))
    where, from_parameters = case.place or function, _WORD.findall(parameters)
    is_in_library = bool(case.place) and not os.path.exists(case.place.rpartition(":")[0])
    if is_in_library and (quoted := re.search(r"'.*'|\".*\"", message)):
        where += " ".join(sorted(set(_WORD.findall(_TEMPORARY.sub("", quoted[0]))).difference(from_parameters)))
    return kind, where, words.difference(from_parameters)


def _find_alike(causes: Iterable[Cause], words: frozenset[str]) -> Cause | None:
    """The first that shares at least half of the words."""
    for cause in islice(causes, _MOST_COMPARED):
        if 2 * len(cause.words & words) >= len(cause.words | words):
            return cause
    return None


def _in_turns(causes: list[Cause]) -> list[Cause]:
    """Each kind's largest cause, then each kind's second. A list that is cut short then still has every kind."""
    seen: Counter[str] = Counter()
    turns = []
    for cause in sorted(causes, key=lambda cause: -len(cause.cases)):
        turns.append((seen[cause.kind], cause))
        seen[cause.kind] += 1
    return [cause for _, cause in sorted(turns, key=lambda turn: turn[0])]


def group(runs: Iterable[Run], outcomes: Sequence[str]) -> list[Cause]:
    """The causes of the tests with these outcomes."""
    causes: list[Cause] = []
    at_place: dict[tuple[str, ...], dict[frozenset[str], Cause]] = defaultdict(dict)
    for run in runs:
        for test in run.tests:
            if test.outcome not in outcomes:
                continue
            attempt = _deciding_attempt(test)
            summary, place = origin_of(attempt)
            case = Case(run, test, attempt, summary, place)
            kind, where, words = _signature(case)
            by_words = at_place[test.outcome, attempt.known, kind, where]
            cause = by_words.get(words) or _find_alike(by_words.values(), words)
            if cause is None:
                cause = by_words[words] = Cause(kind, words, [])
                causes.append(cause)
            if attempt.rank is not None:
                case = case._replace(summary=f"rank {attempt.rank}: {summary}")
            cause.cases.append(case)
    return _in_turns(causes)
