"""The cases of `per-test`, on eight played-back GPUs. The tests sleep, so two cores can follow them all."""

import gc
import math
import time

from gpu_playback import write_tool
from nox_stages_agent.protocol.identity import CollectedTest
from projects import Project
from simulated import DEEPSPEED_MIX, SimulatedStage, machine
from speed import peers
from speed.timing import at_most

HEADER = peers.HEADER
_GPUS, _SECONDS = 8, 4
_TESTS = """
import os, time, calc, pytest
@pytest.mark.parametrize("size", {sizes})
def test_it(size):
    assert len(os.environ["CUDA_VISIBLE_DEVICES"].split(",")) == size * calc.one()
    time.sleep({seconds})
"""
_PACKED = '[tool.nox-stages.stages.unit]\ndevices = "all"\nper-test.devices = { parameter = "size" }\n'
_MASK_FOR_EACH_WORKER = """
import os
if worker := os.environ.get("PYTEST_XDIST_WORKER"):
    os.environ["CUDA_VISIBLE_DEVICES"] = worker.removeprefix("gw")
"""


def _on_gpus(bench, name, sizes):
    files = {"tests/test_it.py": _TESTS.format(sizes=sizes, seconds=_SECONDS), "conftest.py": _MASK_FOR_EACH_WORKER}
    project = Project(bench.home / name).make(files, _PACKED, ["pytest-xdist"])
    tools = write_tool(bench.home / "gpus", gpus=_GPUS, links=[range(_GPUS)]).parent
    project.env["PATH"] = f"{tools}:{project.env['PATH']}"
    return project


def packed_mix(bench):
    project = _on_gpus(bench, "mix", DEEPSPEED_MIX)
    [ours] = bench.turns(bench.command(project, "nox", "-s", "unit"), rounds=min(3, bench.rounds))
    bound = math.ceil(sum(DEEPSPEED_MIX) / _GPUS) * _SECONDS
    yield at_most(1.15, "40 tests of 1 to 8 GPUs, on 8", "the lower bound", ours, [bound] * len(ours))


def packed_singles(bench):
    project = _on_gpus(bench, "singles", [1] * 40)
    ours = bench.command(project, "nox", "-s", "unit", "--", "--stage-no-coverage")
    bench.command(project, "nox", "-s", "install")()
    theirs = bench.command(project, peers.programs_of(project) / "pytest", "-n", str(_GPUS))
    times = bench.turns(ours, theirs, rounds=min(3, bench.rounds))
    yield at_most(1, "40 tests of 1 GPU, on 8", "`pytest -n 8`, with a mask for each worker", *times)


def scheduling(bench):
    """The scheduler's own work, from the collection to the last outcome. The time of the simulation is in it."""
    sizes = DEEPSPEED_MIX * 1250
    tests = [CollectedTest(f"test_{n // 100}.py::test_{n}", devices=size) for n, size in enumerate(sizes)]
    seconds = {test.id: 0.001 * (1 + n % 200) for n, test in enumerate(tests)}

    def schedule():
        stage = SimulatedStage(tests, machine(_GPUS), seconds, are_known=True)
        gc.set_threshold(50_000)  # as in the supervisor
        began = time.perf_counter()
        assert len(stage.run().turns) == len(tests)
        return time.perf_counter() - began

    [ours] = bench.turns(schedule)
    yield at_most(1, "Scheduling 50,000 tests", "2 s", ours, [2] * len(ours))


CASES = [packed_mix, packed_singles, scheduling]
