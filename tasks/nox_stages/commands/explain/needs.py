"""How many tests need how many GPUs and ranks. Only a collection can tell, so it is made or remembered."""

from msgspec.structs import replace

from nox_stages import launchers
from nox_stages.plan.invocation import Invocation
from nox_stages.plan.plan import Plan, make_plan
from nox_stages.results import store
from nox_stages.results.record import Run
from nox_stages.runner import printing
from nox_stages.util import console
from nox_stages.util.errors import StageError


def by_size(invocation: Invocation, plan: Plan, *, may_collect: bool) -> list[str]:
    """The lines for a stage whose tests declare their sizes."""
    stage = plan.stage
    if stage.runs_commands or not (stage.per_test.world_size or (stage.per_test.devices and stage.devices)):
        return []
    if may_collect and not launchers.of(stage).queued and (lines := _lines(_collect(invocation, plan))):
        return lines
    try:
        lines = _lines(store.read(store.runs_folder(invocation.project) / str(plan.run_id)))
    except StageError:
        lines = []
    if lines:
        return [*lines, "(in the last run)"]
    session = invocation.project.settings.session_name(plan.request.variant)
    return [f"not known yet; `{store.command_for(session, args=('--collect-only',))}` counts them"]


def _collect(invocation: Invocation, plan: Plan) -> Run | None:
    console.say(f"collecting the tests of {plan.name}, to count their needs")
    options = replace(plan.request.options, args=(*plan.request.options.args, "--collect-only", "-qq"))
    request = replace(plan.request, options=options, stage=replace(plan.stage, before=(), device_wait=0))
    try:
        return printing.list_tests(invocation.project, make_plan(invocation.project, request), invocation.policy)
    except StageError as error:
        console.warn(f"{plan.name}: {error}")
        return None


def _lines(run: Run | None) -> list[str]:
    return [demand.describe() for demand in run.schedule.needs] if run and run.schedule else []
