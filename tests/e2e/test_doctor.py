"""`doctor`, and what a stage checks and prepares before its tests: `needs` and `before`."""

import re

import pytest

from gpu_playback import write_tool
from projects import PASSING

DEMANDING = """
    [tool.nox-stages.stages]
    greedy = { tests = ["tests"], needs = { disk-gb = 1e8, memory-gb = 1e8, programs = ["no-such-program"] } }
    choosy = { tests = ["tests"], needs.programs = ["sh", "no-such-program"] }
    gpu = { tests = ["tests"], devices = 2 }
    big = { tests = ["tests"], devices = 8 }
    optional = { tests = ["tests"], devices = 8, if-unavailable = "skip" }
    future = { tests = ["tests"], python = "3.99" }
    ranks = { tests = ["tests"], launcher = "torchrun" }
    listed = { tests = ["tests"], known-failures = "known.txt" }
"""


def test_doctor_names_what_each_stage_lacks_and_installs_nothing(fresh, tmp_path):
    write_tool(tmp_path / "bin", gpus=2, links=[(0, 1)])
    fresh.make({"tests/test_it.py": PASSING, "known.txt": "what?"}, DEMANDING)
    fresh.env["PATH"] = f"{tmp_path}/bin:{fresh.env['PATH']}"
    fresh.env.pop("CUDA_VISIBLE_DEVICES", None)
    output = fresh.nox("-s", "doctor", ok=False)

    for topic in ("system", "Pythons", "uv", "compilers", "engine", "launchers", "GPUs", "disk", "memory", "/dev/shm"):
        assert re.search(rf"^{topic} +\S", output, re.M)
    assert "NV12 to GPU 1" in output
    said = dict(re.findall(r"^(\w+): (.*(?:\n  - .*)*)", output, re.M))
    assert (said["unit"], said["gpu"]) == ("ready", "ready")
    assert re.fullmatch(r"not ready\n.*free disk.*\n.*available memory.*\n.*no-such-program.*", said["greedy"])
    assert re.fullmatch(r"not ready\n.*needs 8 GPUs.*", said["big"])
    assert re.fullmatch(r"skipped: .*needs 8 GPUs.*", said["optional"])
    assert re.fullmatch(r"not ready\n.*Python 3.99 was not found.*", said["future"])
    assert re.fullmatch(r"ready\n.*needs torch.*", said["ranks"])
    assert re.fullmatch(r"not ready\n.*known.txt:1.*", said["listed"])
    assert "unit: ready" in fresh.nox("-s", "doctor", "--", "unit")

    assert "free disk" in fresh.nox("-s", "greedy", ok=False)
    assert "lacks the program no-such-program (" in fresh.nox("-s", "choosy", ok=False)
    assert not list(fresh.root.glob(".nox/stages/envs/*/"))


def test_before_runs_in_the_stages_environment_and_its_service_lasts_for_the_stage(make):
    settings = """
        [tool.nox-stages]
        env.WORD = "$HOME; stays text"
        before = [
            ["python", "-c", "import os, calc; open('prepared', 'w').write(os.environ['WORD'])"],
            ["sh", "-c", "sleep 600 & echo $! > service"],
        ]
    """
    test = """
        import os, calc
        def test_prepared():
            assert open("prepared").read() == "$HOME; stays text" and calc.one()
            os.kill(int(open("service").read()), 0)
    """
    project = make({"tests/test_it.py": test}, settings)
    project.nox("-s", "unit")
    assert project.survivors() == []


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ('before = [["sh", "-c", "exit 3"]]', "exited with code 3, so no test ran"),
        ('before = [["sleep", "600"]]\ntimeout = 1', "was stopped at the stage's `timeout` of 1 s"),
        ('before = [["no-such-program"]]', "exited with code 127"),
    ],
    ids=["fails", "hangs", "absent"],
)
def test_a_before_command_that_goes_wrong_fails_the_stage(make, settings, reason):
    project = make({"tests/test_it.py": PASSING}, f"[tool.nox-stages]\n{settings}")
    project.nox("-s", "unit", ok=False)
    assert reason in project.run("unit")["reason"]
    assert (project.run("unit")["tests"], project.survivors()) == ([], [])
