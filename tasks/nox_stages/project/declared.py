"""Reads the requirements that a project declares: in groups, in extras and in requirements files."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import dependency_groups
from packaging.utils import canonicalize_name

from nox_stages.project.project import Project
from nox_stages.util import files

_NAME_AND_EXTRAS = re.compile(r"\s*([\w.-]*)\s*(?:\[([^\]]*)\])?")
_EXTRA_MARKER = re.compile(r"""\bextra\s*==\s*["']([^"']+)["']""")
_INCLUDE = re.compile(r"(-r|-c|--requirement|--constraint)[\s=]*(.+)")


def name_of(requirement: str) -> str:
    return canonicalize_name(_name_and_extras(requirement)[0])


def _name_and_extras(requirement: str) -> tuple[str, list[str]]:
    match = _NAME_AND_EXTRAS.match(requirement)
    assert match  # it matches the empty text too
    return match[1], (match[2] or "").replace(",", " ").split()


def in_groups(project: Project, names: Iterable[str]) -> list[str]:
    """The requirements of these dependency groups, and of those that they include."""
    groups = files.table(project.pyproject, "dependency-groups")
    defined = set(map(canonicalize_name, groups))  # uv's `dev` group may be defined elsewhere
    wanted = [name for name in names if canonicalize_name(name) in defined]
    try:
        return list(dependency_groups.resolve(groups, *wanted)) if wanted else []
    except (LookupError, TypeError, ValueError):
        # The installer judges a malformed table. Should it accept this one, an edit to any group must be noticed.
        return [item for items in groups.values() for item in files.strings(items)]


def in_metadata(project: Project) -> list[str]:
    """The requirements in [project], with those of every extra."""
    metadata = files.table(project.pyproject, "project")
    extras = in_extras(project, files.table(metadata, "optional-dependencies"))
    return [*files.strings(metadata.get("dependencies")), *extras]


def own_extras(project: Project, requirements: Iterable[str]) -> list[str]:
    """The extras that requirements such as `mylib[gpu]` ask of the project itself."""
    return extras_of(project.name, requirements)


def extras_of(name: str, requirements: Iterable[str]) -> list[str]:
    return [extra for item in requirements if name_of(item) == name for extra in _name_and_extras(item)[1]]


def in_extras(project: Project, names: Iterable[str]) -> list[str]:
    """The requirements of these extras in pyproject.toml, and of the project's other extras that they refer to."""
    extras = files.table(project.pyproject, "project", "optional-dependencies")
    return _expand_extras(
        {canonicalize_name(name): files.strings(items) for name, items in extras.items()}, project.name, names
    )


def in_built_extras(project_name: str, requires: list[str], names: Iterable[str]) -> list[str]:
    """Like `in_extras`, from a built project's Requires-Dist, where a marker ties each requirement to its extra."""
    extras: dict[str, list[str]] = {}
    for item in requires:
        if marker := _EXTRA_MARKER.search(item):
            extras.setdefault(canonicalize_name(marker[1]), []).append(item.replace(marker[0], "python_version >= '3'"))
    return _expand_extras(extras, project_name, names)


def _expand_extras(extras: dict[str, list[str]], project_name: str, names: Iterable[str]) -> list[str]:
    pending, found = list(names), []
    while pending:
        for item in extras.pop(canonicalize_name(pending.pop(0)), ()):
            if name_of(item) == project_name:
                pending += _name_and_extras(item)[1]
            else:
                found.append(item)
    return found


def read_requirements(path: Path) -> list[str]:
    """A requirements file's entries, without comments and hashes."""
    text = files.read_text(path, errors="replace").replace("\\\n", " ")
    lines = (re.sub(r"(^|\s)(#|--hash\b).*", "", line).strip() for line in text.splitlines())
    return [line for line in lines if line]


def with_included(root: Path, names: Iterable[str], *, constraints: bool = True) -> Iterator[Path]:
    """These requirements files, and those that they include. What is not a file here is left to the installer."""
    pending, seen = [root / name for name in names], set()
    while pending:
        path = Path(os.path.normpath(pending.pop(0)))
        if path in seen or not os.path.isfile(path):
            continue
        seen.add(path)
        yield path
        for included in filter(None, map(_INCLUDE.fullmatch, read_requirements(path))):
            if constraints or included[1] in ("-r", "--requirement"):
                pending.append(path.parent / included[2].strip("'\""))
