"""Tests side by side: the real scheduler and packer, on a fake clock."""

from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from nox_stages_agent.protocol.identity import CollectedTest
from nox_stages_agent.protocol.nox_messages import Attempted, NeededAllGpus, Planned, StageProblem
from simulated import DEEPSPEED_MIX, SimulatedStage, machine

PAIRS = machine(4, [(0, 1), (2, 3)])


def stage_of(sizes, gpus=PAIRS, seconds=None, *, file="t.py", **options):
    """Tests named by their positions. A size may also be the fields of a test."""
    fields = [size if isinstance(size, dict) else {"devices": size} for size in sizes]
    tests = [CollectedTest(f"{file or number}::{number}", **own) for number, own in enumerate(fields)]
    times = dict(zip((test.id for test in tests), seconds or [4] * len(tests), strict=True))
    return SimulatedStage(tests, gpus, times, **options)


def overlap(first, second):
    return first.start < second.end and second.start < first.end


def last_outcomes(stage):
    return {attempt.test: attempt.outcome for attempt in stage.said(Attempted)}


TESTS = st.fixed_dictionaries(
    {
        "devices": st.none() | st.integers(0, 9),
        "alone": st.sampled_from([False] * 5 + [True]),
        "isolated": st.sampled_from([False] * 5 + [True]),
        "chains": st.sampled_from([(), (), (), (), ("a",), ("b",)]),
    }
)


@settings(max_examples=300)
@given(
    st.data(),
    st.lists(TESTS, min_size=1, max_size=12),
    st.sampled_from([machine(1), PAIRS, machine(8), machine(6, [(0, 1, 2), (3, 4)])]),
    st.fixed_dictionaries(
        {
            "parallel": st.none() | st.integers(1, 4),
            "are_known": st.booleans(),
            "retries": st.integers(0, 2),
            "isolate": st.sampled_from([None, None, "file", "test"]),
            "file": st.sampled_from(["t.py", None]),
        }
    ),
)
def test_no_gpu_is_ever_shared_and_every_test_gets_its_turn(data, tests, gpus, options):
    seconds = [data.draw(st.sampled_from([0.01, 1, 4, 30])) for _ in tests]
    stage = stage_of(tests, gpus, seconds, **options)
    by_id = {test.id: test for test in stage.tests}
    fates = {test: data.draw(st.sampled_from(["passed"] * 3 + ["failed", "crashed", "skipped"])) for test in by_id}
    masks = {test: data.draw(st.sampled_from([None] * 4 + ["skips", "uncollected"])) for test in by_id}
    stage.run(
        lambda test, count: "skipped" if masks[test] == "skips" and count < gpus.total else fates[test],
        lambda test, count: masks[test] != "uncollected" or count == gpus.total,
    )

    assert last_outcomes(stage) == fates
    assert not stage.said(StageProblem)
    launches = list(stage.launches.values())
    for (first, _, first_slot), (second, _, second_slot) in combinations(launches, 2):
        if overlap(first, second):
            assert set(first.gpus).isdisjoint(second.gpus)
            assert 0 != first_slot.lane != second_slot.lane != 0
    for launch, *_ in launches:
        at_once = sum(other.start <= launch.start < other.end for other, *_ in launches)
        assert at_once <= (options["parallel"] or gpus.total + 1)
    first_turns = {turn.test: turn for turn in reversed(stage.turns)}
    for test, turn in first_turns.items():
        others = [other for other in stage.turns if other.test != test]
        if by_id[test].alone:
            assert not any(overlap(turn, other) for other in others)
        if by_id[test].isolated and not by_id[test].chains:
            assert all(other.launch != turn.launch for other in others)
        if not (by_id[test].chains or masks[test]):
            wanted = gpus.total if by_id[test].devices is None else by_id[test].devices
            assert len(turn.gpus) == min(wanted, gpus.total)


def test_deepspeeds_mix_fills_eight_gpus_with_few_processes():
    stage = stage_of(DEEPSPEED_MIX, machine(8)).run()
    assert stage.now <= 44 + 5 * stage.start_up
    assert len(stage.launches) <= 12


def test_pairs_wait_for_linked_gpus_and_large_tests_go_first():
    stage = stage_of([1, 2, 1, 4, 2, 1, 2, 1, 3], seconds=[1, 5, 2, 1, 3, 7, 1, 2, 1]).run()
    assert {turn.gpus for turn in stage.turns if len(turn.gpus) == 2} <= {(0, 1), (2, 3)}
    assert len(stage.turns[0].gpus) == 4


def test_a_long_small_test_starts_before_larger_ones_where_durations_are_known():
    sizes, seconds = [2] * 20 + [1] * 4, [4] * 23 + [60]
    assert stage_of(sizes, seconds=seconds, are_known=True).run().now < 80 < stage_of(sizes, seconds=seconds).run().now


def test_idle_gpus_take_over_a_test_that_waits_behind_a_slow_one():
    stage = stage_of([1] * 4, machine(2), [100, 1, 50, 1]).run()
    assert stage.now < 102


def test_tests_without_gpus_run_side_by_side_only_with_parallel():
    assert stage_of([0] * 6).run().now > 24
    assert stage_of([0] * 6, parallel=3).run().now < 10


def test_maxfail_stops_all_lanes_after_their_test():
    stage = stage_of([1] * 20)
    stage.scheduler.maxfail = 1
    assert len(stage.run(lambda test, gpus: "failed" if test == "t.py::0" else "passed").turns) == 4


def test_only_the_tests_that_ran_with_all_gpus_are_named_and_a_foreseen_skip_is_not_repeated():
    stage = stage_of([1, 1, {"devices": 1, "expected": "skipped"}], file=None)
    stage.run(lambda test, gpus: "passed" if (test, gpus) == ("0::0", 4) else "skipped")
    assert stage.said(NeededAllGpus) == [NeededAllGpus("0::0", 1)]
    assert sorted(turn.test for turn in stage.turns) == ["0::0", "0::0", "1::1", "1::1", "2::2"]


def test_a_test_that_runs_with_all_gpus_does_not_bring_its_file_along():
    stage = stage_of([2, 1, 1]).run(lambda test, gpus: "skipped" if (test, gpus) == ("t.py::2", 1) else "passed")
    assert sorted(turn.test for turn in stage.turns) == ["t.py::0", "t.py::1", "t.py::2", "t.py::2"]


def test_a_skip_runs_again_with_its_files_earlier_tests_of_other_sizes():
    stage = stage_of([2, 1])

    def behave(test, gpus):
        if test == "t.py::0":
            return "passed"
        last = stage.turns[-1] if stage.turns else None
        return "failed" if last and last.test == "t.py::0" and last.launch not in stage.launches else "skipped"

    assert last_outcomes(stage.run(behave))["t.py::1"] == "failed"


def test_a_failure_is_not_cleared_by_a_pass_on_the_gpus_of_a_test_that_it_came_along_with():
    stage = stage_of([3, 1, 2], seconds=[1, 5, 1], retries=1)

    def behave(test, gpus):
        if test == "t.py::0":
            return "passed" if any(turn.test == test for turn in stage.turns) else "failed"
        return "skipped" if test == "t.py::2" else "failed" if gpus == 1 else "passed"

    stage.run(behave)
    assert ("t.py::1", 2) in {(turn.test, len(turn.gpus)) for turn in stage.turns}, "it did come along"
    assert [event.outcome for event in stage.said(Attempted) if event.test == "t.py::1"] == ["failed", "failed"]


def test_a_test_that_runs_again_by_itself_gets_what_it_got_with_its_group():
    stage = stage_of([{"devices": 1, "groups": ["g"]}, {"devices": 2, "groups": ["g"]}], only=["t.py::0"]).run()
    assert [(turn.test, len(turn.gpus)) for turn in stage.turns] == [("t.py::0", 2)]


def test_shards_are_balanced_by_gpu_seconds():
    stages = [stage_of([4, 1, 1, 1, 1], shard=[number, 2], durations={}).run() for number in (1, 2)]
    assert [len(stage.said(Planned)[0].tests) for stage in stages] == [1, 4]
