"""Has coverage.py write its reports, under a Python version that parses the source as the tests' Python did."""

import json
import sys
from contextlib import nullcontext

import msgspec

from nox_stages.coverage_data.config import as_in_a_stage
from nox_stages.environments import backend_for, provide
from nox_stages.environments.interpreter_info import last_line
from nox_stages.places.host import Host
from nox_stages.places.supervisor import run_tool
from nox_stages.plan import variables
from nox_stages.plan.install import InstallPlan
from nox_stages.plan.invocation import Invocation
from nox_stages.plan.options import Options
from nox_stages.plan.plan import Plan
from nox_stages.plan.run_id import is_free_threaded
from nox_stages.plan.selection import stages_with_tests
from nox_stages.project.dependencies import TestDependencies
from nox_stages.report.combine import python_of, stage_variables
from nox_stages.results.record import Run
from nox_stages.runner.planning import plan_here
from nox_stages.settings.install import Install
from nox_stages.settings.matrix import Variant
from nox_stages.util import console, files
from nox_stages.util.errors import StageError
from nox_stages.util.progress import show_progress
from nox_stages_agent.tools.render import RenderRequest
from nox_stages_agent.tools.render import render as render_here

_MANY_FILES = 200


def _python_name(run: Run) -> str:
    return ".".join(map(str, python_of(run))) + ("t" if is_free_threaded(run.id) else "")


def plan_on_host(invocation: Invocation, run: Run) -> Plan:
    """Plan the run's own environment, outside any container."""
    project = invocation.project
    stages = stages_with_tests(project)
    variant = Variant(
        run.stage if run.stage in stages else stages[0],
        run.inputs.python,
        run.inputs.deps if run.inputs.deps in project.settings.dep_sets else "default",
        matrix=tuple(run.inputs.matrix.items()),
    )
    if python_of(run) != sys.version_info[:2] and not project.settings.row(variant).stage.install.brings_python:
        variant = msgspec.structs.replace(variant, python=variant.python or _python_name(run))
    plan = plan_here(msgspec.structs.replace(invocation, options=Options(host=True)), variant)
    console.hide(plan.redactor())
    return plan


def _plan_for(invocation: Invocation, run: Run) -> Plan:
    """Plan an environment with the run's version of Python, and only coverage.py."""
    project, plan, python = invocation.project, plan_on_host(invocation, run), _python_name(run)
    if invocation.policy.no_venv:
        return plan
    backend, name = backend_for(plan.install.settings), f"report_py{python}"
    if plan.stage.install.brings_python and not backend.is_missing(Host(project), plan):
        # This machine may have no other of that version.
        python = backend.preview(Host(project), plan).python
    settings = Install(index=plan.install.settings.index, find_links=plan.install.settings.find_links)
    bare = InstallPlan(
        name=name,
        python=python,
        settings=settings,
        tests=TestDependencies(origin=""),
        tools=("coverage[toml]",),
        installs_project=False,
    )
    return msgspec.structs.replace(plan, install=bare)


def failure(cause: str) -> StageError:
    return StageError(
        f"coverage.py could not write the report: {cause.rstrip('.')}. "
        "Fix that, or see `omit`, `include` and `ignore_errors` under [report] in the project's coverage settings."
    )


def render(invocation: Invocation, runs: list[Run], request: RenderRequest, file_count: int) -> bool:
    """Returns False if Nox's own Python had to stand in for that of the runs."""
    newest = max(runs, key=python_of)
    error, used_right_python = None, True
    with show_progress(f"writing the reports on {file_count} files") if file_count >= _MANY_FILES else nullcontext():
        if python_of(newest) != sys.version_info[:2]:
            try:
                error = _render_in_environment(invocation, _plan_for(invocation, newest), request)
            except StageError as cause:
                console.warn(f"{cause} The report is made with Nox's own Python, which may count lines differently.")
                used_right_python = False
        if error is None:
            with as_in_a_stage(stage_variables(invocation.project, runs)):
                error = render_here(request)
    if error:
        raise failure(error)
    return used_right_python


def _render_in_environment(invocation: Invocation, plan: Plan, request: RenderRequest) -> str:
    place = Host(invocation.project)
    with provide(place, plan, invocation.policy) as environment:
        path = invocation.project.work_dir / "render.json"  # too long for a command line
        files.write_atomic(path, json.dumps(request))
        command = [environment.info.executable, place.tool_path("render.py"), str(path)]
        done = run_tool(place, command, variables.values(plan.variables), 3600)
    if not done.ok:
        raise StageError(f"coverage.py could not write the report: it {done.how}\n{done.output[-2000:]}")
    return msgspec.json.decode(last_line(done.stdout), type=str)
