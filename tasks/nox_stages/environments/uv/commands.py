"""The uv commands that fill an environment. `explain` prints the same ones."""

import re
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path

import msgspec

from nox_stages.environments.uv import build_backends, local
from nox_stages.environments.uv.lock import Lock
from nox_stages.places.place import Place
from nox_stages.plan.install import InstallPlan
from nox_stages.project import declared, other_locks, poetry, workspace
from nox_stages.project.dependencies import Member, TestDependencies
from nox_stages.project.discovery import DEV_NAMES, TEST_NAMES
from nox_stages.project.project import Project
from nox_stages.settings.types import listed
from nox_stages.util import files

# Requirements files that the builder writes in the environment's folder.
PINS, COMMITS, DIRECT, TOOLS, FROM_DISK = "pins.txt", "commits.txt", "direct.txt", "tools.txt", "from-disk.txt"
INHERITED, PROJECT_NAME, LOCKED_FILES = "inherited.txt", "not-itself.txt", "pylock.toml"
# The packages of which PyTorch's indexes have one build for each backend.
OF_TORCH_BUILD = re.compile(r"torch(vision|audio|codec|ao|rec)?|(pytorch-)?triton(-rocm|-xpu)?|xformers|fbgemm-gpu")


class Step(msgspec.Struct, frozen=True):
    purpose: str
    args: list[str]  # after `uv`
    advice: str = ""  # for when it fails


class Target(msgspec.Struct, frozen=True):
    """A package that is under test: the project, or a member of a workspace that has none."""

    project: Project
    path: str
    extras: tuple[str, ...]


class Commands:
    def __init__(self, place: Place, plan: InstallPlan, folder: Path, python: Path, env: Mapping[str, str]) -> None:
        """`folder` holds the requirements files, `python` is the interpreter to install for, and `env` is uv's."""
        self._project = project = place.project
        self._plan = plan
        self._folder = folder
        self._env = env
        self._inside = place.inside
        self._python = place.inside(python)
        self._lock_file = local.lock_file(project, plan)
        self._other_lock_file = local.other_lock_file(project, plan)
        self._editable = plan.settings.mode == "editable"
        self.torch_backend = plan.settings.torch_backend
        self.overruled: list[str] = []  # the packages whose entries in [tool.uv.sources] do not apply
        self.unlocked: set[str] = set()  # those whose locked version has to give way to the settings
        self.targets = [Target(project, ".", plan.tests.extras)] if plan.installs_project else []
        for member in plan.tests.members:
            if member.is_package:
                self.targets.append(Target(project.at(project.root / member.path), f"./{member.path}", member.extras))

    @cached_property
    def uv_settings(self) -> dict[str, object]:
        """With the sources of the project and of its workspace."""
        settings = workspace.settings_for(self._project.root)
        inherited = workspace.settings_in(workspace.root_of(self._project.root))
        return {**settings, "sources": files.table(inherited, "sources") | self._project.tool("uv", "sources")}

    @cached_property
    def lock(self) -> Lock | None:
        return Lock(self._project.root / self._lock_file) if self._lock_file else None

    @cached_property
    def other_lock(self) -> other_locks.Locked | None:
        return other_locks.read(self._project, self._other_lock_file) if self._other_lock_file else None

    @cached_property
    def _local_builds(self) -> list[tuple[Project, bool]]:
        """The folders that get built, each with whether it is editable."""
        found = {target.project.root: (target.project, self._editable) for target in self.targets}
        for dependency in local.dependencies(self._project, self._plan):
            if dependency.path.is_dir():
                found.setdefault(dependency.path, (self._project.at(dependency.path), dependency.editable))
        return list(found.values())

    @cached_property
    def _from_other_indexes(self) -> set[str]:
        if self.lock is None or self._plan.resolution != "highest":
            return set()
        needs_environment = files.strings(self.uv_settings.get("no-build-isolation-package"))
        return self.lock.from_other_indexes(self.uv_settings) - set(map(declared.name_of, needs_environment))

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
        """An index in [tool.uv.sources] would silently win over the backend, and over a dependency set's index."""
        overruled = set(self.overruled)
        if self.torch_backend:
            sources = files.table(self.uv_settings, "sources")
            overruled |= {name for name in sources if OF_TORCH_BUILD.fullmatch(declared.name_of(name))}
        backend = [f"--torch-backend={self.torch_backend}"] if self.torch_backend else []
        return [*backend, *(f"--no-sources-package={name}" for name in sorted(overruled))]

    def _options_as_in_pip(self) -> list[str]:
        """A requirements file is pip's. pip takes the best version from all its indexes, and uv the first index's."""
        lines = local.requirement_lines(self._project, self._plan)
        options = ["--prerelease=allow"] if self._plan.prerelease or "--pre" in lines else []
        settings = self.uv_settings | files.table(self.uv_settings, "pip")
        # An index that is named to uv may be private, and is relied on to hide the public packages of the same names.
        is_up_to_uv = bool(
            self._lock_file
            or self._plan.settings.index
            or settings.keys() & {"index", "extra-index-url", "index-strategy"}
            or self._env.keys() & {"UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_INDEX_STRATEGY"}
        )
        if not is_up_to_uv and any(line.startswith("--extra-index-url") for line in lines):
            options.append("--index-strategy=unsafe-best-match")
        return options

    def _index_options(self) -> list[str]:
        settings = self._plan.settings
        keeps_packages = settings.inherit_packages or settings.brings_python
        indexes, links = list(listed(settings.index)), list(settings.find_links)
        # An index that uv is given may be the same one, with the login that the other tool keeps to itself.
        if not (indexes or self._lock_file or self._env.keys() & {"UV_INDEX", "UV_DEFAULT_INDEX"}):
            indexes += poetry.primary_indexes(self._project)
            pages = self.other_lock.pages if self.other_lock else poetry.pages_of_tied_packages(self._project)
            links += [page for page in pages if not (self.torch_backend and OF_TORCH_BUILD.fullmatch(Path(page).name))]
        if self.lock and self.unlocked:
            top = local.workspace_root(self._project, self._plan)
            links += [page if "://" in page else str(top / page) for page in self.lock.explicit_pages(self.uv_settings)]
        return [
            f"--python={self._python}",
            *(f"--index={self._index_option(index)}" for index in indexes),
            *(f"--find-links={self._path_option(link)}" for link in links),
            *self._options_as_in_pip(),
            *self._torch_options(),
            *([f"--excludes={self._scratch_option(INHERITED)}"] if keeps_packages else []),
        ]

    def _source_options(self) -> list[str]:
        constraints = (*self._plan.settings.constraints, *self._plan.tests.constraints)
        return [*self._index_options(), *(f"--constraints={self._path_option(path)}" for path in constraints)]

    def _build_options(self) -> list[str]:
        options = []
        for project, editable in self._local_builds:
            build_folder = self._scratch(f"builds/{project.name}")
            settings = build_backends.config_settings(project, build_folder, editable=editable) if project.name else []
            options += [f"--config-settings-package={project.name}:{setting}" for setting in settings]
            if build_backends.builds_on_import(project, editable=editable):
                options.append(
                    f"--no-build-isolation-package={project.name}" if project.name else "--no-build-isolation"
                )
        return options

    def _pip_install(self) -> list[str]:
        plan = self._plan
        is_locked = self._lock_file or self._other_lock_file
        pinned = is_locked or plan.pins is not None or plan.resolution != "highest"
        pins = [f"--constraints={self._scratch_option(PINS)}"] if pinned else []
        if is_locked:
            pins.append(f"--overrides={self._scratch_option(COMMITS)}")
        return ["pip", "install", *self._source_options(), *pins, *self._build_options()]

    def _reinstall_options(self) -> list[str]:
        """uv would take a folder's wheel from its cache, however its source was edited."""
        if not local.dependencies(self._project, self._plan):
            return []
        if not (self.lock and self._from_other_indexes):
            return ["--reinstall"]
        names = self.lock.from_disk() | {project.name or project.root.name for project, _ in self._local_builds}
        return [f"--reinstall-package={name}" for name in sorted(names) if re.fullmatch(r"\w([\w.-]*\w)?", name)]

    def _group_options(self) -> list[str]:
        tests = self._plan.tests
        of_members = [f"{member.path}/pyproject.toml:{name}" for member in tests.members for name in member.groups]
        return [f"--group={name}" for name in (*tests.groups, *of_members)]

    def _first_install(self) -> list[str]:
        """The arguments that install the tests' groups and requirements files. Single packages may follow."""
        plan = self._plan
        lists = [self._path_option(path) for path in plan.tests.requirements]
        if plan.own_dependencies:
            lists += [f"{member.path}/pyproject.toml" for member in plan.tests.members if not member.is_package]
            lists += [self._scratch_option(FROM_DISK)] if self._lock_file else []
        options = [*self._reinstall_options(), *self._group_options(), *(f"--requirements={path}" for path in lists)]
        return [*self._pip_install(), *options]

    def packages(self) -> list[str]:
        """The packages to name on the command line. The test tools have no version, so the project's pins decide."""
        return [*self._plan.tests.packages, *self._plan.settings.packages, *self._plan.tools]

    def _lock_advice(self) -> str:
        if name := self._other_lock_file:
            command = other_locks.NAMES[name]
            return f"If {name} is out of date, {f'run `{command}`' if command else 'write it again'}."
        return f"If {self._lock_file} is out of date, run `uv lock`." if self._lock_file else ""

    def _pins_output(self) -> list[str]:
        return ["--quiet", "--no-header", "--no-annotate", f"--output-file={self._scratch(PINS)}"]

    def _export(self) -> list[str]:
        lists: list[TestDependencies | Member] = [self._plan.tests, *self._plan.tests.members]
        groups = dict.fromkeys(f"--group={name}" for found in lists for name in found.groups)
        extras = dict.fromkeys(f"--extra={name}" for found in lists for name in found.extras)
        return ["export", "--frozen", f"--python={self._python}", *groups, *extras]

    def pins(self) -> Step | None:
        """Writes the versions that the lock file or the lowest resolution demands."""
        plan = self._plan
        if plan.resolution != "highest":
            args = ["pip", "compile", f"--resolution={plan.resolution}", f"--excludes={self._scratch_option(TOOLS)}"]
            return Step(
                "finding the lowest versions",
                [*args, *self._source_options(), *self._pins_output(), *self._own_metadata(), self._scratch(DIRECT)],
                "A dependency with no lower bound goes back to its first release. Give each dependency a lower bound.",
            )
        if self._lock_file:
            args = [*self._export(), "--no-hashes", "--no-emit-project"]
            # The default groups may pin test tools too, unless they can conflict with those that were asked for.
            if workspace.settings_in(local.workspace_root(self._project, plan)).get("conflicts"):
                args.append("--no-default-groups")
            return Step(f"reading {self._lock_file}", [*args, *self._pins_output()], self._lock_advice())
        return None

    def pins_around(self, asked: str) -> Step:
        """Resolves again. uv keeps each version in its output file for as long as that fits."""
        lists = [*self._own_metadata(), *map(self._path_option, self._plan.tests.requirements), self._scratch(DIRECT)]
        args = ["pip", "compile", *self._source_options(), f"--overrides={self._scratch_option(COMMITS)}"]
        return Step(
            f"finding the versions that go with {asked}",
            [*args, *self._group_options(), *self._pins_output(), *lists],
            f"The project's own requirements have to allow {asked}.",
        )

    def from_locked_indexes(self, left_out: Collection[str]) -> list[Step]:
        """Installs the very files that the lock names, for the packages that are not from the default index.

        The later steps keep what is installed. `left_out` are the packages that something else supplies.
        """
        if not (self.lock and self._from_other_indexes):
            return []
        pruned = set(left_out)
        if self.torch_backend:
            pruned |= set(filter(OF_TORCH_BUILD.fullmatch, self.lock.names))
        if not self._plan.own_dependencies:
            for target in self.targets:
                dependencies = files.table(target.project.pyproject, "project").get("dependencies")
                pruned |= set(map(declared.name_of, files.strings(dependencies)))
        wanted = self._from_other_indexes - self.unlocked
        export = [*self._export(), "--no-default-groups", "--format=pylock.toml", "--quiet"]
        export += [f"--prune={name}" for name in sorted(pruned & self.lock.names)]
        export += [f"--no-emit-package={name}" for name in sorted(self.lock.names - wanted)]
        install = ["pip", "install", f"--python={self._python}", f"--requirements={self._scratch_option(LOCKED_FILES)}"]
        return [
            Step(
                f"reading the indexes in {self._lock_file}", [*export, f"--output-file={self._scratch(LOCKED_FILES)}"]
            ),
            Step("installing from those indexes", install, self._lock_advice()),
        ]

    def look_up(self, name: str) -> Step:
        """Prints the version that the dependency set's own indexes have of the package in `DIRECT`."""
        *others, last = map(self._index_option, self._plan.set_index)
        args = ["pip", "compile", "--no-config", "--no-deps", "--no-header", "--prerelease=allow"]
        args += [f"--python={self._python}", *(f"--index={index}" for index in others), f"--default-index={last}"]
        return Step(f"looking for {name} in the dependency set's index", [*args, self._scratch(DIRECT)])

    def _own_metadata(self) -> list[str]:
        project, plan = self._project, self._plan
        if not plan.own_dependencies:
            return []
        if not (plan.installs_project or project.states_dependencies):
            return [f"{member.path}/pyproject.toml" for member in plan.tests.members]
        if plan.resolution == "highest":
            names = list(plan.tests.extras)
        elif project.states_dependencies:  # their requirements are listed one by one, if they have a lower bound
            names = []
        else:
            names = [name for name in plan.tests.extras if name not in (*TEST_NAMES, *DEV_NAMES)]
        extras = [f"--extra={name}" for name in names]
        has_metadata = "project" in project.pyproject or not (project.root / "setup.py").exists()
        return ["pyproject.toml" if has_metadata else "setup.py", *extras]

    def project(self, *, rebuild: bool) -> Step:
        """Builds the project alone. On a `rebuild` its dependencies are already installed."""
        return Step("building the project", [*self._pip_install(), *self._project_args(with_dependencies=not rebuild)])

    def as_wheels(self, folders: Mapping[str, Path]) -> Step:
        """Replaces editable installs, which a requirements file or a workspace may have asked for."""
        options = ["--no-deps", *([] if self._plan.settings.build_isolation else ["--no-build-isolation"])]
        options += [f"--reinstall-package={name}" for name in folders]
        paths = [self._inside(folder) for folder in folders.values()]
        return Step("building the project", [*self._pip_install(), *options, *paths])

    def source(self, checkout: Path) -> Step:
        options = ["--no-deps", "--no-sources", "--reinstall"]
        advice = "If it must be built against this project, install it in `before` instead."
        return Step(
            "building the stage's `source`",
            ["pip", "install", *self._index_options(), *options, self._inside(checkout)],
            advice,
        )

    def needs_of_source(self, requirements: list[str]) -> Step:
        """Without pins: installed versions stay unless it needs others. The project stays, whichever it asks for."""
        args = ["pip", "install", *self._source_options(), f"--excludes={self._scratch_option(PROJECT_NAME)}"]
        return Step(
            "installing the dependencies of the stage's `source`", [*args, "--", *requirements, *self.packages()]
        )

    def extras(self, packages: list[str]) -> Step:
        return Step(
            "installing the extras", [*self._pip_install(), "--", *packages, *self.packages()], self._lock_advice()
        )

    def _project_args(self, *, with_dependencies: bool) -> list[str]:
        settings = self._plan.settings
        with_dependencies = with_dependencies and not settings.no_deps
        args = [] if with_dependencies else ["--no-deps"]
        args += [] if settings.build_isolation else ["--no-build-isolation"]
        for target in self.targets:
            extras = f"[{','.join(target.extras)}]" if target.extras and with_dependencies else ""
            args += [*(["--editable"] if self._editable else []), target.path + extras]
        return args

    def _dependencies_only(self) -> Step:
        project, plan = self._project, self._plan
        args, packages = self._first_install(), self.packages()
        if project.name or plan.tests.members:
            args.append(f"--excludes={self._scratch_option(PROJECT_NAME)}")
        if plan.own_dependencies and project.states_dependencies:
            # As a file, since [tool.uv.sources] applies to nothing that is named on the command line.
            args += ["--requirements=pyproject.toml", *(f"--extra={name}" for name in plan.tests.extras)]
        else:
            packages += declared.in_extras(project, plan.tests.extras)
        for target in self.targets:
            if target.project is not project:
                packages += declared.in_extras(target.project, target.extras)
                if plan.own_dependencies and target.project.states_dependencies:
                    args.append(f"--requirements={target.path}/pyproject.toml")
            if not plan.settings.build_isolation:
                packages += build_backends.requirements(target.project, editable=self._editable)
        return Step("installing the dependencies", [*args, "--", *packages], self._lock_advice())

    def _build_tools(self) -> list[Step]:
        """They come first and without pins, so that where a version is wanted for the tests, that one stays."""
        packages = []
        for project, editable in self._local_builds:
            if build_backends.builds_on_import(project, editable=editable):
                packages += build_backends.requirements(project, editable=editable)
        args = ["pip", "install", *self._index_options(), "--", *packages]
        return [Step("installing meson-python's tools", args)] if packages else []

    def install(self) -> list[Step]:
        """The steps that fill a new environment, after `pins` and `from_locked_indexes`."""
        settings, first = self._plan.settings, self._build_tools()
        if not self.targets:
            return [*first, self._dependencies_only()]
        if settings.no_deps or not settings.build_isolation:
            return [*first, self._dependencies_only(), self.project(rebuild=False)]
        args = [*self._first_install(), *self._project_args(with_dependencies=True), "--", *self.packages()]
        advice = self._lock_advice()
        is_guess = "build-system" not in self._project.pyproject and not (self._project.root / "setup.py").exists()
        if self._plan.installs_project and is_guess:
            advice += " If the project is not a package, set `package = false` in [tool.uv]."
        return [*first, Step("installing the project", args, advice.strip())]

    def shown(self) -> list[list[str]]:
        """For `explain`."""
        return [["uv", *step.args] for step in (self.pins(), *self.from_locked_indexes(()), *self.install()) if step]


def _url_if_needed(path: str) -> str:
    return Path(path).as_uri() if {" ", ","} & set(path) and Path(path).is_absolute() else path
