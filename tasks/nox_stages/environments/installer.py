"""What a back end implements so that the shared code can build its environments and tell when they are stale."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path

import msgspec

from nox_stages.environments.backend import Activation
from nox_stages.environments.interpreter_info import InterpreterInfo
from nox_stages.places.agent_copy import HOOK
from nox_stages.places.place import Place
from nox_stages.plan.install import InstallPlan
from nox_stages.plan.invocation import Policy
from nox_stages.plan.plan import Plan
from nox_stages.project.project import Project
from nox_stages.util import files


class BuildTarget(msgspec.Struct, frozen=True):
    """One environment to build or reuse."""

    place: Place
    plan: Plan
    policy: Policy
    folder: Path  # on the host
    env: dict[str, str]  # the installer's variables


class LocalDependency(msgspec.Struct, frozen=True):
    path: Path  # a folder of source, or an archive
    editable: bool


def source_to_install(plan: Plan) -> Path | None:
    """The checkout of the stage's `source`, if `source.install` is set."""
    return plan.folder if plan.stage.source and plan.stage.source.install else None


class Installer(ABC):
    @abstractmethod
    def installer_env(self, place: Place, plan: Plan) -> dict[str, str]:
        """The variables with which the installer runs in a place."""

    @abstractmethod
    def python(self, place: Place, plan: Plan) -> Path:
        """The host's path of the environment's interpreter."""

    @abstractmethod
    def activate(self, place: Place, plan: Plan) -> Activation:
        """How the stage's processes get into the environment, once it is built."""

    @abstractmethod
    def pinned_in(self, project: Project, plan: InstallPlan) -> str:
        """For messages: where the project sets the versions of its test tools."""

    def own_records(self, place: Place, plan: Plan) -> list[Path]:
        """Folders with a file for each installed package that is not Python's. A change means a new environment."""
        return []

    @abstractmethod
    def tracked_inputs(self, project: Project, plan: InstallPlan, env: Mapping[str, str]) -> dict[str, object]:
        """The installer's own inputs, by the names that users see. A change in a value means a new environment.

        The settings, the project's metadata and source, and the compilers' variables are tracked for every back end.
        """

    @abstractmethod
    def own_files(self, project: Project, plan: InstallPlan) -> list[Path]:
        """The files and folders from which `tracked_inputs` are read, whether or not they exist."""

    @abstractmethod
    def local_dependencies(self, project: Project, plan: InstallPlan) -> list[LocalDependency]:
        """The dependencies that come from disk. An edit to one means a new environment."""

    @abstractmethod
    def create(self, target: BuildTarget) -> InterpreterInfo:
        """Replaces whatever is in the folder with a complete environment, the project and `install_hook` included."""

    @abstractmethod
    def rebuild_project(self, target: BuildTarget, info: InterpreterInfo) -> InterpreterInfo:
        """Builds and installs the project again, without its dependencies, in the environment that `info` describes."""


def install_hook(site_packages: Path) -> None:
    """Has every Python of the environment run the start-up hook, which loads the plugin and measures coverage."""
    files.write_atomic(site_packages / "_nox_stages_hook.py", HOOK.read_bytes())
    # Last of the .pth files, so that an editable project can be found when it runs.
    files.write_atomic(site_packages / "zz_nox_stages.pth", "import _nox_stages_hook\n")
