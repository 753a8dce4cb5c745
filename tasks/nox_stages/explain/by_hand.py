"""A stage as one would type it: no agent, no plugin, and a POSIX shell in place of the ranks' parents."""

import math
import os
import shlex
import shutil

from msgspec.structs import replace

from nox_stages import launchers
from nox_stages.places.images import image_name
from nox_stages.places.new_container import run_options
from nox_stages.plan import variables
from nox_stages.plan.plan import Plan
from nox_stages.project.project import Project
from nox_stages.run import job
from nox_stages_agent import system
from nox_stages_agent.job import FREE_PORT

_USUAL_PORT = "29500"
_START_EACH_RANK = (
    'pids=; for rank in $(seq 0 $((WORLD_SIZE - 1))); do RANK=$rank LOCAL_RANK=$rank "$@" & pids="$pids $!"; done; '
    "status=0; for pid in $pids; do wait $pid || status=1; done; exit $status"
)
_NUMBER_THE_RANK = (
    "export RANK=${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-$SLURM_PROCID}} "
    'LOCAL_RANK=${OMPI_COMM_WORLD_LOCAL_RANK:-${MPI_LOCALRANKID:-$SLURM_LOCALID}}; exec "$@"'
)
_SCRIPTS = {"local": _START_EACH_RANK, "mpirun": _NUMBER_THE_RANK, "srun": _NUMBER_THE_RANK}


def _leaving_out(plan: Plan) -> list[str]:
    """pytest's options for what the plugin would leave out."""
    if plan.selection is None:
        return []
    own, others = plan.selection.own, plan.selection.others
    paths = [path for share in others if share.marker is None for path in share.paths]
    if not own.paths:
        paths += [path for path in plan.selection.never if path not in plan.stage.ignore]
    words = [f"--deselect={path}" if "::" in path else f"--ignore={path}" for path in paths]
    if markers := list(dict.fromkeys(f"not ({share.marker})" for share in others if share.marker)):
        words += ["-m", " and ".join([f"({own.marker})", *markers] if own.marker else markers)]
    return words


def command(plan: Plan, python: str) -> list[str]:
    plain = replace(plan, words=[*plan.words, *_leaving_out(plan)])
    words = job.program(plain, python, os.path.dirname(python), system.EXE)
    if script := _SCRIPTS.get(plan.stage.launcher or ""):
        words = ["sh", "-c", script, "sh", *words]
    launcher = launchers.of(plan.stage).words(plan.stage, plan.ranks, python)
    return [*(word.replace(FREE_PORT, _USUAL_PORT) for word in launcher), *words]


def _assignments(plan: Plan, python: str) -> list[str]:
    """Already quoted. What comes from the shell stays there, so that no secret is printed."""
    words = [f"-u {shlex.quote(name)}" for name in plan.left_out]
    for name, one in plan.variables.items():
        if one.secret and not one.from_shell and name.isidentifier():
            words.append(f'{name}="${name}"')
        elif not one.from_shell:
            words.append(shlex.quote(f"{name}={one.value.replace(FREE_PORT, _USUAL_PORT)}"))
    if plan.ranks:
        words.append(f"LOCAL_WORLD_SIZE={math.ceil(plan.ranks / plan.stage.nodes)}")
    if folder := os.path.dirname(python):
        words.append(f'PATH={shlex.quote(folder)}:"$PATH"')
    return words


def _into_the_container(project: Project, plan: Plan) -> list[str]:
    container = plan.container
    assert container
    engine = container.engine or ("docker" if shutil.which("docker") else "podman")
    carried = (name for name, one in plan.variables.items() if one.from_shell and one.origin != variables.MACHINE)
    passed = [f"--env={name}" for name in carried]
    if container.name:
        return [engine, "exec", f"--workdir={plan.folder}", *passed, container.name]
    return [
        engine,
        "run",
        "--rm",
        *run_options(project, plan),
        *passed,
        "--entrypoint=",
        image_name(project, container),
    ]


def shell_line(project: Project, plan: Plan, python: str) -> str:
    line = " ".join(["env", *_assignments(plan, python), shlex.join(command(plan, python))])
    if plan.container:
        line = shlex.join([*_into_the_container(project, plan), "sh", "-c", line])
    return f"(cd {shlex.quote(str(plan.folder))} && {line})"
