"""The default back end: a virtual environment that uv creates and fills.

commands.py lists uv's commands, builder.py runs them, and local.py finds what they read from disk, which is watched for
changes. The builder is imported only when something must be built. Other back ends use these three to install the
project on top of what they made. pins.py, lock.py and set_index.py decide which versions come from where.
"""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec.structs import replace

from nox_stages.environments import default_python, pythons, uv_program
from nox_stages.environments.backend import Activation, Preview
from nox_stages.environments.installer import BuildTarget, LocalDependency
from nox_stages.environments.interpreter_info import InterpreterInfo, identify, probe
from nox_stages.environments.managed import ManagedBackend, folder_of
from nox_stages.environments.uv import local
from nox_stages.places.host import Host
from nox_stages.places.place import Place
from nox_stages.plan.install import InstallPlan, resolve_test_needs
from nox_stages.plan.invocation import Policy
from nox_stages.plan.plan import Plan
from nox_stages.project import required_python
from nox_stages.project.project import Project
from nox_stages.settings.install import Install
from nox_stages.util import console, files
from nox_stages.util.errors import StageError
from nox_stages.util.text import plural


class UvBackend(ManagedBackend):
    shell_variables = pythons.SHELL_VARIABLES
    machine_variables = pythons.MACHINE_VARIABLES
    path_variables = local.PATH_VARIABLES

    def python_tag(self, project: Project, settings: Install, *, on_host: bool) -> str:
        if not on_host:
            return "image"
        if settings.inherit_packages:
            return pythons.tag(Host(project).own_python())
        chosen = default_python.choose(project)
        return pythons.minor_of(chosen) if chosen else pythons.tag()

    def python(self, place: Place, plan: Plan) -> Path:
        return folder_of(place, plan) / place.scripts / f"python{place.exe}"

    def activate(self, place: Place, plan: Plan) -> Activation:
        folder = folder_of(place, plan)
        return Activation(
            scripts=place.inside(folder / place.scripts),
            variables={"VIRTUAL_ENV": place.inside(folder)},
            use_pytest_script=plan.install.settings.mode == "wheel",
        )

    def preview(self, place: Place, plan: Plan) -> Preview:
        location = files.display_path(folder_of(place, plan))
        return Preview(place.inside(self.python(place, plan)), location, self.activate(place, plan))

    def check(self, place: Place, plan: Plan) -> None:
        _base_python(place, plan.install, self.installer_env(place, plan), may_download=False)

    def doctor_topics(self, project: Project) -> dict[str, Callable[[], list[str]]]:
        def describe_uv() -> list[str]:
            required = uv_program.other_required(project)
            note = [f"the project requires uv{required}, which an install fetches"] if required else []
            return [uv_program.output("--version"), *note]

        return {"Pythons": lambda: pythons.describe_installed(project), "uv": describe_uv}

    def install_commands(self, place: Place, plan: Plan) -> list[list[str]]:
        from nox_stages.environments.uv.commands import Commands

        env = self.installer_env(place, plan)
        return Commands(place, plan.install, folder_of(place, plan), self.python(place, plan), env).shown()

    def installer_env(self, place: Place, plan: Plan) -> dict[str, str]:
        return uv_program.variables(place, place.translate_variables(plan.installer_variables))

    def complete(self, place: Place, plan: Plan, policy: Policy, env: Mapping[str, str]) -> Plan:
        if not plan.install.tests.awaits_python:
            return plan
        python = _base_python(place, plan.install, env, may_download=policy.may_download)
        tests = resolve_test_needs(place.project, plan.install.settings, identify(place, python, env))
        return replace(plan, install=replace(plan.install, tests=tests))

    def pinned_in(self, project: Project, plan: InstallPlan) -> str:
        return local.any_lock_file(project, plan) or plan.tests.origin

    def tracked_inputs(self, project: Project, plan: InstallPlan, env: Mapping[str, str]) -> dict[str, object]:
        tracked = local.tracked_inputs(project, plan, env)
        if plan.python is None and not plan.settings.inherit_packages:
            if chosen := default_python.choose(project):
                tracked["the Python for the project"] = [pythons.minor_of(chosen), required_python.preferred(project)]
            else:
                tracked["the Python that runs Nox"] = [sys.base_prefix, sys.version]
        return tracked

    def own_files(self, project: Project, plan: InstallPlan) -> list[Path]:
        return [*local.own_files(project, plan), project.root / ".python-version"]

    def local_dependencies(self, project: Project, plan: InstallPlan) -> list[LocalDependency]:
        return local.dependencies(project, plan)

    def create(self, target: BuildTarget) -> InterpreterInfo:
        from nox_stages.environments.uv.builder import Builder

        place, plan = target.place, target.plan.install
        builder = Builder(target, self.python(place, target.plan))
        base = _base_python(place, plan, target.env, may_download=target.policy.may_download)
        if base == sys.executable and place.shares_host_programs and not plan.settings.inherit_packages:
            return builder.create(base, None)
        info = probe(place, base, target.env)  # also rejects one that is too old
        if plan.settings.inherit_packages:
            console.say(f"inheriting {plural(len(info.packages), 'package')} from {info.executable}")
        elif not plan.python and place.shares_host_programs:
            console.say(f"using Python {info.version}: {_why_not_running(place.project)}")
        return builder.create(info.executable, info if plan.settings.inherit_packages else None)

    def rebuild_project(self, target: BuildTarget, info: InterpreterInfo) -> InterpreterInfo:
        from nox_stages.environments.uv.builder import Builder

        return Builder(target, self.python(target.place, target.plan)).rebuild_project(info)


def _why_not_running(project: Project) -> str:
    ours = "{}.{}.{}".format(*sys.version_info)
    return f"the project requires {required_python.specifier(project)}, and Nox runs on {ours}"


def _base_python(place: Place, plan: InstallPlan, env: Mapping[str, str], *, may_download: bool) -> str:
    """The interpreter that the environment is made from."""
    if plan.python:
        return pythons.find(place, plan.python, env, may_download=may_download, timeout=plan.settings.timeout)
    if plan.settings.inherit_packages or not place.shares_host_programs:
        return place.own_python()
    if not (chosen := default_python.choose(place.project)):
        return place.default_python()
    try:
        return pythons.find(place, chosen, env, may_download=may_download, timeout=plan.settings.timeout)
    except pythons.PythonNotFound:
        raise StageError(
            f"{_why_not_running(place.project)}. Python {chosen} would do, and was not found on this machine. "
            f"Install it (`uv python install {chosen}`), or name another in .python-version or as `python`."
        ) from None
