"""A container that is up, whoever started it."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from nox_stages.places.container import ContainerPlace, key_of_image, tool_args
from nox_stages.places.host import Host
from nox_stages.places.mounts import Mount, Mounts, writable_folders
from nox_stages.places.oci.engine import Engine
from nox_stages.places.place import with_trusted_checkouts
from nox_stages.places.spec import PlaceRequest
from nox_stages.project.project import Project
from nox_stages.util import files
from nox_stages.util.errors import StageError
from nox_stages.util.process import ProcessResult

if TYPE_CHECKING:
    from nox_stages.gpus import Grant


def _reported_mounts(details: dict[str, Any]) -> list[Mount]:
    """Docker Desktop shows the host's folders under a prefix, of which this is the one on macOS."""
    return [
        Mount(Path(mount["Source"].removeprefix("/host_mnt")), PurePosixPath(mount["Destination"]))
        for mount in details["Mounts"]
        if mount.get("Source")
    ]


class OpenContainer(ContainerPlace):
    mount_option = "--volume"
    has_only_leased_gpus = False
    exec_options: tuple[str, ...] = ()

    def __init__(
        self, request: PlaceRequest, engine: Engine, details: dict[str, Any], python: str, asked: Sequence[Mount] = ()
    ) -> None:
        """The mounts that were `asked` for count, whatever source the engine reports for them."""
        targets = {mount.target for mount in asked}
        others = [mount for mount in _reported_mounts(details) if mount.target not in targets]
        super().__init__(request.project, Mounts([*asked, *others]), python)
        self.request = request
        self.engine = engine
        self.id: str = details["Id"]
        self.image_id = details["Image"].removeprefix("sha256:")
        self.key = key_of_image(details["Image"])
        self._memory_limit = files.table(details, "HostConfig").get("Memory") or 0
        assignments = files.strings(files.table(details, "Config").get("Env"))
        self._own_variables = {
            name: value for name, _, value in (assignment.partition("=") for assignment in assignments)
        }
        self._opened_at = time.time()

    def trusting_git(self, variables: dict[str, str]) -> dict[str, str]:
        return with_trusted_checkouts(variables, self._own_variables)

    def supervisor(self, env: Mapping[str, str]) -> tuple[list[str], Mapping[str, str]]:
        enter = [self.engine.program, "exec", "--interactive", *self.exec_options, self.id]
        return [*enter, *self.supervisor_args()], os.environ

    def gpu_variables(self, grant: "Grant") -> Mapping[str, str | None]:
        return grant.variables_inside(
            lambda argv: self.engine.run("exec", self.id, *argv), only_these=self.has_only_leased_gpus
        )

    def folders_to_hand_back(self) -> list[str]:
        return [self.inside(folder) for folder in writable_folders(self.request, self.mounts.inside)]

    def exec_python(self, args: list[str]) -> ProcessResult:
        return self.engine.run("exec", self.id, self._python, *args)

    def check_writable(self) -> None:
        folders = map(self.inside, (self.project.root, self.project.work_dir))
        result = self.exec_python(tool_args("first_read_only", *folders))
        if not result.ok:
            raise StageError(
                f"could not check that the container may write to the project: `{self.engine.name} exec` {result.how}. "
                f"Check that the container is still running.\n{result.output[-2000:]}".rstrip()
            )
        if folder := result.stdout.strip():
            raise StageError(
                f"the container may not write to {folder}. Mount the project read-write, "
                "and start the container as root or as the user who runs Nox (`--user`)."
            )

    def restore_owner_args(self) -> list[str]:
        """Python's arguments to restore the owner of the files that a killed supervisor left to root."""
        return tool_args(
            "restore_owner", self.inside(self.agent.parent), str(self._opened_at), *self.folders_to_hand_back()
        )

    def describe_supervisor_exit(self, status: int | None, errors: str) -> str:
        # An engine may still report a container that has just died as running, so run something in it.
        is_alive = self.exec_python(self.restore_owner_args()).ok
        state = files.table(self.engine.inspect("container", self.id), "State")
        limit = f" Its memory limit is {self._memory_limit / 2**20:.0f} MB." if self._memory_limit else ""
        if state.get("OOMKilled") or (is_alive and status == 137 and self._memory_limit):
            return (
                f"the container ran out of memory, and the kernel killed the stage.{limit} Raise `--memory`, "
                "or use less."
            )
        if not is_alive:
            return (
                "the container died while the stage ran: something stopped it, "
                f"or killed its first process.{limit} `{self.engine.name} events` may say what."
            )
        return super().describe_supervisor_exit(status, errors)


class NotStarted(Host):
    """For `explain`: a container that is not running. A new one will have the host's paths."""

    shares_host_programs = OpenContainer.shares_host_programs
    scripts, exe = OpenContainer.scripts, OpenContainer.exe

    def __init__(self, project: Project, image_id: str, python: str) -> None:
        super().__init__(project)
        self.key = key_of_image(image_id)
        self._python = python

    def own_python(self) -> str:
        return self._python
