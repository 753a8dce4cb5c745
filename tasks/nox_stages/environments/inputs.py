"""Fingerprints everything that an environment is built from, so that a change is noticed and can be named."""

import datetime
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec

from nox_stages.environments import sources
from nox_stages.environments.installer import Installer
from nox_stages.environments.observed import Observation
from nox_stages.plan.install import InstallPlan
from nox_stages.project import declared, discovery, layout, tree
from nox_stages.project.project import Project
from nox_stages.settings.types import listed
from nox_stages.util import files, fingerprint
from nox_stages.util.files import relative
from nox_stages.util.fingerprint import Fingerprint
from nox_stages.util.text import short_list

# Any other table or section may be a build backend's, or one of its plugins'.
_UNRELATED_TOOL = re.compile(
    r"(tool:)?(nox.*|pytest.*|coverage.*|ruff|mypy.*|black|isort|(based)?pyright|pylint.*|pyrefly|ty|codespell|typos"
    r"|tox.*|testenv.*|flake8|pycodestyle|pydocstyle|yapf|bandit|towncrier|bumpversion.*|commitizen|cibuildwheel"
    r"|pixi|poe|deptry|vulture)"
)
_BUILD_VARIABLE = re.compile(
    r"CC|CXX|FC|MPICC|(C|CXX|CPP|LD|F|ARCH|RUST|NVCC_?)FLAGS|CMAKE_(ARGS|BUILD_TYPE|PREFIX_PATH|TOOLCHAIN_FILE)"
    r"|SKBUILD_.*|SETUPTOOLS_SCM_.*|.*_ARCH_LIST|PYTORCH_ROCM_ARCH|CUDA_HOME|ROCM_(HOME|PATH)"
)
_LOCATION, _DAY = "the project's location", "the day"
# Builds read these to find their tools and to pace themselves. They differ from one terminal to the next.
_OF_NO_EFFECT = re.compile(r"PATH|HOME|USER|SHELL|TERM|TE?MP(DIR)?|MAX_JOBS|MAKEFLAGS|.*_(THREADS|PARALLEL_LEVEL)")


class BuildInputs(msgspec.Struct, frozen=True):
    # Digests of settings, metadata and variables, by the names that users see. A change means a new environment.
    values: dict[str, str] = msgspec.field(name="needs")
    dependencies: dict[str, Fingerprint]  # the files of dependencies that are folders; also a new environment
    sources: dict[str, Fingerprint]  # a change means building the project again

    def digest(self) -> str:
        """Of the contents alone, so it is equal for another checkout of the same source."""
        contents = [
            {path: entry.digest for path, entry in found.items()} for found in (self.dependencies, self.sources)
        ]
        values = {name: value for name, value in self.values.items() if name not in (_LOCATION, _DAY)}
        return fingerprint.of_value([values, contents])


def display_path(path: Path, root: Path) -> str:
    """A path relative to the root if it is nearby, else the whole path."""
    return relative(path, root) if path.is_relative_to(root.parent) else str(path)


def _settings(project: Project, plan: InstallPlan) -> dict[str, object]:
    settings = msgspec.to_builtins(plan.settings)
    values: dict[str, object] = {
        f"install.{key}": value for key, value in settings.items() if key not in ("timeout", "verify")
    }
    values["the test dependencies"] = [plan.tests, plan.tools, plan.pins]
    values["the dependency set"] = [plan.resolution, plan.prerelease, plan.installs_project]
    values[_LOCATION] = str(project.root)
    if plan.refresh_daily:
        values[_DAY] = datetime.date.today()
    return values


def _metadata(project: Project, plan: InstallPlan) -> dict[str, object]:
    tables = {name: table for name, table in project.pyproject.items() if name not in ("tool", "dependency-groups")}
    tables |= {f"tool.{name}": table for name, table in project.tool().items() if not _UNRELATED_TOOL.fullmatch(name)}
    values: dict[str, object] = {f"[{name}] in pyproject.toml": table for name, table in tables.items()}
    values |= {f"the group {name}": declared.in_groups(project, [name]) for name in plan.tests.groups}
    for member in plan.tests.members:
        values[f"{member.path}/pyproject.toml"] = project.at(project.root / member.path).pyproject
    sections = files.read_ini(project.root / "setup.cfg")
    values |= {f"[{name}] in setup.cfg": keys for name, keys in sections.items() if not _UNRELATED_TOOL.fullmatch(name)}
    return values


def _dynamic_requirement_files(project: Project, listing: list[str]) -> list[str]:
    """The files from which a build may compute the dependencies. It seldom declares them."""
    if project.states_dependencies:
        return []
    options = files.read_ini(project.root / "setup.cfg")
    settings = [project.tool("setuptools", "dynamic"), project.tool("hatch"), options.get("options")]
    settings.append(options.get("options.extras_require"))
    named = re.findall(r"[\w./-]+\.(?:txt|in)\b", str(settings).replace("\\n", " "))
    return [*named, *filter(sources.is_requirements_file, listing)]


def _requirement_files(project: Project, plan: InstallPlan, listing: list[str]) -> list[str]:
    named = [*plan.tests.requirements, *plan.tests.constraints, *plan.settings.constraints]
    return named + _dynamic_requirement_files(project, listing) if plan.installs_project else named


def _listed_files(project: Project, plan: InstallPlan, listing: list[str]) -> dict[str, object]:
    lines = requirement_lines(project.root, _requirement_files(project, plan, listing))
    return lines | file_digests(project.root, ["setup.py", "hatch.toml"])


def describing_files(project: Project, plan: InstallPlan) -> list[Path]:
    """The files that say how the project is built and what it and its tests depend on, for any back end."""
    listing = tree.listing(project)
    names = [*sources.METADATA, *discovery.files_read(project, plan.settings)]
    if plan.installs_project and not project.states_dependencies:
        names += sources.named_by_setup_py(project, listing)
    lists = _requirement_files(project, plan, listing)
    if plan.tests.awaits_python:  # any of them may be in a conditional line
        lists += filter(sources.is_requirements_file, listing)
    return [*(project.root / name for name in (*names, *lists)), *declared.with_included(project.root, lists)]


def requirement_lines(root: Path, names: list[str]) -> dict[str, object]:
    """The lines, without comments, of these requirements files and of those that they include."""
    return {display_path(path, root): declared.read_requirements(path) for path in declared.with_included(root, names)}


def file_digests(root: Path, names: list[str]) -> dict[str, object]:
    return {name: files.file_digest(root / name) for name in names if (root / name).is_file()}


class LastBuild(msgspec.Struct, frozen=True, kw_only=True):
    """What the last build showed, as far as it decides which files count."""

    packaged: list[str] = []  # the project's packages and modules in the checkout
    copied: list[str] = []  # the modules that it put in site-packages
    observations: dict[str, Observation] = {}  # by folder, from the project


def listing_for_build(project: Project, last: LastBuild) -> list[str]:
    """Data folders are left out where the last build was seen to have nothing to do with them."""
    listing, data = tree.listing_and_data(project)
    seen = last.observations.get(".")
    if not data:
        return listing
    if seen is None or seen.ran_programs or not last.packaged:
        return tree.full_listing(project)
    # A build that took one file from a folder may take all of them.
    used_folders = {*last.packaged, *(path.rpartition("/")[0] for path in seen.read)} - {""}
    paths = [folder.path for folder in data]
    contains_data = any(sources.is_under(path, used_folders) for path in paths)
    is_within_data = any(sources.is_under(folder, paths) for folder in used_folders)
    return tree.full_listing(project) if contains_data or is_within_data else listing


def builds(
    installer: Installer, project: Project, plan: InstallPlan, last: LastBuild, outputs: Collection[str]
) -> list[sources.Build]:
    """The folders that the environment builds: the project's if it is a package, then those of dependencies."""
    found = []
    if plan.installs_project:
        found.append(
            sources.Build(
                project=project,
                listing=listing_for_build(project, last),
                packaged=last.packaged,
                editable=plan.settings.mode == "editable",
                observation=last.observations.get("."),
                copied=last.copied,
                outputs=outputs,
            )
        )
    for dependency in installer.local_dependencies(project, plan):
        folder = dependency.path
        if not folder.is_dir():
            continue
        # A folder that contains the project, as `-e ..` does, must not change with it.
        skip = {relative(path, folder) for path in (project.root, project.nox_folder)}
        other = project.at(folder)
        found.append(
            sources.Build(
                project=other,
                listing=list(tree.walk(folder, skip=frozenset(skip))),
                packaged=[relative(path, folder) for path in layout.in_checkout(other, None, Path)],
                editable=dependency.editable,
                observation=last.observations.get(relative(folder, project.root)),
                outputs={relative(project.root / path, folder) for path in outputs},
            )
        )
    return found


def _of_dependency(build: sources.Build, root: Path, before: Mapping[str, Fingerprint]) -> dict[str, Fingerprint]:
    folder = build.project.root
    prefix = f"{display_path(folder, root)}/"
    known = {path.removeprefix(prefix): entry for path, entry in before.items() if path.startswith(prefix)}
    found = sources.fingerprints(build, known) | fingerprint.of_files(folder, sources.METADATA, before=known)
    return {prefix + path: entry for path, entry in found.items()}


def _lists_of_known_failures(project: Project) -> set[str]:
    return {
        os.path.normpath(path) for row in project.settings.distinct_rows() for path in listed(row.stage.known_failures)
    }


def gather(
    installer: Installer,
    project: Project,
    plan: InstallPlan,
    env: Mapping[str, str],
    *,
    last: LastBuild,
    read_variables: Collection[str] = (),
    outputs: Collection[str] = (),
    before: BuildInputs | None = None,
) -> BuildInputs:
    """The inputs as they are now.

    `read_variables` are those that the build's own files read, and `outputs` what builds have left in the checkout.
    """
    folders = builds(installer, project, plan, last, outputs)
    own = folders.pop(0) if plan.installs_project else None
    listing = own.listing if own else []
    described = _listed_files(project, plan, listing)
    values = _settings(project, plan) | _metadata(project, plan) | described
    values |= installer.tracked_inputs(project, plan, env)
    for name, value in env.items():
        if _BUILD_VARIABLE.fullmatch(name) or (name in read_variables and not _OF_NO_EFFECT.fullmatch(name)):
            values[f"the variable {name}"] = value
    own_files = {}
    if own:
        unrelated = {*described, *_lists_of_known_failures(project)}
        used = own.observation.read if own.observation else frozenset()
        unrelated |= {path for path in listing if sources.is_requirements_file(path) and path not in used}
        found = sources.fingerprints(own, before.sources if before else None)
        own_files = {path: entry for path, entry in found.items() if path not in unrelated}
    known = before.dependencies if before else {}
    local = [dependency.path for dependency in installer.local_dependencies(project, plan)]
    archives = [display_path(path, project.root) for path in local if path.is_file()]
    dependencies = fingerprint.of_files(project.root, archives, before=known)
    for build in folders:
        dependencies |= _of_dependency(build, project.root, known)
    return BuildInputs({name: fingerprint.of_value(value) for name, value in values.items()}, dependencies, own_files)


def describe_change(before: Mapping[str, str | Fingerprint], now: Mapping[str, str | Fingerprint]) -> str | None:
    names = fingerprint.changed(before, now)
    return f"{short_list(names)} changed" if names else None
