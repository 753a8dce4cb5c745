"""What an environment must contain. Stages whose needs are equal share one."""

import re
from collections.abc import Iterable

import msgspec

from nox_stages import places
from nox_stages.project import declared, discovery, interpreter, required_python
from nox_stages.project.dependencies import TestDependencies
from nox_stages.project.interpreter import Interpreter
from nox_stages.project.project import Project
from nox_stages.settings.install import Install
from nox_stages.settings.matrix import Variant, as_text
from nox_stages.settings.model import Stage
from nox_stages.settings.settings import Row, Settings
from nox_stages.settings.types import listed
from nox_stages.util import files

_MAX_AXES_LENGTH = 80


class InstallPlan(msgspec.Struct, frozen=True, kw_only=True):
    name: str  # of the environment's folder
    python: str | None
    settings: Install
    tests: TestDependencies
    tools: tuple[str, ...]
    lock: bool = False  # whether the versions come from the back end's lock file, if the project has one
    resolution: str = "highest"
    prerelease: bool = False
    set_index: tuple[str, ...] = ()  # those of `settings.index` that the dependency set names
    refresh_daily: bool = False
    installs_project: bool = True
    own_dependencies: bool = False  # those of the project, as opposed to those of its tests
    pins: tuple[str, ...] | None = None  # exact versions, in place of a lock


def slug(text: str) -> str:
    """Text as part of a folder's name. Different texts stay different, also where case is ignored."""
    plain = re.sub(r"[^a-z0-9.-]+", "-", text.lower()).strip("-.")[:40]
    return plain if plain == text else f"{plain}-{files.digest(text.encode(errors='replace'))[:6]}"


def effective_settings(stage: Stage, *, existing: bool) -> Install:
    """A stage's `install` table, after `--no-venv` (`existing`) and the stage's place are taken into account."""
    # Also under --stage-host, which a CI job passes when it runs inside the stage's image.
    has_own_packages = not places.spec_for(stage).shares_host_programs
    install = stage.install.without_installing() if existing else stage.install
    by_default = has_own_packages and not install.brings_python
    inherits = by_default if install.inherit_packages is None else install.inherit_packages
    return msgspec.structs.replace(install, inherit_packages=inherits)


def plan_install(project: Project, variant: Variant, label: str | None = None, *, existing: bool) -> InstallPlan:
    settings = project.settings
    row = settings.row(variant, label)
    stage = row.stage
    sharing = [other for rows in settings.rows.values() for other in rows if _can_share(other.stage, stage)] or [row]
    dep_set = settings.dep_sets[variant.deps]
    install = msgspec.structs.replace(
        effective_settings(stage, existing=existing),
        packages=stage.install.packages + dep_set.packages,
        constraints=stage.install.constraints + dep_set.constraints,
        find_links=stage.install.find_links + dep_set.find_links,
        index=listed(dep_set.index) + listed(stage.install.index),
    )
    name = [f"py{slug(variant.python)}" if variant.python else "py", variant.deps]
    if stage.source or _install_identity(stage) != _install_identity(settings.defaults):
        first = min(
            sharing, key=lambda other: (other.variant.python, other.variant.deps) != (variant.python, variant.deps)
        )
        name += _name_after(first, settings)
    if install.inherit_packages:
        name.append("inherited")
    tools = ["pytest", "coverage[toml]"]
    if any(uses_xdist(other.stage) for other in sharing):
        tools.append("pytest-xdist")
    wants_highest = dep_set.resolution == "highest"
    return InstallPlan(
        name="_".join(name),
        python=variant.python,
        settings=install,
        tests=resolve_test_needs(project, install, _known_interpreter(project, variant.python, install)),
        tools=tuple(tools),
        lock=dep_set.lock and wants_highest,
        resolution=dep_set.resolution,
        prerelease=dep_set.prerelease,
        set_index=listed(dep_set.index),
        refresh_daily=wants_highest and not dep_set.lock,
        installs_project=project.is_package,
        own_dependencies=not install.no_deps,
    )


def axes_slug(values: Iterable[tuple[str, object]]) -> list[str]:
    """Values of the matrix as parts of a folder's name."""
    parts = [f"{slug(axis)}-{slug(as_text(value))}" for axis, value in values]
    whole = "_".join(parts)
    return (
        parts
        if len(whole) <= _MAX_AXES_LENGTH
        else [f"{whole[: _MAX_AXES_LENGTH - 9]}-{files.digest(whole.encode())[:8]}"]
    )


def _name_after(row: Row, settings: Settings) -> list[str]:
    """The stage's name, and the axes along which its `install` table or `source` varies."""

    def point(one: Row) -> dict[str, object]:
        return dict(one.variant.matrix) | {"w": one.variant.world_size, "on": one.label}

    ours, needed = point(row), list(point(row))
    others = [point(other) for other in settings.rows[row.name] if not _can_share(other.stage, row.stage)]
    others = [other for other in others if other != ours]  # `python` and `deps` are in the name already
    for axis in reversed(ours):
        rest = [name for name in needed if name != axis]
        if all(any(other[name] != ours[name] for name in rest) for other in others):
            needed = rest
    return [row.name, *axes_slug((axis, ours[axis]) for axis in needed)]


def uses_xdist(stage: Stage) -> bool:
    return bool(stage.workers) and not stage.in_lockstep and not stage.runs_commands


def _known_interpreter(project: Project, wanted: str | None, install: Install) -> Interpreter | None:
    """None where only the interpreter itself can say what it is."""
    if install.inherit_packages:  # as in every container
        return None
    if wanted:
        return interpreter.named(wanted)
    return None if install.brings_python or required_python.excludes_running(project) else interpreter.running()


def resolve_test_needs(project: Project, install: Install, python: Interpreter | None) -> TestDependencies:
    if not install.installs:
        return TestDependencies(origin="the interpreter")
    needs = discovery.find(project, install, python)
    # Where the project is installed apart from its dependencies, `mylib[gpu]` in a group would be ignored.
    extras = dict.fromkeys([*needs.extras, *declared.own_extras(project, declared.in_groups(project, needs.groups))])
    packages = needs.packages
    if not project.is_package and not install.no_deps and project.tool("poetry", "dependencies"):
        from nox_stages.project import poetry

        packages += poetry.requirements(project, "dependencies")
    return msgspec.structs.replace(needs, extras=tuple(extras), packages=packages)


def _install_identity(stage: Stage) -> Install:
    """The `install` table without the keys that do not affect what is installed."""
    return msgspec.structs.replace(stage.install, timeout=1, verify=None)


def _can_share(one: Stage, other: Stage) -> bool:
    """Code from another repository could change an environment, so it shares with none of the project's."""
    return one is other or (_install_identity(one) == _install_identity(other) and one.source == other.source)
