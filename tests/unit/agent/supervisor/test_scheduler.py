"""What each launch runs: the scheduler alone, with made-up outcomes."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launches import job
from nox_stages_agent.protocol.identity import CollectedTest, file_of
from nox_stages_agent.protocol.nox_messages import Attempted, Planned, Preceded, StageProblem
from nox_stages_agent.protocol.outcomes import RankResult
from nox_stages_agent.protocol.pytest_messages import Configured
from nox_stages_agent.supervisor.scheduler import Scheduler


class Stage:
    """Tests are named by one letter, and lie in one file unless a `CollectedTest` says otherwise."""

    def __init__(self, tests, *, retries=1, known=(), **fields):
        self.events = []
        listed = [f"t.py::{name}" for name in known]
        self.scheduler = Scheduler(job(listed=listed, retries=retries, **fields), self.events.append)
        self.tests = [CollectedTest(f"t.py::{test}") if isinstance(test, str) else test for test in tests]
        self.launch = 1  # the one that is next
        self._has_started = False
        self.batch = None

    def collect(self, tests=None):
        """Start the next launch. Returns the positions of the tests that it was given."""
        assert not self.is_over
        paths = {file_of(test.id): [f"/{file_of(test.id)}"] for test in self.tests}
        positions = self.scheduler.assign(self.launch, list(self.tests if tests is None else tests), paths)
        self.batch = self.scheduler.batch_of(self.launch)
        return positions

    def finish(self):
        self.scheduler.finish(self.launch, "")
        self.launch += 1
        self._has_started = False

    def run(self, **outcomes):
        """One launch, which a crash ends. Returns the tests that it was given."""
        tests = self.collect()
        for test in tests:
            outcome = outcomes.get(test.partition("::")[2], "passed")
            self.scheduler.record(test, (self.launch, None), 0, [RankResult(outcome, test)])
            if outcome == "crashed":
                self.scheduler.note_restart_after(self.launch, test)
                break
        self.finish()
        return "".join(test.partition("::")[2] for test in tests)

    @property
    def is_over(self):
        self._has_started = self._has_started or self.scheduler.start(self.launch) is not None
        return not self._has_started

    def said(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


def chained(name):
    return CollectedTest(f"t.py::{name}", chains=["chain"])


def test_a_retry_runs_the_failed_test_alone():
    stage = Stage("abc")
    assert (stage.run(b="failed"), stage.run(), stage.is_over) == ("abc", "b", True)


def test_a_retry_brings_what_the_test_needs_and_what_skipped_after_it():
    stage = Stage([chained("a"), CollectedTest("u.py::x"), chained("b"), chained("c"), CollectedTest("u.py::y")])
    stage.run(b="failed", c="skipped")
    assert (stage.run(c="failed"), stage.batch.serial) == ("abc", True)
    assert stage.scheduler.failing == ["t.py::c"]
    assert [attempt.test[-1] for attempt in stage.said(Attempted)] == list("axbcybc")


def test_a_skip_that_a_marker_decided_gets_no_second_turn():
    stage = Stage(["a", CollectedTest("t.py::b", expected="skipped")])
    stage.run(a="failed", b="skipped")
    assert stage.run() == "a"


@pytest.mark.parametrize("outcome", ["skipped", "xfailed"])
def test_a_test_that_gave_up_after_a_failure_runs_again_with_the_start_of_its_file(outcome):
    stage = Stage("abcd")
    stage.run(b="failed", c=outcome)
    assert (stage.run(c=outcome), stage.is_over) == ("abc", True)


def test_a_test_that_skipped_after_a_listed_crash_runs_again_without_the_crash():
    stage = Stage("abc", retries=0, known="b")
    assert (stage.run(b="crashed"), stage.run(c="skipped")) == ("abc", "c")
    assert (stage.run(c="skipped"), stage.batch.purpose, stage.is_over) == ("ac", "skipped", True)


def test_tests_whose_shared_teardown_never_ran_run_again_only_in_a_green_stage():
    for known, is_due in (("b", True), ("", False)):
        stage = Stage("ab", retries=0, known=known)
        stage.run(b="crashed")
        stage.scheduler.confirm_later(["t.py::a"])
        assert stage.is_over != is_due
    assert stage.scheduler.is_red


def test_work_that_is_given_up_fails_the_stage():
    stage = Stage("ab", known="b")
    stage.run(b="crashed")
    stage.scheduler.confirm_later(["t.py::a"])
    stage.collect()
    stage.finish()
    assert stage.is_over
    assert [problem.message for problem in stage.said(StageProblem)] == ["t.py::a could not be run again"]


def test_a_launch_that_ran_only_companions_is_no_progress():
    stage = Stage([chained("a"), chained("b")])
    stage.run(b="failed")
    stage.collect()
    stage.scheduler.record("t.py::a", (2, None), 0, [RankResult("passed", "")])
    assert not stage.scheduler.completed[2]


def member(position, value, **fields):
    return CollectedTest(f"t.py::f[x{position}]", parameters={"x": value}, positional=True, **fields)


def test_a_retry_finds_the_value_that_failed():
    stage = Stage([member(0, "half"), member(1, "float")])
    stage.run(**{"f[x0]": "failed"})
    assert not stage.is_over
    assert stage.collect([member(0, "float"), member(1, "half")]) == {"t.py::f[x0]": 1}


def test_values_that_look_alike_are_all_retried():
    stage = Stage([member(0, "?"), member(1, "?"), member(2, "other")])
    stage.run(**{"f[x1]": "failed"})
    assert stage.run() == "f[x0]f[x1]"


def test_a_value_that_is_gone_is_not_retried():
    stage = Stage([member(0, "0.93"), member(1, "0.11")])
    stage.run(**{"f[x0]": "failed"})
    assert not stage.is_over
    assert stage.collect([member(0, "0.27"), member(1, "0.58")]) == {}
    assert "t.py::f[x0] failed, and cannot be retried" in stage.said(StageProblem)[0].message
    stage.finish()
    assert stage.is_over


def test_part_of_a_set_of_lookalikes_cannot_go_on_in_a_fresh_process():
    tests = [member(n, "?", unordered=["x"], indistinct=True) for n in range(3)]
    stage = Stage(tests, known=["f"])
    stage.run(**{"f[x0]": "crashed"})
    assert not stage.is_over
    assert stage.collect() == {}
    assert stage.scheduler.is_red


def test_a_replayed_test_brings_its_dependencies_and_the_rest_of_its_set():
    tests = [chained("a"), "b", chained("c"), chained("d"), *(member(n, str(n), unordered=["x"]) for n in range(2))]
    assert Stage(tests, only=["t.py::c", "t.py::f[x1]"]).run() == "acf[x1]f[x0]"


def test_a_skip_after_a_listed_crash_runs_again_with_earlier_files_unless_its_reason_is_a_usual_one():
    tests = [CollectedTest("a.py::a"), CollectedTest("b.py::b"), CollectedTest("c.py::c")]
    stage = Stage(tests, retries=0)
    stage.collect()
    stage.scheduler.record("a.py::a", (1, None), 0, [RankResult("passed")])
    stage.scheduler.record("b.py::b", (1, None), 0, [RankResult("passed")])
    stage.scheduler.note_restart_after(1, "b.py::b")
    stage.finish()
    assert (stage.run(c="skipped"), stage.run(c="skipped"), stage.is_over) == ("c", "ac", True)
    assert stage.batch.files is None  # importing another file may be what it lacked


def in_files(*ids):
    return [CollectedTest(f"{test[0]}.py::{test}") for test in ids]


def test_a_relaunch_collects_only_its_files_unless_they_do_not_yield_its_tests():
    stage = Stage(in_files("a1", "b1"))
    stage.run(b1="failed")
    assert (stage.collect([]), stage.batch.files) == ({}, ["/b.py"])
    stage.finish()
    assert (stage.run(), stage.batch.files, stage.is_over) == ("b1", None, True)
    assert not stage.scheduler.failing


def test_isolated_files_get_a_launch_each_and_so_do_their_retries():
    stage = Stage(in_files("a1", "b1", "a2", "c1"), isolate="file")
    launches = [stage.run(a1="crashed", c1="failed") for _ in range(7)]
    assert (launches, stage.is_over) == (["", "a1a2", "a2", "b1", "c1", "a1", "c1"], True)
    assert stage.said(Planned)[0].units == [["a.py::a1", "a.py::a2"], ["b.py::b1"], ["c.py::c1"]]


def test_isolated_tests_that_need_each_other_stay_together_and_a_skip_stands():
    stage = Stage([chained("a"), "b", chained("c"), "d"], isolate="test")
    assert ([stage.run(d="skipped") for _ in range(4)], stage.is_over) == (["", "ac", "b", "d"], True)


def test_a_unit_that_gets_nowhere_does_not_hold_up_the_others():
    stage = Stage("ab", isolate="test")
    stage.run()
    stage.collect()
    stage.finish()
    assert (stage.run(), stage.is_over) == ("b", True)


def test_a_skip_in_a_shard_runs_again_with_its_files_earlier_tests_whose_outcomes_are_not_recorded():
    stage = Stage("abcd", retries=0, shard=[2, 2], durations={})
    assert (stage.run(b="skipped"), stage.run(a="failed", b="failed"), stage.is_over) == ("bd", "ab", True)
    assert [attempt.test[-1] for attempt in stage.said(Attempted)] == list("bdb")
    assert stage.scheduler.failing == ["t.py::b"]


@pytest.mark.parametrize("outcome", ["failed", "crashed"])
def test_a_guest_has_the_stages_retries(outcome):
    stage = Stage("ab", retries=1, shard=[2, 2], durations={})
    launches = [stage.run(b="skipped"), stage.run(a=outcome, b="skipped"), stage.run()]
    assert (launches, stage.is_over, stage.said(Attempted)[-1].outcome) == (["b", "ab", "ab"], True, "passed")


def test_a_guest_that_crashes_is_left_out_of_the_next_try():
    stage = Stage("abcd", retries=0, shard=[2, 2], durations={})
    launches = [stage.run(a="crashed", d="skipped") for _ in range(3)]
    assert (launches, stage.is_over, stage.scheduler.is_red) == (["bd", "abcd", "bcd"], True, False)


@settings(max_examples=400)
@given(st.data(), st.integers(0, 2), st.sets(st.sampled_from("abcd")))
def test_whatever_happens_the_launches_come_to_an_end_with_every_test_tried(data, retries, known):
    stage = Stage([data.draw(st.sampled_from([name, chained(name)])) for name in "abcd"], retries=retries, known=known)
    while not stage.is_over:
        outcomes = {name: data.draw(st.sampled_from(["passed", "skipped", "failed", "crashed"])) for name in "abcd"}
        if "crashed" in (outcomes[name] for name in stage.run(**outcomes)):
            stage.scheduler.confirm_later(f"t.py::{name}" for name in "abcd")
        assert stage.scheduler.completed[stage.launch - 1]
        assert stage.launch < 40
    assert {attempt.test[-1] for attempt in stage.said(Attempted)} == set("abcd")


def test_a_failure_comes_with_what_its_worker_ran_since_the_last():
    stage = Stage("abcdef")
    stage.collect()
    for name, worker in zip("abcdef", "010010", strict=True):
        outcome = "failed" if name in "cef" else "skipped" if name == "a" else "passed"
        stage.scheduler.record(f"t.py::{name}", (1, worker), 0, [RankResult(outcome)])
    said = [(event.worker, "".join(test[-1] for test in event.tests), event.files) for event in stage.said(Preceded)]
    assert said == [("0", "ac", ["t.py"]), ("1", "be", ["t.py"]), ("0", "df", [])]


def in_order(names, tests="abcde", **fields):
    return Stage(tests, only=[f"t.py::{name}" for name in names], in_order=True, **fields)


def test_tests_in_order_run_once_whatever_the_seed_the_shard_and_their_outcomes():
    stage = in_order("dxbea", seed=3, shard=[1, 2], durations={})
    stage.scheduler.configure(Configured(maxfail=1))
    assert stage.run(d="failed", e="skipped") == "dbea"
    assert stage.is_over and not stage.said(StageProblem)


def test_tests_in_order_get_no_second_process():
    stage = in_order("cba")
    stage.run(b="crashed")
    assert stage.is_over and [attempt.test for attempt in stage.said(Attempted)] == ["t.py::c", "t.py::b"]


def test_tests_in_order_bring_no_others_and_may_have_their_xdist_group():
    tests = [chained("a"), chained("b"), CollectedTest("t.py::c", aliases=["t.py::c@gpu"])]
    assert in_order(["c@gpu", "b"], tests).run() == "cb"
