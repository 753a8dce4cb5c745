"""Ranks on other hosts, each with its own name, address and link."""

import json
from collections import Counter

import pytest

from hosts import MPIRUN, SRUN, alone_on_the_hosts
from projects import eventually
from ranks import on_mpi, without_collectives

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("hosts")]

WHERE = """
def test_where():
    import json, socket
    seen = [socket.gethostname(), *map(os.getenv, ["LOCAL_RANK", "MASTER_ADDR", "CUDA_VISIBLE_DEVICES"])]
    json.dump(seen, open(f"rank-{rank}", "w"))
    (calc.one, calc.two)[rank % 2]()
"""
WAITS = """
def test_waits():
    open(f"up-{rank}", "w")
    time.sleep(600)
"""


@pytest.fixture
def hosts():
    with alone_on_the_hosts() as hosts:
        yield hosts


def installed(project):
    project.nox("-s", "install")
    return project


def seen(project):
    return [json.loads(path.read_text()) for path in sorted(project.root.glob("rank-*"))]


def test_srun_spreads_ranks_evenly_and_each_has_a_gpu(make, hosts):
    settings = SRUN + 'devices = 2\nworld-size = "devices"\nlauncher-args = ["--gres=gpu:fake:2"]'
    project = installed(without_collectives(make, WHERE, settings))
    assert "ranks: 2 on far1, 2 on far2" in hosts.nox(project, "-s", "distributed", "coverage-report")
    assert seen(project) == [[host, local, "10.91.0.1", "0,1"] for host in ("far1", "far2") for local in "01"]
    assert project.covered() == {"one", "two"}


def test_srun_spreads_an_odd_number(make, hosts):
    project = installed(without_collectives(make, WHERE, SRUN + "world-size = 5"))
    hosts.nox(project, "-s", "distributed")
    assert Counter(host for host, *_ in seen(project)) == {"far1": 3, "far2": 2}


def test_an_allocation_that_cannot_spread_the_ranks_is_refused(make, hosts):
    project = installed(without_collectives(make, WHERE, SRUN + "world-size = 4"))
    output = hosts.nox(project, "-s", "distributed", ok=False, within=["salloc", "--nodes=2", "--ntasks=4"])
    assert "unevenly on the nodes: 3 on far1, 1 on far2" in output
    assert "`--nodes=2 --ntasks-per-node=2`" in output
    assert seen(project) == []
    assert "is too small for the stage" in hosts.nox(project, "-s", "distributed", ok=False, within=["salloc"])


def test_two_nodes_on_one_machine_are_refused(make):
    output = on_mpi(make, WHERE, 'launcher = "mpirun"\nnodes = 2').nox("-s", "distributed", ok=False)
    assert "put the ranks on 1 node, and `nodes` is 2" in output


@pytest.mark.parametrize("launcher", ["srun", "mpirun"])
def test_inside_a_job_step(make, hosts, launcher):
    settings = f'launcher = "{launcher}"\nnodes = 2\ntimeout = 100'
    project = installed((on_mpi if launcher == "mpirun" else without_collectives)(make, WHERE, settings))
    first_task_only = ["sh", "-c", '[ "$SLURM_PROCID" = 0 ] && exec "$@"; until [ -e rank-1 ]; do sleep 1; done', "sh"]
    hosts.nox(project, "-s", "distributed", within=["srun", "--nodes=2", "--time=3", *first_task_only])
    assert [host for host, *_ in seen(project)] == ["far1", "far2"]


def test_a_wait_in_the_queue_shows_the_job_and_its_reason(make, hosts):
    project = installed(without_collectives(make, WHERE, SRUN + 'launcher-args = ["--partition=closed"]\ntimeout = 8'))
    output = hosts.nox(project, "-s", "distributed", ok=False)
    [job] = {line.split()[2] for line in output.splitlines() if line.endswith("queued and waiting for resources")}
    waiting = f"waiting for Slurm: job {job} is pending (reason: PartitionDown)"
    assert output.index(waiting) < output.index("reached its `timeout`")
    assert waiting in project.run("distributed")["reason"]
    assert hosts.jobs() == []


def test_a_wait_for_a_step_names_the_one_in_its_way(make, hosts):
    project = installed(without_collectives(make, WHERE, SRUN + "timeout = 8"))
    busy = 'srun sh -c "touch busy; exec sleep 200" & until [ -e busy ]; do sleep 0.1; done; "$@"'
    output = hosts.nox(project, "-s", "distributed", ok=False, within=["salloc", "--nodes=2", "sh", "-c", busy, "sh"])
    assert "is pending, as the job's CPUs, memory or GPUs are busy with step" in output
    assert ".0 (sh)" in output


def test_mpich_over_ssh(make, hosts):
    project = installed(on_mpi(make, WHERE, MPIRUN))
    hosts.nox(project, "-s", "distributed", "coverage-report")
    assert [host for host, *_ in seen(project)] == ["far1", "far2"]
    assert project.covered() == {"one", "two"}


# A test's limit that passes before the cut is noticed must not make it a timeout.
@pytest.mark.parametrize("settings", [SRUN, MPIRUN + "test-timeout = 10"], ids=["srun", "mpirun"])
def test_a_cut_link_ends_both_sides_and_names_the_host(make, hosts, settings):
    project = installed((without_collectives if settings == SRUN else on_mpi)(make, WAITS, settings))
    nox = hosts.start(project, "-s", "distributed")
    assert eventually(lambda: len(list(project.root.glob("up-*"))) == 2, 120), nox.output
    hosts.link("far2", "down")
    output = nox.finish(ok=False, within=120)
    assert "lost contact with far2 (10.91.0.2)" in output
    assert "during tests/distributed/test_it.py::test_waits" in project.run("distributed")["reason"]
    assert project.outcomes("distributed")["test_waits"] == "not-run"
    assert eventually(lambda: not project.survivors()), project.survivors()
    assert "RUNNING" not in hosts.jobs()
