"""Test dependencies that are listed only for tox, Poetry, Hatch or PDM, or under uv's older key."""

import re
from collections.abc import Iterator

from nox_stages.project import poetry, tox
from nox_stages.project.dependencies import TestDependencies
from nox_stages.project.interpreter import Interpreter
from nox_stages.project.project import Project
from nox_stages.util import files

_PROJECT_FOLDER = re.compile(r"file:///\$\{PROJECT_ROOT\}|\{root(:uri)?\}")


def test_dependencies(project: Project, python: Interpreter | None) -> Iterator[TestDependencies]:
    yield from tox.test_dependencies(project, python)
    yield from _of_poetry(project)
    yield from _of_hatch(project)
    groups = project.tool("pdm", "dev-dependencies")
    if groups.keys() & {"test", "tests", "dev"}:  # `pdm install` takes them all
        packages = [item for items in groups.values() for item in _requirements(items)]
        yield TestDependencies(origin=f"PDM's {_groups(list(groups))}", packages=tuple(packages))
    if packages := _requirements(project.tool("uv").get("dev-dependencies")):
        yield TestDependencies(origin="uv's dev-dependencies", packages=tuple(packages))


def _groups(names: list[str]) -> str:
    return f"group{'s' if names[1:] else ''} {', '.join(names)}"


def _requirements(items: object) -> list[str]:
    """With the tools' names for the project's folder replaced. An editable one is installed as a copy."""
    found = [re.sub(r"^-e\s*", "", _PROJECT_FOLDER.sub(".", item)) for item in files.strings(items)]
    return [re.sub(r"#egg=.*", "", item) if item.startswith(".") else item for item in found if "{" not in item]


def _of_poetry(project: Project) -> Iterator[TestDependencies]:
    """`poetry install` takes every group that is not optional."""
    groups = {
        name: table for name, table in project.tool("poetry", "group").items() if files.table(table, "dependencies")
    }
    own = [name for name in ("test", "tests", "dev") if name in groups][:1]
    old_style = poetry.requirements(project, "dev-dependencies")
    if not (own or old_style):
        return
    names = list(dict.fromkeys([*own, *(name for name, table in groups.items() if not table.get("optional"))]))
    packages = [item for name in names for item in poetry.requirements(project, "group", name, "dependencies")]
    origin = f"Poetry's {_groups(names)}" if names else "Poetry's dev-dependencies"
    yield TestDependencies(origin=origin, packages=(*packages, *old_style))


def _of_hatch(project: Project) -> Iterator[TestDependencies]:
    environments = project.tool("hatch", "envs") | files.table(files.read_toml(project.root / "hatch.toml"), "envs")
    for name in ("hatch-test", "test", "default"):
        if name not in environments:
            continue
        own = files.table(environments, name)
        inherits = name != "hatch-test" and not own.get("detached")
        settings = files.table(environments, str(own.get("template", "default" if inherits else name))) | own
        found = TestDependencies(
            origin=f"Hatch's environment {name}",
            packages=(*_requirements(settings.get("dependencies")), *_requirements(settings.get("extra-dependencies"))),
            extras=tuple(files.strings(settings.get("features"))),
            groups=tuple(files.strings(settings.get("dependency-groups"))),
        )
        if found.packages or found.extras or found.groups:
            yield found
