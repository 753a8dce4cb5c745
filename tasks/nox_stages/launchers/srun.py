"""Slurm's srun, inside or outside an allocation."""

import re
from collections.abc import Iterator, Mapping

from nox_stages.launchers import slurm
from nox_stages.launchers.base import NO_SHELL, LaunchSettings, with_variables
from nox_stages.launchers.cluster import ClusterLauncher
from nox_stages.launchers.srun_options import SrunOptions
from nox_stages.util import process
from nox_stages_agent.protocol import registry
from nox_stages_agent.protocol.job import Placement
from nox_stages_agent.protocol.needs import GPUS, NODES, RANKS

_ALLOCATE = "`salloc --nodes=NODES --ntasks-per-node=RANKS`"
# Jobs submitted with --ntasks-per-gpu have these, and srun refuses them beside --ntasks-per-node.
_OTHER_SPREAD = ("SLURM_NTASKS_PER_GPU", "SLURM_NTASKS_PER_TRES")
# salloc and sbatch leave their own options in these, and srun would ask the same for each small step.
_OF_THE_WHOLE_JOB = (
    *_OTHER_SPREAD,
    "SLURM_NTASKS_PER_NODE",
    "SLURM_GPUS_PER_NODE",
    "SLURM_GPUS_PER_TASK",
    "SLURM_GRES",
)


class Srun(ClusterLauncher):
    queued = True
    allocates_gpus = True
    sharing_args = ("--exact",)  # or each step takes all the CPUs of its nodes
    program = "srun"
    install_hint = "Run this stage on a machine of the Slurm cluster."

    def violations(self, stage: LaunchSettings) -> Iterator[tuple[str, str]]:
        if stage.devices == "all":
            yield "devices", "Slurm needs a number of GPUs for each node"
        elif isinstance(stage.devices, int):
            asked = SrunOptions(stage.launcher_args).gpus_per_node()
            if asked is not None and asked < stage.devices:
                yield "launcher-args", f"ask for {asked} of the {stage.devices} GPUs that `devices` needs on each node"

    def args(self, stage: LaunchSettings, ranks: int, python: str, shell: Mapping[str, str] = NO_SHELL) -> list[str]:
        given, nodes, unset = SrunOptions(stage.launcher_args), min(stage.nodes, ranks), slurm.step_variables(shell)
        # A job submitted with --export=NONE would otherwise start its ranks with no variables.
        args = [f"--ntasks={ranks}", f"--nodes={nodes}", "--export=ALL"]
        if nodes > 1 and not given.place_ranks(nodes):
            args += _spread(ranks, nodes, given.cpus_per_task)
            unset += [name for name in _OTHER_SPREAD if name in shell]
        if stage.devices and given.gpus_per_node(shell.get("SLURM_GRES", "")) is None:
            args.append(f"--gpus-per-node={given.gpu_type}{stage.devices}")
        return _command(stage, shell, unset, args)

    def sized_args(self, stage: LaunchSettings, python: str, shell: Mapping[str, str] = NO_SHELL) -> list[str]:
        unset = [*slurm.step_variables(shell), *(name for name in _OF_THE_WHOLE_JOB if name in shell)]
        args = [f"--ntasks={RANKS}", f"--nodes={NODES}", "--export=ALL", *self.sharing_args]
        return _command(stage, shell, unset, [*args, f"--gpus={GPUS}"] if stage.devices else args)

    def sizing_violations(self, stage: LaunchSettings) -> Iterator[tuple[str, str]]:
        given = SrunOptions(stage.launcher_args)
        if given.nodes or given.place_ranks(stage.nodes) or given.ask_for_gpus():
            advice = "Give those options to salloc or sbatch, and run Nox in that allocation."
            yield "launcher-args", f"cannot choose nodes or GPUs, since `per-test` does that for each test. {advice}"

    def may_share_gpus(self, stage: LaunchSettings, shell: Mapping[str, str]) -> bool:
        return "--overlap" in self.sized_args(stage, "", shell) or "SLURM_OVERLAP" in shell

    def placement(self, stage: LaunchSettings, ranks: int) -> Placement | None:
        if (nodes := min(stage.nodes, ranks)) < 2:
            return None
        if SrunOptions(stage.launcher_args).place_ranks(nodes):
            return Placement(nodes, is_even=False, advice="Make `launcher-args` agree with `nodes`")
        advice = (
            "Slurm places ranks by the allocation's CPUs, "
            f"so allocate with `--nodes={nodes} --ntasks-per-node={-(-ranks // nodes)}`"
        )
        return Placement(nodes, is_even=True, advice=advice)

    def cancel_args(self, stage: LaunchSettings, env: Mapping[str, str]) -> list[str]:
        """An srun that is killed, or has lost a node, leaves its job running. The user's allocation is not ours."""
        in_options = SrunOptions(stage.launcher_args).value("--jobid", "--clusters", "-M")
        is_ours = not (in_options or env.keys() & {"SLURM_JOB_ID", "SLURM_JOBID", "SLURM_CLUSTERS"})
        return ["scancel", "--quiet"] if is_ours else []

    def describe_wait(self, stage: LaunchSettings, env: Mapping[str, str], output: str) -> str | None:
        queued = re.findall(r"job (\d+) queued", output)
        around = SrunOptions(stage.launcher_args).value("--jobid") or env.get("SLURM_JOB_ID")
        return slurm.describe_wait(queued[-1] if queued else around, env)

    def spans_machines(self, stage: LaunchSettings) -> bool:
        return stage.nodes > 1 or SrunOptions(stage.launcher_args).nodes not in (None, "1")

    def leaves_this_machine(self, stage: LaunchSettings, env: Mapping[str, str]) -> bool:
        """Even one node is another machine, when Nox runs on a login node."""
        if self.spans_machines(stage):
            return True
        if "SLURMD_NODENAME" in env and env.get("SLURM_JOB_NUM_NODES") == "1":
            return False
        try:
            nodes = process.run(["sinfo", "--noheader", "--Node", "--format=%n"], env=env).stdout
        except process.ProcessError:
            return True
        return {node.partition(".")[0] for node in nodes.split()} != {registry.HOST.partition(".")[0]}

    def advice(self, output: str) -> str:
        if "No such file or directory" in output:
            return "The project and Nox's folder must be on a file system that the nodes share, under the same path."
        if re.search("More processors requested than permitted|Only allocated \\d+ nodes", output):
            return f"Nox runs in an allocation that is too small for the stage. Make one with {_ALLOCATE}."
        if re.search("Invalid (generic resource|GRES|Trackable RESource)", output):
            return 'Slurm refused the GPUs. Use the form of your site, as in launcher-args = ["--gres=gpu:A:8"].'
        return super().advice(output)


def _command(stage: LaunchSettings, shell: Mapping[str, str], unset: list[str], args: list[str]) -> list[str]:
    if slurm.in_step(shell) and not any(arg.startswith("--exclusive") for arg in stage.launcher_args):
        args = [*args, "--overlap"]
    return [*with_variables(unset), "srun", *args, *stage.launcher_args]


def _spread(ranks: int, nodes: int, cpus_per_task: int) -> list[str]:
    """Left to itself, Slurm fills the first node. It ignores --ntasks-per-node unless every node gets that many."""
    if ranks % nodes == 0:
        return [f"--ntasks-per-node={ranks // nodes}"]
    return [f"--mincpus={(ranks // nodes + 1) * cpus_per_task}", "--distribution=block,NoPack"]
