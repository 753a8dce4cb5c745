"""What a search launches and says, with made-up launches."""

import pytest
from msgspec.structs import replace

from calls import record
from nox_stages.commands.configuration import load_project
from nox_stages.commands.flaky import spoilers
from nox_stages.plan import options
from nox_stages.results import order, store
from nox_stages.results.record import Attempt, Order
from nox_stages.settings.matrix import Variant

BEFORE = [f"a.py::t{n}" for n in range(8)]
VICTIM = "b.py::victim"


def failed_run(before=BEFORE, files=("a.py", "b.py", "c.py"), **fields):
    run = record(outcomes=dict.fromkeys(before, "passed") | {VICTIM: "failed"}, **fields)
    victim = replace(run.tests[-1], attempts=(Attempt(launch=1, outcome="failed", duration=0),))
    ran = Order(tests=(*before, VICTIM), failed=(VICTIM,), files=files, seed=7)
    return replace(run, tests=(*run.tests[:-1], victim), orders=order.packed([ran], run.tests))


def search(tmp_path, outcomes_of, run=None, words=()):
    """`outcomes_of` gets a selection, and returns the outcomes other than a pass. None is for a test that is gone."""
    launches = []

    def launch(wanted, given, folder):
        launches.append((wanted, given))
        outcomes = dict.fromkeys(wanted.only, "passed") | outcomes_of(wanted)
        return record(outcomes={test: outcome for test, outcome in outcomes.items() if outcome}, reason="why")

    failure = spoilers.Failure(VICTIM, run or failed_run())
    result = spoilers.Search(failure, options.parse(list(words)), tmp_path, launch).run()
    return result, "\n".join(result.lines), launches


def spoiled_by(spoiler):
    return lambda wanted: {VICTIM: "failed"} if spoiler in (*wanted.only, *wanted.files) else {}


def test_the_replay_and_the_command_have_the_conditions_of_the_run(tmp_path):
    run = failed_run(inputs={"shard": (2, 3), "seed": 99})
    words = ["--slow", "--stage-env=A=b c", "--stage-host", "--stage-label=x", "--stage-seed=1"]
    result, text, launches = search(tmp_path, spoiled_by("a.py::t5"), run, words)
    assert (launches[0][0].only, set(launches[0][0].files)) == ((*BEFORE, VICTIM), {"a.py", "b.py", "c.py"})
    assert {(given.seed, given.shard) for _, given in launches} == {(7, (2, 3))}
    assert result.is_spoiled and f"{VICTIM} is spoiled by a.py::t5 (found in {len(launches)} launches)" in text
    assert result.lines[-1].strip() == (
        "nox -s flaky -- unit b.py::victim --slow --stage-after a.py::t5 --stage-seed 7 --stage-env 'A=b c' "
        "--stage-host --stage-shard 2/3 --stage-label x"
    )


def test_an_import(tmp_path):
    _, text, launches = search(tmp_path, spoiled_by("c.py"))
    assert "is spoiled by importing c.py" in text and "--stage-after c.py " in text
    assert (launches[-1][0].only, launches[-1][0].files) == ((VICTIM,), ("b.py",))


def test_a_test_that_now_ends_its_process_is_left_out(tmp_path):
    def outcomes(wanted):
        if "a.py::t6" not in wanted.only:
            return spoiled_by("a.py::t2")(wanted)
        return dict.fromkeys(wanted.only[wanted.only.index("a.py::t6") :], "not-run") | {"a.py::t6": "crashed"}

    _, text, launches = search(tmp_path, outcomes)
    assert "is spoiled by a.py::t2 " in text
    assert sum("a.py::t6" in wanted.only for wanted, _ in launches) == 1


@pytest.mark.parametrize(
    ("outcomes", "note"),
    [
        ({}, "It may depend on chance"),
        ({"a.py::t3": None}, "no longer collected, and were left out: a.py::t3."),
        ({VICTIM: "skipped"}, "skipped in the replay"),
        ({VICTIM: "not-run"}, "The replay did not reach the test: why"),
    ],
)
def test_a_failure_that_does_not_come_back(tmp_path, outcomes, note):
    result, text, launches = search(tmp_path, lambda wanted: outcomes)
    assert (result.has_failed, result.is_spoiled, len(launches)) == (False, False, 1)
    assert "none of them is blamed" in text and note in text


def test_the_options_of_the_run_are_named_and_not_taken(tmp_path):
    _, text, launches = search(tmp_path, lambda wanted: {}, failed_run(inputs={"args": ("-p", "plugin")}))
    assert "That run had the arguments -p plugin." in text and launches[0][1].args == ()


def test_a_failure_that_the_seed_alone_explains(tmp_path):
    result, text, _ = search(tmp_path, lambda wanted: {VICTIM: "timeout"})
    assert (result.has_failed, result.is_spoiled) == (True, False)
    assert "fails alone with the seed of that run" in text and text.endswith("--stage-after b.py --stage-seed 7")


def test_nothing_is_launched_for_a_test_that_came_first(tmp_path):
    _, text, launches = search(tmp_path, spoiled_by("b.py"), failed_run([], files=("b.py",)))
    assert "with no other test before it" in text and not launches


def test_an_older_record_is_searched_in_its_planned_order(tmp_path, capsys):
    _, text, _ = search(tmp_path, spoiled_by("a.py::t1"), replace(failed_run(), orders=()))
    assert "is spoiled by a.py::t1 " in text and "older release" in capsys.readouterr().err


def test_options_that_choose_tests_do_not_reach_the_replay():
    args = ["-k", "victim", "-mgpu", "--deselect=a.py", "--deselect", "b.py", "-x", "--mode", "fast"]
    assert spoilers.without_choice(args) == ("-x", "--mode", "fast")


def test_stored_failures_come_latest_first_and_by_label(here):
    project = load_project(here.make({"tests/test_it.py": ""}).root)
    runs = {
        "old": failed_run(),
        "new": replace(failed_run(), started="2027"),
        "labelled": failed_run(inputs={"label": "x"}),
        "green": record(),
    }
    for name, run in runs.items():
        store.write(store.runs_folder(project) / name, replace(run, reason=name))
    here.write({"stage-results/runs/damaged/run.json": "{"})
    found = spoilers.recorded_failures(project, None)
    assert [(test, run.reason) for test, run in found.pop(Variant("unit"))] == [(VICTIM, "new"), (VICTIM, "old")]
    assert not found
