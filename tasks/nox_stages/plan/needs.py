"""What an environment must hold. Stages whose needs are equal share one."""

import re
from pathlib import Path

import msgspec

from nox_stages import files
from nox_stages.plan.matrix import Cell
from nox_stages.project import test_needs
from nox_stages.project.project import Project, canonical
from nox_stages.project.test_needs import TestNeeds
from nox_stages.settings.model import Install, Stage, listed


class InstallPlan(msgspec.Struct, frozen=True, kw_only=True):
    name: str  # of the environment's folder
    python: str | None
    settings: Install
    tests: TestNeeds
    tools: tuple[str, ...]
    lock: str | None = None
    resolution: str = "highest"
    prerelease: bool = False
    refresh_daily: bool = False
    installs_project: bool = True
    pins: tuple[str, ...] | None = None  # exact versions, in place of a lock


def slug(text: str) -> str:
    """Text as part of a folder's name. Different texts stay different, also where case is ignored."""
    plain = re.sub(r"[^a-z0-9.-]+", "-", text.lower()).strip("-.")[:40]
    return plain if plain == text else f"{plain}-{files.digest(text.encode(errors='replace'))[:6]}"


def _lock_file(root: Path) -> str | None:
    if (root / "uv.lock").is_file():
        return "uv.lock"
    for levels, parent in enumerate(root.parents, 1):
        if (parent / "uv.lock").is_file():
            workspace = files.table(files.read_toml(parent / "pyproject.toml"), "tool", "uv", "workspace")
            is_member = any(root in parent.glob(pattern) for pattern in files.strings(workspace.get("members")))
            return "../" * levels + "uv.lock" if is_member else None
    return None


def declared(project: Project, extras: tuple[str, ...], *, own: bool) -> list[str]:
    """What pyproject.toml spells out for these extras, with the project's `own` dependencies or not."""
    metadata = files.table(project.pyproject, "project")
    defined = {canonical(name): items for name, items in files.table(metadata, "optional-dependencies").items()}
    chosen = [item for name in extras for item in files.strings(defined.get(canonical(name)))]
    return [*(files.strings(metadata.get("dependencies")) if own else ()), *chosen]


def plan_install(project: Project, cell: Cell, *, existing: bool, inherits: bool) -> InstallPlan:
    settings = project.settings
    stage = settings.stages[cell.stage]
    sharers = {name: other for name, other in settings.stages.items() if _shares(other, stage)}
    dep_set = settings.dep_sets[cell.deps]
    install = msgspec.structs.replace(
        stage.install,
        mode="existing" if existing else stage.install.mode,
        inherit_packages=inherits or stage.install.inherit_packages,
        packages=stage.install.packages + dep_set.packages,
        constraints=stage.install.constraints + dep_set.constraints,
        find_links=stage.install.find_links + dep_set.find_links,
        index=listed(dep_set.index) + listed(stage.install.index),
    )
    name = [
        f"py{slug(cell.python)}" if cell.python else "py",
        cell.deps,
        *([] if stage.install == settings.defaults.install and not stage.source else [next(iter(sharers))]),
        *(["inherited"] if install.inherit_packages else []),
    ]
    tests = TestNeeds(origin="the interpreter") if install.mode == "existing" else test_needs.find(project, install)
    guessing = (install.groups, install.extras, install.requirements) == (None, None, None)
    if guessing and not project.is_package and (project.root / "requirements.txt").is_file() and not existing:
        tests = msgspec.structs.replace(
            tests,
            requirements=("requirements.txt", *tests.requirements),
            origin=f"requirements.txt and {tests.origin}",
        )
    if not project.is_package:
        tests = msgspec.structs.replace(tests, packages=(*tests.packages, *declared(project, tests.extras, own=True)))
    uses_xdist = any(other.workers and not other.in_lockstep and not other.command for other in sharers.values())
    return InstallPlan(
        name="_".join(name),
        python=cell.python,
        settings=install,
        tests=tests,
        tools=("pytest", "coverage[toml]", *(["pytest-xdist"] if uses_xdist else [])),
        lock=_lock_file(project.root) if dep_set.lock else None,
        resolution=dep_set.resolution,
        prerelease=dep_set.prerelease,
        refresh_daily=not dep_set.lock and dep_set.resolution == "highest",
        installs_project=project.is_package,
    )


def _shares(one: Stage, other: Stage) -> bool:
    """Code from another repository could change an environment, so it shares with none of the project's."""
    return one.install == other.install and one.source == other.source
