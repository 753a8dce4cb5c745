"""A narrowed run updates the stage's record."""

from projects import PASSING, PYPROJECT

TESTS = {
    "tests/test_it.py": """
        import calc

        def test_good():
            assert calc.one() == 1

        def test_bad():
            assert calc.two() == 22
    """
}


def marks(project):
    tests = project.run("unit")["tests"]
    return {
        test["id"].rpartition("::")[2]: (test["outcome"], *filter(test.get, ("reused", "outdated"))) for test in tests
    }


def test_a_narrowed_run_keeps_the_other_results_until_their_inputs_change(make):
    project = make(TESTS)
    project.nox("-s", "unit", ok=False)
    project.nox("-s", "unit", "coverage-report", "--", "-k", "good")
    assert marks(project) == {"test_good": ("passed",), "test_bad": ("failed", "reused")}
    assert "test_bad" in project.read("stage-results/report/summary.md") and project.covered() == {"one", "two"}

    source = project.read("src/calc/__init__.py").replace("return 2", "return 22")
    project.write({"src/calc/__init__.py": source}).nox("-s", "unit", "coverage-report", "--", "--stage-failed")
    assert marks(project) == {"test_good": ("passed", "reused", "outdated"), "test_bad": ("passed",)}
    assert project.covered() == {"two"}
    assert "narrowed" in project.nox("-s", "ci-gate", ok=False)


def test_a_stage_that_cannot_start_here_leaves_the_results_and_a_skip_does_not_hide_their_failure(make):
    project = make(TESTS)
    project.nox("-s", "unit", ok=False)
    record, settings = project.run("unit"), project.read("pyproject.toml") + "[tool.nox-stages]\n"
    project.write({"pyproject.toml": settings + "needs.programs = ['no-such-program']"})
    assert "The results of its last run are kept" in project.nox("-s", "unit", ok=False)
    project.write({"pyproject.toml": settings + "platforms = ['windows']"})
    assert "its last run failed: 1 failed" in project.nox("-s", "unit", ok=False)
    assert project.run("unit") == record


def test_a_narrowed_run_links_to_the_logs_of_a_kept_failure_and_sees_a_changed_library_path(make):
    project = make(TESTS)
    project.nox("-s", "unit", ok=False)
    project.nox("-s", "unit", "coverage-report", "--", "-k", "bad or good", "--deselect", "tests/test_it.py::test_bad")
    [folder] = project.folders("unit")
    assert "assert 2 == 22" in (folder / "logs/earlier/1/failures.log").read_text()
    assert "logs/earlier/1/failures.log" in project.read("stage-results/report/index.html")
    project.nox("-s", "unit", "--", "-k", "bad", ok=False, LD_LIBRARY_PATH="/opt/other-cuda")
    assert marks(project)["test_good"] == ("passed", "reused", "outdated")


def test_a_file_that_git_ignores_outdates_the_other_results_unless_the_run_wrote_it(make):
    writes = "import time\ndef test_writes():\n    print(time.time(), file=open('last.out', 'w'))\n"
    project = make({"tests/test_it.py": PASSING + writes, ".gitignore": "*.out\n.env\n", ".env": "A=1"})
    project.commit()
    project.nox("-s", "unit")
    project.nox("-s", "unit", "--", "-k", "writes")
    assert marks(project)["test_one"] == ("passed", "reused")
    project.write({".env": "A=2"}).nox("-s", "unit", "--", "-k", "writes")
    assert marks(project)["test_one"] == ("passed", "reused", "outdated")


def test_an_edit_to_a_local_dependency_outdates_the_other_results(fresh):
    other = PYPROJECT.format(test=[]).replace("calc", "core")
    fresh.write({"../core/pyproject.toml": other, "../core/core.py": "N = 1\n"})
    project = fresh.make(TESTS, "[tool.uv.sources]\ncore = { path = '../core', editable = true }", ["core"])
    project.nox("-s", "unit", ok=False)
    project.nox("-s", "unit", "--", "-k", "bad", ok=False)
    assert marks(project)["test_good"] == ("passed", "reused")
    project.write({"../core/core.py": "N = 2\n"}).nox("-s", "unit", "--", "-k", "bad", ok=False)
    assert marks(project)["test_good"] == ("passed", "reused", "outdated")


def test_listing_and_help_leave_the_record_alone(make):
    project = make(TESTS)
    project.nox("-s", "unit", ok=False)
    record = project.run("unit")
    assert "test_good" in project.nox("-s", "unit", "--", "--collect-only")
    assert "--maxfail" in project.nox("-s", "unit", "--", "--help")
    assert project.run("unit") == record


def test_a_run_without_coverage_does_not_pass_the_gate(make):
    project = make({"tests/test_it.py": "import sys\n\ndef test_it():\n    assert not sys.gettrace()\n"})
    output = project.nox("-s", "unit", "--", "--stage-no-coverage", "--stage-repeat", "3")
    assert "--stage-repeat has no effect here: it is for flaky" in output
    assert "was not measured" in project.nox("-s", "ci-gate", ok=False)


def test_a_run_that_the_settings_no_longer_describe_counts_for_nothing(make):
    project = make(TESTS, "[tool.nox-stages.stages.old]\ntests = ['tests']")
    project.nox("-s", "old", ok=False)
    project.make({"tests/test_it.py": PASSING}).nox("-s", "unit", "coverage-report")
    assert "test_bad" not in project.read("stage-results/report/summary.md") and project.covered() == {"one"}


def test_a_removed_file_outdates_the_other_results(make):
    project = make({**TESTS, "tests/data.json": "{}"})
    project.nox("-s", "unit", ok=False)
    (project.root / "tests/data.json").unlink()
    project.nox("-s", "unit", "--", "-k", "bad", ok=False)
    assert marks(project)["test_good"] == ("passed", "reused", "outdated")
