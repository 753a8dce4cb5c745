"""The time of recording, and of choosing in a large project."""

import os
import shutil
import subprocess
import time
from statistics import median

from affected.subjects import ONE_PROCESS
from projects import Project
from speed.timing import Bench, ratio

RECORDING_HEADER = (
    "| Project | Python | Plain pytest | Recording, against the stage | against plain pytest "
    "| testmon, against plain pytest |\n|---|---|" + "---:|" * 4
)
SIZE_HEADER = "| Work | Time | Nox's peak memory |\n|---|---:|---:|"
_MODULES, _FUNCTIONS = 2500, 20


def recording(checkout, python):
    session = f"unit(processes='{ONE_PROCESS}')"

    def plain():
        checkout.pytest()
        return checkout.seconds

    def testmon():
        for path in checkout.folder.glob("testmon*"):
            path.unlink()
        checkout.pytest("--testmon")
        return checkout.seconds

    def record():
        shutil.rmtree(checkout.project.root / "stage-results/affected", ignore_errors=True)
        return checkout.nox("-s", session, "--", "--stage-affected")

    bare, theirs, stage, ours = Bench(None, None, 5).turns(plain, testmon, lambda: checkout.nox("-s", session), record)
    ratios = [f"{ratio(*pair):.2f}x" for pair in ((ours, stage), (ours, bare), (theirs, bare))]
    return f"| {checkout.subject.name} | {python} | {median(bare):.1f} s | {' | '.join(ratios)} |"


def _measure(project, *command):
    """Seconds, and the peak memory of the largest process."""
    began = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["timeout", "3000", *command], cwd=project.root, env=project.env, **quiet) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{command} failed in {project.root}"
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def size(folder, tools):
    files, functions = {}, range(_FUNCTIONS)
    for module in range(_MODULES):
        files[f"src/calc/m{module}.py"] = "".join(f"def f{n}(x):\n    return x + {n}\n\n\n" for n in functions)
        tests = "".join(f"def test_{n}():\n    assert m{module}.f{n}(1)\n\n\n" for n in functions)
        files[f"tests/test_m{module}.py"] = f"from calc import m{module}\n\n\n{tests}"
    project = Project(folder).make(files)
    project.env.pop("PYTHONDONTWRITEBYTECODE", None)
    project.commit()
    stage = [tools / "nox", "-s", "unit", "--", "--stage-quick", "-q"]
    seconds, _ = _measure(project, *stage)
    yield f"| Recording {_MODULES * _FUNCTIONS:,} tests in {2 * _MODULES:,} files | {seconds:.0f} s | |"
    project.write({"src/calc/m7.py": files["src/calc/m7.py"].replace("x + 3\n", "x + 33\n")})
    choices = [_measure(project, tools / "nox", "-s", "explain", "--", "unit", "--stage-quick") for _ in range(5)]
    seconds, megabytes = map(median, zip(*choices, strict=True))
    yield f"| Choosing after an edit (all of `nox -s explain`) | {seconds:.1f} s | {megabytes:.0f} MB |"
    seconds, _ = _measure(project, *stage)
    assert sum(not test.get("reused") for test in project.run("unit")["tests"]) == 1
    yield f"| The run of that one test, in which pytest collects them all | {seconds:.0f} s | |"
