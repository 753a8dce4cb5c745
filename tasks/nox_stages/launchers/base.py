"""The interface of a launcher."""

import shutil
from collections.abc import Iterable, Mapping
from typing import Protocol

from nox_stages.util import process
from nox_stages_agent.protocol.job import Placement
from nox_stages_agent.protocol.needs import RANKS

NO_SHELL: Mapping[str, str] = {}


class LaunchSettings(Protocol):
    """The settings of a stage that a launcher reads."""

    @property
    def launcher(self) -> str | None: ...
    @property
    def launcher_args(self) -> tuple[str, ...]: ...
    @property
    def nodes(self) -> int: ...
    @property
    def devices(self) -> int | str: ...


class Launcher:
    """The defaults suit a launcher that runs every test on every rank, on this machine."""

    lockstep = True  # whether it runs every test on every rank
    takes_args = True  # whether `launcher-args` apply
    multi_node = False  # whether `nodes` may be above 1
    queued = False  # whether it may wait for its turn on a cluster
    allocates_gpus = False  # if so, nox-stages leases none
    uses_mpi = False  # if so, the agent checks that the ranks form one MPI world
    allows_preload = False  # whether a warm interpreter can fork its processes
    sharing_args: tuple[str, ...] = ()  # added to `args`, so that several launches can run at once

    program: str | None = None  # must be in the environment or on PATH
    packages_with_program: tuple[str, ...] = ()  # any of these installs `program`
    package: str | None = None  # must be in the environment
    install_hint = ""

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def started_by(self) -> str:
        """What starts the ranks, in `explain`'s output."""
        return self.name

    def violations(self, stage: LaunchSettings) -> Iterable[tuple[str, str]]:
        """Pairs of a key and what is wrong with it, beyond what the attributes above rule out."""
        return ()

    def default_variables(self) -> dict[str, str]:
        return {}

    def args(self, stage: LaunchSettings, ranks: int, python: str, shell: Mapping[str, str] = NO_SHELL) -> list[str]:
        """What goes before one rank's command. With nothing, the supervisor starts the ranks itself."""
        return [arg.replace(RANKS, str(ranks)) for arg in self.sized_args(stage, python, shell)]

    def sized_args(self, stage: LaunchSettings, python: str, shell: Mapping[str, str] = NO_SHELL) -> list[str]:
        """The same with the placeholders of `protocol/needs.py`, for launches that each have their own size."""
        return []

    def sizing_violations(self, stage: LaunchSettings) -> Iterable[tuple[str, str]]:
        """As `violations`, for a stage whose launches each have their own size."""
        return ()

    def may_share_gpus(self, stage: LaunchSettings, shell: Mapping[str, str]) -> bool:
        """Whether a launcher that `allocates_gpus` could give the same one to two launches."""
        return False

    def placement(self, stage: LaunchSettings, ranks: int) -> Placement | None:
        """Where the ranks must land, if the settings say so."""
        return None

    def cancel_args(self, stage: LaunchSettings, env: Mapping[str, str]) -> list[str]:
        """A command that takes the id of the Slurm job that the launcher makes, if it makes one, and cancels it."""
        return []

    def describe_wait(self, stage: LaunchSettings, env: Mapping[str, str], output: str) -> str | None:
        """Why a `queued` launcher, which has printed `output`, has not started the ranks. None if it is about to."""
        return None

    def shell_wrapper(self) -> list[str]:
        """What takes over the agent's job of numbering the ranks, in the command that `explain` prints."""
        return []

    def spans_machines(self, stage: LaunchSettings) -> bool:
        return stage.nodes > 1 and self.multi_node

    def leaves_this_machine(self, stage: LaunchSettings, env: Mapping[str, str]) -> bool:
        """Whether the supervisor must listen beyond loopback."""
        return self.spans_machines(stage)

    def advice(self, output: str) -> str:
        """The next step after the launcher failed to start with this output."""
        return "Its output says why."

    def doctor_lines(self) -> list[str]:
        """What `doctor` says about this launcher on this machine."""
        if self.program and shutil.which(self.program):
            return [f"{self.name}: {process.version_of(self.program)}"]
        if self.package or self.packages_with_program:
            return [f"{self.name}: may come with a stage's environment"]
        return []


def in_shell(script: str) -> list[str]:
    """A command that runs a POSIX shell script, with the arguments that follow as `"$@"`."""
    return ["sh", "-c", script, "sh"]


def with_variables(unset: Iterable[str], *assignments: str) -> list[str]:
    """What goes before a command to change its variables, if any change."""
    changes = [*(arg for name in unset for arg in ("-u", name)), *assignments]
    return ["env", *changes] if changes else []
