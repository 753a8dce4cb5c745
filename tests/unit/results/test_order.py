"""What ran before a failure: stored briefly, and kept when records are merged."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from calls import record
from nox_stages.results import order
from nox_stages.results.merge import Results, merge
from nox_stages.results.record import Order

NAMES = [f"{file}.py::{name}" for file in "abc" for name in "wxyz"]


def run_with(outcomes, *processes, seed=1, **fields):
    """Each process is the tests that it ran, and the files that it collected. Its last test failed."""
    run = record(outcomes=outcomes, **fields)
    orders = [Order(tests=tuple(ran), failed=(ran[-1],), files=tuple(files), seed=seed) for ran, files in processes]
    return replace(run, orders=order.packed(orders, run.tests))


@given(st.lists(st.sampled_from(NAMES), unique=True), st.lists(st.sampled_from(NAMES), unique=True, min_size=1))
def test_any_order_comes_back_also_with_tests_that_the_record_lacks(recorded, ran):
    run = run_with(dict.fromkeys(recorded, "passed"), (ran, ["c.py", "d.py", "a.py"]))
    run = replace(run, tests=(*run.tests, *record(outcomes={"e.py::reused": "passed"}).tests))
    before = order.before(run, ran[-1])
    assert before.tests == ran[:-1] and before.is_recorded
    assert set(before.files) == {"a.py", "c.py", "d.py"} - {ran[-1][:4]}


def test_fifty_thousand_tests_in_one_process_take_one_line():
    tests = [f"test_{n // 50}.py::test_{n}" for n in range(50_000)]
    run = run_with(dict.fromkeys(tests, "passed"), (tests, [f"test_{n}.py" for n in reversed(range(1000))]))
    stored = b'[{"tests":["0-49999"],"failed":["49999-49999"],"files":["0-999"],"seed":1}]'
    assert msgspec.json.encode(run.orders) == stored


def test_a_narrowed_run_keeps_the_earlier_order_though_the_test_passed_and_another_is_gone():
    earlier = run_with(dict.fromkeys(NAMES, "passed"), (NAMES[:6], ["a.py", "b.py"]), seed=5)
    alone = run_with({NAMES[5]: "passed"}, narrowed=True)
    merged = merge(earlier, Results(run=alone), is_gone=lambda test: test.id == NAMES[1])
    assert order.failed_tests(merged) == [NAMES[5]]
    assert order.before(merged, NAMES[5]) == order.Before(NAMES[:5], ["a.py"], 5)


def test_a_newer_failure_or_a_whole_run_replaces_it():
    earlier = run_with(dict.fromkeys(NAMES, "passed"), (NAMES[:6], ["a.py", "b.py"]))
    again = run_with({NAMES[4]: "passed", NAMES[5]: "failed"}, (NAMES[4:6], ["b.py"]), seed=2, narrowed=True)
    merged = merge(earlier, Results(run=again))
    assert len(merged.orders) == 1 and order.before(merged, NAMES[5]) == order.Before([NAMES[4]], [], 2)
    assert merge(earlier, Results(run=record())).orders == ()


@pytest.mark.parametrize(
    ("outcomes", "processes", "expected"),
    [
        ({"a.py::x": "failed"}, [(["a.py::w", "a.py::x"], ["a.py"])], "a.py::x"),
        ({"a.py::x": "crashed"}, [(["a.py::x"], ["a.py", "b.py"])], "a.py::x"),
        ({"a.py::x": "failed"}, [(["a.py::x"], ["a.py"])], None),
        ({"a.py::x": "failed"}, [(["a.py::w", "a.py::x"], ["a.py"]), (["a.py::x"], ["a.py"])], None),
        ({"a.py::x": "known-failure"}, [(["a.py::w", "a.py::x"], ["a.py"])], None),
        ({"a.py::x": "failed", "a.py::y": "flaky"}, [(["a.py::w", t], []) for t in ("a.py::x", "a.py::y")], "a.py::y"),
    ],
)
def test_which_failure_may_be_anothers_doing(outcomes, processes, expected):
    assert order.may_be_spoiled(run_with(outcomes, *processes)) == expected


@pytest.mark.parametrize("test", ["a.py::t", "a.py::t[me@host]", "pkg@2/a.py::t"])
def test_only_a_group_is_taken_off_an_id(test):
    assert order.without_group(test) == order.without_group(f"{test}@gpu") == test
