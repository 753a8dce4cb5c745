"""Finds the Python that the settings name, with `uv python`, and names it for a run id."""

import os
import re
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from nox_stages.environments import uv_program
from nox_stages.places.place import Place
from nox_stages.places.supervisor import run_tool
from nox_stages.project import interpreter
from nox_stages.project.project import Project
from nox_stages.util import process
from nox_stages.util.errors import StageError
from nox_stages.util.progress import show_progress

# The shell's variables that steer the search, and those of them that describe the host.
SHELL_VARIABLES = ("UV_*", "PYENV_*")
MACHINE_VARIABLES = ("UV_CACHE_DIR", "UV_PYTHON*", "UV_TOOL_*", "PYENV_*")


class PythonNotFound(StageError):
    pass


class InstalledPython(msgspec.Struct, frozen=True):
    version: str
    path: str
    implementation: str
    variant: str

    @property
    def is_standard(self) -> bool:
        """A final release of CPython, with the GIL."""
        return (self.implementation, self.variant) == ("cpython", "default") and self.version.replace(".", "").isdigit()


def tag(own: str | None = None) -> str:
    """A run id's name for an interpreter of this machine, by default the one that runs Nox: `3.12`, `3.14t`."""
    if own is None or os.path.realpath(own) == os.path.realpath(sys.executable):
        return "{}.{}".format(*sys.version_info) + ("t" if interpreter.running().free_threaded else "")
    from nox_stages_agent.tools import python_version

    with suppress(process.ProcessError):
        result = process.run([own, "-I", "-S", python_version.__file__])
        if result.ok:
            return result.stdout.strip()
    return "3"  # the run will fail on this interpreter, and say why


def _with_pyenv(env: Mapping[str, str]) -> dict[str, str]:
    """Adds pyenv's versions to PATH, since its shims refuse every version that is not selected."""
    root = Path(env.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))
    versions = [str(folder) for folder in sorted(root.glob("versions/*/bin"), reverse=True)]
    return {**env, "PATH": os.pathsep.join([env["PATH"], *versions])} if "PATH" in env else dict(env)


def absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _request(wanted: str) -> str:
    """uv would take a free-threaded build for `3.14` if it came first on PATH."""
    named = interpreter.named(wanted)
    return f"{wanted}+gil" if named and named.minor >= 13 and not named.free_threaded else wanted


def find(place: Place, wanted: str, env: Mapping[str, str], *, may_download: bool, timeout: float) -> str:
    """The path of the interpreter that a version, name or path stands for."""
    on_host = place.shares_host_programs
    if os.sep in wanted and on_host:
        if path := shutil.which(absolute(wanted)):
            return path
        raise PythonNotFound(f"Python {wanted} was not found on this machine. Correct `python` in the settings.")
    env = uv_program.variables(place, env)
    uv = [uv_program.own_in(place), *uv_program.options_for_own(place.project), "python"]

    def search() -> str | None:
        result = run_tool(place, [*uv, "find", "--no-project", "--", _request(wanted)], _with_pyenv(env), 300)
        return result.stdout.strip() if result.ok else None

    python = search()
    uv_may_download = env.get("UV_PYTHON_DOWNLOADS") not in ("never", "manual", "false", "0")
    if python is None and may_download and uv_may_download and on_host:
        with show_progress(f"Python {wanted} is not installed, so uv tries to download it"):
            run_tool(place, [*uv, "install", "--no-bin", "--", wanted], env, timeout)
        python = search()
    if python is None:
        where = "on this machine" if on_host else "in the container"
        advice = f"Install it (`uv python install {wanted}`)" if on_host else "Choose another image"
        raise PythonNotFound(f"Python {wanted} was not found {where}. {advice}, or change `python` in the settings.")
    return python


def installed(project: Project) -> list[InstalledPython]:
    """The host's interpreters, the newest first."""
    args = [*uv_program.options_for_own(project), "python", "list", "--only-installed", "--output-format=json"]
    try:
        found = msgspec.json.decode(uv_program.output(*args, env=_with_pyenv(os.environ)), type=list[InstalledPython])
    except msgspec.DecodeError:
        return []
    return [msgspec.structs.replace(python, path=absolute(python.path)) for python in found]


def describe_installed(project: Project) -> list[str]:
    """`doctor`'s lines on the host's interpreters."""
    import platform

    versions = dict.fromkeys(
        python.version + ("t" if "freethreaded" in python.variant else "") for python in installed(project)
    )
    return [f"Nox runs on {platform.python_version()} ({sys.executable})", f"found: {', '.join(versions)}"]


def minor_of(version: str) -> str:
    """`3.14t` for `3.14.2t`."""
    return re.sub(r"^(\d+\.\d+)\.\d+", r"\1", version)
