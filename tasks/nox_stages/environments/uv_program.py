"""uv's executable and its variables, in any place.

nox-stages has a uv of its own, which finds Pythons for every back end. It also installs, unless the project's
`required-version` rules it out.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from nox_stages.environments.interpreter_info import identify
from nox_stages.places.host import Host
from nox_stages.places.place import Place
from nox_stages.places.supervisor import run_tool
from nox_stages.project import workspace
from nox_stages.project.project import Project
from nox_stages.util import files, process
from nox_stages.util.errors import StageError
from nox_stages.util.progress import show_progress
from nox_stages_agent import system

OLDEST = "0.10"  # has every option that the installs use
# They are about the project's packages, and could rule out uv itself.
_NOT_FOR_FETCHING = ("UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE_NEWER", "UV_REQUIRE_HASHES", "UV_RESOLUTION")


def variables(place: Place, given: Mapping[str, str]) -> dict[str, str]:
    """The variables with which uv runs in a place."""
    if place.shares_host_programs:
        return place.trusting_git({**place.installer_defaults, **given})
    ours = {"UV_CACHE_DIR": place.inside(place.project.work_dir / "uv-cache"), "UV_PYTHON_DOWNLOADS": "never"}
    return place.trusting_git({**ours, **given})  # a build may read its version from git


def output(*args: str, env: Mapping[str, str] | None = None) -> str:
    """What the host's uv prints for a quick question; empty if it does not answer."""
    try:
        result = process.run([_host_path(), *args], env=env)
    except process.ProcessError:
        return ""
    return (result.stdout or result.stderr).strip()


def _host_path() -> str:
    from uv import find_uv_bin

    return find_uv_bin()


def _own_version() -> str:
    from importlib.metadata import version

    return version("uv")


def other_required(project: Project) -> SpecifierSet | None:
    """The project's `required-version`, if our own uv does not meet it."""
    text = workspace.settings_for(project.root).get("required-version")
    if not isinstance(text, str):
        return None
    try:
        required = SpecifierSet(f"=={text}" if text.strip()[:1].isdigit() else text)
    except InvalidSpecifier:
        raise StageError(f'uv\'s `required-version` is {text!r}. Write it like ">=0.12" or "==0.12.3".') from None
    return None if required.contains(_own_version(), prereleases=True) else required


def options_for_own(project: Project) -> list[str]:
    """Without these, our own uv refuses to run in a project that requires another."""
    return ["--no-config"] if other_required(project) else []


def own_in(place: Place) -> str:
    """Our uv's path in a place. A container gets a copy in Nox's folder, or on other systems the Linux build."""
    if place.shares_host_programs:
        return _host_path()
    if not system.LINUX:
        return _fetched(place, SpecifierSet(f"=={_own_version()}"), os.environ)
    path = place.project.work_dir / f"uv-{_own_version()}/bin/uv"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        Path(shutil.copy(_host_path(), path.with_name(f"uv-{os.getpid()}"))).replace(path)
    return place.inside(path)


def installer_in(place: Place, host_env: Mapping[str, str]) -> str:
    """The path of the uv that installs the project. `host_env` is for fetching one."""
    required = other_required(place.project)
    return _fetched(place, required, host_env) if required else own_in(place)


def _fetched(place: Place, required: SpecifierSet, host_env: Mapping[str, str]) -> str:
    """Installs the package `uv` for the place's system in Nox's folder, once."""
    project, options = place.project, []
    if not (place.shares_host_programs or system.LINUX):
        options = [f"--python-platform={identify(place, place.own_python(), {}).machine}-unknown-linux-musl"]
    path = project.work_dir / f"uv-{files.digest(repr([str(required), options]).encode())[:12]}" / f"uv{place.exe}"
    if path.exists():
        return place.inside(path)
    env = {name: value for name, value in host_env.items() if name not in _NOT_FOR_FETCHING}
    path.parent.mkdir(parents=True, exist_ok=True)
    # From a folder outside the project, uv still reads the user's own settings, such as a mirror.
    with (
        show_progress(f"fetching uv{required}"),
        tempfile.TemporaryDirectory() as outside,
        tempfile.TemporaryDirectory(dir=path.parent) as draft,
    ):
        args = ["pip", "install", f"--project={outside}", f"--python={sys.executable}", f"--target={draft}", *options]
        result = run_tool(Host(project), [_host_path(), *args, "--only-binary=uv", f"uv{required}"], env, 600)
        if not result.ok:
            raise StageError(
                f"could not fetch uv{required}. Check uv's `required-version` in the project, or install such a uv "
                f"beside Nox.\n{result.output[-2000:]}"
            )
        next(found for found in Path(draft).glob(f"*/{path.name}") if found.is_file()).replace(path)
    return place.inside(path)
