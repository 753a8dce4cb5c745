"""The interface of an open place."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Protocol

from nox_stages.places.agent_copy import agent_home
from nox_stages.project.project import Project
from nox_stages.settings.model import Stage
from nox_stages_agent import system

if TYPE_CHECKING:
    from nox_stages.gpus import Grant

CA_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")
_GIT_COUNT = "GIT_CONFIG_COUNT"


def with_trusted_checkouts(variables: dict[str, str], inherited: Mapping[str, str]) -> dict[str, str]:
    """Make git trust every folder: the repository may begin above the project, and have submodules."""
    count = variables.get(_GIT_COUNT) or inherited.get(_GIT_COUNT) or "0"
    if not re.fullmatch("[0-9]{1,9}", count):  # git will complain
        return variables
    ours = {f"GIT_CONFIG_KEY_{int(count)}": "safe.directory", f"GIT_CONFIG_VALUE_{int(count)}": "*"}
    return variables | ours | {_GIT_COUNT: str(int(count) + 1)}


class Variable(Protocol):
    """What a place needs to know about one of a stage's variables."""

    @property
    def value(self) -> str: ...
    @property
    def from_shell(self) -> bool: ...
    @property
    def describes_host(self) -> bool: ...
    @property
    def is_wanted_by_tests(self) -> bool: ...


class Place(ABC):
    shares_host_programs: bool  # whether this machine's executables and caches can be used there as they are
    scripts: str  # the name of an environment's folder of programs
    exe: str  # the suffix of a program's name
    key = ""  # environments built here serve only places with the same key
    image_id: str | None = None
    installer_defaults: Mapping[str, str] = MappingProxyType({})  # variables
    start_seconds = 0  # extra time for a supervisor's first message
    entry: Sequence[str] = ()  # of a `launcher_place`: the command that runs another in the stage's own place

    def __init__(self, project: Project) -> None:
        self.project = project
        self.agent = agent_home(project) / "nox_stages_agent"

    @abstractmethod
    def inside(self, path: Path) -> str:
        """A path of the host, as this place sees it."""

    def tool_path(self, name: str) -> str:
        """This place's path of a script in `nox_stages_agent.tools`."""
        return self.inside(self.agent / "tools" / name)

    @abstractmethod
    def outside(self, path: str) -> Path | None:
        """A path of this place on the host; None if the host cannot see it."""

    @abstractmethod
    def translate_variables(self, given: Mapping[str, Variable]) -> dict[str, str]:
        """The values of variables as this place needs them, without those that make no sense there."""

    def trusting_git(self, variables: dict[str, str]) -> dict[str, str]:
        """Adds what git needs to trust the checkout, in a place where it belongs to another user."""
        return variables

    @abstractmethod
    def supervisor(self, env: Mapping[str, str]) -> tuple[list[str], Mapping[str, str]]:
        """The command that starts a supervisor here, and that command's own variables."""

    @abstractmethod
    def own_python(self) -> str:
        """The interpreter that the place already has."""

    def default_python(self) -> str:
        """The interpreter for a new environment, where the settings name none."""
        return self.own_python()

    def launcher_place(self, stage: Stage) -> "Place":
        """Where the stage's supervisor and launcher run. If that is elsewhere, each rank comes here by its `entry`."""
        return self

    @contextmanager
    def with_gpus(self, lease: "AbstractContextManager[Grant]") -> Iterator[tuple["Place", "Grant"]]:
        """Take a lease, and give a place that can use its GPUs. By default this one sees all GPUs already."""
        with lease as grant:
            yield self, grant

    def gpu_variables(self, grant: "Grant") -> Mapping[str, str | None]:
        """The variables that limit a process in this place to the leased GPUs."""
        return grant.host_variables

    def folders_to_hand_back(self) -> list[str]:
        """The folders in which files that root creates must be given to the checkout's owner."""
        return []

    def describe_supervisor_exit(self, status: int | None, errors: str) -> str:
        """The message for a supervisor that ended without finishing."""
        how = "stopped answering" if status is None else system.describe_exit(status)
        return f"the supervisor {how}. Run the stage again.\n{errors}".rstrip()
