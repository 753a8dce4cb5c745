"""Asks an interpreter which Python it is, and what it has installed."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeVar

import msgspec
from packaging.version import InvalidVersion, Version

from nox_stages.places.place import Place
from nox_stages.places.supervisor import run_tool
from nox_stages.project import workspace
from nox_stages.project.interpreter import Interpreter
from nox_stages.project.layout import InstalledProject
from nox_stages.project.project import Project
from nox_stages.util.errors import StageError

OLDEST = {"pytest": "7", "coverage": "7.10.6"}  # the oldest releases that the agent works with
_T = TypeVar("_T")


class InterpreterInfo(msgspec.Struct, frozen=True):
    executable: str
    version: str
    implementation: str
    site: str
    package_folders: list[str]
    packages: dict[str, str]  # versions, by canonical name
    direct: list[str]  # packages that came from a path or URL, rather than an index
    scripts: dict[str, str]  # console scripts, and their entry points
    layout: InstalledProject | None  # None if the project is not installed
    extras: dict[str, list[str]] = {}  # the requirements of the packages whose extras were asked about
    local: dict[str, InstalledProject] = {}  # the other packages that were installed from a folder, by that folder

    @property
    def minor(self) -> str:
        return ".".join(self.version.split(".")[:2])

    def own_projects(self, place: Place) -> list[tuple[Project, InstalledProject | None]]:
        """The project, and the members of its uv workspace that are installed, each with what it installed."""
        project = place.project
        found = [(project, self.layout)]
        for member in workspace.members(project.root, project.tool("uv")) if self.local else ():
            if installed := self.installed_from(place, member):
                found.append((project.at(member), installed))
        return found

    def installed_from(self, place: Place, folder: Path) -> InstalledProject | None:
        for name, installed in self.local.items():
            if (path := place.outside(name)) and path.resolve() == folder.resolve():
                return installed
        return None

    def too_old(self) -> list[str]:
        """The test tools that are present, but older than nox-stages can work with."""
        return [
            name for name, oldest in OLDEST.items() if name in self.packages and _is_older(self.packages[name], oldest)
        ]


def _is_older(version: str, oldest: str) -> bool:
    try:
        return Version(version).release < Version(oldest).release
    except InvalidVersion:
        return False


def last_line(output: str) -> str:
    """A script's result. Before it, a .pth file or sitecustomize may have printed anything."""
    return output.strip().rpartition("\n")[2]


def _ask(place: Place, python: str, args: list[str], env: Mapping[str, str], result_type: type[_T]) -> _T:
    result = run_tool(place, [python, *args], env, 300)
    try:
        return msgspec.json.decode(last_line(result.stdout), type=result_type)
    except msgspec.DecodeError:
        raise StageError(
            f"{python} does not work as a Python 3.10 or newer: it {result.how}\n{result.output[-2000:]}"
        ) from None


def identify(place: Place, python: str, env: Mapping[str, str]) -> Interpreter:
    """Which Python this is. Quicker than `probe`, as it looks at no packages."""
    return _ask(place, python, ["-I", "-S", place.tool_path("python_identity.py")], env, Interpreter)


def probe(place: Place, python: str, env: Mapping[str, str], extras_of: Iterable[str] = ()) -> InterpreterInfo:
    args = [place.tool_path("probe.py"), place.inside(place.project.root), place.project.name, *extras_of]
    info = _ask(place, python, args, env, InterpreterInfo)
    if _is_older(info.version, "3.10"):
        raise StageError(f"{python} is Python {info.version}, and 3.10 or newer is needed. Set `python` to another.")
    return info
