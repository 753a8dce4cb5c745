"""`nox -s flaky` finds the test that spoils another, and ends with a command that shows the failure."""

import re
import shlex

# With ranks, only the second sees the damage. `test_broken` fails on all.
FILES = {
    "tests/test_a.py": """
        import os, calc
        def test_broken(): assert not calc.one()
        def test_spoils(): os.environ["SPOILED"] = "by a test"
        def test_gone(): pass
    """,
    "tests/test_b.py": """
        import os
        def test_victim(): assert os.environ.get("RANK") == "0" or not os.environ.get("SPOILED")
    """,
}
VICTIM = "tests/test_b.py::test_victim"


def paste_last_command(project, output):
    return project.nox(*shlex.split(re.findall(r"nox (-s flaky .*)", output)[-1]), ok=False)


def test_ranks_replay_past_a_failure_and_a_test_that_is_gone(make):
    project = make(FILES, '[tool.nox-stages.stages.unit]\nlauncher = "local"\npytest-args = ["--maxfail=2"]')
    project.nox("-s", "unit", ok=False)
    record = project.run("unit")
    project.write({"tests/test_a.py": FILES["tests/test_a.py"].replace("test_gone", "test_new")})

    output = project.nox("-s", "flaky", "--", VICTIM, "--stage-repeat=1", "-x", ok=False)
    assert f"{VICTIM} is spoiled by tests/test_a.py::test_spoils (found in 6 launches)" in output
    assert project.run("unit") == record
    shown = paste_last_command(project, output)
    assert f"{VICTIM}: failed 1 of 1" in shown and "by a test" in shown and "test_spoils: failed" not in shown


def test_the_run_suggests_the_search_which_finds_an_import_under_xdist(make):
    files = {
        "tests/test_b.py": FILES["tests/test_b.py"],
        "tests/test_c.py": "import os\nos.environ['SPOILED'] = 'by an import'",  # it has no test, and comes later
    }
    project = make(files, '[tool.nox-stages.stages.unit]\nworkers = 1\nrandom-order = true\ncoverage = "off"')
    output = project.nox("-s", "unit", ok=False)
    assert output.count("nox -s flaky") == 1

    output = paste_last_command(project, output)
    assert f"{VICTIM}: failed 0 of 5" in output and "is spoiled by importing tests/test_c.py" in output
    assert "by an import" in paste_last_command(project, output)
    for wrong, message in [("tests/test_d.py", "does not exist"), ("tests/test_c.py::test_x", "was not collected")]:
        assert message in project.nox("-s", "flaky", "--", VICTIM, "--stage-after", wrong, ok=False)
