"""What the recorder keeps and says, for made-up events."""

import pytest

from calls import record
from nox_stages.commands.configuration import load_project
from nox_stages.places.host import Host
from nox_stages.plan import options
from nox_stages.plan.plan import PlanRequest, make_plan
from nox_stages.plan.wanted import Selection
from nox_stages.results import order
from nox_stages.runner.recorder import Recorder
from nox_stages.runner.stopwatch import Stopwatch
from nox_stages.terminal.output import Output
from nox_stages_agent.protocol import nox_messages as events
from nox_stages_agent.protocol.outcomes import RankResult
from nox_stages_agent.protocol.pytest_messages import NotInStage
from nox_stages_agent.protocol.wire import ProtocolError

SECRET = "hunter2-hunter2-hunter2"
FIRST_LAUNCH, DONE = events.LaunchStarted(1, "continue", 0, 0, ""), events.Done(False)


@pytest.fixture
def recorded(here):
    """A recorder that has taken these events, after the start of the first launch."""
    outputs = []

    def take(*given, settings="", words=(), **request):
        stage = f'[tool.nox-stages.stages.unit]\npass-env = ["A_TOKEN"]\n{settings}'
        project = load_project(here.make({"tests/test_it.py": "", "tests/e2e/test_e.py": ""}, stage).root)
        [variant] = project.settings.variants("unit")
        usual = {"shell": {"A_TOKEN": SECRET}, "python_tag": "3", "seed": 9}
        plan = make_plan(project, PlanRequest(variant=variant, options=options.parse(list(words)), **usual, **request))
        outputs.append(Output(here.root / "logs", plan.redactor(), has_ranks=bool(plan.ranks), quiet=False))
        recorder = Recorder([plan], Host(project), outputs[-1], ["bug 7"], lambda data: None, Stopwatch("install"))
        for event in (FIRST_LAUNCH, *given):
            recorder.take(event)
        return recorder

    yield take
    for output in outputs:
        output.close()


def attempted(test, outcome="passed", launch=1, known=None, **result):
    return events.Attempted(test, launch, outcome, 0.5, [RankResult(outcome, **result)], known)


def not_collected(outcome, launch=1, known=None, rank=None):
    return events.CollectionProblem("u.py", launch, RankResult(outcome, "why", rank), known)


def outcomes(recorder):
    return [(test.id, test.outcome) for test in recorder.results()]


def test_results_are_in_the_first_plans_order_and_none_is_missing(recorded):
    plans = events.Planned(["a", "b", "c"]), events.Planned(["c"])
    recorder = recorded(*plans, attempted("c"), attempted("a", "failed"), attempted("a", launch=2), attempted("x"))
    assert outcomes(recorder) == [("a", "flaky"), ("b", "not-run"), ("c", "passed"), ("x", "passed")]
    assert not recorder.repeats_tests()


def test_a_test_that_one_launch_ran_twice_has_its_worst_outcome(recorded):
    recorder = recorded(attempted("a", "failed"), attempted("a"))
    assert outcomes(recorder) == [("a", "failed")] and recorder.repeats_tests()


def test_a_listed_failure_names_its_entry(recorded):
    [test] = recorded(attempted("a", "failed", known=0)).results()
    assert (test.outcome, test.attempts[0].known) == ("known-failure", "bug 7")


@pytest.mark.parametrize(
    ("problems", "shard", "expected"),
    [
        ([not_collected("skipped"), not_collected("skipped")], "1/2", ["skipped"]),
        ([not_collected("skipped")], "2/2", []),
        ([not_collected("failed", known=0)], "2/2", []),
        ([not_collected("failed")], "2/2", ["failed"]),
        ([not_collected("skipped", rank=0), not_collected("failed", rank=1)], "1/2", ["failed"]),
        ([not_collected("failed", known=0, rank=0), not_collected("failed", rank=1)], "1/2", ["failed"]),
        ([not_collected("skipped"), events.FailuresPrinted(), not_collected("failed", 2)], "1/2", ["failed"]),
        ([not_collected("failed"), events.FailuresPrinted(), not_collected("skipped", 2)], "1/2", ["failed"]),
        # xdist's workers have no rank to tell them apart.
        ([not_collected("skipped"), not_collected("failed")], "1/2", ["failed"]),
        ([not_collected("failed", known=0), not_collected("failed")], "1/2", ["failed"]),
    ],
)
def test_a_file_that_is_not_collected_counts_once_and_its_failure_always(recorded, problems, shard, expected):
    recorder = recorded(*problems, DONE, words=["--stage-shard", shard])
    assert [test.outcome for test in recorder.results() if test.uncollected] == expected
    assert recorder.uncollected == {"u.py"}


def test_a_secret_is_hidden_before_a_message_is_cut_and_in_every_id(recorded, here):
    test = f"t.py::a[{SECRET}]"
    failure = attempted(test, "failed", message="x" * 990 + SECRET, text=SECRET)
    recorder = recorded(events.Preceded(1, None, [f"guest.py::b[{SECRET}]", test], []), failure, DONE)
    results = recorder.results()
    assert "hunter" not in repr((results, recorder.orders(results))) + here.read("logs/failures.log")


def test_each_process_with_a_failure_gets_its_order(recorded):
    tests = [f"t.py::{name}" for name in "abcd"]
    recorder = recorded(
        events.Planned(tests),
        events.Preceded(1, "gw0", tests[:1], ["t.py", "u.py"]),
        events.Preceded(1, "gw1", tests[1:2], ["t.py"]),
        events.Preceded(1, "gw0", tests[2:], []),
    )
    run = record(outcomes=dict(outcomes(recorder)), orders=recorder.orders(recorder.results()))
    assert order.before(run, tests[3]) == order.Before([tests[0], tests[2]], ["u.py"], 9)
    assert order.before(run, tests[1]) == order.Before([], [], 9)


def test_a_failure_on_ranks_is_the_first_ones_and_the_properties_the_lowest_ones(recorded):
    results = [
        RankResult("failed", "boom", 1, "traceback", properties=[("loss", "2")]),
        RankResult("passed", rank=0, properties=[("loss", "1")]),
    ]
    [test] = recorded(events.Attempted("a", 1, "failed", 0, results, None), settings='launcher = "local"').results()
    assert (test.message, test.attempts[0].rank, test.properties) == ("rank 1: boom", 1, (("loss", "1"),))


def test_a_skip_says_which_ranks_were_stopped(recorded):
    results = [RankResult("stopped", rank=0), RankResult("skipped", "no GPU", 1)]
    [test] = recorded(events.Attempted("a", 1, "skipped", 0, results, None), settings='launcher = "local"').results()
    assert test.message == "no GPU (rank 0 had not finished, and was stopped)"


@pytest.mark.parametrize(("ending", "times"), [([events.FailuresPrinted(), DONE], 0), ([DONE], 1)])
def test_a_failure_is_shown_only_if_pytest_did_not_get_to_it(recorded, capsys, ending, times):
    recorded(attempted("a", "failed", text="the traceback"), *ending)
    assert capsys.readouterr().out.count("the traceback") == times


def test_times_add_up_over_launches_and_memory_does_not(recorded):
    spent = events.Spent("rank 0", 1, 2, 3, 4, peak_memory=50), events.Spent("rank 0", 1, 1, 1, 1, peak_memory=20)
    process = recorded(*spent).processes["rank 0"]
    assert (process.setup, process.call, process.teardown, process.waited, process.peak_memory) == (2, 3, 4, 5, 50)


@pytest.mark.parametrize(
    ("launch", "said"),
    [
        (("retry", 1, 2, ""), "retrying 1 test in a fresh process, with 2 related tests"),
        (("continue", 3, 0, "a crashed"), "going on with 3 tests in a fresh process: a crashed"),
        (("devices", 2, 0, ""), "running 2 tests again in a fresh process: they skipped with fewer GPUs"),
    ],
)
def test_a_later_launch_says_what_it_is_for(recorded, capsys, launch, said):
    assert recorded(events.LaunchStarted(2, *launch)).launches == 2
    assert said in capsys.readouterr().err


@pytest.mark.parametrize(
    ("path", "said"), [("tests/e2e/test_e.py", "belongs to the e2e stage"), ("noxfile.py", "belongs to no stage")]
)
def test_a_test_of_another_stage(recorded, path, said):
    recorder = recorded(NotInStage([path]))
    assert recorder.narrowed and said in recorder.problems[0].message


def test_a_path_from_the_stages_cwd_is_stored_from_the_root(recorded):
    [test] = recorded(attempted("a", "failed", file="test_it.py", line=3), settings='cwd = "tests"').results()
    assert (test.attempts[0].file, test.attempts[0].line) == ("tests/test_it.py", 3)


def test_a_replayed_file_that_is_gone_has_not_run(recorded):
    selection = Selection(kind="replay", only=("gone.py", "t.py"))
    recorder = recorded(events.Planned(["t.py::a"]), attempted("t.py::a"), selection=selection)
    assert outcomes(recorder) == [("t.py::a", "passed"), ("gone.py", "not-run")]


def test_a_tools_event_is_refused(recorded):
    with pytest.raises(ProtocolError):
        recorded(events.Lingering())
