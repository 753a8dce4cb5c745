"""Tells the agent what `per-test` asks for, and what the stage has to share among its tests."""

from msgspec import structs

from nox_stages import launchers
from nox_stages.environments.context import StageContext
from nox_stages.plan.plan import Plan
from nox_stages.results import durations
from nox_stages.settings import per_test as settings
from nox_stages.util.errors import StageError
from nox_stages_agent.protocol.needs import Declaration, Declarations, Gpus, PerTest


def for_agent(context: StageContext) -> PerTest | None:
    plan, stage = context.plan, context.plan.stage
    wanted = stage.per_test
    if not wanted.is_set or stage.runs_commands:
        return None
    devices = _declaration(wanted.devices) if stage.devices else None
    per_test = PerTest(
        Declarations(devices, _declaration(wanted.world_size), wanted.alone, wanted.isolate),
        gpus=_gpus(plan),
        world_size=plan.world_size or 0,
        has_rank_per_gpu=plan.request.variant.world_size == "devices",
        parallel=wanted.parallel,
        nodes=stage.nodes,
    )
    launcher, shell = launchers.of(stage), plan.request.shell
    if per_test.has_sizes:
        per_test = per_test._replace(launcher=launcher.sized_args(stage, context.environment.info.executable, shell))
    if stage.devices and launcher.may_share_gpus(stage, shell):
        per_test = per_test._replace(parallel=1)
    if per_test.is_side_by_side:
        per_test = per_test._replace(durations=durations.for_order(context.place.project, plan.name, str(plan.run_id)))
    return per_test


def _declaration(declaration: settings.Declaration | None) -> Declaration | None:
    return None if declaration is None else Declaration(**structs.asdict(declaration))


def _gpus(plan: Plan) -> Gpus:
    devices = plan.request.devices
    if devices is None:
        return Gpus()
    if launchers.of(plan.stage).allocates_gpus:
        return Gpus(devices.count * plan.stage.nodes, per_node=devices.count)
    from nox_stages.gpus import masks

    selecting, counting = masks.by_gpu(plan.request.resource_variables)
    if not selecting or any(len(entries) != devices.count for entries in selecting.values()):
        raise StageError(
            "`per-test` cannot share out these GPUs, since their mask does not name each by one entry. "
            "On Intel GPUs, set ZE_FLAT_DEVICE_HIERARCHY=FLAT."
        )
    return Gpus(devices.count, selecting, counting, devices.links)
