"""What the choice and the leases need from a vendor."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Literal

from nox_stages.gpus.devices import Device, Links
from nox_stages.gpus.tool import Tool
from nox_stages.util.errors import StageError
from nox_stages.util.process import ProcessResult

Engine = Literal["docker", "podman"]
Variables = dict[str, str | None]
RunInside = Callable[[Sequence[str]], ProcessResult]
"""Runs a command in a container."""


class ToolTooOld(StageError):
    """Another of the vendor's tools may work instead."""


class Vendor(ABC):
    """One vendor's view of this machine. The other methods take devices that `find` returned."""

    name: ClassVar[str]
    backend: ClassVar[str]
    program: ClassVar[str]
    fabric: ClassVar[str]
    masks: ClassVar[tuple[str, ...]]
    # A file that the driver creates, and the option with which Apptainer brings in the driver's libraries.
    apptainer: ClassVar[Mapping[str, str]] = {}

    links_caveat = ""  # a sentence on links that exist but that the tool does not show

    def __init__(self, tool: Tool) -> None:
        self.tool = tool
        self.environ = tool.environ

    @abstractmethod
    def find(self) -> list[Device] | None:
        """The devices within the inherited mask, measured; None if there is no GPU. May raise NoDriver."""

    @abstractmethod
    def measure(self, devices: Sequence[Device]) -> list[Device]:
        """The same devices, with their memory as it is now."""

    @abstractmethod
    def links(self, devices: Sequence[Device]) -> Links: ...

    @abstractmethod
    def host_variables(self, devices: Sequence[Device]) -> Variables: ...

    @abstractmethod
    def container_variables(self, devices: Sequence[Device]) -> Variables: ...

    def variables_inside(self, devices: Sequence[Device], run: RunInside, only_these: bool) -> Variables:
        return self.container_variables(devices) if only_these else self.host_variables(devices)

    @abstractmethod
    def container_options(self, devices: Sequence[Device], engine: Engine) -> list[str]: ...
