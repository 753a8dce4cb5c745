"""The uv commands that fill an environment. `explain` prints the same ones."""

import re
from pathlib import Path

import msgspec

from nox_stages.environments.uv import local
from nox_stages.places.place import Place
from nox_stages.plan.install import InstallPlan
from nox_stages.project import declared, workspace
from nox_stages.project.discovery import DEV_NAMES, TEST_NAMES
from nox_stages.settings.types import listed
from nox_stages.util import files

# Requirements files that the builder writes in the environment's folder.
PINS, COMMITS, DIRECT, TOOLS = "pins.txt", "commits.txt", "direct.txt", "tools.txt"
INHERITED, PROJECT_NAME = "inherited.txt", "not-itself.txt"
# The packages of which PyTorch's indexes have one build for each backend.
OF_TORCH_BUILD = re.compile(r"torch(vision|audio|codec|ao|rec)?|(pytorch-)?triton(-rocm|-xpu)?|xformers|fbgemm-gpu")
# These backends ask for `editables` only during an editable build, which without isolation can fetch nothing.
_NEED_EDITABLES = ("hatchling", "pdm")


class Step(msgspec.Struct, frozen=True):
    purpose: str
    args: list[str]  # after `uv`
    advice: str = ""  # for when it fails


class Commands:
    def __init__(self, place: Place, plan: InstallPlan, folder: Path, python: Path) -> None:
        """`folder` holds the requirements files, and `python` is the interpreter to install for."""
        self._project = place.project
        self._plan = plan
        self._folder = folder
        self._inside = place.inside
        self._python = place.inside(python)
        self._lock = local.lock_file(place.project, plan)

    def _scratch(self, name: str) -> str:
        """uv's path of a file that the builder writes in the environment's folder."""
        return self._inside(self._folder / name)

    def _path_option(self, name: str) -> str:
        """A path or URL as an option's value. uv splits some at commas and spaces, so such a path becomes a URL."""
        if "://" in name or not (Path(name).is_absolute() or {" ", ","} & set(name)):
            return name
        return _url_if_needed(self._inside(self._project.root / name))

    def _scratch_option(self, name: str) -> str:
        return _url_if_needed(self._scratch(name))

    def _index_option(self, index: str) -> str:
        """An index as an option's value. A folder becomes absolute, as uv would read a bare word as an index's name."""
        is_folder = "://" not in index and (self._project.root / index).is_dir()
        return _url_if_needed(self._inside(self._project.root / index)) if is_folder else index

    def _torch_options(self) -> list[str]:
        """An index in [tool.uv.sources] would silently win over the backend."""
        if not (backend := self._plan.settings.torch_backend):
            return []
        project = self._project
        sources = files.table(workspace.settings_for(project.root), "sources") | project.tool("uv", "sources")
        overruled = sorted(name for name in sources if OF_TORCH_BUILD.fullmatch(declared.name_of(name)))
        return [f"--torch-backend={backend}", *(f"--no-sources-package={name}" for name in overruled)]

    def _source_options(self) -> list[str]:
        plan, settings = self._plan, self._plan.settings
        keeps_packages = settings.inherit_packages or settings.brings_python
        return [
            f"--python={self._python}",
            *(f"--index={self._index_option(index)}" for index in listed(settings.index)),
            *(f"--find-links={self._path_option(link)}" for link in settings.find_links),
            *(f"--constraints={self._path_option(path)}" for path in (*settings.constraints, *plan.tests.constraints)),
            *(["--prerelease=allow"] if plan.prerelease else []),
            *self._torch_options(),
            *([f"--excludes={self._scratch_option(INHERITED)}"] if keeps_packages else []),
        ]

    def _pip_install(self) -> list[str]:
        plan = self._plan
        pinned = self._lock or plan.pins is not None or plan.resolution != "highest"
        pins = [f"--constraints={self._scratch_option(PINS)}"] if pinned else []
        if self._lock:
            pins.append(f"--overrides={self._scratch_option(COMMITS)}")
        return ["pip", "install", *self._source_options(), *pins]

    def _first_install(self) -> list[str]:
        """The arguments that install the tests' groups and requirements files. Single packages may follow."""
        tests = self._plan.tests
        # uv would take a folder's wheel from its cache, however its source was edited.
        reinstall = ["--reinstall"] if local.dependencies(self._project, self._plan) else []
        return [
            *self._pip_install(),
            *reinstall,
            *(f"--group={name}" for name in tests.groups),
            *(f"--requirements={self._path_option(path)}" for path in tests.requirements),
        ]

    def _packages(self) -> list[str]:
        """The packages to name on the command line. The test tools have no version, so the project's pins decide."""
        return [*self._plan.tests.packages, *self._plan.settings.packages, *self._plan.tools]

    def _lock_advice(self) -> str:
        return f"If {self._lock} is out of date, run `uv lock`." if self._lock else ""

    def pins(self) -> Step | None:
        """Writes the versions that the lock file or the lowest resolution demands."""
        plan = self._plan
        output = ["--quiet", "--no-header", "--no-annotate", f"--output-file={self._scratch(PINS)}"]
        if plan.resolution != "highest":
            args = ["pip", "compile", f"--resolution={plan.resolution}", f"--excludes={self._scratch_option(TOOLS)}"]
            return Step(
                "finding the lowest versions",
                [*args, *self._source_options(), *output, *self._metadata_for_lowest(), self._scratch(DIRECT)],
                "A dependency with no lower bound goes back to its first release: give it one.",
            )
        if self._lock:
            args = ["export", "--frozen", "--no-hashes", "--no-emit-local", f"--python={self._python}"]
            # The default groups may pin test tools too, unless they can conflict with those that were asked for.
            if workspace.settings_in(local.workspace_root(self._project, plan)).get("conflicts"):
                args.append("--no-default-groups")
            args += [f"--group={name}" for name in plan.tests.groups]
            args += [f"--extra={name}" for name in plan.tests.extras]
            return Step(f"reading {self._lock}", [*args, *output], self._lock_advice())
        return None

    def _metadata_for_lowest(self) -> list[str]:
        project, plan = self._project, self._plan
        if not plan.own_dependencies:
            return []
        if project.states_dependencies:  # the builder lists its extras, as it does the groups
            return ["pyproject.toml"]
        if not plan.installs_project:
            return []
        extras = [f"--extra={name}" for name in plan.tests.extras if name not in (*TEST_NAMES, *DEV_NAMES)]
        has_metadata = "project" in project.pyproject or not (project.root / "setup.py").exists()
        return ["pyproject.toml" if has_metadata else "setup.py", *extras]

    def project(self, *, rebuild: bool) -> Step:
        """Builds the project alone. On a `rebuild` its dependencies are already installed."""
        return Step("building the project", [*self._pip_install(), *self._project_args(with_dependencies=not rebuild)])

    def extras(self, packages: list[str]) -> Step:
        return Step(
            "installing the extras", [*self._pip_install(), "--", *packages, *self._packages()], self._lock_advice()
        )

    def _project_args(self, *, with_dependencies: bool) -> list[str]:
        settings, extras = self._plan.settings, self._plan.tests.extras
        with_dependencies = with_dependencies and not settings.no_deps
        return [
            *([] if with_dependencies else ["--no-deps"]),
            *([] if settings.build_isolation else ["--no-build-isolation"]),
            *(["--editable"] if settings.mode == "editable" else []),
            f".[{','.join(extras)}]" if extras and with_dependencies else ".",
        ]

    def _build_requirements(self) -> list[str]:
        system = files.table(self._project.pyproject, "build-system")
        requires = files.strings(system.get("requires", ["setuptools"]))
        if self._plan.settings.mode == "editable" and str(system.get("build-backend")).startswith(_NEED_EDITABLES):
            requires.append("editables")
        return requires

    def _dependencies_only(self) -> Step:
        project, plan = self._project, self._plan
        args, packages = self._first_install(), self._packages()
        if project.name:
            args.append(f"--excludes={self._scratch_option(PROJECT_NAME)}")
        if plan.own_dependencies and project.states_dependencies:
            # As a file, since [tool.uv.sources] applies to nothing that is named on the command line.
            args += ["--requirements=pyproject.toml", *(f"--extra={name}" for name in plan.tests.extras)]
        else:
            packages += declared.in_extras(project, plan.tests.extras)
        if plan.installs_project and not plan.settings.build_isolation:
            packages += self._build_requirements()
        return Step("installing the dependencies", [*args, "--", *packages], self._lock_advice())

    def install(self) -> list[Step]:
        """The steps that fill a new environment, after `pins`."""
        plan, settings = self._plan, self._plan.settings
        if not plan.installs_project:
            return [self._dependencies_only()]
        if settings.no_deps or not settings.build_isolation:
            return [self._dependencies_only(), self.project(rebuild=False)]
        args = [*self._first_install(), *self._project_args(with_dependencies=True), "--", *self._packages()]
        advice = self._lock_advice()
        if "build-system" not in self._project.pyproject and not (self._project.root / "setup.py").exists():
            advice += " If the project is not a package, set `package = false` in [tool.uv]."
        return [Step("installing the project", args, advice.strip())]

    def shown(self) -> list[list[str]]:
        """For `explain`."""
        return [["uv", *step.args] for step in (self.pins(), *self.install()) if step]


def _url_if_needed(path: str) -> str:
    return Path(path).as_uri() if {" ", ","} & set(path) and Path(path).is_absolute() else path
