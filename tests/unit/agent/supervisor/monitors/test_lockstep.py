"""The lockstep state machine, on a fake clock."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launches import TEST_TIMEOUT, FakeLaunch, job
from nox_stages_agent.protocol import pytest_messages as m
from nox_stages_agent.protocol.identity import CollectedTest
from nox_stages_agent.protocol.outcomes import BAD, Collective, ProcessStack, RankProgress, RankResult
from nox_stages_agent.protocol.rank_messages import Probed
from nox_stages_agent.supervisor.monitors.base import GRACE_SECONDS
from nox_stages_agent.supervisor.monitors.lockstep import LockstepMonitor

PASSED = RankResult("passed")


def started(tests="ab", **fields):
    launch = FakeLaunch(LockstepMonitor, job(ranks=2, **fields))
    ranks = [launch.connect(tests, rank) for rank in range(2)]
    for rank in ranks:
        rank.say(m.TestStarted(0))
    return launch, *ranks


def leaving(outcome, line="line 1", **fields):
    """The messages of a rank that leaves its test early."""
    result = RankResult(outcome, line)
    return [m.TestFailing(result, [line])] * (outcome != "skipped") + [m.TestFinished(result, exits=[line], **fields)]


def test_no_rank_goes_on_before_all_have_finished():
    launch, first, second = started()
    first.say(m.TestFinished(PASSED, following=1))
    assert isinstance(first.received[-1], m.RunTests)
    second.say(m.TestFinished(PASSED, following=1))
    assert first.received[-1] == second.received[-1] == m.GoOn(True)
    assert [running.test for running in launch.monitor.running_tests] == ["t.py::b"]


def test_the_others_are_stopped_when_the_grace_period_is_over():
    launch, _, second = started()
    second.say(*leaving("failed"))
    launch.wait(GRACE_SECONDS - 0.1)
    assert not launch.ended
    launch.wait(0.1)
    [attempt] = launch.attempts
    assert [(result.rank, result.outcome) for result in attempt.results] == [(1, "failed"), (0, "stopped")]
    assert launch.monitor.restart_reason == "t.py::a did not end on all ranks"


def blocked(*unfinished, call=""):
    return ProcessStack(1, "", "", "", "", RankProgress(0, 1, unfinished, call=call))


IN_ALL_REDUCE, IN_THE_NEXT = (blocked(Collective("gloo", "all_reduce", number)) for number in (1, 2))


def answer_probes(launch, *rounds):
    """Each round has the answers of ranks 0, 1 and so on."""
    for answers in rounds:
        launch.wait(0.1)
        launch.wait(0.1)
        assert launch.probed == list(range(len(answers)))
        launch.probed.clear()
        for rank, answer in enumerate(answers):
            launch.monitor.on_probed(Probed(rank, answer))
    launch.wait(0)


@pytest.mark.parametrize(
    ("answers", "is_stopped"),
    [
        ([IN_ALL_REDUCE, IN_ALL_REDUCE], True),
        ([None, blocked(call="recv"), blocked(call="recv")], True),
        ([IN_ALL_REDUCE], False),
        ([IN_ALL_REDUCE, IN_THE_NEXT], False),
        ([IN_ALL_REDUCE, None, IN_ALL_REDUCE], False),
        ([None, None], False),
        ([blocked(), blocked()], False),
    ],
)
def test_the_grace_period_ends_once_the_other_rank_is_twice_found_in_the_same_collective(answers, is_stopped):
    launch, _, second = started()
    second.say(*leaving("failed"))
    answer_probes(launch, *([answer] for answer in answers))
    assert launch.outcomes == [("a", "failed")] * is_stopped


def test_a_rank_at_work_keeps_the_grace_period_for_all_and_its_own_failure_is_shown():
    launch = FakeLaunch(LockstepMonitor, job(ranks=3))
    ranks = [launch.connect("a", rank) for rank in range(3)]
    ranks[2].say(m.TestStarted(0), *leaving("failed"))
    answer_probes(launch, *[[IN_ALL_REDUCE, None]] * 5)
    ranks[1].say(*leaving("failed", "line 2"))
    answer_probes(launch, *[[IN_ALL_REDUCE]] * 2)
    [attempt] = launch.attempts
    assert [(result.rank, result.outcome) for result in attempt.results] == [
        (2, "failed"),
        (1, "failed"),
        (0, "stopped"),
    ]


def test_no_rank_is_probed_before_a_failure_or_while_one_is_in_the_debugger():
    launch, _, second = started()
    launch.wait(1), launch.wait(1)
    second.say(leaving("failed")[0], m.DebuggerEntered())
    launch.wait(1), launch.wait(1)
    assert launch.probed == []


def test_a_late_answer_does_not_cut_the_next_test_short():
    launch, first, second = started()
    second.say(leaving("failed")[0])
    answer_probes(launch, [IN_ALL_REDUCE] * 2)
    for rank in (first, second):
        rank.say(*leaving("failed", following=1))
    second.say(*leaving("failed"))
    for rank in range(2):
        launch.monitor.on_probed(Probed(rank, IN_ALL_REDUCE))
    launch.wait(1)
    assert launch.outcomes == [("a", "failed")]


def test_ranks_that_fail_alike_have_the_tests_own_limit_for_their_teardown():
    launch, *ranks = started()
    for rank in ranks:
        rank.say(leaving("failed")[0])
    launch.wait(TEST_TIMEOUT - 1)
    assert not launch.ended
    launch.wait(2)
    assert launch.outcomes == [("a", "timeout")]


@pytest.mark.parametrize(("expected", "outcome"), [("", "failed"), ("xfailed", "xfailed")])
def test_an_xfail_stops_the_other_ranks_only_if_they_expect_to_fail_too(expected, outcome):
    launch, first, second = started([CollectedTest("t.py::a", expected=expected)])
    first.say(*leaving("xfailed"))
    launch.wait(GRACE_SECONDS + 2)
    second.say(*leaving("failed", "line 2"))
    assert launch.outcomes == [("a", outcome)]


@pytest.mark.parametrize(
    ("skipper", "runner", "goes_on"),
    [({}, {}, True), ({"may_have_sent": True}, {}, False), ({"collectives": 4}, {"collectives": 5}, False)],
)
def test_a_skip_on_one_rank_restarts_only_where_a_message_may_be_left(skipper, runner, goes_on):
    launch, first, second = started()
    second.say(*leaving("skipped", **skipper))
    first.say(m.TestFinished(PASSED, **runner))
    assert (launch.outcomes, first.received[-1]) == ([("a", "passed")], m.GoOn(goes_on))


@pytest.mark.parametrize(("text", "counts"), [("AssertionError: a leak", True), ("in torch/distributed/x.py", False)])
def test_after_an_uneven_failure_only_a_collectives_error_is_left_to_fresh_ranks(text, counts):
    launch, first, second = started("abc", listed=["t.py::b"])
    for rank in (first, second):
        rank.say(m.TestFinished(PASSED, unconfirmed=1, following=1))
    second.say(*leaving("failed", unconfirmed=2))
    first.say(m.TestFinished(PASSED, unconfirmed=2))
    first.say(m.SharedError("", RankResult("failed", "boom", text=text)))
    for rank in (first, second):
        rank.end_session()
    launch.monitor.conclude()
    assert launch.problems == ["the teardown of the session failed: boom"] * counts
    launch.scheduler.record("t.py::c", (1, None), 0, [PASSED])
    assert launch.has_successor() != counts


def test_a_rank_that_waits_in_a_shared_teardown_is_not_blamed_for_anothers_hang():
    launch, first, _ = started(retries=1)
    first.say(m.InSharedTeardown("t.py", PASSED))
    launch.wait(TEST_TIMEOUT + 1)
    launch.monitor.conclude()
    assert (launch.outcomes, launch.problems) == ([("a", "timeout")], [])


def test_ranks_with_different_tests_are_refused():
    launch = FakeLaunch(LockstepMonitor, job(ranks=2))
    launch.connect("ab", 0), launch.connect("abc", 1)
    assert "only on rank 1: t.py::c" in launch.problems[0]
    assert (launch.ended, launch.monitor.may_relaunch) == ([None], False)


FATES = st.sampled_from(["passed", "passed", "passed", "skipped", "failed", "dies", "hangs"])


def act(launch, pytest, rank, fates):
    """One rank's life. Yields False while it waits, and True after each step that another may come between."""
    while not isinstance(pytest.received[-1], m.RunTests):
        yield False
    ids, positions = pytest.received[-1].ids, pytest.received[-1].positions
    pytest.say(m.TestStarted(positions[0]))
    for test, following in zip(ids, [*positions[1:], None], strict=True):
        yield True
        fate, heard = fates[test][rank], len(pytest.received)
        if fate == "dies":
            pytest.disconnect()
            yield True
            launch.monitor.rank_ended(rank, -11, None)
            return
        while fate == "hangs":
            yield False
        steps = [m.TestFinished(PASSED)] if fate == "passed" else leaving(fate)
        for message in (*steps[:-1], steps[-1]._replace(following=following)):
            pytest.say(message)
            yield True
        while len(pytest.received) == heard:
            yield False
        if not pytest.received[-1].yes:
            break
    yield True
    pytest.end_session()


@settings(max_examples=500)
@given(st.integers(2, 3), st.data())
def test_in_any_order_of_events_each_test_gets_one_outcome_and_no_failure_is_lost(size, data):
    fates = {f"t.py::{name}": data.draw(st.lists(FATES, min_size=size, max_size=size)) for name in "abc"}
    launch, tests = None, [CollectedTest(test, expected="skipped") for test in fates]
    while launch is None or launch.has_successor():
        launch = FakeLaunch(LockstepMonitor, job(ranks=size), after=launch)
        assert launch.number <= len(fates)
        actors = [act(launch, launch.connect(tests, rank), rank, fates) for rank in range(size)]
        while not launch.monitor.is_done():
            order = data.draw(st.permutations(actors))
            if not any(next(actor, False) for actor in order):  # time passes only while all wait
                launch.wait(GRACE_SECONDS + 1 if launch.monitor.grace_ends is not None else TEST_TIMEOUT / 3)
        launch.monitor.conclude()
    assert not launch.problems
    assert [attempt.test for attempt in launch.attempts] == list(fates)
    for attempt in launch.attempts:
        own = set(fates[attempt.test])
        assert (attempt.outcome in BAD) == bool(own & {"failed", "dies", "hangs"})
        assert attempt.outcome in BAD or attempt.outcome == ("passed" if "passed" in own else "skipped")
        assert "dies" not in own or attempt.outcome == "crashed"
