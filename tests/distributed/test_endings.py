"""However Nox or its supervisor ends, nothing is left, and nothing passes for a result."""

import os
import signal
from pathlib import Path

import pytest

import machine
from projects import eventually
from ranks import without_collectives

pytestmark = pytest.mark.slow

TESTS = """
    import subprocess
    def test_first(): calc.one()
    def test_long():
        subprocess.Popen(["sleep", "600"], start_new_session=True)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        open(f"up-{rank}", "w")
        time.sleep(600)
"""


def start_and_wait(project, *words):
    nox = project.start(*words, "-s", "distributed")
    assert eventually(lambda: len(list(project.root.glob("up-?"))) == 2, 200), nox.output
    return nox


@pytest.mark.parametrize("words", [(), ("-j2",)], ids=["serial", "parallel"])
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_nothing_outlives_nox(make, how, words):
    project = without_collectives(make, TESTS)
    nox = start_and_wait(project, *words)
    nox.process.send_signal(how)
    nox.finish(ok=False)
    assert eventually(lambda: not project.survivors())
    assert (project.run("distributed")["status"], project.run("distributed")["finished"]) == ("failed", False)
    if how != signal.SIGKILL:
        assert project.outcomes("distributed") == {"test_first": "passed", "test_long": "not-run"}


def test_nothing_outlives_a_nox_that_is_interrupted_again_and_again(make):
    project = without_collectives(make, TESTS)
    nox = start_and_wait(project)
    assert eventually(lambda: nox.process.send_signal(signal.SIGINT) or nox.process.poll() is not None)
    assert eventually(lambda: not project.survivors())


def test_nothing_outlives_nox_on_slurm(make):
    machine.slurm()
    project = without_collectives(make, TESTS, 'launcher = "srun"\nnodes = 2')
    nox = start_and_wait(project)
    nox.process.kill()
    nox.finish(ok=False)
    assert eventually(lambda: not project.survivors())


@pytest.mark.parametrize("launcher", ["local", "none"])
def test_a_killed_supervisor_leaves_nothing_and_is_reported(make, launcher):
    project = without_collectives(make, TESTS, f'launcher = "{launcher}"')
    if launcher == "none":
        project.write({"tests/distributed/conftest.py": "import os; os.environ['RANK'] = '0'; open('up-1', 'w')"})
    nox = start_and_wait(project)
    [supervisor] = Path(f"/proc/{nox.process.pid}/task/{nox.process.pid}/children").read_text().split()
    os.kill(int(supervisor), signal.SIGKILL)
    assert "the supervisor was killed by SIGKILL" in nox.finish(ok=False)
    assert not project.survivors()
    assert "unfinished" in project.nox("-s", "coverage-combine", ok=False)
