"""Renders the workflow file. Its steps only call Nox, and contain no logic of their own."""

import json
from pathlib import Path

from nox_stages.ci import artifacts, generated_files, job_results, needs
from nox_stages.ci.events import EVENT_VARIABLE, STAGES_VARIABLE
from nox_stages.ci.generated_files import OneLine, without_blanks
from nox_stages.ci.github import jobs, pins, rules, steps
from nox_stages.ci.github.context import COMMITS_OUTPUT, OFF_OUTPUT
from nox_stages.ci.github.expressions import IS_DRAFT, IS_FROM_FORK, IS_PULL_REQUEST, expression, quoted, tests_of
from nox_stages.ci.github.matrix import Node
from nox_stages.ci.pipeline import GATE, GATE_MINUTES, LISTING, CiJob, GeneratedFile, Pipeline, runs_on
from nox_stages.project.project import RESULTS
from nox_stages.settings.ci import runner_labels
from nox_stages.settings.matrix import as_text
from nox_stages.util.errors import StageError

_HOSTED_RUNNER = "ubuntu-latest"
_LISTING_MINUTES = 15
_UNSUPPORTED_CONTAINER_OPTIONS = ("--network", "--net", "--entrypoint")
_PUBLISHES_NOTHING = " # zizmor: ignore[cache-poisoning] this workflow publishes nothing"


def _check_container(job: CiJob) -> None:
    key = "`ci.in-container`" if job.stage_image else "`ci.image`"
    if job.system not in (None, "linux"):
        raise StageError(f"GitHub starts a job's container only on Linux, and {job.title} has {key}. Remove that key.")
    for option in jobs.container_options(job):
        if option.partition("=")[0] in _UNSUPPORTED_CONTAINER_OPTIONS:
            raise StageError(
                f"GitHub does not start a job's container with {option}. "
                f"Remove that option from the stage {job.name}, or its {key}."
            )


def _waits_for_listing(pipeline: Pipeline, job: CiJob) -> bool:
    return job.filters_paths or pipeline.shares_commit(job)


class _Order:
    """Turns the names in `ci.needs` into the workflow's ids and conditions."""

    def __init__(self, pipeline: Pipeline, groups: dict[str, list[CiJob]]) -> None:
        self._ids = {name: [name] for name in pipeline.ci.jobs}
        for entry, group in groups.items():
            self._ids.setdefault(group[0].name, []).append(entry)
        self._may_fail = {entry for entry, group in groups.items() if group[0].ci.allow_failure}

    def keys(self, needed: list[str], tests: list[str], *, with_listing: bool = False) -> Node:
        """A job's `needs` and `if`. A status function in the `if` lets it start after a job that was skipped."""
        ids = [entry for name in needed for entry in self._ids.get(name, ())]
        blocking = [entry for entry in ids if entry not in self._may_fail]
        passed = [f"needs.{entry}.result != '{result}'" for entry in blocking for result in ("failure", "cancelled")]
        ids = [LISTING, *ids] if with_listing else ids
        status = ["!cancelled()"] if ids else []
        return without_blanks({"needs": ids, "if": expression(" && ".join([*status, *passed, *tests]))})


def _stage_job(pipeline: Pipeline, name: str, group: list[CiJob], order: _Order) -> Node:
    job = group[0]
    tests = tests_of(job.conditions)
    if job.filters_paths:  # it runs unless the listing names it, and so also if the listing failed
        tests.insert(0, f"!contains(needs.{LISTING}.outputs.{OFF_OUTPUT}, {quoted(json.dumps(name))})")
    entry = jobs.entry(pipeline, group)
    start = order.keys(needs.before_job(pipeline, job), tests, with_listing=_waits_for_listing(pipeline, job))
    return {"name": entry["name"], **start, **entry}


def _own_job(pipeline: Pipeline, name: str, order: _Order) -> Node:
    written = dict(pipeline.ci.jobs[name])
    tests = tests_of(needs.conditions_of_own_job(pipeline, name))
    if "if" in written:
        condition = as_text(written.pop("if")).strip().removeprefix("${{").removesuffix("}}")
        tests.append(f"({condition.strip()})")
    written.pop("needs", None)
    return order.keys(needs.before_own_job(pipeline, name), tests) | written


def _gate_runner(pipeline: Pipeline) -> object:
    """The gate runs a fork's code too, and cannot be skipped. So for a fork it moves to a hosted runner."""
    runner = runner_labels(pipeline.ci.gate_runner or _HOSTED_RUNNER)
    if pipeline.ci.forks or rules.is_hosted(runner):
        return runs_on(runner)
    written = runs_on(runner)
    labels = f"fromJSON({quoted(json.dumps(written if isinstance(written, dict) else runner, ensure_ascii=False))})"
    return expression(f"{IS_PULL_REQUEST} && {IS_FROM_FORK} && {quoted(_HOSTED_RUNNER)} || {labels}")


def _steps_of_gate(pipeline: Pipeline, name: str, own: list[Node]) -> list[Node]:
    ci = pipeline.ci
    checkout = steps.checkout(pipeline.gate_checkout, old_contents=name == GATE)
    every = [*(ci.setup if ci.gate_setup is None else ci.gate_setup), checkout, steps.setup_uv(name), *own]
    return [steps.with_pinned_nox(pipeline, step) for step in every]


def _listing(pipeline: Pipeline) -> Node:
    step = {"name": "List the jobs that the change can touch", "id": "list", "run": "nox -s ci-jobs"}
    return {
        "name": LISTING,
        "runs-on": _gate_runner(pipeline),
        "timeout-minutes": _LISTING_MINUTES,
        "outputs": {name: expression(f"steps.list.outputs.{name}") for name in (OFF_OUTPUT, COMMITS_OUTPUT)},
        "steps": _steps_of_gate(pipeline, LISTING, [step]),
    }


def _facts(pipeline: Pipeline) -> set[str]:
    return {fact.kind for job in pipeline.jobs for exclusion in job.conditions.exclusions for fact in exclusion.facts}


def _gate_name(pipeline: Pipeline) -> str:
    """A check belongs to a commit. Under the required name, another event's green would count for a merge."""
    is_partial = (
        "(inputs.stages || inputs.event && inputs.event != 'manual')" if pipeline.ci.schedules else "inputs.stages"
    )
    others = [f"{is_partial} && 'ci-gate (chosen)'"]
    if "draft" in _facts(pipeline):
        others.append(f"{IS_DRAFT} && 'ci-gate (draft)'")
    if any(trigger.kind == "tag" for trigger in pipeline.triggers):
        others.append("github.ref_type == 'tag' && 'ci-gate (tag)'")
    # One of the branches may be the head of a pull request into another, and its push may have run less.
    if pipeline.ci.branches[1:] and any(job.filters_paths or job.conditions.triggers for job in pipeline.jobs):
        others.append("github.event_name == 'push' && 'ci-gate (push)'")
    return expression(" || ".join([*others, "'ci-gate'"]))


def _gate(pipeline: Pipeline, needed: list[str]) -> Node:
    download = {"pattern": artifacts.PATTERN, "path": pipeline.path(RESULTS, artifacts.FOLDER)}
    linked_folders = [pipeline.path(RESULTS, name) for name in ("report", "runs")]  # the page links to the runs' logs
    results = {job_results.VARIABLE: expression("toJSON(needs)")}
    own = [
        steps.action("actions/download-artifact", download),
        {"name": "Give the verdict", "run": "nox -s ci-gate", "env": results},
        {
            "name": "Check that this workflow is up to date",
            "if": steps.UNLESS_CANCELLED,
            "run": "nox -s ci-generate -- --check",
        },
        steps.upload(f"report-attempt-{steps.ATTEMPT}", linked_folders, steps.UNLESS_CANCELLED, is_required=False),
        *pipeline.ci.gate_after,
    ]
    return without_blanks(
        {
            "name": _gate_name(pipeline),
            "if": steps.ALWAYS,  # a required check that is skipped counts as passed
            "needs": needed,
            "runs-on": _gate_runner(pipeline),
            "timeout-minutes": GATE_MINUTES,
            "steps": _steps_of_gate(pipeline, GATE, own),
        }
    )


def _inputs(pipeline: Pipeline, *, is_call: bool) -> Node:
    inputs: Node = {"stages": {"description": "Only these stages, with spaces between them", "type": "string"}}
    event = {"description": "Run as this event or schedule would", "default": "manual"}
    if is_call:
        inputs["event"] = event | {"type": "string"}
    elif pipeline.ci.schedules:
        inputs["event"] = event | {"type": "choice", "options": ["manual", *pipeline.ci.schedules]}
    return {"inputs": {name: OneLine(described) for name, described in inputs.items()}}


def _triggers(pipeline: Pipeline) -> Node:
    facts, types = _facts(pipeline), ["opened", "synchronize", "reopened"]
    types += ["labeled", "unlabeled"] if facts & {"label", "no-label"} else []
    types += ["ready_for_review"] if "draft" in facts else []
    tags = [trigger.name + "**" * trigger.is_prefix for trigger in pipeline.triggers if trigger.kind == "tag"]
    refs = {"branches": pipeline.ci.branches, "tags": tags}
    push = {kind: [name.replace("+", "\\+") for name in names] for kind, names in refs.items() if names}
    crons = [{"cron": cron} for cron in dict.fromkeys(pipeline.ci.schedules.values())]
    return {
        "pull_request": {"types": types},
        "merge_group": {},
        "push": push,
        **({"schedule": crons} if crons else {}),
        "workflow_dispatch": _inputs(pipeline, is_call=False),
        "workflow_call": _inputs(pipeline, is_call=True),
    }


def _concurrency() -> Node:
    """Only a pull request's newer run replaces its older one. A later push may not touch what an earlier one did."""
    group = expression(f"{IS_PULL_REQUEST} && github.ref || github.run_id")
    # In a called workflow that name is the caller's, whose own group must not be ours.
    return {"group": f"stages-{expression('github.workflow')}-{group}", "cancel-in-progress": True}


def render(pipeline: Pipeline, path: Path) -> GeneratedFile:
    for job in pipeline.jobs:
        if any("${{" in text for text in (job.title, *job.runner)):
            raise StageError(f"GitHub would evaluate the ${{{{ in {job.title}. Remove it from the matrix.")
        if job.image:
            _check_container(job)
    groups = jobs.groups(pipeline)
    for name in pipeline.ci.jobs.keys() & groups.keys():
        raise StageError(f"`ci.jobs.{name}` has the id of a stage's job. Rename it.")
    order = _Order(pipeline, groups)
    entries = {name: _own_job(pipeline, name, order) for name in pipeline.ci.jobs}
    entries |= {name: _stage_job(pipeline, name, group, order) for name, group in groups.items()}
    listing = {LISTING: _listing(pipeline)} if any(_waits_for_listing(pipeline, job) for job in pipeline.jobs) else {}
    data: Node = {
        "name": "stages",
        "on": _triggers(pipeline),
        "permissions": {"contents": "read"},
        "concurrency": _concurrency(),
        "defaults": {"run": {"shell": "bash"}},
        "env": {
            "NOX_SCRIPT_MODE": "none",  # uvx has installed what the noxfile asks for
            STAGES_VARIABLE: expression("inputs.stages"),
            EVENT_VARIABLE: expression("inputs.event"),
        },
        "jobs": listing | entries | {GATE: _gate(pipeline, list(entries))},
    }
    text = pins.applied(generated_files.as_yaml(data), generated_files.earlier_text(path))
    if "tags" in data["on"]["push"] or any("release" in name.lower() for name in pipeline.ci.branches):
        text = text.replace("\n'on':\n", f"\n'on':{_PUBLISHES_NOTHING}\n", 1)
    return GeneratedFile(path, text)
