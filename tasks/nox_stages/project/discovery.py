"""Finds where a project lists its test dependencies."""

import ast
import re
from collections.abc import Iterator

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from nox_stages.project import declared, syntax, uv_defaults
from nox_stages.project.dependencies import TestDependencies
from nox_stages.project.interpreter import Interpreter
from nox_stages.project.project import Project
from nox_stages.settings.install import Install
from nox_stages.util import files
from nox_stages.util.errors import StageError, did_you_mean

TEST_NAMES = ("test", "tests", "testing")
DEV_NAMES = ("dev", "develop", "development")
_PLAIN_FILE = "requirements.txt"
_FILE_PATTERNS = (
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


NOT_FOUND = TestDependencies(origin="no test group, extra, requirements file or tox.ini")


def find(project: Project, install: Install, python: Interpreter | None) -> TestDependencies:
    if _is_set(install):
        found = _from_settings(project, install)
        return replace(found, members=uv_defaults.members(project, found.groups, ()))
    found = _search(project, python)
    # A conda environment brings the developers' tools itself.
    follows_uv = "default-groups" in project.tool("uv") if install.brings_python else uv_defaults.uses_uv(project)
    if follows_uv and (defaults := uv_defaults.default_groups(project, found)):
        named = f"uv's default groups ({', '.join(defaults)})"
        origin = named if found is NOT_FOUND else f"{found.origin} and {named}"
        found = replace(found, origin=origin, groups=(*found.groups, *defaults))
    if members := uv_defaults.members(project, found.groups, TEST_NAMES):
        origin = "the workspace's members" if found is NOT_FOUND else f"{found.origin} and the workspace's members"
        found = replace(found, origin=origin, members=members)
    return found


def _search(project: Project, python: Interpreter | None) -> TestDependencies:
    found = next(_candidates(project, python), NOT_FOUND)
    # Where [project] does not say what the code needs, requirements.txt usually does.
    is_described = "project" in project.pyproject or (project.is_package and found is not NOT_FOUND)
    if is_described or not (project.root / _PLAIN_FILE).is_file() or _PLAIN_FILE in found.requirements:
        return found
    origin = _PLAIN_FILE if found is NOT_FOUND else f"{_PLAIN_FILE} and {found.origin}"
    return replace(found, origin=origin, requirements=(_PLAIN_FILE, *found.requirements))


def files_read(project: Project, install: Install) -> list[str]:
    """Other tools' settings that `find` may read, and the lists that it would have found if they were there."""
    if _is_set(install):
        return []
    lists = [pattern.format(name) for name in (*TEST_NAMES, *DEV_NAMES) for pattern in _FILE_PATTERNS]
    return ["tox.ini", "tox.toml", *(name for name in (*lists, _PLAIN_FILE) if not (project.root / name).exists())]


def _is_set(install: Install) -> bool:
    return (install.groups, install.extras, install.requirements) != (None, None, None)


def _candidates(project: Project, python: Interpreter | None) -> Iterator[TestDependencies]:
    """The candidates, best first. They are read lazily, since a file that is not needed may be unreadable."""
    yield from (found for found, _ in _lists_named(project, TEST_NAMES))
    # A list for developers often has only linters and tox, so it must mention pytest to come before tox.ini.
    yield from (found for found, text in _lists_named(project, DEV_NAMES) if "pytest" in text)
    from nox_stages.project import other_tools

    yield from other_tools.test_dependencies(project, python)
    yield from (found for found, _ in _lists_named(project, DEV_NAMES))
    is_the_only_list = not project.is_package or "pytest" in _requirements_text(project, _PLAIN_FILE)
    if is_the_only_list and (project.root / _PLAIN_FILE).is_file():
        yield TestDependencies(origin=_PLAIN_FILE, requirements=(_PLAIN_FILE,))


def _from_settings(project: Project, install: Install) -> TestDependencies:
    groups, extras, requirements = install.groups or (), install.extras or (), install.requirements or ()
    _require_defined("groups", groups, uv_defaults.defined_groups(project))
    metadata = files.table(project.pyproject, "project")
    if metadata and "optional-dependencies" not in files.strings(metadata.get("dynamic")):
        _require_defined("extras", extras, list(files.table(metadata, "optional-dependencies")))
    named = [*(f"group {name}" for name in groups), *(f"extra {name}" for name in extras), *requirements]
    return TestDependencies(
        origin=f"the settings ({', '.join(named) or 'none'})",
        groups=groups,
        extras=extras,
        requirements=requirements,
    )


def _require_defined(key: str, names: tuple[str, ...], defined: list[str]) -> None:
    for name in names:
        if canonicalize_name(name) not in map(canonicalize_name, defined):
            hint = did_you_mean(name, defined) or f" It defines {', '.join(defined) or 'none'}."
            raise StageError(f'install.{key}: pyproject.toml has no "{name}".{hint}')


def _requirements_text(project: Project, name: str) -> str:
    paths = declared.with_included(project.root, [name], constraints=False)
    return "\n".join(line for path in paths for line in declared.read_requirements(path))


def _lists_named(project: Project, names: tuple[str, ...]) -> Iterator[tuple[TestDependencies, str]]:
    """Each list with one of these names, and its text."""
    groups: dict[str, str] = {
        canonicalize_name(name): name for name in files.table(project.pyproject, "dependency-groups")
    }
    for name in (groups[name] for name in names if name in groups):
        yield TestDependencies(origin=f"the group {name}", groups=(name,)), str(declared.in_groups(project, [name]))
    extras = _extras(project)
    for name in (name for name in names if name in extras):
        text = extras[name] + str(declared.in_extras(project, [name]))
        yield TestDependencies(origin=f"the extra {name}", extras=(name,)), text
    for path in (pattern.format(name) for name in names for pattern in _FILE_PATTERNS):
        if (project.root / path).is_file():
            yield TestDependencies(origin=path, requirements=(path,)), _requirements_text(project, path)


def _extras(project: Project) -> dict[str, str]:
    found = {
        **_extras_of_setup_py(project.read_setup_py()),
        **files.read_ini(project.root / "setup.cfg").get("options.extras_require", {}),
        **project.tool("poetry", "extras"),
        **project.tool("setuptools", "dynamic", "optional-dependencies"),
        **files.table(project.pyproject, "project", "optional-dependencies"),
    }
    return {canonicalize_name(name): str(items) for name, items in found.items()}


def _extras_of_setup_py(text: str) -> dict[str, str]:
    """The extras in setup.py, with their text. Where it computes them, every key that it uses counts as one."""
    if "extras_require" not in text or not (module := syntax.parse(text)):
        return {}
    nodes = list(ast.walk(module))
    keywords = [node for node in nodes if isinstance(node, ast.keyword)]
    values = [node.value for node in keywords if node.arg == "extras_require"]
    if values and isinstance(values[0], ast.Dict) and all(isinstance(key, ast.Constant) for key in values[0].keys):
        pairs = zip(values[0].keys, values[0].values, strict=True)
        return {
            str(key.value): ast.unparse(items) if isinstance(items, ast.List) else text
            for key, items in pairs
            if isinstance(key, ast.Constant)
        }
    other_arguments = {id(node.value) for node in keywords if node.arg != "extras_require"}  # such as cmdclass
    keys: list[object] = [node.arg for node in keywords]
    for node in nodes:
        if isinstance(node, ast.Dict) and id(node) not in other_arguments:
            keys += [key.value for key in node.keys if isinstance(key, ast.Constant)]
        elif isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            keys.append(node.slice.value)
    return {key: text for key in keys if isinstance(key, str) and re.fullmatch(r"[\w.-]+", key)}
