"""Lets an environment use another interpreter's packages, such as a vendor image's torch."""

import os
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from nox_stages.environments.interpreter_info import InterpreterInfo
from nox_stages.util import console, files

if TYPE_CHECKING:
    from packaging.requirements import Requirement

# sh runs the second line, and to Python it is a string. Unlike `#!`, this takes any path.
_SCRIPT = """\
#!/bin/sh
'''exec' {python} "$0" "$@"
' '''
import sys

import {module}

if __name__ == "__main__":
    sys.exit({module}.{function}())
"""
# setuptools puts its finder of an editable project last, where an image's older copy of the project would win.
_EDITABLES_FIRST = (
    "import sys; sys.meta_path.sort(key=lambda f: not getattr(f, '__module__', '').startswith('__editable__'))\n"
)


class Unmet(NamedTuple):
    name: str
    version: str
    wanted: str


def excluded_packages(inherited: InterpreterInfo, project_name: str) -> list[str]:
    """The inherited packages that uv must not install. It does not see them, and would fetch them again."""
    replaced = {project_name, *inherited.too_old()}
    if inherited.layout:
        replaced.add(inherited.layout.name)
    for name in inherited.too_old():
        console.warn(
            f"{name} {inherited.packages[name]} is too old for nox-stages, "
            "so this environment gets a newer one of its own"
        )
    return sorted(set(inherited.packages) - replaced)


def _applicable(info: InterpreterInfo, requirements: Iterable[str], extras: Sequence[str]) -> "Iterator[Requirement]":
    from packaging.requirements import InvalidRequirement, Requirement

    python = {"python_version": info.minor, "python_full_version": info.version}
    for text in requirements:
        with suppress(InvalidRequirement, InvalidVersion):
            requirement = Requirement(text)
            marker = requirement.marker
            if not marker or any(marker.evaluate({**python, "extra": extra}) for extra in ("", *extras)):
                yield requirement


def unmet_requirements(info: InterpreterInfo, requirements: Iterable[str], extras: Sequence[str]) -> Iterator[Unmet]:
    """The requirements that an installed package does not meet, since uv was told to leave it alone."""
    for requirement in _applicable(info, requirements, extras):
        version = info.packages.get(canonicalize_name(requirement.name))
        with suppress(InvalidVersion):
            if version and not requirement.specifier.contains(version, prereleases=True):
                yield Unmet(requirement.name, version, str(requirement.specifier))


def extras_asked(
    info: InterpreterInfo, requirements: Iterable[str], extras: Sequence[str], packages: Collection[str]
) -> dict[str, set[str]]:
    """The extras that the requirements ask of these packages."""
    found: dict[str, set[str]] = {}
    for requirement in _applicable(info, requirements, extras) if packages else ():
        if requirement.extras and (name := canonicalize_name(requirement.name)) in packages:
            found.setdefault(name, set()).update(requirement.extras)
    return found


def link_packages(inherited: InterpreterInfo, site: Path) -> None:
    """Puts the inherited folders on sys.path. Unlike --system-site-packages, this works for a base that is a venv."""
    lines = [_EDITABLES_FIRST, *(f"import site; site.addsitedir({path!a})\n" for path in inherited.package_folders)]
    files.write_atomic(site / "zy_nox_stages_inherited.pth", "".join(lines))


def copy_programs(inherited: InterpreterInfo, scripts: Path, python: str) -> None:
    """Writes the inherited scripts, such as torchrun, for the environment's Python, so that they see the project."""
    for name, target in inherited.scripts.items():
        match = re.fullmatch(r"([\w.]+)\s*:\s*([\w.]+)(\s*\[.*)?", target)
        script = scripts / os.path.basename(name)
        if match and not script.exists():
            files.write_atomic(script, _SCRIPT.format(python=shlex.quote(python), module=match[1], function=match[2]))
            script.chmod(0o755)
