"""A stage's session, such as `unit`."""

from typing import Any

from msgspec.structs import replace

from nox_stages.plan.invocation import Invocation
from nox_stages.runner.planning import plan_here
from nox_stages.settings.matrix import Variant
from nox_stages.settings.settings import Settings
from nox_stages.util.errors import Skipped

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
    return next(variant for variant in variants if (settings.parameters(variant) | python) == parameters)


def run_session(invocation: Invocation, name: str, parameters: dict[str, Any]) -> None:
    """Run the variant of the stage that the session's parameters select."""
    project, args = invocation.project, set(invocation.options.args)
    variant = _selected(project.settings, name, parameters)
    ci = project.settings.row(variant, invocation.options.label).stage.ci
    if ci.env or invocation.options.affected or invocation.options.quick:
        from nox_stages.commands.ci_event import with_event

        invocation = with_event(invocation, ci)
    plan = plan_here(invocation, variant)
    if invocation.install_only:
        from nox_stages.runner.runner import Runner

        Runner(project, plan, invocation.policy).install()
        return
    is_info = args & (_HELP if plan.stage.runs_commands else _HELP | _PYTEST_INFO)
    if is_info or (args & _PYTEST_LISTS and not plan.stage.runs_commands):
        from nox_stages.runner import printing

        (printing.show_help if is_info else printing.list_tests)(project, plan, invocation.policy)
        raise Skipped("no test was run, and the stage's record is unchanged")
    from nox_stages.runner import stage

    run, _ = stage.run_stage(project, plan, invocation.policy)
    stage.raise_unless_passed(run)
