"""`nox -s shell`, and the debugger's prompt, on pipes and on a real terminal."""

import json
import signal
import subprocess
import sys

import pytest

import machine
from gpu_playback import write_tool
from projects import NOXFILE, PASSING, eventually
from terminals import AtTerminal

pytestmark = pytest.mark.slow

TESTS = {"tests/test_it.py": PASSING}
PROMPT = r"\(unit\) [^\n]*[$#] "


def on_pipes(project, *words, **options):
    command = [sys.executable, "-m", "nox", "-s", "shell", "--", *words]
    return subprocess.run(
        command, cwd=project.root, env=project.env, capture_output=True, timeout=240, check=False, **options
    )


def test_a_command_gets_the_stages_variables_and_gpus_and_its_streams_and_status_come_back(make, tmp_path):
    script = """
        import calc, json, os, subprocess, sys
        subprocess.Popen(["sleep", "600"], start_new_session=True)
        print(json.dumps({**os.environ, "read": len(sys.stdin.buffer.read())}))
        print("to stderr", file=sys.stderr)
        sys.exit(calc.three())
    """
    settings = '[tool.nox-stages.stages.unit]\ndevices = 2\nenv.MINE = "set"\npass-env = ["API_KEY"]'
    project = make({**TESTS, "script.py": script}, settings)
    write_tool(tmp_path, gpus=4)
    project.env = {name: value for name, value in project.env.items() if not name.endswith("_VISIBLE_DEVICES")}
    project.env |= {"PATH": f"{tmp_path}:{project.env['PATH']}", "UNRELATED": "1", "API_KEY": "hunter2hunter2"}
    ended = on_pipes(project, "unit", "--stage-env=GIVEN=1", "python", "script.py", input=b"x" * 1_000_000)
    assert ended.returncode == 3, ended.stderr.decode()
    seen = json.loads(ended.stdout)
    assert (seen["MINE"], seen["GIVEN"], seen["API_KEY"], seen["read"]) == ("set", "1", "***", 1_000_000)
    assert len(seen["CUDA_VISIBLE_DEVICES"].split(",")) == 2
    assert "UNRELATED" not in seen
    assert b"to stderr" in ended.stderr and b"no effect" not in ended.stderr
    assert not project.survivors() and not (project.root / "stage-results").exists()


@pytest.mark.parametrize("place", ["host", "container"])
def test_the_shell_has_a_real_terminal(fresh, place):
    settings = ""
    if place == "container":
        settings = f'[tool.nox-stages]\ncontainer = {{ image = "{machine.image()}", options = {machine.online()} }}'
    project = fresh.make(TESTS, settings)
    project.env["LINES"] = "24"  # the window's own size counts
    terminal = AtTerminal(project, "-s", "shell", "--", "unit")
    terminal.expect(PROMPT, 240)
    terminal.type("python -c 'import calc, os; print(calc.five(), *os.get_terminal_size())'\r", r"5 100 30\r\n")
    terminal.type("test -e /run/.containerenv; echo found=$?\r", f"found={int(place == 'host')}")
    waits = "import os, time\nwhile os.get_terminal_size() != (70, 20): time.sleep(0.05)\nprint(6 * 7); time.sleep(600)"
    project.write({"waits.py": waits})
    terminal.resize(70, 20)
    terminal.type("sleep 600 & python waits.py\r", r"42\r\n")
    terminal.type("\x03", "(?s)KeyboardInterrupt.*" + PROMPT)
    terminal.type("exit 7\r")
    assert terminal.finish() == 7
    assert not project.survivors()


def test_a_killed_nox_leaves_no_command_behind_even_one_that_reads_no_input(make):
    project = make(TESTS)
    command = [sys.executable, "-m", "nox", "-s", "shell", "--", "unit", "sh", "-c", "touch up; sleep 600"]
    with open("/dev/zero", "rb") as endless:
        nox = subprocess.Popen(command, cwd=project.root, env=project.env, stdin=endless)
    assert eventually((project.root / "up").exists, 200)
    nox.send_signal(signal.SIGKILL)
    nox.wait(10)
    assert eventually(lambda: not project.survivors())


def test_a_variant_is_chosen_by_its_name_and_a_wrong_name_is_explained(make):
    project = make(TESTS, '[tool.nox-stages.stages.unit]\nmatrix.size = ["s", "m"]\nenv.SIZE = "{matrix.size}"')
    first = on_pipes(project, "unit", input=b"echo $SIZE")
    assert first.stdout == b"s\n" and b"""nox -s shell -- "unit(size='m')\"""" in first.stderr
    assert on_pipes(project, "unit(size='m')", "printenv", "SIZE").stdout == b"m\n"
    assert 'there is no stage uint. Did you mean "unit"?' in project.nox("-s", "shell", "--", "uint", ok=False)


def test_a_stage_or_session_named_shell_stays_the_projects(make):
    project = make(TESTS, '[tool.nox-stages.stages.shell]\ncommand = ["true"]')
    assert "shell -> Run the stage shell." in project.nox("-l")
    own = 'import nox\n@nox.session\ndef shell(session):\n    """Mine."""\n'
    for noxfile in (own + NOXFILE, NOXFILE + own):
        assert "shell -> Mine." in project.make({"noxfile.py": noxfile}).nox("-l")


def test_the_debugger_has_history_and_completion_and_the_tests_own_input_is_as_ever(make):
    tests = """
        import calc, os
        def test_it():
            learning_rate = 40 + calc.one()
            assert "NOX_STAGES_TERMINAL" not in os.environ
            breakpoint()
            assert input("your name: ") == "Ada"
    """
    project = make({"tests/test_it.py": tests})
    terminal = AtTerminal(project, "-s", "unit", "--", "-s")
    terminal.expect(r"\(Pdb\) ", 240)
    terminal.type("p learn\t", "learning_rate")
    terminal.type(" + 1\r", r"42\r\n\(Pdb\) ")
    terminal.type("\x1b[A\x7f2\r", r"43\r\n\(Pdb\) ")
    terminal.type("continue\r", "your name: ")
    terminal.type("Adx\x7fa\r", "1 passed")
    assert terminal.finish() == 0
    assert terminal.output.count(" + 1") == 2  # typed once, and recalled once
    assert "[?7713" not in terminal.output + project.stored_text()


def test_ranks_that_all_fail_get_the_debugger_in_turn(make):
    tests = (
        "import calc, os\ndef test_it():\n    own_number = 1000 + int(os.environ['RANK'])\n    assert not calc.one()"
    )
    project = make({"tests/test_it.py": tests}, '[tool.nox-stages.stages.unit]\nlauncher = "local"')
    terminal = AtTerminal(project, "-s", "unit", "--", "--pdb")
    terminal.expect("is in the debugger", 240)
    for _ in range(2):
        rank = terminal.expect(r"rank (\d) is in the debugger")[1]
        terminal.type("p own_num\t\r", f"100{rank}")
        terminal.type("continue\r")
    assert terminal.finish() == 1


def test_a_pip_from_elsewhere_acts_on_the_stages_environment(make):
    output = make({"tests/test_it.py": PASSING}).nox(
        "-s", "shell", "--", "unit", machine.program("pip"), "show", "calc"
    )
    assert "Name: calc" in output
