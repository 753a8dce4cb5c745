"""For `doctor`: runs a stage's preflight checks, and predicts those that a run makes after its install."""

import re
import shlex

from nox_stages import launchers
from nox_stages.environments import backend_for
from nox_stages.places.place import Place
from nox_stages.places.spec import NotFetched
from nox_stages.places.supervisor import run_tool
from nox_stages.plan.invocation import Invocation
from nox_stages.plan.plan import Plan
from nox_stages.project.project import Project
from nox_stages.runner.planning import place_request, plan_here
from nox_stages.runner.preflight import MissingRequirements, Preflight
from nox_stages.settings.matrix import Variant
from nox_stages.util import console, files
from nox_stages.util.errors import Skipped, StageError


def diagnose(invocation: Invocation, variant: Variant) -> tuple[list[str], list[str]]:
    """What would stop the stage, and notes on what could not be checked. Nothing is installed, pulled or built."""
    project = invocation.project
    failures: list[StageError] = []
    notes: list[str] = []
    try:
        plan = plan_here(invocation, variant)
        console.hide(plan.redactor())
        preflight = Preflight(project, plan, failures)
        preflight.check_machine()
        with plan.place.without_fetching(project).open(place_request(project, plan)) as place:
            preflight.check_place(place)
            _check_environment(place, plan, preflight, failures, notes)
    except NotFetched as note:
        notes.append(str(note))
    except Skipped:
        raise
    except StageError as error:
        failures.append(error)
    return [line for failure in failures for line in _lines(failure)], notes


def _lines(failure: StageError) -> list[str]:
    if isinstance(failure, MissingRequirements):
        return [f"it needs {requirement}" for requirement in failure.requirements]
    return [str(failure)]


def _check_environment(
    place: Place, plan: Plan, preflight: Preflight, failures: list[StageError], notes: list[str]
) -> None:
    launcher, backend, project = launchers.of(plan.stage), backend_for(plan.install.settings), place.project
    environment = None
    try:
        environment = backend.check(place, plan)
    except StageError as error:
        failures.append(error)
    else:
        package, is_inherited = launcher.package, plan.install.settings.inherit_packages
        if environment:
            preflight.check_launcher_package(environment)
        elif backend.brings_programs and (package or launcher.program):
            notes.append(f"its launcher needs {package or launcher.program}, which the install may bring")
            return
        elif package and not is_inherited and not _is_declared(project, plan, package):
            # Only a note, as another dependency may bring it.
            notes.append(f"its launcher needs {package}, which is not among the project's direct dependencies")
    if not environment and _is_declared(project, plan, *launcher.packages_with_program):
        return
    scripts = (environment or backend.preview(place, plan)).activation.scripts
    if preflight.check_launcher_program(place, scripts):
        _try_launch(place, plan, scripts)


def _is_declared(project: Project, plan: Plan, *names: str) -> bool:
    """Whether the project names one of these packages anywhere among its dependencies."""
    if not names:
        return False
    paths = [path for path in plan.install.tests.requirements if "://" not in path]
    lists = [files.read_text(project.root / path, errors="replace") for path in paths]
    tables = [project.pyproject.get("project"), project.pyproject.get("dependency-groups"), plan.install]
    return any(re.search(rf"\b{name}\b", "\n".join([str(tables), *lists])) for name in names)


def _try_launch(place: Place, plan: Plan, scripts: str) -> None:
    """Launch ranks that do nothing, as a launcher may refuse this user or this many. No job is queued or sent away."""
    launcher = launchers.of(plan.stage)
    if not launcher.program or launcher.queued or launcher.spans_machines(plan.stage):
        return
    command = [*launcher.args(plan.stage, plan.ranks or 1, "", plan.request.shell), "true"]
    place = place.launcher_place(plan.stage)
    env = place.translate_variables(plan.variables)
    env.pop("MASTER_ADDR", None)
    result = run_tool(place, command, env, 60, prepend={"PATH": scripts}, extend=plan.extensions(place.inside))
    if not result.ok:
        raise StageError(
            f"`{plan.redactor().text(shlex.join(command))}` {result.how}. {launcher.advice(result.output)}"
        )
