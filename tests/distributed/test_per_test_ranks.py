"""Each test on its own number of ranks, under every launcher."""

import json

import pytest

import machine
from hosts import SRUN, alone_on_the_hosts
from ranks import TABLE, on_mpi, without_collectives

pytestmark = pytest.mark.slow

PER_TEST = '\nper-test.world-size = { parameter = "ranks" }\nper-test.parallel = 2\n'
SIZES = """
@pytest.mark.parametrize("ranks", [1, 3, 1, 3])
def test_size(ranks):
    assert total(1) == size == ranks
    (calc.one, calc.two, calc.three)[rank]()
"""


def test_groups_of_each_size_make_real_collectives(make):
    project = on_mpi(make, SIZES, 'launcher = "mpirun"' + PER_TEST)
    project.nox("-s", "distributed", "coverage-report")
    assert list(project.outcomes("distributed").values()) == ["passed"] * 5
    assert project.covered() == {"one", "two", "three"}


def test_torchrun_starts_each_groups_own_number(make):
    tests = """
        import os, calc, pytest
        @pytest.mark.parametrize("ranks", [3])
        def test_size(ranks):
            assert os.environ["ROLE_WORLD_SIZE"] == str(ranks * calc.one())  # torchrun's own
    """
    settings = TABLE + 'launcher = "torchrun"' + PER_TEST
    make({"tests/distributed/test_it.py": tests}, settings, machine.torch()).nox("-s", "distributed")


# Only tests of one GPU meet. Slurm may put two of them on different nodes, and then the pair has to wait for them.
MEETS = """
import json, socket
@pytest.mark.parametrize("name, ranks", [("pair", 2), ("a", 1), ("b", 1), ("c", 1), ("d", 1), ("all", 4)])
def test_meets(name, ranks):
    json.dump([socket.gethostname(), os.environ["CUDA_VISIBLE_DEVICES"]], open(f"seen-{name}{rank}", "w"))
    while ranks == 1 and not all(os.path.exists(f"seen-{other}0") for other in "abcd"):
        time.sleep(0.05)
    assert calc.one() and size == ranks
"""


@pytest.mark.xdist_group("hosts")
def test_under_srun_each_group_is_a_step_and_the_suite_spreads_over_the_nodes(make):
    settings = SRUN + 'devices = 2\ntest-timeout = 60\nper-test.world-size = { parameter = "ranks" }'
    project = without_collectives(make, MEETS, settings)
    project.nox("-s", "install")
    with alone_on_the_hosts() as hosts:
        allocation = ["salloc", "--nodes=2", "--ntasks-per-node=2", "--gres=gpu:fake:2"]
        hosts.nox(project, "-s", "distributed", within=allocation)
    seen = {path.name[5:]: json.loads(path.read_text()) for path in project.root.glob("seen-*")}
    at_once = sorted(tuple(seen[f"{name}0"]) for name in "abcd")
    assert at_once == [("far1", "0"), ("far1", "1"), ("far2", "0"), ("far2", "1")]
    assert seen["pair0"] == seen["pair1"] and seen["pair0"][1] == "0,1"
    assert sorted(seen[f"all{rank}"][0] for rank in range(4)) == ["far1", "far1", "far2", "far2"]
