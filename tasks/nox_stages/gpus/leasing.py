"""Turns a request into devices that are this job's alone."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal

from msgspec import Struct

from nox_stages.gpus.choice import Group, best_group
from nox_stages.gpus.devices import Device
from nox_stages.gpus.discovery import Survey, survey
from nox_stages.gpus.request import GpuRequest, Unavailable
from nox_stages.gpus.vendor import Engine, RunInside, Variables, Vendor
from nox_stages.util import console
from nox_stages.util.errors import StageError
from nox_stages.util.text import plural


class Grant(Struct, frozen=True):
    """Leased devices. Among the variables, None means that one must be removed."""

    devices: tuple[Device, ...]
    source: Vendor

    @property
    def count(self) -> int:
        return len(self.devices)

    @property
    def backend(self) -> str:
        return self.source.backend

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(device.name for device in self.devices)

    @property
    def host_variables(self) -> Variables:
        return self.source.host_variables(self.devices)

    def variables_inside(self, run: RunInside, *, only_these: bool) -> Variables:
        """For a container that is up. `only_these` says that it has no GPUs but those of `container_options`."""
        return self.source.variables_inside(self.devices, run, only_these)

    def container_options(self, engine: Engine | Literal["apptainer"]) -> list[str]:
        if engine == "apptainer":  # it shows every GPU, so these go with `host_variables`
            return list(self.source.apptainer.values())
        return self.source.container_options(self.devices, engine)


def check(request: GpuRequest, environ: Mapping[str, str]) -> tuple[Survey, int]:
    """Reject a request that no waiting would satisfy. Returns the machine's GPUs, and how many the request needs."""
    # A laptop may have a vendor's tools and no GPU. On a runner, a skip would hide the fault for good.
    found = survey(environ, needs_driver=environ.get("CI", "").lower() not in ("", "0", "false"))
    if found is None:
        raise Unavailable(
            "the stage needs a GPU, but no nvidia-smi, amd-smi, rocm-smi or xpu-smi on PATH reports one. "
            "Check the driver, or run it on a machine with GPUs."
        )
    size = max(len(found.devices), 1) if request.count == "all" else request.count
    if not _has_linked_group(found, size) and request.require_links:
        raise StageError(
            f"`require-links` is set, but no {size} of these GPUs are joined by {found.source.fabric}. "
            f"{found.source.links_caveat}Check the fabric, or drop `require-links`."
            + "".join(f"\n    {line}" for line in found.describe())
        )
    return found, size


def _has_linked_group(found: Survey, size: int) -> bool:
    best = best_group(_candidates(found, size), size, found.links)
    return best is not None and best.linked


@contextmanager
def lease(request: GpuRequest, environ: Mapping[str, str]) -> Iterator[Grant]:
    """Hold the best-linked idle devices within the inherited mask, waiting for them if need be."""
    found, size = check(request, environ)
    if sys.platform == "win32":
        raise StageError("leasing GPUs needs Linux. On Windows, run the stage without `devices`.")
    else:
        from nox_stages.gpus.waiting import Waiter

        with Waiter(request, found, size).hold(_candidates(found, size), environ) as (group, passed_over):
            _announce(found, group, passed_over, _has_linked_group(found, size))
            yield Grant(group.devices, found.source)


def _candidates(found: Survey, size: int) -> list[Device]:
    # NCCL does not run across MIG instances, and CUDA may show a process only one of them.
    usable = [device for device in found.devices if size == 1 or not device.mig_instance]
    if len(usable) >= size:
        return usable
    if len(usable) < len(found.devices):
        advice = "A MIG instance can serve only `devices = 1`."
    else:
        advice = f"{'Widen the mask' if found.mask else 'Use another machine'}, or ask for fewer `devices`."
    raise Unavailable(f"the stage needs {plural(size, 'GPU')}, but this machine has {found.summary()}. {advice}")


def _announce(found: Survey, group: Group, passed_over: Sequence[str], linked_exists: bool) -> None:
    labels = ", ".join(device.label for device in group.devices)
    names = ", ".join(dict.fromkeys(device.name for device in group.devices))
    fabric, size = found.source.fabric, len(group.devices)
    reason = "free"
    if size > 1:
        joined = f"joined by {fabric}, " if group.linked else ""
        reason = f"the best-linked free group ({joined}weakest link {group.weakest.label})"
    console.say(f"leased {labels} ({names}) of {found.summary()}: {reason}")
    for line in passed_over:
        console.say(f"  passed over {line}")
    if not group.linked:
        why = "the linked groups are taken" if linked_exists else f"there is no linked group of {size}"
        console.warn(f"these GPUs are not all joined by {fabric}: {why}. To refuse that, set `require-links = true`.")
    if unmeasured := [device.label for device in group.devices if device.percent_used is None]:
        console.warn(
            f"{found.source.program} gives no memory figure for {', '.join(unmeasured)}. "
            "Continuing, although a job without a lease may be using it."
        )
