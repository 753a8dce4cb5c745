"""Stages that are scripts, `cwd`, and the matrix, through real Nox."""

import json

import pytest

from projects import PASSING, Project

pytestmark = pytest.mark.slow

RUN = """
    import os, pathlib, sys, time, calc
    name = sys.argv[1]
    getattr(calc, name)()
    print(name, os.environ.get("WORLD_SIZE"), file=open("seen", "a"), flush=True)
    pathlib.Path(name + ".txt").write_text(os.environ["SOME_PATH"])
    time.sleep(600 * (name == "three"))
    sys.exit(name == "one")
"""
TRAIN = """
    [tool.nox-stages.stages.train]
    cwd = "jobs"
    launcher = "local"
    env.SOME_PATH = { prepend = ["lib"] }
    commands.first = ["python", "run.py", "one"]
    commands.second = { command = ["python", "run.py", "two"], world-size = 3 }
    commands.last = { command = ["python", "run.py", "four"], world-size = false }
    after = [["sh", "-c", "echo $SOME_PATH > tidied"]]
    artifacts = ["jobs/*.txt", "jobs/tidied"]
"""


def test_commands_run_in_turn_on_their_own_ranks(make):
    project = make({"jobs/run.py": RUN}, TRAIN)
    project.nox("-s", "train", "coverage-report", ok=False, SOME_PATH="/mine")
    assert project.outcomes("train") == {"first": "failed", "second": "passed", "last": "passed"}
    assert project.read("jobs/seen").splitlines() == ["one 2"] * 2 + ["two 3"] * 3 + ["four None"]
    assert project.covered() == {"one", "two", "four"}
    [folder] = project.folders("train")
    kept = {path.name: path.read_text().strip() for path in (folder / "artifacts/jobs").iterdir()}
    assert kept == dict.fromkeys(["one.txt", "two.txt", "four.txt", "tidied"], f"{project.root}/lib:/mine")
    page = project.read("stage-results/report/index.html")
    assert f'href="../runs/{folder.name}/artifacts/jobs/one.txt"' in page and "nox -s train -- first" in page

    (project.root / "jobs/seen").unlink()
    project.nox("-s", "replay", "--", folder.name, "--stage-failed", ok=False)
    project.nox("-s", "train", "--", "last")
    assert project.read("jobs/seen").splitlines() == ["one 2", "one 2", "four None"]
    assert project.run("train")["narrowed"]


def test_the_pasted_command_does_what_the_stage_does(make):
    project = make({"jobs/run.py": RUN}, TRAIN.replace('"one"', '"five"'))
    project.nox("-s", "install")
    project.run_pasted("train", SOME_PATH="/mine")
    assert project.read("jobs/seen").splitlines() == ["five 2"] * 2 + ["two 3"] * 3 + ["four None"]
    assert project.read("jobs/tidied") == f"{project.root}/lib:/mine\n"


def test_after_runs_once_the_stage_has_timed_out(make):
    project = make({"jobs/run.py": RUN}, TRAIN.replace('"one"', '"three"') + "    timeout = 4\n")
    assert "reached its `timeout`" in project.nox("-s", "train", ok=False)
    assert set(project.outcomes("train").values()) == {"not-run"} and len(project.outcomes("train")) == 3
    assert (project.folders("train")[0] / "artifacts/jobs/tidied").exists()


def test_after_sees_the_services_and_can_fail_the_stage(make):
    settings = """
        [tool.nox-stages.stages.unit]
        before = [["sh", "-c", "sleep 600 & echo $! > pid"]]
        after = [["false"], ["sh", "-c", "kill -0 $(cat pid) && touch alive"]]
    """
    project = make({"tests/test_it.py": PASSING}, settings)
    assert "the `after` command `false` exited with" in project.nox("-s", "unit", ok=False)
    assert (project.root / "alive").exists() and not project.survivors()
    project.write(
        {
            "pyproject.toml": project.read("pyproject.toml")
            .replace("sleep 600", "exit 1; :")
            .replace('"false"', '"touch", "ran"')
        }
    )
    assert "so no test ran" in project.nox("-s", "unit", ok=False)
    assert (project.root / "ran").exists()


def test_pytest_and_its_coverage_settings_start_from_cwd(make):
    files = {
        "tests/unit/test_it.py": PASSING + "def test_here():\n    assert open('data').read() == 'x'\n    assert 0\n",
        "tests/e2e/test_other.py": "raise SystemExit",
        "tests/data": "x",
        "tests/.coveragerc": "[run]\nsource = ../src\nomit = ../src/calc/a.py\n[report]\nomit = ../src/calc/b.py\n",
        **{f"src/calc/{name}.py": "x = 1\n" for name in "abc"},
    }
    project = make(files, '[tool.nox-stages.stages.unit]\ncwd = "tests"')
    project.nox("-s", "unit", "coverage-report", ok=False)
    assert project.outcomes("unit") == {"test_one": "passed", "test_here": "failed"}
    [attempt] = project.run("unit")["tests"][1]["attempts"]
    assert (attempt["file"], attempt["message"]) == ("tests/unit/test_it.py", "assert 0")
    assert set(project.report()["files"]) == {"src/calc/__init__.py", "src/calc/c.py"}
    project.nox("-s", "unit", "--", "tests/unit/test_it.py::test_one")
    assert "tests/e2e belongs to the e2e stage" in project.nox("-s", "unit", "--", "tests/e2e", ok=False)


def test_submodules_of_another_repository(make, tmp_path):
    def repository(name, files, submodule=None):
        made = Project(tmp_path / name).write(files)
        made.commit()
        if submodule:
            made.git("-c", "protocol.file.allow=always", "submodule", "add", f"../{submodule}", submodule)
        return made.commit()

    repository("inner", {"value": "deep"})
    repository("data", {"value": "near"}, "inner")
    test = "def test_near():\n    open('data/value')\ndef test_deep():\n    open('data/inner/value')\n"
    rev = repository("theirs", {"test_it.py": "import calc\n" + test}, "data")
    for submodules, passed in (('"recursive"', 2), ("true", 1)):
        source = f'{{ git = "{tmp_path}/theirs", rev = "{rev}", submodules = {submodules} }}'
        project = make({}, f"[tool.nox-stages.stages.upstream]\nsource = {source}")
        project.nox("-s", "upstream", ok=passed == 2)
        assert list(project.outcomes("upstream").values()).count("passed") == passed


def test_each_variant_of_a_matrix_is_known_by_its_axes(make):
    files = {
        "tests/test_it.py": "import os, calc\ndef test_it():\n    assert calc.one() and os.environ['MODE'] == 'a'\n",
        "known.toml": '[[failure]]\ntest = "tests/test_it.py"\nreason = "b"\nmatrix = { exec-mode = "b" }\n',
    }
    settings = """
        [tool.nox-stages]
        matrix.exec-mode = ["a", "b", "c"]
        env.MODE = "{matrix.exec-mode}"
        known-failures = "known.toml"
    """
    project = make(files, settings)
    project.nox("-s", "unit", ok=False)
    runs = [json.loads((folder / "run.json").read_text()) for folder in project.folders("unit")]
    assert [run["tests"][0]["outcome"] for run in runs] == ["passed", "known-failure", "failed"]
    assert "nox -s \"unit(exec_mode='c')\"" in project.nox("-s", "ci-gate", ok=False)
    assert "'c' == 'a'" in project.nox("-s", "replay", "--", runs[2]["id"], ok=False)
    output = project.nox("-s", "flaky", "--", "unit(exec_mode='c')", "--stage-repeat=1", ok=False)
    assert "1 test failed at least once" in output


def test_a_service_has_a_log_and_its_death_is_named_beside_a_failure(make):
    server = """
        import os, sys, time
        open("pid", "w").write(str(os.getpid()))
        while not os.path.exists("asked"):
            time.sleep(0.05)
        sys.exit("server: no memory" + sys.argv[1])
    """
    tests = """
        import os, pathlib, time
        def test_request():
            pid = pathlib.Path("pid")
            pathlib.Path("asked").touch()
            while not (pid.exists() and pid.read_text()) or os.path.exists(f"/proc/{pid.read_text()}"):
                time.sleep(0.05)
            assert not "connection refused"
    """
    before = """before = [["sh", "-c", 'python server.py "$1" &', "sh", ""]]"""
    project = make({"server.py": server, "tests/test_it.py": tests}, f"[tool.nox-stages.stages.unit]\n{before}")
    output = project.nox("-s", "unit", ok=False)
    assert "a service of the `before` command" in output and "exited with code 1. Its output is in" in output
    assert (project.folders("unit")[0] / "logs/service-1.log").read_text() == "server: no memory\n"
