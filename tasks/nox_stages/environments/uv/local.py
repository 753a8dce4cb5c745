"""What uv reads from the host's disk and shell, apart from the project itself."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote

from nox_stages.environments import inputs
from nox_stages.environments.installer import LocalDependency
from nox_stages.plan.install import InstallPlan
from nox_stages.project import declared, other_locks, workspace
from nox_stages.project.project import Project
from nox_stages.settings.types import listed
from nox_stages.util import files

# The shell's variables that name what uv reads.
PATH_VARIABLES = ("UV_FIND_LINKS", "UV_CONSTRAINT", "UV_OVERRIDE", "UV_BUILD_CONSTRAINT", "UV_CONFIG_FILE")
# A path or file URL, alone or after `name @`, with any extras and markers.
_PATH = re.compile(r"(-e|--editable)?[\s=]*(?:[\w.-]+\s*(?:\[.*?\])?\s*@\s*)?([^;\[#]+).*")
_SOURCE_OPTION = re.compile(r"(?:-f|-i|--find-links|--index-url|--extra-index-url)[\s=]*(.+)")
_ARCHIVES = (".whl", ".tar.gz", ".zip", ".html")
_LISTS_IN_VARIABLES = ("UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE", "UV_BUILD_CONSTRAINT")
_INDEXES_IN_VARIABLES = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")
_DRIVER_VERSIONS = (Path("/sys/module/nvidia/version"), Path("/sys/module/amdgpu/version"))
_NO_EFFECT_ON_RESULT = re.compile(
    r"UV_(CACHE.*|NO_CACHE|LINK_MODE|HTTP.*|CONCURRENT.*|NO_PROGRESS|OFFLINE|RUN.*|INTERNAL.*|TOOL.*|PYTHON.*"
    r"|NATIVE_TLS|SYSTEM_.*|FROZEN|LOCKED|NO_SYNC|PROJECT_ENVIRONMENT|PUBLISH.*|.*_(PASSWORD|USERNAME|TOKEN))"
)


def _existing_path(root: Path, text: str) -> Path | None:
    """The path that a path or a file URL refers to, if it exists."""
    text = re.sub(r"\$\{PROJECT_ROOT\}|\{root:uri\}", ".", text.strip().strip("'\""))
    if text.startswith("file:"):
        text = re.sub(r"^file:(//)?(/(?=\./|\w:))?", "", unquote(text))
    path = Path(os.path.normpath(root / text))
    return path if text and os.path.exists(path) else None


def requirement_lines(project: Project, plan: InstallPlan) -> list[str]:
    named = [*plan.tests.requirements, *plan.tests.constraints, *plan.settings.constraints]
    return [line for path in declared.with_included(project.root, named) for line in declared.read_requirements(path)]


def lock_file(project: Project, plan: InstallPlan) -> str | None:
    """The uv.lock that fixes the plan's versions, relative to the project."""
    return workspace.lock_file(project.root) if plan.lock else None


def other_lock_file(project: Project, plan: InstallPlan) -> str | None:
    """The lock file of another tool that fixes the plan's versions, where there is no uv.lock."""
    return other_locks.find(project) if plan.lock and not lock_file(project, plan) else None


def any_lock_file(project: Project, plan: InstallPlan) -> str | None:
    return lock_file(project, plan) or other_lock_file(project, plan)


def workspace_root(project: Project, plan: InstallPlan) -> Path:
    """The folder whose uv settings apply: that of the lock file, if the plan uses one."""
    return workspace.top(project.root) if plan.lock else project.root


def _path_sources(folder: Path, settings: dict[str, object]) -> Iterator[LocalDependency]:
    for value in files.table(settings, "sources").values():
        for source in map(files.table, value if isinstance(value, list) else [value]):
            if path := _existing_path(folder, str(source.get("path", ""))):
                yield LocalDependency(path, bool(source.get("editable")))


def _named_paths(folder: Path, requirements: Iterable[str]) -> Iterator[LocalDependency]:
    for match in filter(None, map(_PATH.fullmatch, requirements)):
        is_path = match[1] or re.search(r"[/\\]|^\.|\.whl\s*$", match[2])  # a bare word is a package's name
        if is_path and (path := _existing_path(folder, match[2])):
            yield LocalDependency(path, bool(match[1]))


def _members_in_use(project: Project, plan: InstallPlan, requirements: list[str]) -> list[LocalDependency]:
    """The members of the workspace that the requirements lead to."""
    top = workspace.root_of(project.root)
    folders = [top, *workspace.members(top, workspace.settings_in(top))]
    unused = {member.name: member for member in map(project.at, folders) if member.name not in ("", project.name)}
    wanted = [*map(declared.name_of, requirements)] if project.states_dependencies else [*unused]
    editable = plan.settings.mode == "editable" or top != project.root  # its own members are tested as it is
    found = []
    while wanted:
        if member := unused.pop(wanted.pop(), None):
            found.append(LocalDependency(member.root, editable))
            wanted += map(declared.name_of, declared.in_metadata(member)) if member.states_dependencies else unused
    return sorted(found, key=lambda dependency: dependency.path)


def dependencies(project: Project, plan: InstallPlan) -> list[LocalDependency]:
    requirements = [
        *files.strings(files.table(project.pyproject, "project").get("dependencies")),
        *declared.in_extras(project, plan.tests.extras),
        *declared.in_groups(project, plan.tests.groups),
        *plan.tests.packages,
        *plan.settings.packages,
        *requirement_lines(project, plan),
        *(project.at(project.root / member.path).name for member in plan.tests.members),
    ]
    top = workspace.root_of(project.root)
    pending = [
        *_path_sources(project.root, project.tool("uv")),
        *_path_sources(top, workspace.settings_in(top)),
        *_members_in_use(project, plan, requirements),
        *_named_paths(project.root, requirements),
    ]
    found: list[LocalDependency] = []
    while pending:
        dependency = pending.pop(0)
        if dependency.path != project.root and dependency not in found:
            found.append(dependency)
            if dependency.path.is_dir():  # uv follows its sources too
                pending += _path_sources(dependency.path, workspace.settings_in(dependency.path))
    return found


def _indexes(project: Project, plan: InstallPlan, env: Mapping[str, str]) -> list[Path]:
    """The indexes and `find-links` that are folders."""
    named = [*plan.settings.find_links, *env.get("UV_FIND_LINKS", "").split(",")]
    named += files.strings(project.tool("uv").get("find-links"))
    named += [option[1] for option in filter(None, map(_SOURCE_OPTION.fullmatch, requirement_lines(project, plan)))]
    from_variables = [index for name in _INDEXES_IN_VARIABLES for index in env.get(name, "").split()]
    named += [re.sub(r"^[\w.-]+=", "", index) for index in (*listed(plan.settings.index), *from_variables)]
    return [path for text in named if (path := _existing_path(project.root, text))]


def _archives_in(index: Path) -> list[tuple[str, int, int]]:
    """Each archive's name, time and size. They can be gigabytes, so they are not read."""
    paths = [*index.glob("*"), *index.glob("*/index.html")] if index.is_dir() else [index]
    archives = sorted(path for path in paths if path.name.endswith(_ARCHIVES) and path.is_file())
    return [(str(path), path.stat().st_mtime_ns, path.stat().st_size) for path in archives]


def own_files(project: Project, plan: InstallPlan) -> list[Path]:
    top = workspace.root_of(project.root)
    locks = [top / "uv.lock", *(project.root / name for name in ("uv.lock", *other_locks.NAMES))] if plan.lock else []
    return [project.root / "uv.toml", top / "uv.toml", top / "pyproject.toml", *locks, *_indexes(project, plan, {})]


def tracked_inputs(project: Project, plan: InstallPlan, env: Mapping[str, str]) -> dict[str, object]:
    root = project.root
    tracked = inputs.file_digests(root, ["uv.toml", *filter(None, [any_lock_file(project, plan)])])
    if (top := workspace.root_of(root)) != root:
        tracked["[tool.uv] of the workspace"] = [workspace.settings_in(top), workspace.settings_for(root)]
    lists = [path for name in _LISTS_IN_VARIABLES for path in env.get(name, "").split()]
    tracked |= inputs.requirement_lines(root, lists)
    for index in _indexes(project, plan, env):
        tracked[f"what {inputs.display_path(index, root)} offers"] = _archives_in(index)
    for name, value in env.items():
        if name.startswith("UV_") and not _NO_EFFECT_ON_RESULT.fullmatch(name):
            tracked[f"the variable {name}"] = value
    if "auto" in (plan.settings.torch_backend, env.get("UV_TORCH_BACKEND")):
        tracked["the GPU driver"] = [path.read_text(errors="replace") for path in _DRIVER_VERSIONS if path.is_file()]
    return tracked
