"""The interface of an environment back end, and the values that it returns."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import msgspec

from nox_stages.environments.interpreter_info import InterpreterInfo
from nox_stages.places.place import Place
from nox_stages.plan.install import InstallPlan
from nox_stages.plan.invocation import Policy
from nox_stages.plan.plan import Plan
from nox_stages.project import workspace
from nox_stages.project.project import Project
from nox_stages.settings.install import Install
from nox_stages.settings.types import listed


class Activation(msgspec.Struct, frozen=True, kw_only=True):
    """How a process gets into an environment. Paths are the place's."""

    scripts: str  # goes first on PATH; empty where `explain` knows only the Python's name
    variables: dict[str, str] = {}  # such as VIRTUAL_ENV
    hook_on_pythonpath: bool = False  # the start-up hook is not installed in the environment
    # Start the `pytest` script: `python -m pytest` would import the checkout's package in place of the installed one.
    use_pytest_script: bool = False


class Environment(msgspec.Struct, frozen=True):
    """An environment that is ready for use."""

    info: InterpreterInfo
    activation: Activation
    build: str = ""  # a digest of all that it was built from; empty if nox-stages did not build it

    @property
    def scripts(self) -> str:
        return self.activation.scripts


class Preview(msgspec.Struct, frozen=True):
    """What is known of an environment without building or running anything."""

    python: str  # in the place
    location: str  # as shown to users
    activation: Activation
    activate: tuple[
        str, ...
    ] = ()  # a command that runs its arguments in the environment, where variables cannot say how


class Folders(msgspec.Struct, frozen=True):
    """The host's paths that an install needs inside a place, apart from Nox's own folder."""

    writable: Path  # the project, or a folder above it
    readable: list[Path]  # they exist, and none is the project or a folder above it


class Backend(ABC):
    """One kind of environment. Instances have no state."""

    shell_variables: tuple[str, ...] = ()  # patterns of the shell's variables that the installer gets
    machine_variables: tuple[str, ...] = ()  # those of them that describe the host, and stay out of a container
    path_variables: tuple[str, ...] = ()  # those of them that list paths for the installer to read
    brings_programs = False  # whether an install may bring programs and packages that no Python requirement names

    @abstractmethod
    def python_tag(self, project: Project, settings: Install, *, on_host: bool) -> str:
        """The Python's part of the run id, for a stage with no `python`. No place is open yet."""

    @abstractmethod
    def provide(self, place: Place, plan: Plan, policy: Policy) -> AbstractContextManager[Environment]:
        """Makes the environment ready, and keeps it usable until the context ends."""

    @abstractmethod
    def preview(self, place: Place, plan: Plan) -> Preview:
        """For `explain` and `doctor`. The place need not have been started."""

    @abstractmethod
    def check(self, place: Place, plan: Plan) -> Environment | None:
        """For `doctor`: raises StageError for whatever would stop `provide`, and installs nothing.

        Returns the environment if it needs no install, so that the caller can check what it contains.
        """

    def install_commands(self, place: Place, plan: Plan) -> list[list[str]]:
        """For `explain`: the commands that fill a new environment. They may contain secrets."""
        return []

    def input_files(self, project: Project, plan: InstallPlan) -> list[Path]:
        """The files and folders that decide what is installed, apart from the project's source. Nothing is run."""
        return []

    def is_missing(self, place: Place, plan: Plan) -> bool:
        """Whether `provide` will have to make the environment from nothing."""
        return False

    def hint(self, project: Project) -> str | None:
        """What to tell a project that has this back end's files, and no setting that selects it."""
        return None

    def doctor_topics(self, project: Project) -> dict[str, Callable[[], list[str]]]:
        """For `doctor`: headings about the host, each with a function that returns its lines."""
        return {}

    def folders(self, project: Project, plan: Plan) -> Folders:
        """What a place with a file system of its own has to mount."""
        install = plan.install.settings
        named = [*install.find_links, *install.constraints, *plan.install.tests.requirements, *listed(install.index)]
        for name in self.path_variables:
            if name in plan.installer_variables:
                named += re.split("[, ]", plan.installer_variables[name].value)
        named = [path.removeprefix("file://") for path in named]
        paths = {(project.root / path).resolve() for path in named if path and "://" not in path}
        readable = [path for path in sorted(paths) if path.exists() and not project.root.is_relative_to(path)]
        return Folders(workspace.top(project.root), readable)
