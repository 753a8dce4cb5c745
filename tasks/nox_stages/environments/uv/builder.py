"""Runs uv's commands to fill an environment, or to rebuild the project in one."""

import re
import shlex
import time
from pathlib import Path

from nox_stages.environments import observed, uv_program
from nox_stages.environments.installer import BuildTarget, install_hook, source_to_install
from nox_stages.environments.interpreter_info import InterpreterInfo, probe
from nox_stages.environments.uv import commands, inheritance, local
from nox_stages.environments.uv.commands import Commands, Step
from nox_stages.environments.uv.pins import Pins
from nox_stages.environments.uv.set_index import OTHER_SOURCES, SetIndex
from nox_stages.places.supervisor import run_tool
from nox_stages.plan import variables
from nox_stages.project import declared, discovery
from nox_stages.project.layout import InstalledProject
from nox_stages.util import console, files
from nox_stages.util.errors import StageError
from nox_stages.util.process import ProcessResult
from nox_stages.util.progress import show_progress

# Our own lists are often empty, and `--pre` is given on the command line.
_OUR_OWN_DOING = re.compile(r"does not contain any dependencies|`--pre`|pylock")
_HARMLESS_PIP_VARIABLES = (
    "PIP_DISABLE_PIP_VERSION_CHECK",
    "PIP_ROOT_USER_ACTION",
    "PIP_NO_CACHE_DIR",
    "PIP_DEFAULT_TIMEOUT",
)


class Builder:
    def __init__(self, target: BuildTarget, python: Path, started: float | None = None) -> None:
        """`python` is the environment's interpreter. `install.timeout` counts from `started`, by default from now."""
        place, plan, folder = target.place, target.plan.install, target.folder
        self._target, self._place, self._plan, self._folder = target, place, plan, folder
        self._deadline = (started or time.monotonic()) + plan.settings.timeout
        self._python = place.inside(python)
        self._scripts = place.inside(python.parent)
        self._lock = local.any_lock_file(place.project, plan)
        self._commands = Commands(place, plan, folder, python, target.env)
        self._kept: list[str] = []
        self._env = {"DIST_EXTRA_CONFIG": place.inside(folder / "setuptools.cfg"), **target.env}
        # setuptools would otherwise put old objects and deleted modules from build/ into the wheel.
        # The path is relative, since dependencies that are built from source read this setting too.
        root = place.project.root
        self._build_base = folder.relative_to(root) / "build" if folder.is_relative_to(root) else Path(".stages-build")

    def create(self, base: str, inherited: InterpreterInfo | None) -> InterpreterInfo:
        """Makes a virtual environment from the interpreter `base`, and fills it."""
        self._announce()
        files.remove(self._folder)
        args = ["venv", "--quiet", "--no-project", f"--python={base}", self._place.inside(self._folder)]
        self._run(Step("creating the environment", args))
        if inherited:
            self._inherit(inherited)
        return self._fill(self._site())

    def install_on_top(self, site: Path, kept: list[str]) -> InterpreterInfo:
        """Fills an environment that another tool made, and leaves its packages `kept` alone."""
        self._announce()
        self._keep(kept)
        return self._fill(site)

    def _announce(self) -> None:
        self._warn_of_pip_variables()
        versions = f", at the versions in {self._lock}" if self._lock else ""
        origin = self._plan.tests.origin
        if origin == discovery.NOT_FOUND.origin:
            console.say(f"no test dependencies were found: the project has {origin}")
        elif origin:
            console.say(f"test dependencies come from {origin}{versions}")

    def _fill(self, site: Path) -> InterpreterInfo:
        plan, steps = self._plan, self._commands
        self._write("setuptools.cfg", ["[build]", f"build_base = {self._build_base.as_posix().replace('%', '%%')}"])
        self._write(
            commands.PROJECT_NAME, [self._place.project.name, *(target.project.name for target in steps.targets)]
        )
        set_index = SetIndex(self._target, steps, self._version_in_set_index) if plan.set_index else None
        if set_index:
            set_index.before_install(self._kept)
        Pins(self._target, steps, self._run).write()
        for step in (*steps.from_locked_indexes(self._kept), *steps.install()):
            self._run(step)
        install_hook(site)
        info = self._probe()
        if plan.settings.no_deps and info.layout and self._add_extras(info.layout):
            info = self._probe()
        if checkout := source_to_install(self._target.plan):
            info = self._add_source(checkout, info)
        info = self._add_extras_of_kept(info)
        self._check_kept_packages(info)
        self._require_asked_versions(info)
        if set_index:
            set_index.after_install(info, self._kept)
        return info

    def rebuild_project(self, before: InterpreterInfo) -> InterpreterInfo:
        self._warn_of_pip_variables()
        step = self._commands.project(rebuild=True)
        reinstall = f"--reinstall-package={before.layout.name}" if before.layout else "--reinstall"
        self._run(Step(step.purpose, [*step.args, reinstall]))
        info = self._probe()
        self._check_kept_packages(info)
        return info

    def _probe(self) -> InterpreterInfo:
        """Describes the environment, once the project is installed in the mode that was asked for."""
        info = probe(self._place, self._python, self._target.env)
        own = info.own_projects(self._place) if self._plan.settings.mode == "wheel" else []
        if editables := {
            installed.name: project.root for project, installed in own if installed and installed.editable
        }:
            self._run(self._commands.as_wheels(editables))
            info = probe(self._place, self._python, self._target.env)
        return info

    def _add_source(self, checkout: Path, info: InterpreterInfo) -> InterpreterInfo:
        source = self._target.plan.stage.source
        assert source and source.rev
        # The checkout has no history from which a build could take a version.
        version = dict.fromkeys(("SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION"), f"0+g{source.rev[:12]}")
        self._run(self._commands.source(checkout), version | self._env)
        own = [installed.name for _, installed in info.own_projects(self._place) if installed]
        installed = self._probe().installed_from(self._place, checkout)
        if installed is None or installed.name in own:
            raise StageError("`source.install` would replace the project with another copy of it. Remove that key.")
        self._write(commands.PROJECT_NAME, own)
        self._run(self._commands.needs_of_source(installed.requires))
        return self._probe()

    def _requirements(self, info: InterpreterInfo) -> list[str]:
        """Those that the project, its tests and the settings state."""
        plan, project = self._plan, self._place.project
        requirements = [*declared.in_groups(project, plan.tests.groups), *plan.tests.packages, *plan.settings.packages]
        for path in declared.with_included(project.root, (*plan.tests.requirements, *plan.settings.constraints)):
            requirements += declared.read_requirements(path)
        return requirements + (info.layout.requires if info.layout and plan.own_dependencies else [])

    def _add_extras_of_kept(self, info: InterpreterInfo) -> InterpreterInfo:
        """uv leaves out a kept package with all its extras, such as those of `dask[array]`."""
        wanted = inheritance.extras_asked(info, self._requirements(info), self._plan.tests.extras, self._kept)
        if not wanted:
            return info
        requires = probe(self._place, self._python, self._target.env, wanted).extras
        packages = [item for name in requires for item in declared.in_built_extras(name, requires[name], wanted[name])]
        self._run(self._commands.extras(packages))
        return self._probe()

    def _require_asked_versions(self, info: InterpreterInfo) -> None:
        """An override in uv's settings silently wins over any requirement."""
        for unmet in inheritance.unmet_requirements(info, self._plan.settings.packages, ()):
            if declared.name_of(unmet.name) not in self._kept:
                raise StageError(
                    f"the settings ask for {unmet.name}{unmet.wanted}, but uv installed {unmet.version}. "
                    "Look for it in uv's `override-dependencies` and in UV_OVERRIDE."
                )

    def _check_kept_packages(self, info: InterpreterInfo) -> None:
        """Reports the requirements that go unmet because uv left a package alone."""
        plan, project = self._plan, self._place.project
        if not (plan.settings.inherit_packages or plan.settings.brings_python):
            return
        how = "is inherited" if plan.settings.inherit_packages else "came with the environment"
        requirements = self._requirements(info)
        variant = self._target.plan.request.variant
        of_its_set = project.settings.dep_sets[variant.deps].packages if variant.deps != "default" else ()
        in_its_name = set(inheritance.unmet_requirements(info, of_its_set, ()))
        for unmet in dict.fromkeys(inheritance.unmet_requirements(info, requirements, plan.tests.extras)):
            name, version, wanted = unmet
            numbers = {clause.strip("<>=!~").removesuffix(".*") for clause in wanted.split(",")}
            if unmet in in_its_name or any(str(value).strip("<>=!~") in numbers for _, value in variant.matrix):
                raise StageError(
                    f"this variant is meant to test {name}{wanted}, but {name} {version} {how} and is never replaced. "
                    "Leave the variant out, or give it an environment with that version."
                )
            console.warn(f"{name} {version} {how} and stays, though the project asks for {wanted}")

    def _warn_of_pip_variables(self) -> None:
        shell = self._target.plan.request.shell
        if ignored := sorted(name for name in shell if name.startswith("PIP_") and name not in _HARMLESS_PIP_VARIABLES):
            console.warn(f"uv ignores {', '.join(ignored)}. If the install needs them, set uv's own (UV_...).")

    def _add_extras(self, project: InstalledProject) -> bool:
        """Under `no-deps`, installs the extras that only the built project lists. Returns whether there were any."""
        if self._place.project.states_dependencies:
            return False
        if not (packages := declared.in_built_extras(project.name, project.requires, self._plan.tests.extras)):
            return False
        self._run(self._commands.extras(packages))
        return True

    def _write(self, name: str, lines: list[str]) -> None:
        files.write_atomic(self._folder / name, "".join(f"{line}\n" for line in lines))

    def _site(self) -> Path:
        patterns = ("lib/*/site-packages", "Lib/site-packages")
        return next(path for pattern in patterns for path in self._folder.glob(pattern))

    def _keep(self, packages: list[str]) -> None:
        self._kept = packages
        self._write(commands.INHERITED, packages)
        if self._plan.settings.torch_backend and "torch" in packages:
            console.warn("`install.torch-backend` has no effect, because the environment already has torch")

    def _inherit(self, inherited: InterpreterInfo) -> None:
        self._keep(inheritance.excluded_packages(inherited, self._place.project.name))
        inheritance.link_packages(inherited, self._site())
        if self._place.scripts == "bin":
            inheritance.copy_programs(inherited, self._folder / "bin", self._python)

    def _version_in_set_index(self, name: str) -> str | None:
        self._write(commands.DIRECT, [name])
        step = self._commands.look_up(name)
        result = self._attempt(
            step, {key: value for key, value in self._env.items() if not OTHER_SOURCES.fullmatch(key)}
        )
        if result.ok:
            return result.stdout.partition("==")[2].split()[0]
        output = " ".join(result.output.split())
        if "not found in the package registry" in output and "could not be queried" not in output:
            return None
        raise self._failure(step, result)

    def _remove_build_folders(self) -> None:
        project = self._place.project
        for root in (project.root, *(dependency.path for dependency in local.dependencies(project, self._plan))):
            files.remove(root / self._build_base)

    def _attempt(self, step: Step, env: dict[str, str]) -> ProcessResult:
        place = self._place
        uv = uv_program.installer_in(place, variables.values(self._target.plan.installer_variables))
        logging, observer = observed.start(place, self._folder)
        with show_progress(step.purpose) as progress:
            return run_tool(
                place,
                [uv, *step.args],
                env | logging,
                self._deadline - time.monotonic(),
                # With no isolation the build runs its tools, such as cmake and ninja, from the environment.
                prepend={"PATH": self._scripts, **observer},
                on_output=progress.feed,
            )

    def _run(self, step: Step, env: dict[str, str] | None = None) -> None:
        self._remove_build_folders()  # left by an interrupted build
        result = self._attempt(step, env or self._env)
        if not result.ok:
            raise self._failure(step, result)
        self._remove_build_folders()
        for warning in re.findall(r"^warning: .*", result.output, re.M):
            if not _OUR_OWN_DOING.search(warning):
                console.warn(f"uv's {warning}")

    def _failure(self, step: Step, result: ProcessResult) -> StageError:
        console.relay((f"$ uv {shlex.join(step.args)}\n{result.output[-20_000:]}\n").encode())
        if result.status is None:
            return StageError(
                f"{step.purpose} was stopped at `install.timeout` ({self._plan.settings.timeout:g} s). "
                "Raise it if the build needs longer."
            )
        advice = step.advice
        if "unexpected argument" in result.stderr and (required := uv_program.other_required(self._place.project)):
            advice = f"This install needs uv {uv_program.OLDEST} or newer: raise `required-version` ({required})."
        if "Git executable not found" in result.output:
            where = "Install git" if self._place.shares_host_programs else "Add git to the image"
            advice = f"A `git+` requirement needs git. {where}, or name the URL of the commit's archive instead."
        return StageError(f"{step.purpose} failed: uv {result.how}, and its output above says why. {advice}".strip())
