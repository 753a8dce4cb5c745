"""A generated workflow, run job by job."""

import json
import shutil

import pytest

import workflows
from projects import CALC, NOXFILE, REPOSITORY, Project

pytestmark = pytest.mark.slow

FILES = {
    # Nox would fetch this by itself if the workflow did not switch its script mode off.
    "noxfile.py": '# /// script\n# dependencies = ["nox", "nox-stages @ file:///nowhere"]\n# ///\n' + NOXFILE,
    "tests/test_unit.py": """
        import calc, pytest

        def test_one():
            assert calc.one() == 1

        def test_two():
            assert calc.two() == 2

        @pytest.mark.skip
        def test_skipped():
            calc.five()
    """,
    "tests/distributed/test_ranks.py": """\
        import os, calc

        def test_ranks():
            assert [calc.three, calc.four][int(os.environ["RANK"])]()
            assert "BROKEN_RUNNER" not in os.environ, "100% broken"
            assert os.environ.get("EVENT") == ("a request" if "CI" in os.environ else None)
            assert "OTHER" not in os.environ
    """,
}
SETTINGS = f"""
    [tool.nox-stages]
    ci.requirement = "{REPOSITORY}"
    pass-env = ["BROKEN_RUNNER"]
    report.fail-under = 50
    stages.unit.ci.shards = 2
    stages.docs = {{ command = ["false"], default = false, ci.paths = ["docs"] }}
    ci.env = {{ pull-request.EVENT = "a request", push.OTHER = "1" }}
    stages.distributed = {{ launcher = "local", ci.runners = [["self-hosted", "it's a gpu"]] }}
"""


def outcomes(project):
    runs = [json.loads(path.read_text()) for path in project.root.glob("stage-results/runs/*/run.json")]
    return sorted((run["stage"], test["id"], test["outcome"]) for run in runs for test in run["tests"])


def test_jobs_in_separate_clones_give_what_one_local_nox_gives(make, tmp_path):
    local = make(FILES, SETTINGS)
    local.env["NOX_SCRIPT_MODE"] = "none"
    local.nox("-s", "ci-generate")
    request = {"base": {"sha": local.commit()}, "head": {"repo": {"full_name": "us/calc"}}}
    local.write({"README.md": "Nothing in docs has changed."}).commit()
    local.nox()
    runner = workflows.Runner(local, tmp_path, "pull_request", {"pull_request": request})
    *shards, ranks, docs = runner.jobs
    assert [runner.run("ci-jobs"), runner.run(docs)] == ["success", "skipped"], runner.outputs
    assert [runner.run(job) for job in shards] == ["success", "success"], runner.outputs
    assert runner.run(ranks, BROKEN_RUNNER="1") == "failure"

    lines = runner.outputs[ranks].splitlines()
    assert [line[:9] for line in lines if line.startswith(("::group", "::endgroup"))] == ["::group::", "::endgrou"] * 2
    [annotation] = [line for line in lines if line.startswith("::error")]
    assert annotation.startswith("::error file=tests/distributed/test_ranks.py,line=5,title=failed%3A tests/")
    assert "100%25 broken" in annotation

    assert runner.run("gate") == "failure"
    assert "::error title=ci-gate::distributed on self-hosted+it's a gpu" in runner.outputs["gate"]
    assert "stages.yml is up to date" in runner.outputs["gate"]

    runner.attempt = 2
    assert runner.run(ranks) == "success", runner.outputs[ranks]
    assert runner.run("gate") == "success", runner.outputs["gate"]
    gate = runner.clones["gate"]
    assert outcomes(gate) == outcomes(local) and len(outcomes(local)) == 4
    assert gate.covered() == {"one", "two", "three", "four"}
    for name in ("coverage.json", "stages/unit.json", "stages/distributed.json"):
        assert gate.report(name)["files"] == local.report(name)["files"]
    summary = (gate.root.parent / "summary.md").read_text(encoding="utf-8")
    assert summary == (runner.artifacts / "report-attempt-2/report/summary.md").read_text(encoding="utf-8")
    assert "The gate passes" in summary and "docs is switched off: nothing in docs changed" in summary
    assert len(list(runner.artifacts.glob("report-attempt-2/runs/*/run.json"))) == 3


def test_a_generated_file_reaches_the_gate_from_a_job_without_git(make, tmp_path):
    files = {".gitignore": "_made.py", "tests/test_it.py": "def test_it():\n    from calc import _made\n"}
    job = make(files | {"src/calc/_made.py": "MADE = 1\n"})
    job.nox("-s", "unit")
    gate = Project(tmp_path / "gate").make(files)
    gate.commit()
    shutil.copytree(job.root / "stage-results/runs", gate.root / "stage-results/artifacts/run-unit")
    gate.nox("-s", "ci-gate")
    assert gate.report()["files"]["stage-results/sources/src/calc/_made.py"]["executed_lines"] == [1]


def test_this_repositorys_workflow_is_up_to_date_and_valid(tmp_path):
    Project(REPOSITORY).nox("-s", "ci-generate", "--", "--check")
    shutil.copytree(REPOSITORY / ".github", tmp_path / ".github")
    workflows.lint(tmp_path)


def test_a_pull_request_selects_against_the_default_branchs_record(make, tmp_path):
    settings = f'[tool.nox-stages]\nci = {{ requirement = "{REPOSITORY}", affected = true, shards = 2 }}\n'
    origin, caches = make({"tests/test_unit.py": FILES["tests/test_unit.py"], "README.md": ""}, settings), {}
    origin.nox("-s", "ci-generate")
    workflows.lint(origin.root)
    origin.commit()

    def passing_tests_that_ran(event, number):
        payload = {"pull_request": {"head": {"repo": {"full_name": "us/calc"}}}}
        runner = workflows.Runner(origin, tmp_path / f"run-{number}", event, payload, caches)
        assert [runner.run(job) for job in (*runner.jobs, "gate")] == ["success"] * 3, runner.outputs
        gate = runner.clones["gate"]
        assert gate.covered() == {"one", "two"}
        tests = [test for run in gate.folders("unit") for test in json.loads((run / "run.json").read_text())["tests"]]
        return {test["id"][-3:] for test in tests if test["outcome"] == "passed" and not test.get("reused")}

    assert passing_tests_that_ran("push", 1) == {"one", "two"}
    origin.write({"README.md": "No test reads this."}).commit()
    assert passing_tests_that_ran("pull_request", 2) == set()
    assert passing_tests_that_ran("merge_group", 3) == {"one", "two"}
    assert len(caches) == 2


def test_a_quick_pull_request_passes_and_says_what_did_not_run(make, tmp_path):
    top = f'[tool.nox-stages]\nci = {{ requirement = "{REPOSITORY}", affected = "quick" }}\n'
    thresholds = "report = { fail-under = 45, diff-fail-under = 100 }"
    origin, caches = make({"tests/test_unit.py": FILES["tests/test_unit.py"]}, top + thresholds), {}
    origin.nox("-s", "ci-generate")
    origin.commit()
    push = workflows.Runner(origin, tmp_path / "push", "push", {}, caches)
    assert [push.run("unit"), push.run("gate")] == ["success"] * 2, push.outputs
    origin.git("checkout", "--quiet", "-b", "topic")
    origin.write({"src/calc/__init__.py": CALC.replace("return 2", "return 1 + 1")}).commit()
    payload = {"pull_request": {"base": {"ref": "main"}, "head": {"repo": {"full_name": "us/calc"}}}}
    request = workflows.Runner(origin, tmp_path / "request", "pull_request", payload, caches)
    assert [request.run("unit"), request.run("gate")] == ["success"] * 2, request.outputs
    assert request.clones["gate"].ran("unit") == {"test_two"}
    assert "The gate passes, although 2 tests did not run" in request.outputs["gate"]
    assert "narrowed to some of its tests (by --stage-quick)" in request.clones["gate"].nox(
        "-s", "ci-gate", ok=False, NOX_STAGES_EVENT="push", NOX_SCRIPT_MODE="none"
    )
