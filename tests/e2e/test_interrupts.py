"""Ctrl-C, from the keyboard and from a test."""

import signal
import subprocess
import sys

import pytest

from interrupted import HOLDS_A_FIXTURE
from projects import PASSING, eventually


@pytest.mark.parametrize(("settings", "count"), [("", 1), ('launcher = "local"\nworld-size = 2', 2)])
def test_ctrl_c_tears_fixtures_down(make, settings, count):
    project = make({"tests/test_it.py": HOLDS_A_FIXTURE}, f"[tool.nox-stages.stages.unit]\n{settings}")
    nox = project.start("-s", "unit")
    assert eventually(lambda: len(list(project.root.glob("up?"))) == count, 200), nox.output
    nox.process.send_signal(signal.SIGINT)
    output = nox.finish(ok=False)
    assert len(list(project.root.glob("released?"))) == count, output


@pytest.mark.parametrize("settings", ["", 'launcher = "local"\nworld-size = 2'])
def test_a_test_that_raises_keyboard_interrupt_fails_the_stage(make, settings):
    tests = PASSING + "def test_stops():\n    raise KeyboardInterrupt\n"
    project = make({"tests/test_it.py": tests}, f"[tool.nox-stages.stages.unit]\n{settings}")
    project.nox("-s", "unit", ok=False)
    outcomes = project.outcomes("unit")
    assert outcomes["test_one"] == "passed" and outcomes["test_stops"] != "passed"


def test_sigterm_ends_a_run_whose_output_nobody_reads(make):
    tests = """
        def test_loud():
            print("step" * 100_000)
            open("up", "w").close()
            while True:
                print("step")
    """
    project = make({"tests/test_it.py": tests})
    command = [sys.executable, "-m", "nox", "-s", "unit", "--", "-s"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=project.root, env=project.env, **pipes) as nox:
        try:
            assert eventually((project.root / "up").exists, 200)
            nox.terminate()
            assert nox.wait(60)
        finally:
            nox.kill()
    assert project.run("unit")["reason"] == "the run was interrupted"
    assert not project.survivors()
