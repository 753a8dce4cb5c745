"""Tests from another repository, `platforms`, and the gate's threshold."""

import pytest

from projects import PASSING, Project

pytestmark = pytest.mark.slow

THEIRS = {
    "checks/test_theirs.py": """
        import os, pathlib, calc

        def test_is_apart(pytestconfig):
            assert calc.two() == 2
            assert (os.environ.get("WIDE"), os.environ.get("OWN")) == (None, "own-value")
            assert not pytestconfig.getini("xfail_strict") and not os.path.exists("noxfile.py")

        def test_starts_clean():
            assert not os.path.exists("left") and pathlib.Path("data").read_text() == "whole"
            pathlib.Path("left").touch()
            pathlib.Path("data").write_text("spoilt")
    """,
    "data": "whole",
}
OURS = {"tests/test_it.py": PASSING, "conftest.py": "raise SystemExit('the project\\'s own conftest.py')"}


@pytest.fixture
def theirs(tmp_path):
    return Project(tmp_path / "theirs").write(THEIRS)


def settings(git, rev, tests="checks"):
    return f"""
        [tool.pytest.ini_options]
        xfail_strict = true
        [tool.nox-stages]
        pass-env = ["WIDE"]
        [tool.nox-stages.stages.upstream]
        source = {{ git = "{git}", rev = "{rev}" }}
        tests = ["{tests}"]
        pass-env = ["OWN"]
    """


def test_the_named_commit_runs_apart_from_the_project(make, theirs):
    rev = theirs.commit()
    theirs.write({"checks/test_later.py": "def test_later():\n    assert False\n"}).commit()
    project = make(OURS, settings(theirs.root, rev))
    project.commit()
    project.env |= {"WIDE": "wide-value", "OWN": "own-value"}
    project.nox("-s", "upstream")
    [index] = project.root.glob(f".nox/stages/sources/upstream-{rev[:12]}.git/index-*")
    index.with_name(f"{index.name}.lock").touch()  # as a killed git leaves it
    project.nox("-s", "upstream")
    theirs.clear()  # the commit has been fetched
    project.nox("-s", "upstream", "coverage-report")
    assert project.outcomes("upstream") == {"test_is_apart": "passed", "test_starts_clean": "passed"}
    assert project.run("upstream")["tests"][0]["id"] == "checks/test_theirs.py::test_is_apart"
    assert project.covered() == {"two"}
    assert project.git("status", "--porcelain") == ""


def test_a_source_that_cannot_be_had_is_named_before_any_install(fresh, theirs):
    rev = theirs.commit()
    cases = {
        settings(theirs.root, "main"): "a full commit id",
        settings(theirs.root, "mian").replace("rev =", "branch ="): "it has no such branch",
        settings(theirs.root, "1" * 40): "it has no such commit",
        settings(theirs.root / "gone", rev): "Check `source.git`",
        settings("../theirs", rev, tests="check"): "Did you mean checks?",
    }
    for text, message in cases.items():
        output = fresh.make({}, text).nox("-s", "upstream", ok=False)
        assert message in output and "install" not in output.replace(str(fresh.root.parent), "")


def test_the_gate_accepts_another_platforms_skip_and_counts_only_runs_that_it_asked_for(make):
    files = {"tests/test_it.py": PASSING, "tests/e2e/test_e2e.py": "assert False"}
    files["extra/test_rest.py"] = "import calc\ndef test_rest():\n    calc.two(), calc.three(), calc.clamp(-1)\n"
    text = """
        [tool.nox-stages]
        report.fail-under = {}
        stages.unit.tests = ["tests"]
        stages.e2e.platforms = ["windows"]
        stages.extra = {{ tests = ["extra"], ci.on = ["push"] }}
    """
    project = make(files, text.format(70))
    assert "`platforms` is windows, and this is linux" in project.nox()
    assert project.run("e2e")["status"] == "skipped"
    assert "under the threshold of 70%" in project.nox("-s", "ci-gate", ok=False)
    assert project.covered() == {"one"}
    assert "The gate passes" in project.nox("-s", "ci-gate", GITHUB_EVENT_NAME="push")


def test_a_branch_is_followed_and_its_commit_is_replayed_and_can_be_agreed_on(make, theirs, tmp_path):
    first = theirs.commit()
    project = make(OURS, settings(theirs.root, "main").replace("rev =", "branch ="))
    project.env |= {"OWN": "own-value"}
    project.nox("-s", "upstream")
    assert project.run("upstream")["inputs"]["source_commit"] == first
    project.nox("-s", "ci-jobs", GITHUB_EVENT_NAME="push", GITHUB_OUTPUT=str(tmp_path / "outputs"))
    agreed = (tmp_path / "outputs").read_text().partition("commits=")[2]

    second = theirs.write({"checks/test_theirs.py": "def test_is_apart():\n    assert False\n"}).commit()
    project.nox("-s", "replay", "--", project.folders("upstream")[0].name)
    project.nox("-s", "upstream", NOX_STAGES_COMMITS=agreed)
    project.nox("-s", "upstream", ok=False)
    assert project.run("upstream")["inputs"]["source_commit"] == second
