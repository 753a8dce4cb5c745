"""A stage's session, such as `unit`."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from nox_stages.places.supervisor import Supervisor
from nox_stages.plan.invocation import Invocation
from nox_stages.plan.plan import Plan, make_plan
from nox_stages.project.project import Project
from nox_stages.runner.planning import plan_here
from nox_stages.settings.matrix import Variant
from nox_stages.settings.settings import Settings
from nox_stages.util import console
from nox_stages.util.errors import Skipped, StageError

if TYPE_CHECKING:
    from nox_stages.results.record import Run
    from nox_stages.runner.standby import Standby

_HELP = {"--help", "-h"}
# pytest's options that print something in place of running tests.
_PYTEST_INFO = {"--version", "-V", "--markers", "--cache-show"}
_PYTEST_LISTS = {
    "--collect-only",
    "--collectonly",
    "--co",
    "--fixtures",
    "--funcargs",
    "--fixtures-per-test",
    "--setup-plan",
}
PRINTING_OPTIONS = _HELP | _PYTEST_INFO | _PYTEST_LISTS


def _selected(settings: Settings, name: str, parameters: dict[str, Any]) -> Variant:
    """Nox's `-P` may have chosen a Python that no variant has."""
    python = {"python": parameters["python"]} if "python" in parameters else {}
    variants = (replace(variant, **python) for variant in settings.variants(name))
    return next(one for one in variants if (settings.parameters(one) | python) == parameters)


def only_what_failed(project: Project, plan: Plan) -> Plan:
    from nox_stages.results import store, verdict
    from nox_stages.runner.earlier import last_record

    if plan.request.options.affected:
        raise StageError("--stage-affected runs the failed tests too, so leave out it or --stage-failed")
    last = last_record(store.runs_folder(project) / str(plan.run_id))
    failed = [test.id for test in last.tests if verdict.fails(test, fail_on_flaky=last.fail_on_flaky)] if last else []
    if last and last.status == "passed":
        raise Skipped("no test failed in its last run")
    if not last or not failed or plan.stage.command or (last.problems and (last.completed or not last.narrowed)):
        console.say(
            f"running all of {plan.name}, as " + ("its last run failed as a whole" if last else "it has not run yet")
        )
        return plan
    only = [name for name in failed if name in plan.commands] if plan.commands else failed
    return make_plan(project, replace(plan.request, only=tuple(only) or None, may_narrow=True))


def run_stage(invocation: Invocation, name: str, parameters: dict[str, Any]) -> None:
    """Run the variant of the stage that the session's parameters select."""
    project, args = invocation.project, set(invocation.options.args)
    variant = _selected(project.settings, name, parameters)
    ci = project.settings.row(variant, invocation.options.label).stage.ci
    if ci.env or invocation.options.affected:
        from nox_stages.commands.ci_event import with_event

        invocation = with_event(invocation, ci)
    plan = plan_here(invocation, variant)
    if invocation.install_only:
        from nox_stages.runner.runner import install

        install(project, plan, invocation.policy)
        return
    is_info = args & (_HELP if plan.stage.runs_commands else _HELP | _PYTEST_INFO)
    if is_info or (args & _PYTEST_LISTS and not plan.stage.runs_commands):
        from nox_stages.runner import printing

        (printing.show_help if is_info else printing.list_tests)(project, plan, invocation.policy)
        raise Skipped("no test was run, and the stage's record is unchanged")
    if invocation.options.failed:
        plan = only_what_failed(project, plan)
    run = run_planned(invocation, plan)
    from nox_stages.runner.stage import raise_unless_passed

    raise_unless_passed(run)


def run_planned(invocation: Invocation, plan: Plan, watch: "Standby | None" = None) -> "Run":
    project = invocation.project
    with ExitStack() as stack:
        supervisor = None
        # It takes as long to start as the runner takes to load and to check the environment.
        # Each of `commands` has other variables, which it must not inherit from there.
        if not (plan.commands or watch) and (place := plan.place.already_open(project)):
            supervisor = stack.enter_context(
                Supervisor(place, place.translate_variables(plan.variables), for_stage=True)
            )
        from nox_stages.runner import stage

        return stage.run_stage(project, plan, invocation.policy, supervisor=supervisor, watch=watch)
