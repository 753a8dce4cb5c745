"""The machine on which Nox runs."""

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from nox_stages.places.place import Place, Variable, with_trusted_checkouts
from nox_stages.places.spec import PlaceRequest, PlaceSpec, describe_recorded_image
from nox_stages_agent import system

_IN_UV_CACHE = re.compile(r"[/\\](archive|builds|environments)-v\d+[/\\]")


class HostSpec(PlaceSpec):
    shares_host_programs = True
    loopback_interface = system.LOOPBACK_INTERFACE

    @property
    def description(self) -> str:
        return "this machine"

    def open(self, request: PlaceRequest) -> AbstractContextManager[Place]:
        return nullcontext(Host(request.project))

    def preview(self, request: PlaceRequest, cwd: Path, passed: Sequence[str]) -> tuple[Place, list[str]]:
        return Host(request.project), []

    def for_replay(self, image: str, image_id: str) -> tuple[PlaceSpec, str | None]:
        if not (image or image_id):
            return self, None
        return self, f"image: the run was in {describe_recorded_image(image, image_id)}, and this one is on the host"


class Host(Place):
    shares_host_programs = True
    scripts, exe = system.SCRIPTS, system.EXE

    def inside(self, path: Path) -> str:
        return str(path)

    def outside(self, path: str) -> Path | None:
        return Path(path)

    def translate_variables(self, given: Mapping[str, Variable]) -> dict[str, str]:
        return {name: variable.value for name, variable in given.items()}

    def trusting_git(self, variables: dict[str, str]) -> dict[str, str]:
        """A CI job's container runs as root, in a checkout that belongs to the runner's user."""
        if sys.platform != "win32" and os.environ.get("CI") and self.project.root.stat().st_uid != os.geteuid():
            return with_trusted_checkouts(variables, {})
        return variables

    def supervisor(self, env: Mapping[str, str]) -> tuple[list[str], Mapping[str, str]]:
        return [sys.executable, "-I", "-S", str(self.agent / "__main__.py")], env

    def own_python(self) -> str:
        """`python` on PATH, apart from Nox's private one."""
        folders = [folder for folder in os.get_exec_path() if not is_private_to_nox(folder)]
        found = (shutil.which(name, path=folder) for folder in folders for name in ("python", "python3"))
        return next(filter(None, found), sys.executable)

    def default_python(self) -> str:
        return sys.executable


def is_private_to_nox(folder: str) -> bool:
    """Nox's script mode and uvx put an environment of their own first on PATH."""
    return "_nox_script_mode" in folder or bool(_IN_UV_CACHE.search(folder))
