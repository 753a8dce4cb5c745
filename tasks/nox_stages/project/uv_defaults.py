"""What `uv run` installs without being asked: the default groups, and the members of a workspace with no project."""

from collections.abc import Iterable

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from nox_stages.project import workspace
from nox_stages.project.dependencies import Member, TestDependencies
from nox_stages.project.project import Project
from nox_stages.util import files


def uses_uv(project: Project) -> bool:
    return bool(project.tool("uv") or workspace.lock_file(project.root))


def defined_groups(project: Project) -> list[str]:
    names = [*files.table(project.pyproject, "dependency-groups")]
    if "dev-dependencies" in project.tool("uv"):  # uv's older way to write the group
        names.append("dev")
    return list(dict.fromkeys(names))


def _among(defined: Iterable[str], wanted: Iterable[str]) -> list[str]:
    names = set(map(canonicalize_name, wanted))
    return [name for name in defined if canonicalize_name(name) in names]


def _default_names(project: Project) -> list[str]:
    setting = project.tool("uv").get("default-groups", ["dev"])
    return defined_groups(project) if setting == "all" else files.strings(setting)


def _ruled_out(project: Project, found: TestDependencies) -> set[str]:
    """The groups that are declared to conflict with the tests' own."""
    chosen = {("group", canonicalize_name(name)) for name in found.groups}
    chosen |= {("extra", canonicalize_name(name)) for name in found.extras}
    conflicts = project.tool("uv").get("conflicts")
    names: set[str] = set()
    for conflict in conflicts if isinstance(conflicts, list) else []:
        items = map(files.table, conflict if isinstance(conflict, list) else [])
        parties = {(kind, canonicalize_name(str(name))) for item in items for kind, name in item.items()}
        if parties & chosen:
            names |= {name for kind, name in parties - chosen if kind == "group"}
    return names


def default_groups(project: Project, found: TestDependencies) -> list[str]:
    """Those that the test dependencies lack."""
    left_out = {*map(canonicalize_name, found.groups), *_ruled_out(project, found)}
    defaults = _among(defined_groups(project), _default_names(project))
    return [name for name in defaults if canonicalize_name(name) not in left_out]


def members(project: Project, groups: tuple[str, ...], test_names: tuple[str, ...]) -> tuple[Member, ...]:
    """Each gets its own groups of the root's names. With `test_names`, also its default groups and its tests' list."""
    if "project" in project.pyproject:
        return ()
    found = []
    for folder in workspace.members(project.root, project.tool("uv")):
        member = project.at(folder)
        defined = defined_groups(member)
        own = TestDependencies(origin="", groups=tuple(_among(defined, [*groups, *test_names])))
        if test_names:
            extras = _among(files.table(member.pyproject, "project", "optional-dependencies"), test_names)
            own = replace(own, extras=tuple(extras))
            own = replace(own, groups=(*own.groups, *default_groups(member, own)))
        is_package = bool(member.tool("uv").get("package", "build-system" in member.pyproject))
        path = files.relative(folder, project.root)
        found.append(Member(path=path, is_package=is_package, groups=own.groups, extras=own.extras))
    return tuple(found)
