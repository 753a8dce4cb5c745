"""Finds where a project lists what its tests need."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from nox_stages import files
from nox_stages.errors import StageError, nearest
from nox_stages.project.project import Project, canonical
from nox_stages.settings.model import Install

_TEST_NAMES = ("test", "tests", "testing")
_DEV_NAMES = ("dev", "develop", "development")
_FILE_SHAPES = (
    "requirements/{}.txt",
    "requirements-{}.txt",
    "requirements_{}.txt",
    "{}-requirements.txt",
    "{}_requirements.txt",
    "requirements.{}.txt",
    "{}/requirements.txt",
    "requirements/requirements-{}.txt",
    "requirements/requirements_{}.txt",
)


class TestNeeds(msgspec.Struct, frozen=True, kw_only=True):
    origin: str
    groups: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()


def find(project: Project, install: Install) -> TestNeeds:
    if (install.groups, install.extras, install.requirements) != (None, None, None):
        return _as_set(project, install)
    from nox_stages.project import other_tools

    # A list for developers often holds only linters and tox, so it must mention pytest to come before tox.ini.
    for_developers = list(_named(project, _DEV_NAMES))
    guesses = [
        *(needs for needs, _ in _named(project, _TEST_NAMES)),
        *(needs for needs, text in for_developers if "pytest" in text),
        *other_tools.test_needs(project),
        *(needs for needs, _ in for_developers),
    ]
    return guesses[0] if guesses else TestNeeds(origin="nowhere (no test group, extra, requirements file or tox.ini)")


def _as_set(project: Project, install: Install) -> TestNeeds:
    groups, extras, requirements = install.groups or (), install.extras or (), install.requirements or ()
    _refuse_unknown("groups", groups, list(files.table(project.pyproject, "dependency-groups")))
    metadata = files.table(project.pyproject, "project")
    if metadata and "optional-dependencies" not in metadata.get("dynamic", ()):
        _refuse_unknown("extras", extras, list(files.table(metadata, "optional-dependencies")))
    named = [*(f"group {name}" for name in groups), *(f"extra {name}" for name in extras), *requirements]
    return TestNeeds(
        origin=f"the settings ({', '.join(named) or 'none'})",
        groups=groups,
        extras=extras,
        requirements=requirements,
    )


def _refuse_unknown(key: str, names: tuple[str, ...], defined: list[str]) -> None:
    for name in names:
        if canonical(name) not in map(canonical, defined):
            hint = f'Did you mean "{nearest(name, defined)}"?' if defined else "It defines none."
            raise StageError(f'install.{key}: pyproject.toml has no "{name}". {hint}')


def _named(project: Project, names: tuple[str, ...]) -> Iterator[tuple[TestNeeds, str]]:
    """Each list with one of these names, and its text."""
    groups = {
        canonical(name): (name, items) for name, items in files.table(project.pyproject, "dependency-groups").items()
    }
    for name, items in (groups[name] for name in names if name in groups):
        yield TestNeeds(origin=f"the group {name}", groups=(name,)), str(items)
    extras = _extras(project)
    for name in (name for name in names if name in extras):
        yield TestNeeds(origin=f"the extra {name}", extras=(name,)), extras[name]
    for path in (shape.format(name) for name in names for shape in _FILE_SHAPES):
        if (project.root / path).is_file():
            yield (
                TestNeeds(origin=path, requirements=(path,)),
                files.read_text(project.root / path, errors="replace"),
            )


def _extras(project: Project) -> dict[str, str]:
    found = {
        **_extras_of_setup_py(project.root / "setup.py"),
        **files.read_ini(project.root / "setup.cfg").get("options.extras_require", {}),
        **project.tool("poetry", "extras"),
        **project.tool("setuptools", "dynamic", "optional-dependencies"),
        **files.table(project.pyproject, "project", "optional-dependencies"),
    }
    return {canonical(name): str(items) for name, items in found.items()}


def _extras_of_setup_py(path: Path) -> dict[str, str]:
    """setup.py builds its extras in any way it likes, so each key that it uses counts as one."""
    text = files.read_text(path, errors="replace") if path.is_file() else ""
    if "extras_require" not in text:
        return {}
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, RecursionError):
        return {}
    commands = {id(node.value) for node in nodes if isinstance(node, ast.keyword) and node.arg != "extras_require"}
    keys: list[object] = []
    for node in nodes:
        if isinstance(node, ast.Dict) and id(node) not in commands:
            keys += [key.value for key in node.keys if isinstance(key, ast.Constant)]
        elif isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            keys.append(node.slice.value)
        elif isinstance(node, ast.keyword):
            keys.append(node.arg)
    return {key: text for key in keys if isinstance(key, str) and re.fullmatch(r"[\w.-]+", key)}
