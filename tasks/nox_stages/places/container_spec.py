"""What the settings of all containers have in common."""

import os
import re
from collections.abc import Sequence

from nox_stages.places.spec import PlaceSpec
from nox_stages.project.project import Project
from nox_stages.settings.container import Container
from nox_stages.util.process import ProcessResult

USER_OPTIONS = ("--user", "-u", "--userns")
UNKNOWN_ID = "ID"  # what `explain` shows for an image that is not here yet


class ContainerSpec(PlaceSpec):
    shares_host_programs = False
    loopback_interface = "lo"

    def __init__(self, settings: Container) -> None:
        self.settings = settings

    @property
    def description(self) -> str:
        return f"a container: {self.settings.image or self.settings.name or self.settings.build}"

    @property
    def identity(self) -> object:
        return self.settings

    @property
    def image(self) -> str | None:
        return self.settings.image

    @property
    def options(self) -> Sequence[str]:
        return self.settings.options


def default_shared_memory(options: Sequence[str]) -> list[str]:
    """The option, unless these settle it. The engines' 64 MB kills data loaders, and memory is taken only as used."""
    return [] if re.search(r"--shm-size|--ipc[= ](host|container:|ns:|none)", " ".join(options)) else ["--shm-size=8g"]


def default_options(options: Sequence[str]) -> list[str]:
    """What a new container gets beside these options, whether Nox or a CI service starts it."""
    # The image's own user could not write to the checkout.
    user = [] if has_option(options, *USER_OPTIONS) else ["--user=0"]
    return [*default_shared_memory(options), *user]


def has_option(options: Sequence[str], *names: str) -> bool:
    return any(option.partition("=")[0] in names for option in options)


def fetch_with(project: Project, command: list[str], title: str, timeout: float, **defaults: str) -> ProcessResult:
    """Run a command that pulls or builds an image, with the shell's variables, and show its progress."""
    from nox_stages.places.host import Host
    from nox_stages.places.supervisor import run_tool
    from nox_stages.util.progress import show_progress

    with show_progress(title) as progress:
        return run_tool(Host(project), command, {**defaults, **os.environ}, timeout, on_output=progress.feed)
