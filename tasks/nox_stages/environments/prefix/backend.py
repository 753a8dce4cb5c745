"""The base of the back ends that make a conda prefix."""

import json
import os
import shutil
from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from nox_stages.environments import pythons, uv_program
from nox_stages.environments.backend import Activation, Preview
from nox_stages.environments.installer import BuildTarget, LocalDependency
from nox_stages.environments.interpreter_info import InterpreterInfo, last_line
from nox_stages.environments.managed import ManagedBackend, folder_of
from nox_stages.environments.prefix import activation
from nox_stages.environments.uv import local
from nox_stages.places.place import Place
from nox_stages.places.supervisor import run_tool
from nox_stages.plan.install import InstallPlan, resolve_test_needs
from nox_stages.plan.invocation import Policy
from nox_stages.plan.plan import Plan
from nox_stages.project import interpreter
from nox_stages.project.project import Project
from nox_stages.settings.install import Install
from nox_stages.util import files, process
from nox_stages.util.errors import StageError

if TYPE_CHECKING:
    from nox_stages.environments.prefix.builder import PrefixBuilder

# Unlike a virtual environment, a prefix would see the packages of `pip install --user`, and prefer them.
_ISOLATION = {"PYTHONNOUSERSITE": "1"}
_TOOLS_OWN = ("CONDA", "MAMBA", "PIXI_", "RATTLER_", "XDG_")


class PrefixBackend(ManagedBackend):
    key: str  # in `install`, which selects this back end
    programs: Mapping[str, str]  # the tools, best first, each with the variable in which its shell hook leaves its path
    tool_variables: tuple[str, ...]  # patterns of the shell's variables that the tool reads
    lock_advice = ""  # for when the tool fails, and speaks of a lock file
    path_variables = local.PATH_VARIABLES
    brings_programs = True

    def __init__(self) -> None:
        own = (*self.tool_variables, *self.programs.values(), "XDG_CACHE_HOME", "XDG_CONFIG_HOME")
        self.shell_variables = (*pythons.SHELL_VARIABLES, "CONDA_OVERRIDE_*", *own)
        self.machine_variables = (*pythons.MACHINE_VARIABLES, *own)

    @abstractmethod
    def source(self, project: Project, settings: Install) -> str:
        """For messages: the file that describes the environment."""

    @abstractmethod
    def pinned_python(self, project: Project, settings: Install) -> str | None:
        """The minor version of Python that this file asks for, if it names one."""

    @abstractmethod
    def lock_file(self, project: Project, settings: Install) -> str | None:
        """The file that fixes every version, if there is one."""

    @abstractmethod
    def own_inputs(self, project: Project, plan: InstallPlan) -> dict[str, object]:
        """What the tool reads, as in `tracked_inputs`."""

    @abstractmethod
    def prefix(self, place: Place, plan: Plan) -> Path:
        """On the host, at or below the environment's folder."""

    @abstractmethod
    def tool_env(self, place: Place, plan: Plan) -> dict[str, str]:
        """Variables that the tool needs, which take precedence over the shell's."""

    @abstractmethod
    def create_args(self, place: Place, plan: Plan) -> list[str]:
        """The tool's arguments that make the prefix."""

    @abstractmethod
    def run_args(self, place: Place, plan: Plan, program: str) -> list[str]:
        """The tool's arguments that run a further command in the activated prefix."""

    def pip_requirements(self, project: Project, settings: Install) -> list[str]:
        """Those that the tool would install with pip, and that uv installs instead."""
        return []

    def creating(self, target: BuildTarget) -> AbstractContextManager[None]:
        """Around the command that makes the prefix. The environment's folder does not exist yet."""
        return nullcontext()

    def python_tag(self, project: Project, settings: Install, *, on_host: bool) -> str:
        return self.pinned_python(project, settings) or "3"

    def python(self, place: Place, plan: Plan) -> Path:
        return self.prefix(place, plan) / ("python.exe" if place.exe else "bin/python")

    def own_records(self, place: Place, plan: Plan) -> list[Path]:
        return [self.prefix(place, plan) / "conda-meta"]

    def pinned_in(self, project: Project, plan: InstallPlan) -> str:
        return f"{self.source(project, plan.settings)} and {plan.tests.origin}"

    def installer_env(self, place: Place, plan: Plan) -> dict[str, str]:
        env = uv_program.variables(place, place.translate_variables(plan.installer_variables))
        env.pop("CONDA_PREFIX", None)  # of the shell's own environment
        return env | self.tool_env(place, plan) | _ISOLATION

    def _on_host(self, env: Mapping[str, str]) -> str | None:
        on_path = (shutil.which(name, path=env.get("PATH")) for name in self.programs)
        named = (shutil.which(env[variable]) for variable in self.programs.values() if env.get(variable))
        return next(filter(None, (*on_path, *named)), None)

    def program(self, place: Place, env: Mapping[str, str]) -> str:
        """The first of the tools that the place has."""
        if place.shares_host_programs:
            found = self._on_host(env)
        else:
            command = [place.own_python(), "-I", "-S", place.tool_path("missing_programs.py"), *self.programs]
            result = run_tool(place, command, env, 120)
            missing = json.loads(last_line(result.stdout)) if result.ok else self.programs
            found = next((name for name in self.programs if name not in missing), None)
        if found:
            return found
        *others, last = self.programs
        names = f"{', '.join(others)} or {last}" if others else last
        where, advice = (
            ("", "Install it") if place.shares_host_programs else (" in the container", "Add it to the image")
        )
        raise StageError(
            f"`install.{self.key}` needs {names} on PATH{where}. {advice}, or set `install.{self.key} = false` "
            "for this stage."
        )

    def refuse_unsupported(self, project: Project, plan: Plan) -> None:
        install, deps = plan.install, plan.request.variant.deps
        source = self.source(project, install.settings)
        if install.python and not interpreter.named(install.python):
            raise StageError(
                f'python = "{install.python}" cannot be used with `install.{self.key}`, which brings its own Python. '
                'Give a version such as "3.12", or remove `python`.'
            )
        if install.resolution != "highest":
            raise StageError(
                f'deps = "{deps}" asks for the lowest versions, which {self.key} cannot choose. Pin them in another '
                f"environment, and select that with a matrix over `install.{self.key}`."
            )
        if install.refresh_daily and (lock := self.lock_file(project, install.settings)):
            raise StageError(
                f'deps = "{deps}" asks for the newest versions, but {lock} pins the versions of {source}. '
                f"To add the set's packages on top of them, set `lock = true` in dep-sets.{deps}."
            )

    def check(self, place: Place, plan: Plan) -> None:
        self.refuse_unsupported(place.project, plan)
        self.create_args(place, plan)  # reads the project's files
        self.program(place, self.installer_env(place, plan))

    def complete(self, place: Place, plan: Plan, policy: Policy, env: Mapping[str, str]) -> Plan:
        install = plan.install
        if not install.tests.awaits_python:
            return plan
        python = interpreter.named(install.python or self.pinned_python(place.project, install.settings) or "")
        if python is None:
            raise StageError(
                f"the test dependencies in {install.tests.origin} depend on the version of Python, which "
                f"{self.source(place.project, install.settings)} leaves open. Set `python`, or pin it there."
            )
        tests = resolve_test_needs(place.project, install.settings, python)
        return replace(plan, install=replace(install, tests=tests))

    def tracked_inputs(self, project: Project, plan: InstallPlan, env: Mapping[str, str]) -> dict[str, object]:
        solving = ("CONDA_OVERRIDE_", "CONDA_SUBDIR", "CONDA_CHANNEL", "MAMBA_CHANNEL", "MAMBA_PLATFORM")
        variables = {f"the variable {name}": value for name, value in env.items() if name.startswith(solving)}
        # `replay` uses one folder for every Python.
        python = {"`python`": plan.python}
        return self.own_inputs(project, plan) | python | variables | local.tracked_inputs(project, plan, env)

    def local_dependencies(self, project: Project, plan: InstallPlan) -> list[LocalDependency]:
        return local.dependencies(project, plan)

    def changes(self, place: Place, plan: Plan, env: Mapping[str, str]) -> activation.VariableChanges:
        """What activation does to these variables."""
        installer = self.installer_env(place, plan)
        program = self.program(place, installer)
        command = [program, *self.run_args(place, plan, program), place.inside(self.python(place, plan))]
        for_tool = {name: value for name, value in installer.items() if name.startswith(_TOOLS_OWN)}
        return activation.changes(place, command, for_tool | activation.outside_conda(env) | self.tool_env(place, plan))

    def _static_activation(self, place: Place, plan: Plan) -> Activation:
        prefix = self.prefix(place, plan)
        return Activation(
            scripts=place.inside(prefix / place.scripts),
            variables={name: value for name, value in _ISOLATION.items() if name not in plan.variables},
            use_pytest_script=plan.install.settings.mode == "wheel",
        )

    def activate(self, place: Place, plan: Plan) -> Activation:
        static = self._static_activation(place, plan)
        changes = self.changes(place, plan, place.translate_variables(plan.variables))
        return replace(static, variables=static.variables | activation.for_stage(plan, changes))

    def preview(self, place: Place, plan: Plan) -> Preview:
        program = self._shown_program(place)
        settings = [f"{name}={value}" for name, value in self.tool_env(place, plan).items()]
        return Preview(
            place.inside(self.python(place, plan)),
            files.display_path(folder_of(place, plan)),
            self._static_activation(place, plan),
            ("env", *settings, program, *self.run_args(place, plan, program)),
        )

    def _shown_program(self, place: Place) -> str:
        return (place.shares_host_programs and self._on_host(os.environ)) or next(iter(self.programs))

    def install_commands(self, place: Place, plan: Plan) -> list[list[str]]:
        from nox_stages.environments.uv.commands import Commands

        self.refuse_unsupported(place.project, plan)
        env = self.installer_env(place, plan)
        on_top = Commands(place, plan.install, folder_of(place, plan), self.python(place, plan), env)
        return [[self._shown_program(place), *self.create_args(place, plan)], *on_top.shown()]

    def doctor_topics(self, project: Project) -> dict[str, Callable[[], list[str]]]:
        found = self._on_host(os.environ)
        return {self.key: lambda: [f"{Path(found).stem}: {process.version_of(found)}"]} if found else {}

    def _builder(self, target: BuildTarget) -> "PrefixBuilder":
        from nox_stages.environments.prefix.builder import PrefixBuilder, Tool

        place, plan = target.place, target.plan
        tool = Tool(
            key=self.key,
            source=self.source(place.project, plan.install.settings),
            pip=self.pip_requirements(place.project, plan.install.settings),
            prefix=partial(self.prefix, place, plan),
            python=partial(self.python, place, plan),
            changes=partial(self.changes, place, plan),
        )
        return PrefixBuilder(tool, target)

    def create(self, target: BuildTarget) -> InterpreterInfo:
        place, plan = target.place, target.plan
        self.refuse_unsupported(place.project, plan)
        command = [self.program(place, target.env), *self.create_args(place, plan)]
        return self._builder(target).create(command, self.creating(target), self.lock_advice)

    def rebuild_project(self, target: BuildTarget, info: InterpreterInfo) -> InterpreterInfo:
        return self._builder(target).rebuild_project(info)
