"""`install.conda`: a prefix that micromamba, mamba or conda makes from an environment file.

The three read such a file differently, so it is read here, and they get its packages as arguments. Its `pip:` section
goes to uv, since pip would replace conda's packages.
"""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from nox_stages.environments import inputs
from nox_stages.environments.installer import BuildTarget
from nox_stages.environments.managed import folder_of
from nox_stages.environments.prefix.backend import PrefixBackend
from nox_stages.environments.uv import local
from nox_stages.places.place import Place
from nox_stages.plan.install import InstallPlan
from nox_stages.plan.invocation import Policy
from nox_stages.plan.plan import Plan
from nox_stages.project import conda_file, declared, interpreter, required_python
from nox_stages.project.conda_file import CondaFile
from nox_stages.project.project import Project
from nox_stages.settings.install import Install
from nox_stages.util import console, files
from nox_stages.util.errors import StageError
from nox_stages_agent import redact

_USUAL_NAMES = ("environment.yml", "environment.yaml", "conda.yml", "conda.yaml", "environment-dev.yml")
_FILE_OPTION = re.compile(r"(-r|-c|-f|--requirement|--constraint|--find-links)[\s=]*(?:file:(?!//))?(.+)")
_LOCAL_PACKAGE = re.compile(r"(?:(-e|--editable)[\s=]*)?(\.[^\[;]*|[\w-]+/[^\[;:]*)(?:\[(.*)\])?(\s*;.*)?")
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|([A-Za-z_]\w*))")
# uv refuses these in a requirements file. `install` has keys for them.
_PIP_ONLY = re.compile(r"(^|\s)--(no-deps|no-build-isolation|no-cache-dir|upgrade)(?=\s|$)")


class CondaBackend(PrefixBackend):
    key = "conda"
    programs = {"micromamba": "MAMBA_EXE", "mamba": "MAMBA_EXE", "conda": "CONDA_EXE"}  # noqa: RUF012
    # Not CONDA_*, most of which describe the shell's own environment.
    tool_variables = (
        *"CONDARC MAMBARC MAMBA_* CONDA_PKGS_DIRS CONDA_CHANNEL* CONDA_SUBDIR CONDA_SSL_* CONDA_OFFLINE".split(),
        *"CONDA_SOLVER CONDA_REMOTE_* CONDA_PLUGINS_* CONDA_TOKEN".split(),
    )

    def hint(self, project: Project) -> str | None:
        name = next((name for name in _USUAL_NAMES if (project.root / name).is_file()), None)
        return name and f'{name} is not used. To test in that environment, set `install.conda = "{name}"`.'

    def source(self, project: Project, settings: Install) -> str:
        return str(settings.conda)

    def pinned_python(self, project: Project, settings: Install) -> str | None:
        return _read(project, settings).python

    def lock_file(self, project: Project, settings: Install) -> str | None:
        return str(settings.conda) if _read(project, settings).lock_digest else None

    def own_inputs(self, project: Project, plan: InstallPlan) -> dict[str, object]:
        described = _read(project, plan.settings)
        found: dict[str, object] = {str(plan.settings.conda): described}
        for channel in described.channels:
            if channel.startswith(("./", "../", "/", "file://")):
                folder = (project.root / str(plan.settings.conda)).parent / channel.removeprefix("file://")
                found[f"what {channel} offers"] = [*map(files.file_digest, sorted(folder.glob("*/repodata.json")))]
        return found

    def pip_requirements(self, project: Project, settings: Install) -> list[str]:
        return _read(project, settings).pip

    def tracked_inputs(self, project: Project, plan: InstallPlan, env: Mapping[str, str]) -> dict[str, object]:
        named = _named_variables(_read(project, plan.settings))
        variables = {f"the variable {name}": env.get(name) for name in named if not redact.looks_secret(name, "")}
        configurations = [os.path.expanduser(f"~/{name}") for name in (".condarc", ".mambarc")]
        configurations += [env[name] for name in ("CONDARC", "MAMBARC") if name in env]
        return (
            super().tracked_inputs(project, plan, env) | variables | inputs.file_digests(project.root, configurations)
        )

    def installer_env(self, place: Place, plan: Plan) -> dict[str, str]:
        described = _read(place.project, plan.install.settings)
        return _values(_named_variables(described), plan) | super().installer_env(place, plan)

    def own_files(self, project: Project, plan: InstallPlan) -> list[Path]:
        return [project.root / str(plan.settings.conda), *local.own_files(project, plan)]

    def input_files(self, project: Project, plan: InstallPlan) -> list[Path]:
        folder = (project.root / str(plan.settings.conda)).parent
        found = super().input_files(project, plan)
        for line in _read(project, plan.settings).pip:
            if (option := _FILE_OPTION.fullmatch(line)) and "://" not in line:
                found += [folder / option[2], *declared.with_included(folder, [option[2]])]
            elif package := _LOCAL_PACKAGE.fullmatch(_PIP_ONLY.sub("", line).strip()):
                found.append(folder / package[2].strip())
        return found

    def prefix(self, place: Place, plan: Plan) -> Path:
        return folder_of(place, plan)

    def tool_env(self, place: Place, plan: Plan) -> dict[str, str]:
        env = {"CONDA_REGISTER_ENVS": "false"}  # keeps it out of `conda env list`
        if not place.shares_host_programs:  # the container's own cache would be lost with it
            env["CONDA_PKGS_DIRS"] = place.inside(place.project.work_dir / "conda-cache")
        return env

    def create_args(self, place: Place, plan: Plan) -> list[str]:
        project, settings = place.project, plan.install.settings
        path = project.root / str(settings.conda)
        described = conda_file.read(path, sys.platform if place.shares_host_programs else "linux")
        # With --quiet, micromamba would not say why it failed.
        args = ["create", "--yes", "--prefix", place.inside(self.prefix(place, plan))]
        if described.lock_digest:
            return [*args, "--file", place.inside(path)]
        channels = [_expanded(name, plan, path) for name in described.channels if name != "nodefaults"]
        if channels and "nodefaults" in described.channels:
            args.append("--override-channels")
        for name in channels:
            is_folder = name.startswith(("./", "../"))
            args += ["--channel", place.inside(Path(os.path.normpath(path.parent / name))) if is_folder else name]
        return [*args, *_with_python(project, described, plan.install.python)]

    def run_args(self, place: Place, plan: Plan, program: str) -> list[str]:
        streaming = ["--no-capture-output"] if Path(program).stem == "conda" else []
        return ["run", *streaming, "--prefix", place.inside(self.prefix(place, plan))]

    @contextmanager
    def creating(self, target: BuildTarget) -> Iterator[None]:
        yield
        if variables := _read(target.place.project, target.plan.install.settings).variables:
            # Where `conda env create` keeps them, and each of the tools looks when it activates.
            files.write_atomic(target.folder / "conda-meta/state", json.dumps({"env_vars": variables}))

    def complete(self, place: Place, plan: Plan, policy: Policy, env: Mapping[str, str]) -> Plan:
        plan = super().complete(place, plan, policy, env)
        path, text, plan = _with_pip_section(place.project, plan)
        if text and not path.exists():
            files.write_atomic(path, text)
        return plan

    def install_commands(self, place: Place, plan: Plan) -> list[list[str]]:
        return super().install_commands(place, _with_pip_section(place.project, plan)[2])


def _read(project: Project, settings: Install) -> CondaFile:
    return conda_file.read(project.root / str(settings.conda))


def _named_variables(described: CondaFile) -> list[str]:
    found = (match for text in (*described.channels, *described.pip) for match in _VARIABLE.finditer(text))
    return [match[1] or match[2] for match in found]


def _values(names: list[str], plan: Plan) -> dict[str, str]:
    """The file names them, so they need no setting. Such a variable is often a token, whatever it is called."""
    given = {**plan.request.shell, **plan.install.settings.env}
    values = {name: given[name] for name in names if name in given}
    console.hide(redact.Redactor(value for value in values.values() if not os.path.exists(value)))
    return values


def _expanded(channel: str, plan: Plan, file: Path) -> str:
    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if not (found := _values([name], plan)):
            raise StageError(f"{files.display_path(file)}: a channel needs the variable {name}, which is not set.")
        return found[name]

    return _VARIABLE.sub(value, channel)


def _with_python(project: Project, described: CondaFile, wanted: str | None) -> list[str]:
    """The file's packages, with the stage's `python` in place of the file's."""
    others = [spec for spec in described.packages if conda_file.python_constraint(spec) is None]
    if wanted and (named := interpreter.named(wanted)):
        if wanted == described.python:  # the file may say more, such as a patch release
            return described.packages
        others = [spec for spec in others if not re.match(r"python(_abi|-gil|-freethreading)\b", spec)]
        build = f"=*_cp3{named.minor}t" if named.free_threaded else ""
        return [f"python={wanted.removesuffix('t')}{'.*' if build else ''}{build}", *others]
    if any(map(conda_file.python_constraint, described.packages)):
        return described.packages
    return [f"python{required_python.specifier(project)}", *others]


def _with_pip_section(project: Project, plan: Plan) -> tuple[Path, str, Plan]:
    """The `pip:` section as a requirements file's path and text, and the plan that installs it."""
    install, home = plan.install, project.work_dir / "requirements"
    folder = (project.root / str(install.settings.conda)).parent  # conda runs pip there
    lines, extras = [], list(install.tests.extras)
    for written in _read(project, install.settings).pip:
        line = _PIP_ONLY.sub("", written).strip()
        if (option := _FILE_OPTION.fullmatch(line)) and "://" not in line:
            lines.append(f"{option[1]} {Path(os.path.relpath(folder / option[2], home)).as_posix()}")
        elif package := _LOCAL_PACKAGE.fullmatch(line):
            path = Path(os.path.relpath(folder / package[2].strip(), project.root)).as_posix()
            if path == "." and install.installs_project:  # `install.mode` says how
                extras += (package[3] or "").replace(",", " ").split()
            else:
                lines.append(f"{'-e ' if package[1] else ''}./{path}{line[package.end(2) :]}")
        elif line:
            lines.append(line)
    text = "".join(f"{line}\n" for line in lines)
    file = home / f"pip-{files.digest(text.encode())[:12]}.txt"
    listed = (Path(os.path.relpath(file, project.root)).as_posix(),) if text else ()
    tests = replace(
        install.tests, extras=tuple(dict.fromkeys(extras)), requirements=install.tests.requirements + listed
    )
    return file, text, replace(plan, install=replace(install, tests=tests))
