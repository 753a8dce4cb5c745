"""How repeated runs add up."""

from msgspec.structs import replace

from calls import record
from nox_stages.commands.flaky.counts import Counts
from nox_stages.results.record import Problem
from nox_stages.results.record import TestResult as Result


def result(outcome, message="", test="t.py::a", **fields):
    return Result(id=test, outcome=outcome, duration=0, message=message, **fields)


def counted(*runs, per_hash_seed=1, problems=()):
    counts = Counts()
    for seed, tests in enumerate(runs):
        run = record(inputs={"seed": seed}, problems=() if seed else problems)
        counts.add(replace(run, tests=tuple(tests)), per_hash_seed)
    return counts


def test_failures_that_differ_in_decimals_addresses_or_rank_are_one():
    messages = ["rank 0: off by 0.5 at 0x1f", "rank 1: off by 1e-3 at 0xa0", "rank 1: got 3", "rank 1: got 4"]
    lines = list(counted(*([result("failed", message)] for message in messages), [result("passed")]).lines())
    assert lines[0].startswith("t.py::a: failed 4 of 5 (80.0%")
    assert lines[1:3] == ["    2 x failed: rank 0: off by 0.5 at 0x1f", "        seeds: 0, 1"]
    assert len(lines) == 7


def test_failures_whose_messages_begin_with_a_newline_are_told_apart():
    messages = ["AssertionError: \nNot equal to tolerance", "AssertionError: \nArrays have different shapes"]
    text = "\n".join(counted(*([result("failed", message)] for message in messages)).lines())
    assert "Not equal to tolerance" in text and "Arrays have different shapes" in text


def test_skips_are_no_tries_and_an_xfail_counts_without_failing():
    counts = counted([result("skipped"), result("xfailed", test="t.py::b")], [result("not-run")])
    lines = list(counts.lines())
    assert lines[0] == "t.py::a: never ran, which proves nothing"
    assert lines[1].startswith("t.py::b: failed 1 of 1") and not counts.failures
    assert not counts.always_passed("t.py::a") and not counts.always_passed("t.py::b")


def test_only_a_test_that_ran_and_never_failed_has_always_passed():
    counts = counted([result("passed"), result("flaky", test="t.py::b")], [result("skipped")])
    assert [counts.always_passed(f"t.py::{name}") for name in "abc"] == [True, False, False]


def test_a_file_and_the_stage_are_tried_in_every_run():
    broken = result("failed", "ImportError", test="u.py", uncollected=True)
    text = "\n".join(counted([broken], [result("passed")], [], problems=(Problem("a hook failed"),)).lines())
    assert "u.py: failed 1 of 3" in text and "(outside any test): failed 1 of 3" in text


def test_shared_hash_seeds_are_owned_up_to():
    assert "the 3 repeats had 2 hash seeds" in list(counted(*[[result("passed")]] * 3, per_hash_seed=2).lines())[-1]
