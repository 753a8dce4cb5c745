"""What open containers have in common, whichever engine runs them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from nox_stages.places.agent_copy import TOOLS
from nox_stages.places.mounts import Mounts
from nox_stages.places.place import CA_BUNDLE_VARIABLES, Place, Variable
from nox_stages.project.project import Project
from nox_stages.settings.container import Container
from nox_stages.util import console
from nox_stages.util.errors import StageError


def python_candidates(container: Container) -> list[str]:
    return [container.python] if container.python else ["python", "python3"]


def tool_args(name: str, *args: str) -> list[str]:
    """Python's arguments to run one of the agent's tools. It goes as text, as the mounts are not yet known to work."""
    return ["-I", "-S", "-c", (TOOLS / f"{name}.py").read_text(encoding="utf-8"), *args]


def no_python(where: str, container: Container, errors: list[str]) -> StageError:
    if old := re.search(r"nox-stages: too old: (\d\S+)", "\n".join(errors)):
        return StageError(
            f"the Python in {where} is {old[1]}, and 3.10 or newer is needed. Name another with `container.python`."
        )
    tried = " or ".join(python_candidates(container))
    return StageError(
        f"there is no Python in {where}: it has no {tried}. Install one there, or give its path as `container.python`."
    )


def lacks_python(python: str, errors: str) -> bool:
    """Whether an engine's error is about this program, and not about one of the engine's hooks or runtimes."""
    named = rf"""["`'\s]{re.escape(python)}["`':\s]"""
    return "nox-stages: too old" in errors or bool(re.search(named + r".*(not found|no such file)", errors, re.I))


def key_of_image(image_id: str) -> str:
    return f"image-{image_id.removeprefix('sha256:')[:12]}"


class ContainerPlace(Place):
    shares_host_programs = False
    scripts, exe = "bin", ""
    start_seconds = 270  # an engine may be slow to start a process
    mount_option: str  # as in a message

    def __init__(self, project: Project, mounts: Mounts, python: str) -> None:
        super().__init__(project)
        self.mounts = mounts
        self._python = python
        self._warned_about: set[str] = set()

    def inside(self, path: Path) -> str:
        if found := self.mounts.inside(path):
            return found
        raise StageError(
            f"{path} is not mounted in the container, which mounts {self.mounts}. "
            f"Start it with {self.mount_option} {path}:{path}"
        )

    def outside(self, path: str) -> Path | None:
        return self.mounts.outside(path)

    def translate_variables(self, given: Mapping[str, Variable]) -> dict[str, str]:
        translated = {}
        for name, variable in given.items():
            if variable.describes_host and not self._names_mounted_bundle(name, variable.value):
                continue
            value = variable.value
            pieces = [value] if self._is_host_path(value, variable) else re.split(r"([:, ])", value)
            paths = {piece: self.mounts.inside(Path(piece)) for piece in pieces if self._is_host_path(piece, variable)}
            if all(paths.values()):
                translated[name] = "".join(paths.get(piece) or piece for piece in pieces)
            elif variable.is_wanted_by_tests:
                raise StageError(
                    f"the stage needs {name} from the shell, but it names a path that is not mounted in the container. "
                    f"Add {self.mount_option} PATH:PATH to `container.options`, give it a value in `env`, or unset it."
                )
            elif name not in self._warned_about:
                self._warned_about.add(name)
                console.warn(f"{name} stays out of the container: it contains a path that is not mounted there")
        return translated

    def _names_mounted_bundle(self, name: str, value: str) -> bool:
        """The host's certificates are mounted in order to be used, and uv reads them only if a variable names them."""
        return name in CA_BUNDLE_VARIABLES and os.path.isabs(value) and self.mounts.has_own_mount(Path(value))

    def _is_host_path(self, text: str, variable: Variable) -> bool:
        if not os.path.isabs(text) or text.startswith("//"):
            return False
        # A path in the settings is meant for the container, unless it is in the project.
        in_project = any(Path(text).is_relative_to(folder) for folder in (self.project.root, self.project.nox_folder))
        return in_project or (variable.from_shell and os.path.exists(text))

    def supervisor_args(self) -> list[str]:
        """The stage's variables follow on its input, so none is on a command line."""
        return [self._python, "-I", "-S", self.inside(self.agent / "__main__.py")]

    def own_python(self) -> str:
        return self._python
