"""Runs that only print something, such as `--help` and `--collect-only`. They leave the stage's record alone."""

import tempfile
from pathlib import Path

from msgspec.structs import replace

from nox_stages.places.supervisor import run_tool
from nox_stages.plan.invocation import Policy
from nox_stages.plan.plan import Plan, make_plan
from nox_stages.plan.wanted import Selection
from nox_stages.project.project import Project
from nox_stages.results.record import Run
from nox_stages.runner import job
from nox_stages.runner.command import stage_command
from nox_stages.runner.runner import Runner
from nox_stages.util import console, files
from nox_stages.util.errors import StageError


def _runner(project: Project, plan: Plan, policy: Policy) -> Runner:
    stage = replace(plan.stage, coverage="off", retries=0, after=(), artifacts=(), min_tests=0, workers=0)
    return Runner(project, make_plan(project, replace(plan.request, stage=stage, selection=Selection())), policy)


def show_help(project: Project, plan: Plan, policy: Policy) -> None:
    runner = _runner(project, replace(plan, stage=replace(plan.stage, devices=0)), policy)
    with runner.prepare() as prepared, console.relaying() as relay:
        context = prepared.context
        plan, place, environment = context.plan, context.place, context.environment
        result = run_tool(
            place,
            stage_command(plan, environment.info.executable, environment.activation, place.exe),
            job.variables(context),
            max(60.0, plan.stage.test_timeout),
            cwd=plan.cwd,
            prepend=job.search_paths(context),
            extend=plan.extensions(place.inside),
            on_output=relay,
        )
    if not result.ok:
        raise StageError(f"{'the command' if plan.stage.runs_commands else 'pytest'} {result.how}")


def list_tests(project: Project, plan: Plan, policy: Policy) -> Run:
    """With the plugin and the ranks, so that the list is the stage's own."""
    runner = _runner(project, plan, policy)
    with (
        runner.prepare() as prepared,
        tempfile.TemporaryDirectory(dir=files.make_ignored_folder(project.work_dir)) as folder,
    ):
        run = runner.run_apart(prepared, Path(folder))
    if run.problems or any(test.outcome == "failed" for test in run.tests):
        raise StageError("; ".join(problem.message for problem in run.problems) or "not every file could be collected")
    return run
