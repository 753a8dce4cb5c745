"""From attempts to outcomes, through the real scheduler, and on into the JUnit file."""

from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launches import job
from nox_stages.results import junit, record, verdict
from nox_stages.results.record import Attempt, Problem
from nox_stages_agent.protocol.identity import CollectedTest
from nox_stages_agent.protocol.job import KnownFailure
from nox_stages_agent.protocol.nox_messages import Attempted
from nox_stages_agent.protocol.outcomes import BAD, RankResult
from nox_stages_agent.supervisor.scheduler import Scheduler

TESTS = ["t.py::a", "t.py::ab", "u.py::a"]
# Each entry, and the tests that it names.
ENTRIES = {"t.py::a": {"t.py::a"}, "t.py": {"t.py::a", "t.py::ab"}, "*::a": {"t.py::a", "u.py::a"}, "v.py": set()}
OUTCOMES = st.sampled_from([*BAD, "passed", "skipped", "xfailed", "xpassed"])


def attempts(*outcomes):
    """One launch for each. A trailing ! marks a failure that the list covers."""
    return [
        Attempt(launch=n, outcome=one.strip("!"), duration=1, message=f"try {n}", known="r" if "!" in one else "")
        for n, one in enumerate(outcomes, 1)
    ]


def play(happen, known, retries, maxfail):
    """Runs a stage as the supervisor does. `happen(test)` gives one attempt's outcomes, one for each rank."""
    seen = {test: [] for test in TESTS}

    def emit(event):
        if isinstance(event, Attempted):
            listed = "" if event.known is None else "listed"
            seen[event.test].append(Attempt(launch=event.launch, outcome=event.outcome, duration=0, known=listed))

    scheduler = Scheduler(job(known=known, retries=retries), emit)
    scheduler.maxfail = maxfail
    launch = 1
    while scheduler.start(launch):
        assert launch < 100
        tests = list(scheduler.assign(launch, list(map(CollectedTest, TESTS)), {}))
        for test in tests[: 2 if launch == 1 else None]:
            ranks = sorted(happen(test), key=lambda outcome: outcome not in BAD)
            scheduler.record(test, (launch, None), 0, [RankResult(outcome, "boom") for outcome in ranks])
        scheduler.finish(launch, "")
        launch += 1
    return seen


@settings(max_examples=400)
@given(
    data=st.data(),
    victim=st.sampled_from(TESTS),
    entries=st.lists(
        st.tuples(st.sampled_from(list(ENTRIES)), st.sampled_from([None, "boom", "other"]), st.booleans())
    ),
    retries=st.integers(0, 3),
    maxfail=st.integers(0, 2),
    fail_on_flaky=st.booleans(),
)
def test_nothing_turns_an_unlisted_persistent_failure_green(data, victim, entries, retries, maxfail, fail_on_flaky):
    known = [
        KnownFailure(test, "id", match, skip, "r")
        for test, match, skip in entries
        if victim not in ENTRIES[test] or (match == "other" and not skip)
    ]
    tried = set()

    def happen(test):
        ranks = data.draw(st.lists(OUTCOMES, min_size=1, max_size=2))
        if test != victim:
            return ranks
        # It never passes: it fails on some rank, or on a retry it avoids the question.
        dodges = test in tried and data.draw(st.booleans())
        tried.add(test)
        return (
            [data.draw(st.sampled_from(["skipped", "xfailed"]))]
            if dodges
            else [*ranks, data.draw(st.sampled_from(BAD))]
        )

    seen = play(happen, known, retries, maxfail)
    results = tuple(verdict.combine_attempts(test, seen[test]) for test in TESTS)
    assert results[TESTS.index(victim)].outcome in record.RED
    assert verdict.reasons_to_fail(results, [], min_tests=0, fail_on_flaky=fail_on_flaky)
    assert all(sum(attempt.outcome in BAD for attempt in one) <= retries + 1 for one in seen.values())
    suite = rendered(*results)
    assert int(suite.get("failures")) + int(suite.get("errors")) > 0


@pytest.mark.parametrize(
    ("tries", "outcome", "message"),
    [
        ((), "not-run", ""),
        (("passed",), "passed", "try 1"),
        (("crashed", "timeout", "passed"), "flaky", "try 1"),
        (("failed", "timeout"), "timeout", "try 2"),
        (("failed", "skipped"), "failed", "try 1"),
        (("timeout!",), "known-failure", "try 1"),
        (("crashed", "failed!"), "crashed", "try 1"),
    ],
)
def test_outcome_of_several_attempts(tries, outcome, message):
    result = verdict.combine_attempts("t", attempts(*tries))
    assert (result.outcome, result.message) == (outcome, message)


def test_one_failing_worker_of_a_launch_is_no_flake():
    workers = [Attempt(launch=1, outcome=outcome, duration=0) for outcome in ("failed", "passed")]
    assert verdict.combine_attempts("t", workers).outcome == "failed"


@pytest.mark.parametrize(
    ("outcomes", "min_tests", "fail_on_flaky", "reason"),
    [
        (["flaky", "known-failure", "xfailed"], 3, False, None),
        (["flaky"], 1, True, "1 flaky (`fail-on-flaky`)"),
        (["passed", "skipped"], 2, False, "only 1 test ran, and `min-tests` is 2"),
        (["skipped"], 1, False, "all 1 were skipped"),
        (["skipped"], 0, False, None),
        ([], 1, False, "pytest selected none"),
    ],
)
def test_reasons_to_fail(outcomes, min_tests, fail_on_flaky, reason):
    results = tuple(record.TestResult(id="t", outcome=outcome, duration=0) for outcome in outcomes)
    reasons = verdict.reasons_to_fail(results, [], min_tests=min_tests, fail_on_flaky=fail_on_flaky)
    assert [reason in one for one in reasons] == ([True] if reason else [])


def rendered(*tests, status="passed", **fields):
    named = {"id": "unit_py3", "session": "unit", "stage": "unit", "reason": "why", "started": "2030-01-01T00:00:00"}
    run = record.Run(format=1, status=status, tests=tests, finished=True, inputs=record.Inputs(), **named, **fields)
    return ElementTree.fromstring(junit.render(run))[0]


@pytest.mark.parametrize(
    ("tries", "children"),
    [
        (("passed",), []),
        (("failed", "crashed", "passed"), [("flakyFailure", "try 1"), ("flakyError", "try 2")]),
        (("timeout", "failed"), [("failure", "try 2"), ("rerunError", "try 1")]),
        (("crashed", "failed!"), [("error", "try 1"), ("rerunFailure", "try 2")]),
        (("failed!",), [("skipped", "known failure: r")]),
    ],
)
def test_junit_keeps_every_failed_attempt(tries, children):
    [case] = rendered(verdict.combine_attempts("a/t.py::T::x[1::2]", attempts(*tries)))
    assert (case.get("classname"), case.get("name")) == ("a.t.T", "x[1::2]")
    assert [(child.tag, child.get("message")) for child in case] == children


def test_junit_alone_never_shows_a_red_stage_as_green():
    flaky = verdict.combine_attempts("t.py::x", attempts("failed", "passed"))
    assert rendered(flaky, status="failed", fail_on_flaky=True).get("failures") == "1"
    suite = rendered(flaky, status="failed", problems=(Problem("lost", "details"),))
    assert (suite.get("tests"), suite.get("errors"), suite[1][0].text) == ("2", "1", "details")


@given(st.text(st.characters(exclude_categories=())))
def test_junit_is_well_formed_whatever_a_test_prints(text):
    attempt = Attempt(launch=1, outcome="failed", duration=0, message=text, text=text)
    assert rendered(verdict.combine_attempts(f"t.py::x[{text}]", [attempt])).get("failures") == "1"
