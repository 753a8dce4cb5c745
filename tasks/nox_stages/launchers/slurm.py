"""What Slurm says about the job around Nox, and about a job that waits."""

import re
from collections.abc import Mapping

from nox_stages.util import process
from nox_stages.util.text import short_list

# srun sets these for a step's tasks, and another srun would read them as its own options.
_OF_A_STEP = re.compile(r"SLURM_((CPU|MEM)_BIND.*|DISTRIBUTION|DIST_.*|(CPUS|GPUS|TRES)_PER_TASK|TRES_BIND|LABELIO)")
_QUERY_SECONDS = 10


def in_step(shell: Mapping[str, str]) -> bool:
    """Whether Nox is a task of a job step, as under `srun --pty bash`. That step holds the job's CPUs."""
    return "SLURM_STEP_ID" in shell and "SLURM_JOB_ID" in shell


def step_variables(shell: Mapping[str, str]) -> list[str]:
    return sorted(filter(_OF_A_STEP.fullmatch, shell)) if in_step(shell) else []


def _query(env: Mapping[str, str], *args: str) -> list[str]:
    result = process.run(args, env=env, seconds=_QUERY_SECONDS)
    if not result.ok:
        raise process.ProcessError(f"said: {result.stderr.strip()[-200:]}")
    return result.stdout.splitlines()


def describe_wait(job: str | None, env: Mapping[str, str]) -> str | None:
    """Why a job or its step has not started. None if Slurm is starting it. Without an id, any job of this user."""
    whose = [f"--jobs={job}"] if job else ["--me", "--states=PENDING"]
    try:
        lines = _query(env, "squeue", "--noheader", "--format=%i|%T|%r", *whose)
        jobs = [line.split("|", 2) for line in lines if line.count("|") >= 2]
        if waiting := [_describe_job(*fields) for fields in jobs if fields[1] != "RUNNING" or fields[2] == "Prolog"]:
            return f"waiting for Slurm: {short_list(waiting)}"
        return _describe_steps(job, env) if job else None
    except process.ProcessError as error:
        return f"waiting for Slurm{f' (job {job})' if job else ''}. The reason is unknown, because its client {error}"


def _describe_job(job: str, state: str, reason: str) -> str:
    return f"job {job} is {state.lower()}" + (f" (reason: {reason})" if reason != "None" else "")


def _describe_steps(job: str, env: Mapping[str, str]) -> str | None:
    """squeue leaves out pending steps, and Slurm keeps no reason for them."""
    steps = [
        dict(re.findall(r"(\w+)=(\S*)", line)) for line in _query(env, "scontrol", "--oneliner", "show", "step", job)
    ]
    if not any(step.get("State") == "PENDING" for step in steps):
        return None
    running = [f"{step.get('StepId')} ({step.get('Name')})" for step in steps if step.get("State") == "RUNNING"]
    return (
        f"waiting for Slurm: a step of job {job} is pending, as the job's CPUs, memory or GPUs are busy"
        f'{f" with step {short_list(running)}" if running else ""}. launcher-args = ["--overlap"] would share them'
    )
