"""The project's own coverage settings stand, wherever they live."""

import pytest

from projects import PASSING

IN_CHILDREN = """
    import multiprocessing, subprocess, sys
    import calc, calc.vendored

    def test_here():
        assert calc.one() == calc.clamp(1)

    def test_children(tmp_path):
        subprocess.run([sys.executable, "-c", "import calc.vendored; calc.two()"], cwd=tmp_path, check=True)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply(calc.three) == 3
"""
FILES = {"tests/test_it.py": IN_CHILDREN, "src/calc/vendored.py": "X = 1\n", "src/calc/unused.py": "Y = 1\n"}
INI = """
    [{0}run]
    branch = true
    {1}
    omit = src/calc/vendored.py
    [{0}report]
    fail_under = 99
"""
TOML = """
    [tool.coverage.run]
    branch = true
    source_pkgs = ["calc"]
    omit = ["src/calc/vendored.py"]
    patch = ["subprocess", "_exit"]
    sigterm = true
    [tool.coverage.report]
    fail_under = 99
"""
MULTIPROCESSING = "source = src\n    concurrency = multiprocessing\n    parallel = true\n    data_file = data/.coverage"
HOMES = {
    "pyproject.toml": ({}, TOML),
    ".coveragerc": ({".coveragerc": INI.format("", MULTIPROCESSING)}, ""),
    "setup.cfg": ({"setup.cfg": INI.format("coverage:", "relative_files = true")}, ""),
    "tox.ini": ({"tox.ini": INI.format("coverage:", "include = src/*")}, ""),
}


@pytest.mark.parametrize("home", HOMES)
def test_settings_hold_in_children_that_start_elsewhere(make, home):
    files, settings = HOMES[home]
    project = make(FILES | files, settings)
    output = project.nox("-s", "unit", "coverage-report", ok=False, COVERAGE_RCFILE="of-another-project")
    assert "under the threshold of 99%" in output
    assert project.covered() == {"one", "two", "three"}
    never_run = set() if home == "tox.ini" else {"src/calc/unused.py"}  # `include` does not search for such files
    assert set(project.report()["files"]) == {"src/calc/__init__.py", *never_run}
    assert project.report()["totals"]["covered_branches"] == 1
    assert "gaps" not in project.run("unit")["coverage"]
    assert not [path for path in project.root.rglob(".coverage*") if path.name != ".coveragerc"]


def test_pytest_cov_options_and_a_plugin_that_nox_lacks(make):
    addopts = "--cov=calc --cov-config=ci/coverage.ini --cov-report=term --cov-fail-under=12"
    excluded = "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    Z = 1\n"
    config = "[run]\nplugins = covdefaults\nomit = src/calc/vendored.py\n"
    project = make(
        FILES | {"ci/coverage.ini": config, "src/calc/unused.py": excluded},
        f'[tool.pytest.ini_options]\naddopts = "{addopts}"',
        ["pytest-cov", "covdefaults"],
    )
    project.nox("-s", "unit", "coverage-report")
    report = project.report()
    assert project.covered() == {"one", "two", "three"}
    assert set(report["files"]) == {"src/calc/__init__.py", "src/calc/unused.py"}
    assert report["files"]["src/calc/unused.py"]["missing_lines"] == [1]
    assert report["meta"]["branch_coverage"]


def test_paths_map_a_copy_back_and_contexts_are_kept(make):
    test = """
        import shutil, subprocess, sys

        def test_copy(tmp_path):
            shutil.copytree("src/calc", tmp_path / "deployed/calc")
            subprocess.run([sys.executable, "-c", "import calc; calc.four()"], cwd=tmp_path / "deployed", check=True)
    """
    settings = """
        [tool.coverage]
        run = { include = ["*/calc/*"], dynamic_context = "test_function" }
        paths.source = ["src", "*/deployed"]
        json.show_contexts = true
    """
    project = make({"tests/test_copy.py": test, "tests/test_it.py": PASSING}, settings)
    project.nox("-s", "unit", "coverage-report")
    assert project.covered() == {"one", "four"}
    assert list(project.report()["files"]) == ["src/calc/__init__.py"]
    assert project.report()["files"]["src/calc/__init__.py"]["contexts"]["2"] == ["test_it.test_one"]


def test_wrong_source_fails_and_the_report_still_says_why(make):
    project = make({"tests/test_it.py": PASSING, ".coveragerc": "[run]\nsource = calculator\n"})
    assert "the tests ran nothing of calculator" in project.nox("-s", "unit", ok=False)
    assert "no run measured any file" in project.nox("-s", "coverage-report", ok=False)
    assert "ran nothing of calculator" in project.read("stage-results/report/index.html")


@pytest.mark.parametrize(
    ("text", "cause"), [("[run\n", ".coveragerc"), ("[run]\nplugins = absent_plugin\n", "absent_plugin")]
)
def test_broken_settings_are_named(make, text, cause):
    project = make({"tests/test_it.py": PASSING, ".coveragerc": text})
    assert "Traceback" not in project.nox("-s", "unit", "coverage-report", ok=False)
    assert project.run("unit")["status"] == "failed"
    assert cause in project.run("unit")["reason"]


@pytest.mark.parametrize(
    "keys",
    [
        'include = ["src/calc/*"]',
        'source = ["src"]\nomit = [".nox/*", "*/site-packages/*"]',
        'include = ["*/calc/*", "*/pluggy/*"]\nomit = ["*/site-packages/*"]',
    ],
)
def test_patterns_for_the_checkout_hold_for_the_wheel(make, keys):
    project = make(
        {"tests/test_it.py": PASSING},
        f'[tool.nox-stages.stages.unit]\ninstall.mode = "wheel"\n[tool.coverage.run]\n{keys}',
    )
    project.nox("-s", "unit", "coverage-report")
    assert project.covered() == {"one"}
    assert list(project.report()["files"]) == ["src/calc/__init__.py"]


def test_settings_may_refer_to_the_stages_variables(make):
    settings = """
        [tool.nox-stages]
        env = { JOB = "cpu", UNTESTED = "vendored" }
        [tool.coverage]
        run.context = "${JOB?}"
        report.omit = ["*/${UNTESTED-none}.py"]
    """
    project = make({"tests/test_it.py": PASSING, "src/calc/vendored.py": "X = 1\n"}, settings)
    project.nox("-s", "unit", "coverage-report")
    assert list(project.report()["files"]) == ["src/calc/__init__.py"]


def test_a_save_does_not_call_a_fixtures_mocks(make):
    tests = """
        import time, calc, pytest
        from unittest import mock
        @pytest.fixture(scope="module")
        def mocks():
            with mock.patch("os.getpid", return_value=1), mock.patch("shutil.copyfile") as copy:
                with mock.patch("os.replace") as replace:
                    yield copy, replace
        def test_slow(mocks):
            time.sleep(1.1)
        def test_untouched(mocks):
            assert calc.one() and not any(one.called for one in mocks)
    """
    project = make({"tests/test_it.py": tests})
    assert "could not save" not in project.nox("-s", "unit")
