"""Windows, as far as Wine stands for it. Starting a process is slow there, so each test checks several things."""

import json
import os
import signal

import pytest

from interrupted import HOLDS_A_FIXTURE
from projects import FUNCTIONS, PASSING, Project, eventually
from wine import WindowsProject

pytestmark = pytest.mark.slow

TEXT = "é → 日本"


@pytest.fixture
def project(tmp_path_factory):
    """All share one folder, and so its environment. Its name needs quoting."""
    project = WindowsProject(tmp_path_factory.getbasetemp() / "x64" / "on Windows (a test)")
    project.clear()
    yield project
    project.end_survivors()


def test_the_default_sessions_with_children_and_two_ranks(project):
    children = """
        import multiprocessing, os, subprocess, sys, calc

        def test_with_variables_of_its_own():
            env = {"SYSTEMROOT": os.environ["SYSTEMROOT"]}
            subprocess.run([sys.executable, "-c", "import calc; calc.two()"], env=env, check=True)

        def test_pool():
            with multiprocessing.Pool(1) as pool:
                assert pool.apply(calc.three) == 3

        def test_terminated():
            code = "import calc, time; print(calc.four(), flush=True); time.sleep(600)"
            with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as child:
                child.stdout.readline()
                child.terminate()

        def test_without_the_hook():
            subprocess.run([sys.executable, "-S", "-c", "pass"], check=True)

        def test_leak():
            code = "import calc, time; print(calc.five(), flush=True); time.sleep(600)"
            subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE).stdout.readline()
    """
    ranks = """
        import os, calc
        def test_rank():
            assert calc.clamp(1 - 2 * int(os.environ["RANK"])) >= 0
    """
    files = {"tests/unit/test_a.py": PASSING, "tests/e2e/test_b.py": children, "tests/distributed/test_c.py": ranks}
    project.make(files, '[tool.nox-stages.stages.distributed]\nlauncher = "local"')
    project.nox("-s", "install")
    assert "platform win32" in project.nox(within=400)
    assert project.outcomes("unit") == {"test_one": "passed"}
    assert project.outcomes("distributed") == {"test_rank": "passed"}
    assert project.report()["totals"]["percent_covered"] == 100
    run = project.run("e2e")
    [gap], [leftover] = run["coverage"]["gaps"], run["leftovers"]
    assert "test_without_the_hook, was not measured" in gap
    assert leftover.startswith("python.exe -c ... (pid") and leftover.endswith("test_b.py::test_leak)")
    assert "src/calc" in project.read("stage-results/report/index.html")
    assert eventually(lambda: not project.survivors())
    on_linux = Project(project.root)
    on_linux.nox("-s", "coverage-report")
    assert on_linux.covered() == set(FUNCTIONS)


def test_a_crash_and_a_timeout_cost_one_test_each(project):
    tests = """
        import faulthandler, time, pytest, calc

        def test_crashes():
            faulthandler._read_null()

        @pytest.mark.stage_timeout(3)
        def test_hangs():
            calc.two(); time.sleep(600)

        def test_last():
            assert calc.one()
    """
    output = project.make({"tests/test_it.py": tests}).nox("-s", "unit", "coverage-report", ok=False)
    assert project.outcomes("unit") == {"test_crashes": "crashed", "test_hangs": "timeout", "test_last": "passed"}
    assert "exited with code 0xc0000005" in output
    assert "    faulthandler._read_null()" in output and "    calc.two(); time.sleep(600)" in output
    lines = project.report()["files"][r"src\calc\__init__.py"]["executed_lines"]
    assert {2, 6} <= set(lines)  # `one` and `two`
    assert eventually(lambda: not project.survivors())


@pytest.mark.parametrize("ranks", ["", 'launcher = "local"\nworld-size = 2'], ids=["one process", "two ranks"])
def test_ctrl_c_tears_fixtures_down(project, ranks):
    nox = project.make({"tests/test_it.py": HOLDS_A_FIXTURE}, f"[tool.nox-stages.stages.unit]\n{ranks}").start(
        "-s", "unit"
    )
    count = 2 if ranks else 1
    assert eventually(lambda: len(list(project.root.glob("up?"))) == count, 200), nox.output
    os.killpg(nox.process.pid, signal.SIGINT)  # Wine makes a Ctrl-C of it
    output = nox.finish(ok=False)
    assert len(list(project.root.glob("released?"))) == count, output
    assert project.run("unit")["reason"] == "the run was interrupted"
    assert eventually(lambda: not project.survivors())


def test_text_is_printed_as_on_a_console_and_other_pipes_keep_their_encoding(project):
    script = f"""
        import subprocess, sys
        print("parent {TEXT}")
        subprocess.run([sys.executable, "-c", "print('child {TEXT}')"], check=True)
        assert subprocess.check_output([sys.executable, "-c", "print('é', end='')"]) == "é".encode("cp1252")
    """
    tests = f"""
        def test_prints():
            print("test {TEXT}")
        def test_fails():
            raise ValueError("{TEXT}")
    """
    settings = f"""
        [tool.nox-stages.stages.script]
        before = [["python", "-c", "print('before {TEXT}')"]]
        command = ["python", "script.py"]
        coverage = "off"
    """
    project.make({"script.py": script, "tests/test_it.py": tests}, settings)
    output = project.nox("-s", "script") + project.nox("-s", "unit", "--", "-s", ok=False)
    assert project.outcomes("unit") == {"test_prints": "passed", "test_fails": "failed"}
    for who in ("before", "parent", "child", "test", "stages > failed: tests/test_it.py::test_fails - ValueError:"):
        assert f"{who} {TEXT}\r\n" in output or f"{who} {TEXT}\n" in output


def test_the_line_from_explain_runs_in_cmd(project):
    tests = """
        import os, shutil, sys
        def test_rank():
            assert os.environ["AWKWARD"] == "a & b" and "PYTHONPATH" not in os.environ
            assert os.path.samefile(shutil.which("python"), sys.executable)
            open(f"rank{os.environ['RANK']}", "w").close()
    """
    settings = '[tool.nox-stages.stages.unit]\nlauncher = "local"\nworld-size = 2\nenv.AWKWARD = "a & b"'
    project.make({"tests/test_it.py": tests}, settings).nox("-s", "install")
    output = project.nox("-s", "explain", "--", "unit", "--stage-json").replace("\r\n", "\n")
    [plan] = json.loads(output[output.index("[\n") : output.rindex("]") + 1])
    project.start_program("cmd", stdin=plan["paste"] + "\n").finish()
    assert sorted(path.name for path in project.root.glob("rank?")) == ["rank0", "rank1"]
