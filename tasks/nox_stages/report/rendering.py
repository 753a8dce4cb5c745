"""Has coverage.py write its reports, under a Python version that parses the source as the tests' Python did."""

import json
import re
import sys
from contextlib import nullcontext

import msgspec

from nox_stages.coverage_data.config import CoverageConfig, as_in_a_stage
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
from nox_stages.report.combine import stage_variables
from nox_stages.results.record import Run
from nox_stages.runner.planning import plan_here
from nox_stages.settings.install import Install
from nox_stages.settings.matrix import Variant
from nox_stages.util import console, files
from nox_stages.util.errors import StageError
from nox_stages.util.progress import show_progress
from nox_stages_agent.tools.render import RenderRequest, RenderResult
from nox_stages_agent.tools.render import render as render_here

_MANY_FILES = 200


def _minor(run: Run) -> tuple[int, ...]:
    found = re.match(r"(\d{1,3})\.(\d{1,3})", run.inputs.python_version)
    return (int(found[1]), int(found[2])) if found else sys.version_info[:2]


def _plan_for(invocation: Invocation, run: Run, *, with_plugins: bool) -> Plan:
    """Plan the run's own environment if coverage plugins need it, and otherwise one with only coverage.py."""
    project = invocation.project
    stages = stages_with_tests(project)
    stage = run.stage if run.stage in stages else stages[0]
    python = None if _minor(run) == sys.version_info[:2] else ".".join(map(str, _minor(run)))
    if python and is_free_threaded(run.id):
        python += "t"
    variant = Variant(
        stage,
        run.inputs.python,
        run.inputs.deps if run.inputs.deps in project.settings.dep_sets else "default",
        matrix=tuple(run.inputs.matrix.items()),
    )
    invocation = msgspec.structs.replace(invocation, options=Options(host=True))
    brings_python = project.settings.row(variant).stage.install.brings_python
    if not brings_python:
        variant = msgspec.structs.replace(variant, python=variant.python or python)
    plan = plan_here(invocation, variant)
    console.hide(plan.redactor())
    if with_plugins or invocation.policy.no_venv:
        return plan
    backend, name = backend_for(plan.install.settings), f"report_py{python}"
    if brings_python and not backend.is_missing(Host(project), plan):  # this machine may have no other of that version
        python = backend.preview(Host(project), plan).python
    settings = Install(index=plan.install.settings.index, find_links=plan.install.settings.find_links)
    bare = InstallPlan(
        name=name,
        python=python,
        settings=settings,
        tests=TestDependencies(origin="nowhere"),
        tools=("coverage[toml]",),
        installs_project=False,
    )
    return msgspec.structs.replace(plan, install=bare)


def render(invocation: Invocation, runs: list[Run], request: RenderRequest, file_count: int) -> RenderResult:
    newest = max(runs, key=_minor)
    env = stage_variables(invocation.project, runs)
    with_plugins = bool(CoverageConfig(request["config_file"], env)["run:plugins"])
    is_big = file_count >= _MANY_FILES
    result = None
    with show_progress(f"writing the reports on {file_count} files") if is_big else nullcontext():
        if with_plugins or _minor(newest) != sys.version_info[:2]:
            try:
                result = _render_in_environment(
                    invocation, _plan_for(invocation, newest, with_plugins=with_plugins), request
                )
            except StageError as error:
                if with_plugins:
                    raise
                console.warn(f"{error} The report is made with Nox's own Python, which may count lines differently.")
        if result is None:
            with as_in_a_stage(env):
                result = render_here(request)
    if result["error"]:
        raise StageError(
            f"coverage.py could not write the report: {result['error'].rstrip('.')}. "
            "Fix that, or see `omit`, `include` and `ignore_errors` under [report] in the project's coverage settings."
        )
    return result


def _render_in_environment(invocation: Invocation, plan: Plan, request: RenderRequest) -> RenderResult:
    place = Host(invocation.project)
    with provide(place, plan, invocation.policy) as environment:
        path = invocation.project.work_dir / "render.json"  # too long for a command line
        files.write_atomic(path, json.dumps(request))
        command = [environment.info.executable, place.tool_path("render.py"), str(path)]
        done = run_tool(place, command, variables.values(plan.variables), 3600)
    if not done.ok:
        raise StageError(f"coverage.py could not write the report: it {done.how}\n{done.output[-2000:]}")
    return msgspec.json.decode(last_line(done.stdout), type=RenderResult)
