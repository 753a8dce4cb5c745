"""Fingerprints everything that an environment is built from, so that a change is noticed and can be named."""

import datetime
import os
import re
from collections.abc import Mapping
from pathlib import Path

import msgspec

from nox_stages.environments import sources
from nox_stages.environments.installer import Installer, LocalDependency
from nox_stages.plan.install import InstallPlan
from nox_stages.project import declared, discovery, tree
from nox_stages.project.project import Project
from nox_stages.util import files, fingerprint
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


class BuildInputs(msgspec.Struct, frozen=True):
    # Digests of settings, metadata and variables, by the names that users see. A change means a new environment.
    values: dict[str, str] = msgspec.field(name="needs")
    dependencies: dict[str, Fingerprint]  # the files of dependencies that are folders; also a new environment
    sources: dict[str, Fingerprint]  # a change means building the project again


def display_path(path: Path, root: Path) -> str:
    """A path relative to the root if it is nearby, else the whole path."""
    return Path(os.path.relpath(path, root)).as_posix() if path.is_relative_to(root.parent) else str(path)


def _settings(project: Project, plan: InstallPlan) -> dict[str, object]:
    settings = msgspec.to_builtins(plan.settings)
    values: dict[str, object] = {
        f"install.{key}": value for key, value in settings.items() if key not in ("timeout", "verify")
    }
    values["the test dependencies"] = [plan.tests, plan.tools, plan.pins]
    values["the dependency set"] = [plan.resolution, plan.prerelease, plan.installs_project]
    values["the project's location"] = str(project.root)
    if plan.refresh_daily:
        values["the day"] = datetime.date.today()
    return values


def _metadata(project: Project, plan: InstallPlan) -> dict[str, object]:
    tables = {name: table for name, table in project.pyproject.items() if name not in ("tool", "dependency-groups")}
    tables |= {f"tool.{name}": table for name, table in project.tool().items() if not _UNRELATED_TOOL.fullmatch(name)}
    values: dict[str, object] = {f"[{name}] in pyproject.toml": table for name, table in tables.items()}
    values |= {f"the group {name}": declared.in_groups(project, [name]) for name in plan.tests.groups}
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


def _dependency_files(project: Project, dependencies: list[LocalDependency]) -> list[str]:
    paths = []
    for dependency in dependencies:
        folder = dependency.path
        # A folder that contains the project, as `-e ..` does, must not change with it.
        skip = {
            display_path(path, folder) for path in (project.root, project.nox_folder) if path.is_relative_to(folder)
        }
        names = sources.of_dependency(list(tree.walk(folder, skip=frozenset(skip))), editable=dependency.editable)
        paths += [folder / name for name in names] if folder.is_dir() else [folder]
    return [display_path(path, project.root) for path in paths]


def gather(
    installer: Installer,
    project: Project,
    plan: InstallPlan,
    env: Mapping[str, str],
    *,
    packaged: list[str],
    extensions: list[str],
    before: BuildInputs | None,
) -> BuildInputs:
    """The inputs as they are now.

    `packaged` are the project's packages and modules, and `extensions` what its last build compiled.
    """
    listing = tree.listing(project)
    values = _settings(project, plan) | _metadata(project, plan) | _listed_files(project, plan, listing)
    values |= installer.tracked_inputs(project, plan, env)
    for name, value in env.items():
        if _BUILD_VARIABLE.fullmatch(name):
            values[f"the variable {name}"] = value
    own_files: dict[str, Fingerprint] = {}
    if plan.installs_project:
        watched = sources.of_project(project, listing, packaged, extensions, wheel=plan.settings.mode == "wheel")
        own_files = dict.fromkeys(sources.top_level(listing, packaged), Fingerprint(0, 0, "is there"))
        own_files |= fingerprint.of_files(project.root, watched, before=before.sources if before else None)
    dependencies = _dependency_files(project, installer.local_dependencies(project, plan))
    return BuildInputs(
        {name: fingerprint.of_value(value) for name, value in values.items()},
        fingerprint.of_files(project.root, dependencies, before=before.dependencies if before else None),
        own_files,
    )


def describe_change(before: Mapping[str, str | Fingerprint], now: Mapping[str, str | Fingerprint]) -> str | None:
    names = fingerprint.changed(before, now)
    return f"{short_list(names)} changed" if names else None
