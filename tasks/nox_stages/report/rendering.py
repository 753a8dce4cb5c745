"""Has coverage.py write its reports, under a Python that reads the source as the tests' did."""

import json
import re
import sys
from contextlib import nullcontext

import msgspec

from nox_stages import console
from nox_stages.call import Call
from nox_stages.errors import StageError
from nox_stages.install.environment import provide
from nox_stages.measured.config import CoverageConfig, as_in_a_stage
from nox_stages.options import Options
from nox_stages.places.place import Place
from nox_stages.places.supervisor import run_tool
from nox_stages.plan import variables
from nox_stages.plan.install import InstallPlan
from nox_stages.plan.matrix import Cell
from nox_stages.plan.plan import Plan
from nox_stages.plan.selection import stages_with_tests
from nox_stages.project.test_needs import TestNeeds
from nox_stages.report.combine import variables_of
from nox_stages.run.planning import plan_here
from nox_stages.run.record import Run
from nox_stages.settings.model import Install
from nox_stages_agent.render import Answer, Order
from nox_stages_agent.render import render as render_here

_MANY_FILES = 200


def _minor(run: Run) -> tuple[int, ...]:
    found = re.match(r"(\d{1,3})\.(\d{1,3})", run.inputs.python_version)
    return (int(found[1]), int(found[2])) if found else sys.version_info[:2]


def _plan_for(call: Call, run: Run, *, with_plugins: bool) -> Plan:
    """The run's own environment, where plugins need it; else one that holds only coverage.py."""
    project = call.project
    stages = stages_with_tests(project)
    stage = run.stage if run.stage in stages else stages[0]
    python = None if _minor(run) == sys.version_info[:2] else ".".join(map(str, _minor(run)))
    cell = Cell(
        stage,
        run.inputs.python or python,
        run.inputs.deps if run.inputs.deps in project.settings.dep_sets else "default",
    )
    plan = plan_here(msgspec.structs.replace(call, options=Options(host=True)), cell)
    if with_plugins or call.policy.no_venv:
        return plan
    settings = Install(index=plan.install.settings.index, find_links=plan.install.settings.find_links)
    bare = InstallPlan(
        name=f"report_py{python}",
        python=python,
        settings=settings,
        tests=TestNeeds(origin="nowhere"),
        tools=("coverage[toml]",),
        installs_project=False,
    )
    return msgspec.structs.replace(plan, install=bare)


def render(call: Call, runs: list[Run], order: Order, file_count: int) -> Answer:
    newest = max(runs, key=_minor)
    env = variables_of(call.project, runs)
    with_plugins = bool(CoverageConfig(order["config_file"], env)["run:plugins"])
    is_big = file_count >= _MANY_FILES
    answer = None
    with console.working(f"writing the reports on {file_count} files") if is_big else nullcontext():
        if with_plugins or _minor(newest) != sys.version_info[:2]:
            try:
                answer = _render_elsewhere(call, _plan_for(call, newest, with_plugins=with_plugins), order)
            except StageError as error:
                if with_plugins:
                    raise
                console.warn(f"{error} The report is made with Nox's own Python, which may count lines differently.")
        if answer is None:
            with as_in_a_stage(env):
                answer = render_here(order)
    if answer["error"]:
        raise StageError(
            f"coverage.py could not write the report: {answer['error'].rstrip('.')}. "
            "Mend that, or see `omit`, `include` and `ignore_errors` under [report] in the project's coverage settings."
        )
    return answer


def _render_elsewhere(call: Call, plan: Plan, order: Order) -> Answer:
    place = Place(call.project)
    with provide(place, plan, call.policy) as environment:
        command = [environment.facts.executable, str(place.agent / "render.py"), json.dumps(order)]
        done = run_tool(place, command, variables.values(plan.variables), 3600)
    if not done.ok:
        raise StageError(f"coverage.py could not write the report: it {done.how}\n{done.output[-2000:]}")
    return msgspec.json.decode(done.stdout.strip().rpartition("\n")[2], type=Answer)
