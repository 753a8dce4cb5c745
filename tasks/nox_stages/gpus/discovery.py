"""Finds out whose GPUs this machine has."""

import shutil
from collections.abc import Mapping

from msgspec import Struct

from nox_stages.gpus.devices import Device, Links, link_between
from nox_stages.gpus.tool import NoDriver, Tool
from nox_stages.gpus.vendor import ToolTooOld, Vendor
from nox_stages.util.text import plural


class Survey(Struct, frozen=True):
    vendor: str
    backend: str
    devices: tuple[Device, ...]  # those within the inherited mask, which may leave none
    links: Links
    mask: str  # as NAME=VALUE, or empty
    source: Vendor

    def summary(self) -> str:
        within = f" within {self.mask}" if self.mask else ""
        return plural(len(self.devices), f"{self.vendor} GPU") + within

    def describe(self) -> list[str]:
        lines = [f"{self.summary()}, backend {self.backend}"]
        for device in self.devices:
            lines.append(f"{device.label}: {device.name}, {device.describe_memory()}{self._peers(device)}")
        return lines

    def _peers(self, device: Device) -> str:
        peers: dict[str, list[str]] = {}
        for other in self.devices:
            if other != device and (link := link_between(self.links, device, other)).fabric:
                peers.setdefault(link.label, []).append(other.label.removeprefix("GPU "))
        if not peers:
            return f"; no {self.source.fabric}" if len(self.devices) > 1 else ""
        return "".join(f"; {label} to GPU {', '.join(others)}" for label, others in peers.items())


def _vendors() -> list[type[Vendor]]:
    from nox_stages.gpus.amd_smi import AmdSmi
    from nox_stages.gpus.intel import Intel
    from nox_stages.gpus.nvidia import Nvidia
    from nox_stages.gpus.rocm_smi import RocmSmi

    return [Nvidia, AmdSmi, RocmSmi, Intel]


def apptainer_options() -> dict[str, str]:
    """Apptainer's option for each driver, by a file that shows the driver: for a machine that cannot be surveyed."""
    return {path: option for kind in _vendors() for path, option in kind.apptainer.items()}


def survey(environ: Mapping[str, str], *, needs_driver: bool = False) -> Survey | None:
    """The GPUs of the first vendor whose tool is on PATH and has any.

    With `needs_driver`, a tool that cannot reach its driver is an error, unless another vendor has GPUs.
    """
    too_old, no_driver = None, None
    for kind in _vendors():
        path = shutil.which(kind.program, path=environ.get("PATH", ""))
        if path is None or (too_old and kind.name != "AMD"):
            continue
        vendor = kind(Tool(path, dict(environ)))
        try:
            devices = vendor.find()
        except ToolTooOld as error:
            too_old = error
            continue
        except NoDriver as error:
            no_driver = no_driver or error
            continue
        if devices is not None:
            mask = " ".join(f"{name}={environ[name] or repr('')}" for name in kind.masks if name in environ)
            return Survey(kind.name, kind.backend, tuple(devices), vendor.links(devices), mask, vendor)
    if too_old:
        raise too_old
    if no_driver and needs_driver:
        raise no_driver
    return None
