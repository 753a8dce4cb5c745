"""`launcher = "none"`: the tests start their ranks."""

import pytest

import machine
from projects import PASSING
from ranks import TABLE

pytestmark = pytest.mark.slow

WORKER = """
    import os, sys, calc, torch, torch.distributed as dist
    def waits_for_a_peer():
        dist.recv(torch.zeros(1), 1 - dist.get_rank())
    def work(rank, what):
        dist.init_process_group("gloo", rank=rank)
        if what == "deadlock":
            calc.one()
            dist.barrier()
            waits_for_a_peer()
        (calc.two, calc.three)[rank]()
        dist.barrier()
        os._exit(0)
    if __name__ == "__main__":
        calc.four()
        work(int(os.environ["RANK"]), sys.argv[1])
"""
TESTS = """
    import os, subprocess, pytest, torch.multiprocessing, worker
    def torchrun(what):
        port = os.environ["MASTER_PORT"]
        subprocess.run(["torchrun", "--nproc-per-node=2", f"--master-port={port}", "worker.py", what], check=True)
    @pytest.mark.stage_timeout(35)
    def test_deadlock():
        START("deadlock")
    def test_works():
        START("sum")
"""


@pytest.mark.xdist_group("torch")
@pytest.mark.parametrize(
    "start",
    ["torchrun", "(lambda what: torch.multiprocessing.spawn(worker.work, [what], nprocs=2))"],
    ids=["torchrun", "spawn"],
)
def test_a_timeout_shows_every_process_below_the_test_and_goes_on(make, start):
    project = make(
        {"worker.py": WORKER, "tests/distributed/test_it.py": TESTS.replace("START", start)}, deps=machine.torch()
    )
    output = project.nox("-s", "distributed", "coverage-report", ok=False, within=600)
    assert project.outcomes("distributed") == {"test_deadlock": "timeout", "test_works": "passed"}
    assert output.count("in waits_for_a_peer") == 1  # both ranks, told once
    assert "Collectives: ranks 0-1 wait in recv, after barrier (number 1)." in output
    assert project.covered() >= {"one", "two", "three"}
    assert not project.survivors()


def test_tests_get_a_world_size_unless_it_is_switched_off(make):
    tests = (
        PASSING + "def test_names():\n    import os\n    print('SEEN', sorted(n for n in os.environ if n in NAMES))\n"
    )
    tests += "NAMES = 'RANK WORLD_SIZE BACKEND MASTER_ADDR MASTER_PORT'.split()"
    project = make({"tests/distributed/test_it.py": tests}, TABLE + 'launcher = "none"')
    assert "SEEN ['BACKEND', 'MASTER_ADDR', 'MASTER_PORT', 'WORLD_SIZE']" in project.nox(
        "-s", "distributed", "--", "-s"
    )
    project.make({}, TABLE + 'launcher = "none"\nworld-size = false')
    assert "SEEN []" in project.nox("-s", "distributed", "--", "-s", WORLD_SIZE="4")


def test_a_forgotten_launcher_is_not_green_even_with_workers(make):
    project = make({"tests/distributed/test_it.py": PASSING}, "[tool.nox-stages]\nworkers = 2", ("pytest-xdist",))
    assert 'launcher = "local"' in project.nox("-s", "distributed", ok=False)
    project.nox("-s", "distributed", "--", "-k", "one")


def test_ranks_from_xdist_give_one_outcome(make):
    tests = PASSING + "def test_uneven(worker_id):\n    assert worker_id == 'gw0'\n"
    settings = TABLE + 'pytest-args = ["--dist=each", "--tx=2*popen"]'
    project = make({"tests/distributed/test_it.py": tests}, settings, ("pytest-xdist",))
    assert "launcher = " not in project.nox("-s", "distributed", ok=False)
    assert project.outcomes("distributed") == {"test_one": "passed", "test_uneven": "failed"}
