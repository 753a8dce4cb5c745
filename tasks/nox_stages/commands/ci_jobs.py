"""`ci-jobs`: prints the jobs that the gate will require for the current event, as JSON."""

import json
import os
from typing import Any

from nox_stages.ci import artifacts
from nox_stages.ci.conditions import variables_for
from nox_stages.ci.events import Event
from nox_stages.ci.jobs import plan_jobs
from nox_stages.ci.pipeline import CiJob, runs_on, shell_word
from nox_stages.ci.selection import select
from nox_stages.commands.ci_generate import has_flag
from nox_stages.plan.invocation import Invocation
from nox_stages.project.project import Project
from nox_stages.util import console
from nox_stages.util.errors import StageError


def _describe(project: Project, job: CiJob, event: Event | None) -> dict[str, Any]:
    # As arguments, because the job may run where the event is not known.
    variables = variables_for(job.ci, event) if event else {}
    args = [*job.args, *(f"--stage-env={name}={value}" for name, value in variables.items())]
    points = [project.settings.parameters(row.variant) for row in job.rows]
    return {
        "id": job.id,
        "name": job.title,
        "stage": job.name,
        "sessions": job.sessions,
        "args": args,
        "command": " ".join(map(shell_word, ["nox", "-s", *job.sessions, *(["--", *args] if args else [])])),
        "prepare": " ".join(map(shell_word, ["nox", *job.prepare_args])) if job.prepare_args else None,
        "runner": runs_on(job.runner),
        "image": job.image,
        "matrix": {axis: value for axis, value in points[0].items() if all(point[axis] == value for point in points)},
        "secrets": job.ci.secrets,
        "needs": [name for name in job.ci.needs if name != job.name],
        "allow_failure": job.ci.allow_failure,
        "minutes": job.minutes,
        "artifact": artifacts.name(job.id),
        "provider": job.provider,
    }


def _commits(project: Project, jobs: list[CiJob]) -> str:
    """The head of each `source.branch`, for all jobs to agree on. A job that gets none asks for itself."""
    words = []
    for source in dict.fromkeys(row.stage.source for job in jobs for row in job.rows):
        if source and source.branch:
            from nox_stages.runner.source_checkout import branch_key, head_of_branch

            try:
                words.append(f"{branch_key(source)}={head_of_branch(project, source)}")
            except StageError as error:
                console.warn(str(error))
    return " ".join(words)


def list_jobs(invocation: Invocation) -> None:
    project = invocation.project
    if has_flag(invocation.options.args, "all"):
        console.show(json.dumps([_describe(project, job, None) for job in plan_jobs(project)], indent=1))
        return
    selection = select(project, os.environ)
    listing = [_describe(project, job, selection.event) for job in selection.expected]
    if selection.off:
        console.say(f"{len(selection.off)} of {len(selection.jobs)} jobs are switched off. `-- --all` lists them too.")
    console.show(json.dumps(listing, indent=1))
    if selection.provider and selection.provider.has_outputs(os.environ):
        ids = selection.file_ids(project)
        off = set(ids.values()) - {ids[job.id] for job in selection.expected}
        selection.provider.publish_jobs(
            os.environ, json.dumps(listing), sorted(off), _commits(project, selection.expected)
        )
