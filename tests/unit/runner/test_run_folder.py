"""Merge, judge and store over sequences of runs, edits and interruptions, on a real folder."""

import tempfile
from pathlib import Path

import coverage
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from nox_stages.plan.run_id import RunId
from nox_stages.results import record, store
from nox_stages.results.merge import Results, merge
from nox_stages.results.verdict import combine_attempts, judge
from nox_stages.runner.run_folder import RunFolder
from nox_stages.util import files

TESTS = ["t.py::a", "t.py::b", "t.py::c"]
LINE_OF = {test: line for line, test in enumerate(TESTS, 1)}


def blank(source="v0", variable="v0", **fields):
    inputs = record.Inputs(digests={"the variable X": variable}, files=source, files_left=source)
    fixed = {"format": 1, "stage": "unit", "status": "failed", "reason": "", "session": "unit", "started": ""}
    return record.Run(**fixed, tests=(), id="u", id_parts=RunId("u", "3"), finished=False, inputs=inputs, **fields)


def results_of(outcomes, run=None, **fields):
    attempts = {test: [record.Attempt(launch=1, outcome=outcome, duration=1)] for test, outcome in outcomes.items()}
    tests = tuple(combine_attempts(test, its_attempts) for test, its_attempts in attempts.items())
    return Results(run=replace(run or blank(), tests=tests), **fields)


def stored(earlier, results):
    return judge(replace(results, run=merge(earlier, results)))


def execute(path, run, outcomes, ending, label):
    """As `runner/stage.py` goes about it."""
    folder = RunFolder(path, adds_up=True)
    folder.begin(stored(folder.earlier, Results(run=run, stopped="not finished")))
    files.write_atomic(path / "logs/output.log", label)
    if ending == "killed":
        return
    if ending == "finished":
        folder.draft.mkdir(parents=True)
        data = coverage.CoverageData(folder.draft / store.DATA)
        data.add_lines({"m.py": [LINE_OF[test] for test in outcomes]})
        data.close()
        digest = files.file_digest(folder.draft / store.DATA)
        run = replace(run, coverage=record.Measured(digest=digest, branch=False, sources={"m.py": run.inputs.files}))
    folder.save(stored(folder.earlier, results_of(outcomes, run, stopped="" if ending == "finished" else ending)))


OUTCOMES = st.dictionaries(st.sampled_from(TESTS), st.sampled_from(["passed", "failed"]))
RUNS = st.tuples(OUTCOMES, st.sampled_from(["finished", "finished", "interrupted", "killed"]))


@settings(max_examples=80)
@given(st.lists(st.sampled_from(["source", "variable"]) | RUNS, max_size=7))
def test_no_result_is_lost_and_none_counts_for_other_inputs(steps):
    with tempfile.TemporaryDirectory() as top:
        path, inputs, last = Path(top, "run"), {"source": "v0", "variable": "v0"}, {}
        for number, step in enumerate([(dict.fromkeys(TESTS, "passed"), "finished"), *steps]):
            if isinstance(step, str):
                inputs[step] = f"v{number}"
                continue
            (outcomes, ending), label = step, f"the log of run {number}"
            before = store.read(path) if number else None
            execute(path, blank(**inputs, narrowed=len(outcomes) < len(TESTS)), outcomes, ending, label)
            if ending != "killed":
                last |= {test: (outcome, dict(inputs), label) for test, outcome in outcomes.items()}
            run = RunFolder(path, adds_up=True).earlier
            assert run.finished == (ending == "finished")
            assert {test.id: test.outcome for test in run.tests} == {test: last[test][0] for test in TESTS}
            assert (run.status == "passed") == (run.finished and all(test.outcome == "passed" for test in run.tests))
            for test in run.tests:
                assert (path / "logs" / test.logs / "output.log").read_text() == last[test.id][2]
            if ending == "killed" or (ending == "interrupted" and not outcomes):
                assert run.coverage == before.coverage
            if run.finished:
                data = coverage.CoverageData(path / store.DATA)
                data.read()
                for test in (test for test in run.tests if not test.outdated):
                    assert last[test.id][1] == inputs and LINE_OF[test.id] in data.lines("m.py")
                data.close()


def test_a_result_stays_current_while_the_inputs_do():
    earlier = judge(results_of(dict.fromkeys(TESTS, "passed")))
    for run, is_outdated in [(blank(), False), (blank(source="v1"), True), (blank(variable="v1"), True)]:
        merged = stored(earlier, results_of({"t.py::a": "passed"}, replace(run, narrowed=True)))
        assert [test.outdated for test in merged.tests] == [False, is_outdated, is_outdated] and merged.completed


def test_a_record_without_a_fingerprint_is_never_current():
    earlier = judge(results_of(dict.fromkeys(TESTS, "passed"), blank(source="")))
    merged = stored(earlier, results_of({"t.py::a": "passed"}, blank(source="", narrowed=True)))
    assert merged.reason == "1 passed, 2 outdated"


def test_a_test_is_dropped_only_once_a_whole_collection_lacks_it():
    earlier, collected = judge(results_of(dict.fromkeys(TESTS, "failed"))), frozenset(TESTS[:2])
    for saw_every_test, count in [(False, 3), (True, 2)]:
        run = blank(narrowed=True)
        results = results_of({"t.py::a": "passed"}, run, collected=collected, saw_every_test=saw_every_test)
        assert len(stored(earlier, results).tests) == count


def test_a_failure_of_the_whole_stage_stays_until_a_whole_run():
    earlier = judge(results_of({"t.py::a": "passed"}, blank(problems=(record.Problem("a buffer leaked"),))))
    narrowed = results_of({"t.py::a": "passed"}, blank(narrowed=True))
    assert judge(narrowed).status == "passed"
    assert stored(stored(earlier, narrowed), narrowed).reason == "in an earlier run: a buffer leaked"
    assert stored(earlier, results_of({"t.py::a": "passed"})).status == "passed"


def test_a_doubt_fails_only_a_whole_run_that_nothing_else_does():
    doubts = (record.Problem("coverage measured no file"),)
    assert judge(results_of({"t.py::a": "passed"}, doubts=doubts)).reason == "coverage measured no file"
    assert judge(results_of({"t.py::a": "failed"}, doubts=doubts)).reason == "1 failed"
    assert judge(results_of({"t.py::a": "passed"}, blank(narrowed=True), doubts=doubts)).status == "passed"


def test_a_shard_that_is_reused_whole_may_have_executed_nothing():
    shard = replace(blank(), inputs=record.Inputs(shard=(2, 2)), cut="c", selection="affected")
    assert judge(results_of({"t.py::a": "skipped"}, shard)).status == "passed"
    assert judge(results_of({}, replace(shard, cut=""))).status == "failed"


def test_a_folder_that_was_left_in_the_middle_of_a_swap_comes_back(tmp_path):
    execute(tmp_path / "run", blank(), dict.fromkeys(TESTS, "failed"), "finished", "log")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    (tmp_path / ".run.swap").mkdir()
    (tmp_path / "run").rename(tmp_path / ".run.swap/old")
    assert RunFolder(tmp_path / "run", adds_up=True).earlier.reason == "3 failed"
