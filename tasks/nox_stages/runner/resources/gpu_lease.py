"""A stage's `devices`: leased on this machine, unless the launcher allocates them."""

from collections.abc import Iterator
from contextlib import contextmanager

from nox_stages import gpus, launchers
from nox_stages.environments.context import StageContext
from nox_stages.gpus.choice import link_table
from nox_stages.plan.plan import Devices, Plan
from nox_stages.runner.resources.resource import Provided
from nox_stages.util.errors import Skipped, StageError


class GpuLease:
    @contextmanager
    def acquire(self, context: StageContext) -> Iterator[Provided]:
        plan = context.plan
        if launchers.of(plan.stage).allocates_gpus:
            yield Provided(devices=expected_devices(plan))
            return
        with context.place.with_gpus(_lease(plan)) as (place, grant):
            yield Provided(place.gpu_variables(grant), _devices(plan, grant), place)


def _devices(plan: Plan, grant: gpus.Grant) -> Devices:
    if not plan.stage.per_test.is_set:
        return Devices(grant.count, grant.backend, grant.names)
    labels = tuple(device.label for device in grant.devices)
    links = link_table(grant.devices, grant.source.links(grant.devices))
    return Devices(grant.count, grant.backend, grant.names, labels, links)


def check_gpus(plan: Plan) -> None:
    """Fail or skip a stage whose lease no waiting would get."""
    if not launchers.of(plan.stage).allocates_gpus:
        expected_devices(plan)


def expected_devices(plan: Plan) -> Devices:
    """The devices that a stage with `devices` would get, without leasing any. Too few is an error or a skip."""
    if launchers.of(plan.stage).allocates_gpus:
        assert isinstance(plan.stage.devices, int)
        found = gpus.survey(plan.request.shell)  # a login node may have no GPU to tell the vendor by
        return Devices(plan.stage.devices, found.backend if found else "nccl")
    with _fail_or_skip(plan):
        found, count = gpus.check(_request(plan), plan.request.shell)
    return Devices(count, found.backend)


@contextmanager
def _lease(plan: Plan) -> Iterator[gpus.Grant]:
    with _fail_or_skip(plan), gpus.lease(_request(plan), plan.request.shell) as grant:
        yield grant


@contextmanager
def _fail_or_skip(plan: Plan) -> Iterator[None]:
    """Apply `if-unavailable`."""
    try:
        yield
    except gpus.Unavailable as error:
        if plan.stage.if_unavailable == "skip":
            raise Skipped(str(error)) from None
        raise StageError(f'{error} To skip the stage on such machines, set if-unavailable = "skip".') from None


def _request(plan: Plan) -> gpus.GpuRequest:
    stage = plan.stage
    return gpus.GpuRequest(
        count=stage.devices,
        max_memory_used=stage.device_max_used,
        require_links=stage.require_links,
        wait=stage.device_wait,
        holder=f"{plan.run_id} in {plan.folder}",
    )
