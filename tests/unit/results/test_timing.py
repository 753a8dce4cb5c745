import pytest

from nox_stages.results import record, timing


def run_of(tests=(), **more):
    fields = {"format": 1, "stage": "unit", "status": "passed", "reason": "", "id": "", "session": "", "started": ""}
    return record.Run(**fields, finished=True, inputs=record.Inputs(), tests=tuple(tests), **more)


@pytest.mark.parametrize(
    ("before", "now", "slower_than"),
    [
        (("passed", 1), ("passed", 1.5), 1),
        (("passed", 0), ("passed", 0.3), 0),
        (("passed", 10), ("passed", 14), None),
        (("passed", 0.01), ("passed", 0.2), None),
        (("skipped", 0), ("passed", 9), None),
        (("passed", 1), ("timeout", 900), None),
    ],
)
def test_a_pass_is_slower_by_both_a_factor_and_an_amount(before, now, slower_than):
    last, run = (run_of([record.TestResult(id="t", outcome=one[0], duration=one[1])]) for one in (before, now))
    marked = timing.marking_slower(run, last)
    assert marked.tests[0].slower_than == slower_than
    assert len(timing.slower_tests([marked])) == (slower_than is not None)


def test_later_launches_count_as_relaunch_apart_from_their_tests():
    phases = [("install", 60, False), ("tests", 20, False), ("start-up", 12, True), ("tests", 5, True)]
    phases += [("exit", 3, True), ("results", 0.5, False)]
    timeline = tuple(record.Phase(name=name, seconds=seconds, is_relaunch=again) for name, seconds, again in phases)
    assert timing.describe(run_of(timeline=timeline, duration=100.5)) == "install 60 s, tests 25 s, relaunch 15 s"


def test_a_duration_keeps_its_seconds_up_to_an_hour():
    texts = [timing.duration(seconds) for seconds in (7.5, 119, 143, 179.7, 4000)]
    assert texts == ["7.50 s", "119 s", "2 min 23 s", "3 min", "1 h 6 min"]
