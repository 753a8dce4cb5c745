import json

import pytest
from msgspec.structs import replace

from calls import call, record
from nox_stages.commands.ci_gate import gate
from nox_stages.plan.invocation import CiRun
from nox_stages.results import store
from nox_stages.util.errors import StageError
from projects import PASSING

TESTS = {"tests/test_it.py": PASSING, "tests/e2e/test_e2e.py": PASSING}
UNIT, E2E = record("unit"), record("e2e")


@pytest.fixture
def verdict(here):
    """Stores the runs, and returns why the gate fails, or "passes"."""

    def verdict(*runs, settings=""):
        here.make(TESTS, f"[tool.nox-stages]\n{settings}")
        for run in runs:
            store.write(here.root / "stage-results/runs" / run.id, run)
        try:
            gate(call(here))
        except StageError as error:
            return str(error)
        return "passes"

    return verdict


@pytest.fixture
def event(tmp_path, monkeypatch):
    def event(name, payload):
        (tmp_path / "event.json").write_text(payload if isinstance(payload, str) else json.dumps(payload))
        monkeypatch.setenv("GITHUB_EVENT_NAME", name)
        monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event.json"))

    return event


def summary(here):
    return here.read("stage-results/report/summary.md").replace("\\", "")


def shard(index, count, **fields):
    return record("e2e", inputs={"shard": (index, count)}, id=f"e2e_py3_shard{index}of{count}", **fields)


def test_a_default_stage_with_no_tests_is_not_expected(verdict, here):
    assert verdict(UNIT, E2E) == "passes"
    assert "The gate passes" in summary(here)


def test_with_no_runs_it_names_each_command(verdict):
    assert verdict(settings='stages.e2e.ci.runners = ["pool a"]').splitlines() == [
        "the gate fails for 2 reasons:",
        "unit: its run is missing. Run `nox -s unit`.",
        "e2e on pool a: its run is missing. Run `nox -s e2e -- --stage-label 'pool a'`.",
    ]


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (record("e2e", status="failed", reason="1 failed"), "e2e_py3 failed: 1 failed"),
        (record("e2e", outcomes={"a.py::b": "not-run"}), "e2e_py3 failed"),
        (record("e2e", status="failed", finished=False, reason="interrupted"), "did not finish (cancelled"),
        (record("e2e", narrowed=True, inputs={"args": ("-k", "a b")}), "narrowed to some of its tests (by -k 'a b')"),
        (record("e2e", overridden=True), "e2e: its run is missing"),
        (record("e2e", inputs={"label": "laptop"}), "e2e: its run is missing"),
        (record("e2e", inputs={"deps": "oldest"}), "e2e: its run is missing"),
        (record("e2e", measures=True), "e2e_py3 is damaged"),
    ],
)
def test_a_run_that_is_not_a_whole_pass_fails_it(verdict, here, run, message):
    assert message in verdict(UNIT, run)
    assert "The gate fails" in summary(here)


def test_commits_are_compared_where_there_is_git(verdict, here):
    old = record("e2e", inputs={"commit": "a" * 40})
    assert verdict(UNIT, old) == "passes"
    commit = here.commit()
    assert f"from another commit ({'a' * 12}, not {commit[:12]})" in verdict()
    assert verdict(record("e2e", inputs={"commit": commit})) == "passes"


@pytest.mark.parametrize(("result", "message"), [("failure", "failed"), ("cancelled",) * 2, ("skipped",) * 2])
def test_an_earlier_attempts_run_does_not_excuse_its_job(verdict, monkeypatch, result, message):
    monkeypatch.setenv("NOX_STAGES_NEEDS", json.dumps({"unit": {"result": "success"}, "e2e": {"result": result}}))
    [_, fault] = verdict(UNIT, E2E).splitlines()
    assert fault.startswith("e2e: its job") and message in fault


@pytest.mark.parametrize(
    ("runs", "count", "expected"),
    [
        ([shard(1, 2), shard(2, 2)], 2, "passes"),
        ([shard(1, 2)], 2, "e2e 2/2: its run is missing. Run `nox -s e2e -- --stage-shard 2/2`"),
        ([shard(1, 2, cut="a"), shard(2, 2, cut="b")], 2, "split from different"),
        ([E2E], 2, "passes"),
        ([shard(1, 2), shard(2, 2)], 1, "passes"),
        ([shard(1, 3)], 2, "missing shard 2/3, 3/3"),
        ([shard(1, 2)], 1, "missing shard 2/2"),
    ],
)
def test_shards_must_add_up(verdict, runs, count, expected):
    assert expected in verdict(UNIT, *runs, settings=f"stages.e2e.ci.shards = {count}")


def test_a_label_switches_a_stage_off(verdict, here, event, monkeypatch):
    settings = 'stages.e2e.ci.skip-label = "Skip-E2E"'
    event("pull_request", {"pull_request": {"labels": [{"name": "skip-e2e-not"}]}})
    assert "e2e: its run is missing" in verdict(UNIT, settings=settings)
    event("pull_request", {"pull_request": {"labels": [{"name": "bug"}, {"name": "skip-e2e"}]}})
    monkeypatch.setenv("NOX_STAGES_NEEDS", '{"e2e": {"result": "skipped"}}')
    assert verdict(settings=settings) == "passes"
    assert "e2e is switched off: the pull request has the label Skip-E2E" in summary(here)


def test_a_schedule_adds_its_stage_to_the_others(verdict, here, event):
    settings = 'ci.schedules = { daily = "0 1 * * *", weekly = "0 3 * * 6" }\nstages.e2e.ci.on = ["weekly"]'
    event("schedule", {"schedule": "0 3 * * 6"})
    assert "for 2 reasons" in verdict(settings=settings)
    event("schedule", {"schedule": "0 1 * * *"})
    assert verdict(UNIT, settings=settings) == "passes"
    assert "e2e is switched off: it runs only on the schedule weekly" in summary(here)


@pytest.mark.parametrize(("on", "expected"), [("pull-request", "is missing"), ("push", "passes"), ("manual", "passes")])
def test_locally_it_expects_what_a_pull_request_would(verdict, on, expected):
    assert expected in verdict(UNIT, settings=f'stages.e2e.ci.on = ["{on}"]')


@pytest.mark.parametrize("payload", ["{", "[]", "{}", '{"schedule": 5}'])
def test_an_event_that_cannot_be_read_fails_it(verdict, event, payload):
    event("schedule", payload)
    assert "unknown which stages must have run" in verdict(UNIT, E2E)


def test_a_skipped_run_passes_and_is_listed(verdict, here):
    assert verdict(UNIT, record("e2e", {}, status="skipped", reason="no GPU")) == "passes"
    assert "e2e_py3: no GPU" in summary(here)


def test_a_path_of_one_runner_is_demanded_only_by_its_stage(verdict, here):
    assert verdict(UNIT, E2E, settings='stages.e2e.install.find-links = ["/no/such/wheels"]') == "passes"
    assert "lacks /no/such/wheels (`install.find-links`), which does not exist" in here.nox("-s", "e2e", ok=False)
    assert not (here.root / ".nox/stages/envs").exists()


def test_only_a_jobs_last_attempt_counts(verdict, here):
    artifacts = here.root / "stage-results/artifacts"
    failed = record("e2e", status="failed", id="e2e_py3.9")  # on a runner with another Python
    for name, run in {"unit-attempt-1": UNIT, "e2e-attempt-9": failed, "e2e-attempt-10": E2E}.items():
        store.write(artifacts / f"run-{name}" / run.id, run)
    assert verdict() == "passes"
    store.write(artifacts / UNIT.id, record("unit", status="failed"))  # a lone artifact gets no folder
    assert "unit_py3 failed" in verdict()


SHARED = 'stages.e2e = { matrix.n = [1, 2, 3], ci.share-job = ["n"] }'


def variant(number, **fields):
    return record("e2e", inputs={"matrix": {"n": number}}, id=f"e2e_py3_n-{number}", **fields)


def test_a_shared_job_must_leave_a_run_for_each_session(verdict):
    [_, fault] = verdict(UNIT, variant(1), variant(3), settings=SHARED).splitlines()
    assert fault == """e2e(n=1|2|3): the run of e2e(n=2) is missing. Run `nox -s "e2e(n=2)"`."""
    assert "e2e_py3_n-2 failed" in verdict(variant(2, status="failed"), settings=SHARED)
    assert verdict(variant(2), settings=SHARED) == "passes"


@pytest.mark.parametrize("result", ["failure", "cancelled", "skipped"])
def test_passing_runs_do_not_excuse_their_matrix(verdict, monkeypatch, result):
    monkeypatch.setenv("NOX_STAGES_NEEDS", json.dumps({"e2e": {"result": result}}))
    [_, fault] = verdict(UNIT, variant(1), variant(2), settings="stages.e2e.matrix.n = [1, 2]").splitlines()
    assert fault.startswith("the job e2e ")


def test_a_failed_matrix_blames_only_the_job_whose_run_failed(verdict, monkeypatch):
    monkeypatch.setenv("NOX_STAGES_NEEDS", '{"e2e": {"result": "failure"}}')
    runs = UNIT, variant(1), variant(2, status="failed")
    [_, fault] = verdict(*runs, settings="stages.e2e.matrix.n = [1, 2]").splitlines()
    assert fault.startswith("e2e(n=2): e2e_py3_n-2 failed")


@pytest.mark.parametrize(
    ("needs", "expected"),
    [
        ('{"their-own": {"result": "failure"}}', "the job their-own failed"),
        ('{"their-own": {"result": "skipped"}}', "passes"),
        ("success,skipped Succeeded", "passes"),
        ("success Canceled", "the job number 2 was cancelled"),
        ("SucceededWithIssues", "was succeededwithissues"),
        ("$(not.expanded)", "cannot read the jobs' results"),
    ],
)
def test_any_job_that_went_wrong_fails_it(verdict, monkeypatch, needs, expected):
    monkeypatch.setenv("NOX_STAGES_NEEDS", needs)
    assert expected in verdict(UNIT, E2E)


def test_a_stage_can_be_off_for_some_of_its_jobs(verdict, here):
    settings = 'stages.e2e.matrix = { n = [1, 2, 3], include = [{ n = 1, ci.on = ["push"] }] }'
    assert "e2e(n=3): its run is missing" in verdict(UNIT, variant(2), settings=settings)
    assert verdict(variant(3), settings=settings) == "passes"
    assert "e2e, in 1 of its 3 jobs (e2e(n=1)), is switched off: it runs only on push" in summary(here)


@pytest.mark.parametrize("repo", [{"full_name": "them/calc"}, None])
def test_it_says_what_it_held_back_from_a_fork(verdict, here, event, monkeypatch, repo):
    monkeypatch.setenv("GITHUB_REPOSITORY", "us/calc")
    settings, run = 'stages.e2e.ci.runners = ["gpu"]\n', record("e2e", inputs={"label": "gpu"})
    event("pull_request", {"pull_request": {"head": {"repo": {"full_name": "us/calc", "fork": True}}}})
    assert "e2e on gpu: its run is missing" in verdict(UNIT, settings=settings)
    event("pull_request", {"pull_request": {"head": {"repo": repo}}})
    assert "lacks the label safe-to-test. Add the label" in verdict(settings=settings)
    assert verdict(settings=settings + "stages.e2e.ci.allow-failure = true") == "passes"
    assert verdict(settings=settings + "stages.e2e.ci.forks = false") == "passes"
    assert "The gate passes without" in summary(here) and "e2e was held back" in summary(here)
    assert "e2e on gpu: its run is missing" in verdict(settings=settings + "ci.forks = true")

    settings += 'ci.fork-label = "reviewed"'
    assert "lacks the label reviewed. Add the label" in verdict(settings=settings)
    event("pull_request", {"pull_request": {"head": {"repo": repo}, "labels": [{"name": "reviewed"}]}})
    assert "e2e on gpu: its run is missing" in verdict(settings=settings)
    assert verdict(run, settings=settings) == "passes"


def test_a_draft_passes_only_where_that_cannot_let_it_merge(verdict, event, monkeypatch):
    settings = "ci.skip-drafts = true\nreport.fail-under = 90"
    monkeypatch.setenv("CI_PIPELINE_SOURCE", "merge_request_event")
    monkeypatch.setenv("CI_MERGE_REQUEST_DRAFT", "true")
    assert "unit has not run: the pull request is a draft. Mark it as ready" in verdict(settings=settings)
    monkeypatch.delenv("CI_PIPELINE_SOURCE")
    event("pull_request", {"pull_request": {"draft": True}})
    assert verdict(settings=settings) == "passes"


def test_a_threshold_holds_while_any_stage_that_measures_runs(verdict):
    settings = 'report.fail-under = 90\nstages.e2e.ci.on = ["push"]\n'
    assert "Stages that are switched off add no coverage" in verdict(UNIT, settings=settings)
    assert verdict(settings=settings + 'stages.unit.coverage = "off"') == "passes"
    assert "`fail-under` is 90" in verdict(settings=settings + 'coverage = "off"')


def test_an_unknown_schedule_fails_it(verdict, event):
    event("schedule", {"schedule": "0 4 * * 6"})
    settings = 'ci.schedules.weekly = "0 3 * * 6"\nstages.e2e.ci.on = ["weekly"]'
    assert "'0 4 * * 6' is not in `ci.schedules`" in verdict(UNIT, settings=settings)


def test_each_service_judges_its_own_jobs_and_none_is_left_with_nothing(verdict, here, event, monkeypatch):
    settings = 'stages.e2e.ci.provider = "gitlab"'
    assert "e2e: its run is missing" in verdict(UNIT, settings=settings)
    monkeypatch.setenv("CI_PIPELINE_SOURCE", "push")
    assert verdict(settings=settings).count("is missing") == 1
    assert "e2e: its run is missing" in verdict()
    monkeypatch.delenv("CI_PIPELINE_SOURCE")
    event("push", {})
    assert verdict(settings=settings) == "passes"
    assert "e2e runs on GitLab" in summary(here)


def test_without_git_the_service_says_which_commit_it_is(verdict, here):
    verdict(UNIT, record("e2e", inputs={"commit": "a" * 40}))
    with pytest.raises(StageError, match="from another commit"):
        gate(replace(call(here), ci=CiRun(commit="b" * 40)))


@pytest.mark.parametrize("failing", ["a", "b"])
def test_one_jobs_pass_does_not_hide_anothers_failure_of_the_same_run(verdict, here, failing):
    for job in "ab":
        run = record("e2e", status="failed") if job == failing else E2E
        store.write(here.root / f"stage-results/artifacts/run-{job}" / run.id, run)
    assert "e2e_py3 failed" in verdict(UNIT)


@pytest.mark.parametrize("fields", [{}, {"finished": False}])
def test_a_row_that_may_fail_is_named_in_the_headline_and_excuses_no_other(verdict, here, monkeypatch, fields):
    settings = """
        stages.e2e.deps = ["default", "nightly"]
        stages.e2e.matrix.include = [{ deps = "nightly", ci.allow-failure = true }]
    """
    monkeypatch.setenv("NOX_STAGES_NEEDS", '{"e2e-nightly": {"result": "failure"}}')
    nightly = record("e2e", inputs={"deps": "nightly"}, id="e2e_py3_nightly", status="failed", **fields)
    assert verdict(UNIT, E2E, nightly, settings=settings) == "passes"
    assert "The gate passes, although e2e(deps='nightly') failed" in summary(here)
    assert "for 1 reason:\ne2e(deps='default')" in verdict(replace(E2E, status="failed"), settings=settings)


def test_a_run_of_chosen_stages_needs_only_those(verdict, here, monkeypatch):
    monkeypatch.setenv("NOX_STAGES_ONLY", "e2e")
    assert verdict(E2E, settings="report.fail-under = 90") == "passes"
    assert "The gate passes for e2e alone" in summary(here)
    monkeypatch.setenv("NOX_STAGES_ONLY", "e2e,unit")
    assert "with spaces between them: unit e2e" in verdict()
