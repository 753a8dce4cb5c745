"""What srun is asked for, beside the stage's own `launcher-args` and the job around Nox."""

import pytest

from nox_stages import launchers
from nox_stages.settings.model import Stage

SRUN = launchers.named("srun")
IN_A_STEP = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_CPU_BIND": "mask_cpu:1", "SLURM_CPUS_PER_TASK": "16"}


def stage(args="", **keys):
    return Stage(launcher="srun", launcher_args=tuple(args.split()), **keys)


def added(stage, ranks, shell=None):
    args = SRUN.args(stage, ranks, "python", shell or {})
    return " ".join(args[args.index("--export=ALL") + 1 : len(args) - len(stage.launcher_args)])


@pytest.mark.parametrize(
    ("given", "ranks", "expected"),
    [
        ("", 16, "--ntasks-per-node=8"),
        ("--partition gpu -m cyclic -N2", 16, "--ntasks-per-node=8"),
        ("-m block,NoPack", 4, "--ntasks-per-node=2"),
        ("", 5, "--mincpus=3 --distribution=block,NoPack"),
        ("-c 4", 5, "--mincpus=12 --distribution=block,NoPack"),
        ("--ntasks-per-node 12", 16, ""),
        ("--ntasks-per-gpu=1", 16, ""),
        ("--distribution=arbitrary", 16, ""),
        ("-mblock,Pack", 16, ""),
    ],
)
def test_ranks_are_spread_unless_the_arguments_place_them(given, ranks, expected):
    assert added(stage(given, nodes=2), ranks) == expected
    assert SRUN.placement(stage(given, nodes=2), ranks)[:2] == (2, bool(expected))


def test_a_command_with_fewer_ranks_than_nodes_takes_fewer_nodes():
    assert SRUN.args(stage(nodes=2), 1, "python") == ["srun", "--ntasks=1", "--nodes=1", "--export=ALL"]
    assert SRUN.placement(stage(nodes=2), 1) is None


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("", "--gpus-per-node=2"),
        ("--gres=scratch:10G", "--gpus-per-node=2"),
        ("--gres=scratch:10G,gpu:a100:2", ""),
        ("--gres gpu:4", ""),
        ("--gres=gpu:a100,gpu:h100", ""),
        ("--gpus-per-node=a100:2", ""),
        ("--gpus-per-task=a100:1", "--gpus-per-node=a100:2"),
    ],
)
def test_devices_give_way_to_the_sites_form(given, expected):
    assert added(stage(given, devices=2), 2) == expected
    assert list(SRUN.violations(stage(given, devices=2))) == []


@pytest.mark.parametrize("given", ["--gres=gpu", "--gres=gpu:a100", "--gres=gpu:a100:1", "--gpus-per-node 1"])
def test_asking_for_fewer_gpus_than_devices_is_refused(given):
    [(key, message)] = SRUN.violations(stage(given, devices=2))
    assert (key, message) == ("launcher-args", "ask for 1 of the 2 GPUs that `devices` needs on each node")


def test_a_step_around_nox_is_shared_and_its_options_are_not_inherited():
    clean = ["env", "-u", "SLURM_CPUS_PER_TASK", "-u", "SLURM_CPU_BIND"]
    assert SRUN.args(stage(), 2, "python", IN_A_STEP)[:6] == [*clean, "srun"]
    assert added(stage(), 2, IN_A_STEP) == "--overlap"
    assert SRUN.args(stage(), 2, "python", {"SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "4"})[0] == "srun"


def test_a_jobs_ranks_for_each_gpu_do_not_clash_with_the_spread():
    args = SRUN.args(stage(nodes=2), 4, "python", {"SLURM_NTASKS_PER_GPU": "1"})
    assert args[:4] == ["env", "-u", "SLURM_NTASKS_PER_GPU", "srun"]


@pytest.mark.parametrize(
    ("given", "env", "cancels"),
    [("", {}, True), ("", {"SLURM_JOB_ID": "7"}, False), ("--jobid=7", {}, False), ("-M other", {}, False)],
)
def test_only_a_job_that_srun_made_is_ever_cancelled(given, env, cancels):
    assert bool(SRUN.cancel_args(stage(given), env)) is cancels


def test_a_wait_is_shown_even_if_slurm_cannot_be_asked(tmp_path):
    said = SRUN.describe_wait(stage(), {"PATH": str(tmp_path)}, "srun: job 12 queued and waiting for resources")
    assert said.startswith("waiting for Slurm (job 12). The reason is unknown")
