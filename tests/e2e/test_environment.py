"""The variables that tests see, and `explain`."""

import json
import re

from projects import PASSING

SHOWS_VARIABLES = (
    PASSING + "def test_variables():\n    import json, os\n    json.dump(dict(os.environ), open('seen.json', 'w'))\n"
)
SETTINGS = """
    [tool.nox-stages]
    pass-env = ["MY_*"]
    env = { LEVEL = "suite", SHARED = "suite" }
    [tool.nox-stages.stages.unit]
    env = { LEVEL = "stage", ODD = "a 'b' $HOME; c" }
"""


def test_only_listed_variables_reach_the_tests(make):
    project = make({"tests/test_it.py": SHOWS_VARIABLES}, SETTINGS)
    shell = {
        "STRAY": "1",
        "NCCL_DEBUG": "INFO",
        "MY_MODE": "x",
        "PYTEST_ADDOPTS": "--co",
        "RANK": "1",
        "WORLD_SIZE": "4",
        "UV_X": "1",
    }
    output = project.nox("-s", "unit", "--", "--stage-env", "SHARED=given", **shell)
    seen = json.loads(project.read("seen.json"))
    assert shell.keys() & seen.keys() == {"NCCL_DEBUG", "MY_MODE"}
    assert (seen["LEVEL"], seen["SHARED"], seen["ODD"]) == ("stage", "given", "a 'b' $HOME; c")
    assert "left out, from the shell: PYTEST_ADDOPTS, RANK, WORLD_SIZE" in output


def test_a_variable_that_is_read_is_passed_and_is_stored_only_once_it_is_inherited(make):
    tests = PASSING + "def test_slow():\n    import os\n    open('seen', 'w').write(os.getenv('RUN_SLOW', 'unset'))"
    project = make({"tests/test_it.py": tests})
    output = project.nox("-s", "unit", "coverage-report", "explain", RUN_SLOW="the-value", STRAY="1")
    assert project.read("seen") == "the-value"
    assert "passed from the shell: RUN_SLOW (read by tests/test_it.py)" in output
    assert not re.search("STRAY|the-value", output + project.stored_text())
    assert "RUN_SLOW" in project.run("unit")["inputs"]["withheld"]

    project.make({}, '[tool.nox-stages.stages.unit]\ninherit-env = ["RUN_*"]')
    output = project.nox("-s", "unit", "explain", RUN_SLOW="the-value")
    assert "not passed" not in output
    assert "= 'the-value'  from inherit-env" in output
    (project.root / "seen").unlink()
    project.nox("-s", "replay", "--", project.folders("unit")[0].name)
    assert project.read("seen") == "the-value"


def test_secrets_are_neither_printed_nor_stored(make):
    tests = """
        import os, calc, pytest
        @pytest.mark.parametrize("value", [os.environ["MY_VALUE"]])
        def test_leaks(value):
            print(value, os.environ["HTTPS_PROXY"], os.environ["API_TOKEN"])
            assert calc.one() == value
    """
    project = make({"tests/test_it.py": tests}, SETTINGS)
    project.nox("-s", "install")
    words = ("-s", "unit", "explain", "coverage-report", "--", "--stage-env", "API_TOKEN=given-secret")
    output = project.nox(*words, ok=False, MY_VALUE="passed-secret", HTTPS_PROXY="http://me:proxy-secret@127.0.0.1:9")
    assert "MY_VALUE" in output
    assert "-secret" not in output + project.stored_text()


def test_a_secret_in_a_generated_module_stays_out_of_later_runs_and_reports(make):
    files = {
        "gen.py": """
            import os
            text = f"KEY = \'\'\'{os.environ['MY_KEY']}\'\'\'\\ndef unused():\\n    return 1\\n"
            for name in ("ignored", "untracked"):
                open(f"src/calc/{name}.py", "w").write(text)
        """,
        ".gitignore": "ignored.py",
        "tests/test_it.py": "def test_it():\n    import calc.ignored, calc.untracked",
        "tests/e2e/test_other.py": PASSING,
    }
    project = make(files, '[tool.nox-stages.stages.unit]\npass-env = ["MY_KEY"]\nbefore = [["python", "gen.py"]]')
    project.commit()
    project.nox("-s", "unit", MY_KEY="firsthalf\nsecondhalf")
    project.nox("-s", "e2e", "coverage-report")  # without the variable
    for folder in ("src/calc", "stage-results/sources/src/calc"):
        assert not re.search("firsthalf|secondhalf", project.stored_text())
        for name in (f"{folder}/ignored.py", "src/calc/untracked.py"):
            file = project.report()["files"][name]
            assert (file["executed_lines"], file["missing_lines"]) == ([1, 3], [4])
        (project.root / "src/calc/ignored.py").unlink(missing_ok=True)  # as on another machine
        project.nox("-s", "coverage-report")


def test_explain_gives_a_command_that_runs_the_stage_without_us(make):
    files = {
        "tests/test_it.py": SHOWS_VARIABLES,
        "tests/e2e/test_other.py": "def test_other(): assert False",
        "tests/distributed/test_ranks.py": "import os\ndef test_rank(): open('rank' + os.environ['RANK'], 'w')",
    }
    before = 'before = [["sh", "-c", "printf %s \\"$VIRTUAL_ENV\\" > prepared"]]'
    project = make(files, SETTINGS + f'[tool.nox-stages.stages.distributed]\nlauncher = "local"\n{before}')
    project.nox("-s", "install")
    output = project.nox("-s", "explain", "--", "--stage-json", PYTEST_ADDOPTS="--co")
    plans = {plan["stage"]: plan for plan in json.loads(output[output.index("[\n") : output.rindex("]") + 1])}
    assert plans["unit"]["variables"]["LEVEL"] == {"value": "stage", "origin": "env of the stage"}
    assert plans["unit"]["variables"]["SHARED"]["origin"] == "env of the suite"
    assert plans["unit"]["install"]["test_dependencies"] == "the group test"
    assert not (project.root / "stage-results").exists()
    for stage in ("unit", "distributed"):
        project.run_pasted(stage, PYTEST_ADDOPTS="--co")
    assert project.read("prepared") == str(project.root / ".nox/stages/envs/py_default")
    assert json.loads(project.read("seen.json"))["ODD"] == "a 'b' $HOME; c"
    assert sorted(path.name for path in project.root.glob("rank?")) == ["rank0", "rank1"]
    assert "from env of the stage" in project.nox("-s", "explain", "--", "unit")
