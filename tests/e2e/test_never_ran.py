"""What real pytests and commands come across, and what the gate then says ran nowhere."""

import re

from projects import PASSING

MARKED = """
    import calc, multiprocessing, pytest

    def target():
        pass

    def test_spawns():
        child = multiprocessing.get_context("spawn").Process(target=target)
        child.start()
        child.join()
        assert calc.one()

    @pytest.mark.slow
    def test_slow():
        pass

    @pytest.mark.nightly
    def test_nightly():
        pass

    @pytest.mark.parametrize("size", [1, pytest.param(9, marks=pytest.mark.huge)])
    def test_sizes(size):
        pass

    @pytest.mark.skipif(True, reason="needs 8 GPUs")
    def test_eight():
        pass

    @pytest.mark.xfail(run=False, reason="crashes")
    def test_not_called():
        pass

    def test_dropped():
        pass

    @pytest.mark.xdist_group("together")
    def test_grouped():
        pass
"""
CONFTEST = """
    collect_ignore = ["test_by_conftest.py"]

    def pytest_collection_modifyitems(items):
        items[:] = [item for item in items if item.name != "test_dropped"]
"""
CHILD = """
    import subprocess, sys

    def test_child():
        subprocess.run([sys.executable, "-m", "pytest", "tests/test_in_child.py"], check=True)
"""
SETTINGS = """
    [tool.pytest.ini_options]
    markers = ["slow", "nightly", "huge"]
    norecursedirs = ["samples"]

    [tool.nox-stages]
    report.never-ran = "fail"

    [tool.nox-stages.stages.unit]
    marker = "not (slow or nightly or huge)"
    ignore = ["tests/old", "tests/test_in_child.py"]
    workers = 2
    pytest-args = ["--dist=loadgroup"]

    [tool.nox-stages.stages.slow]
    tests = ["tests/test_marked.py"]
    marker = "slow"

    [tool.nox-stages.stages.nightly]
    tests = ["tests/test_marked.py"]
    marker = "nightly"
    ci.on = ["manual"]

    [tool.nox-stages.stages.e2e]
    command = ["python", "-m", "pytest", "tests/e2e/test_run.py"]
"""
NOT_TO_IMPORT = "raise SystemExit('imported')\ndef test_it():\n    pass\n"


def listed(summary, title):
    section = summary.partition(f"## {title}\n\n")[2].partition("\n\n")[0]
    return sorted(re.sub(r"\\(.)", r"\1", line[2:]) for line in section.splitlines())


def test_each_way_to_run_nowhere_is_named_and_nothing_else(fresh):
    files = {"tests/test_marked.py": MARKED, "tests/conftest.py": CONFTEST, "tests/test_child.py": CHILD}
    files |= dict.fromkeys(["tests/test_in_child.py", "tests/e2e/test_run.py"], PASSING)
    hidden = ["old/test_a.py", "old/test_b.py", "test_by_conftest.py", "e2e/test_left.py", "samples/test_sample.py"]
    files |= {f"tests/{name}": NOT_TO_IMPORT for name in hidden}
    files["tests/test_optional.py"] = "import pytest\npytest.importorskip('absent')\ndef test_it():\n    pass\n"
    fresh.make(files, SETTINGS, deps=["pytest-xdist"])
    fresh.nox("-s", "slow", "e2e")
    for shard in ("1/2", "2/2"):
        fresh.nox("-s", "unit", "--", "--stage-shard", shard)
    assert "4 tests and 5 files ran nowhere: " in fresh.nox("-s", "ci-gate", ok=False)
    summary = fresh.read("stage-results/report/summary.md")
    assert summary.partition("\n")[0].endswith("4 tests and 5 files ran nowhere")
    assert listed(summary, "Tests that ran nowhere") == [
        "added after its stage ran, or left out by pytest's `--ignore` or `collect_ignore` (1 file) - "
        "tests/test_by_conftest.py",
        "deselected by a stage's `tests`, by pytest's options or by a hook (1 test) - "
        "tests/test_marked.py::test_dropped",
        "in `ignore` of unit (2 files) - tests/old/",
        "left to the command of e2e, which did not load it (1 file) - tests/e2e/test_left.py",
        "no stage selects its markers (1 test) - tests/test_marked.py::test_sizes[9]",
        "skipped: could not import 'absent': No module named 'absent' (1 file) - tests/test_optional.py",
        "skipped: needs 8 GPUs (1 test) - tests/test_marked.py::test_eight",
        "xfailed: [NOTRUN] crashes (1 test) - tests/test_marked.py::test_not_called",
    ]
    assert listed(summary, "Tests that are left to stages that did not run") == [
        "left to nightly, which is switched off (1 test) - tests/test_marked.py::test_nightly"
    ]


def test_the_census_holds_across_root_folders_and_narrowed_runs_but_not_edits(fresh):
    test = "import calc, os, pytest\n@pytest.mark.skipif('ON' not in os.environ, reason='off')\ndef test_it():\n"
    settings = """
        [tool.nox-stages]
        report.never-ran = "fail"
        [tool.nox-stages.stages.inner]
        cwd = "tests"
        pytest-args = ["--rootdir=."]
        env.ON = "1"
    """
    fresh.make({"tests/test_it.py": test + "    calc.one()\n", "tests/test_other.py": PASSING}, settings)
    fresh.nox("-s", "unit", "inner")
    assert fresh.run("inner")["tests"][0]["id"] == "test_it.py::test_it"
    fresh.nox("-s", "ci-gate")
    fresh.write({"tests/test_other.py": PASSING + "    assert 0\n"})
    assert "is stale: its test files have changed. Run `nox -s unit`" in fresh.nox("-s", "ci-gate", ok=False)
    fresh.write({"tests/test_other.py": PASSING})
    fresh.nox("-s", "inner", "--", "-k", "other")  # a narrowed run keeps what the whole one found
    assert "ran nowhere" not in fresh.nox("-s", "coverage-report")
