"""Each launcher, with real collectives."""

import json
import os
import sys

import pytest

import machine
from projects import Running
from ranks import TABLE, on_gloo, on_mpi, without_collectives
from users import UsersProject, users_folder

pytestmark = pytest.mark.slow

NAMES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "BACKEND")
REPORTS_ITSELF = f"""
def test_variables():
    import json
    (calc.one, calc.two, calc.three, calc.four)[rank]()
    json.dump({{name: os.environ[name] for name in {NAMES}}}, open(f"rank-{{rank}}.json", "w"))
"""
UNEVEN = "def test_uneven():\n    assert rank == 0\n    calc.five()\n    total(1)\n"


def check_variables(project, local_ranks, local_size, backend="gloo"):
    seen = [json.loads(project.read(f"rank-{rank}.json")) for rank in range(len(local_ranks))]
    port = seen[0]["MASTER_PORT"]
    expected = [
        (rank, local, len(seen), local_size, "127.0.0.1", int(port), backend) for rank, local in enumerate(local_ranks)
    ]
    assert [tuple(one.values()) for one in seen] == [tuple(map(str, row)) for row in expected]


def check_a_failure_and_what_follows(project):
    project.nox("-s", "distributed", "coverage-report", ok=False, within=600)
    assert project.outcomes("distributed") == {
        "test_variables": "passed",
        "test_uneven": "failed",
        "test_afterwards": "passed",
    }
    assert project.covered() == {"one", "two", "five"}
    assert not project.survivors()


@pytest.mark.xdist_group("torch")
@pytest.mark.parametrize("launcher", ["local", "torchrun"])
def test_gloo(make, launcher):
    project = on_gloo(make, REPORTS_ITSELF + UNEVEN, f'launcher = "{launcher}"')
    check_a_failure_and_what_follows(project)
    check_variables(project, [0, 1], 2)


def test_mpich(make):
    project = on_mpi(make, REPORTS_ITSELF + UNEVEN, 'launcher = "mpirun"\nbackend = "mpi"')
    check_a_failure_and_what_follows(project)
    check_variables(project, [0, 1], 2, "mpi")


def test_mpirun_with_hosts_that_get_no_variables(make):
    """Like ssh, the way to each host passes on nothing, and starts in another folder."""
    arguments = [
        "-hosts",
        "127.0.0.2,127.0.0.3",
        "-localhost",
        "127.0.0.1",
        "-launcher",
        "rsh",
        "-launcher-exec",
        "./hop",
        "-genvnone",
    ]
    settings = f'launcher = "mpirun"\nlauncher-args = {json.dumps(arguments)}\nenv = {{ OURS = "1" }}'
    project = on_mpi(
        make, "def test_ours():\n    assert os.environ['OURS'] and (calc.one, calc.two)[rank]()\n", settings
    )
    project.write({"hop": f'#!/bin/sh\necho "$1" >> {project.root}/hops; shift; cd /; exec env -i sh -c "$*"\n'})
    (project.root / "hop").chmod(0o755)
    project.nox("-s", "distributed", "coverage-report")
    assert sorted(project.read("hops").split()) == ["127.0.0.2", "127.0.0.3"]
    assert project.covered() == {"one", "two"}


def test_open_mpi_explains_its_refusal_of_root(make):
    machine.program("orterun")
    machine.root()
    project = without_collectives(make, REPORTS_ITSELF, 'launcher = "mpirun"')
    for session in ("doctor", "distributed"):
        assert 'launcher-args = ["--allow-run-as-root"]' in project.nox("-s", session, ok=False)
    allowed = 'launcher = "mpirun"\nlauncher-args = ["--allow-run-as-root", "--oversubscribe"]'
    assert "distributed: ready" in without_collectives(make, REPORTS_ITSELF, allowed).nox("-s", "doctor")


def test_open_mpi_as_an_ordinary_user():
    machine.program("orterun")
    project = UsersProject(users_folder() / "open-mpi")
    nox = project.nox

    def make(files, settings, deps):
        return project.make(files, settings, ["mpi4py"])

    on_mpi(make, REPORTS_ITSELF, f'launcher = "mpirun"\nworld-size = {os.cpu_count() + 1}')
    assert 'launcher-args = ["--oversubscribe"]' in nox("-s", "distributed", ok=False)
    on_mpi(make, REPORTS_ITSELF + UNEVEN, 'launcher = "mpirun"\nlauncher-args = ["--oversubscribe"]')
    nox("-s", "distributed", "coverage-report", ok=False)
    assert project.outcomes("distributed") == {
        "test_variables": "passed",
        "test_uneven": "failed",
        "test_afterwards": "passed",
    }
    assert project.covered() == {"one", "two", "five"}
    check_variables(project, [0, 1], 2)


def test_ranks_that_mpi_does_not_join_are_refused(make):
    project = on_mpi(make, "def test_alone(): calc.one()\n", 'launcher = "local"\nbackend = "mpi"')
    assert "MPI sees a world of 1, not of 2" in project.nox("-s", "distributed", ok=False)


def test_a_missing_launcher_is_named(make):
    project = without_collectives(make, REPORTS_ITSELF, 'launcher = "torchrun"')
    assert "needs torch" in project.nox("-s", "distributed", ok=False)


def test_the_shell_overrides_the_world_size_until_a_whole_run_supersedes_it(make):
    project = without_collectives(make, REPORTS_ITSELF)
    assert "WORLD_SIZE=3 from the shell overrides" in project.nox("-s", "distributed", WORLD_SIZE="3", BACKEND="nccl")
    check_variables(project, [0, 1, 2], 3, "nccl")
    project.nox("-s", "distributed", WORLD_SIZE="4", RANK="3")  # a platform exported these
    assert project.run("distributed")["inputs"]["world_size"] == 2


def test_runs_share_a_machine(make):
    tests = """
        import socket
        def test_holds_its_port():
            with socket.create_server(("127.0.0.1", int(os.environ["MASTER_PORT"]) if rank == 0 else 0)):
                open(f"holding-{size}-{rank}", "w")
                while not (os.path.exists("holding-2-0") and os.path.exists("holding-3-0")):
                    time.sleep(0.05 * calc.one())
    """
    project = without_collectives(make, tests, 'launcher = "local"\nworld-size = [2, 3]\ntest-timeout = 100')
    project.nox("-j2", "-s", "distributed")
    assert [folder.name.rpartition("_")[2] for folder in project.folders("distributed")] == ["w2", "w3"]


def test_a_command_on_ranks_stops_when_one_fails(make):
    script = (
        "import os, sys, time, calc\nif os.environ['RANK'] == '1':\n    sys.exit('bad "
        "batch')\ncalc.one()\ntime.sleep(600)"
    )
    project = make({"train.py": script}, TABLE + 'command = ["python", "train.py"]\nlauncher = "local"')
    output = project.nox("-s", "distributed", "coverage-report", ok=False)
    assert "[rank 1] bad batch" in output
    assert list(project.outcomes("distributed").values()) == ["failed"]
    assert project.covered() == {"one"}


@pytest.mark.xdist_group("torch")
def test_slurm_on_two_nodes(make):
    machine.slurm()
    project = on_gloo(make, REPORTS_ITSELF + UNEVEN, 'launcher = "srun"\nnodes = 2')
    check_a_failure_and_what_follows(project)
    check_variables(project, [0, 0], 1)


def test_slurm_inside_an_allocation(make):
    machine.slurm()
    project = without_collectives(make, REPORTS_ITSELF, 'launcher = "srun"\nnodes = 2\nworld-size = 4')
    command = [
        "salloc",
        "--nodes=2",
        "--ntasks=4",
        "--ntasks-per-node=2",
        sys.executable,
        "-m",
        "nox",
        "-s",
        "distributed",
        "coverage-report",
    ]
    Running(command, project.root, project.env, "").finish()
    check_variables(project, [0, 1, 0, 1], 2)
    assert project.covered() == {"one", "two", "three", "four"}


def test_slurm_runs_a_command_and_says_when_it_cannot(make):
    machine.slurm()
    script = (
        "import os, calc\n(calc.one, calc.two)[int(os.environ['RANK'])]()\nprint('on', os.environ['SLURMD_NODENAME'])"
    )
    settings = TABLE + 'command = ["python", "train.py"]\nlauncher = "srun"\nnodes = 2\n'
    project = make({"train.py": script}, settings)
    output = project.nox("-s", "distributed", "coverage-report")
    assert "[rank 0] on node1" in output
    assert "[rank 1] on node2" in output
    assert project.covered() == {"one", "two"}
    project.make({}, settings + 'launcher-args = ["--partition=nowhere"]')
    assert "nowhere" in project.nox("-s", "distributed", ok=False)
