"""Test dependencies from tox's settings, as tox would take them for a plain run on the stage's Python."""

import itertools
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from nox_stages.project.dependencies import TestDependencies
from nox_stages.project.interpreter import Interpreter
from nox_stages.project.project import Project
from nox_stages.util import files
from nox_stages.util.errors import StageError

_KEYS = ("deps", "extras", "dependency_groups")
_CONDITIONAL = re.compile(r"([\w!{},.*?\s-]+):(?:\s+|$)(.*)")
_THE_PROJECT = re.compile(r"(?:-e\s*)?\./?(?:\[(.*)\])?")
_REFERENCE = re.compile(r"\{\[([^\]]+)\]([\w-]+)\}")
_OF_A_PYTHON = re.compile(r"testenv:(py|pypy|cpython)?(3[\d.]*|3?\.?\{[\d., -]+\})t?")
_VARIABLE = re.compile(r"\{env:(\w+)(?::([^{}]*))?\}")
_RANGE = re.compile(r"(\d{0,4})\s*-\s*(\d{0,4})")
_MAX_ALTERNATIVES = 100_000
_ARCHITECTURES = {"amd64": "x86_64", "aarch64": "arm64", "i386": "x86", "i686": "x86"}


def test_dependencies(project: Project, python: Interpreter | None) -> Iterator[TestDependencies]:
    """With no `python`, conditional lines are left out, and the result says that it `awaits_python`."""
    for name in ("tox.ini", "setup.cfg"):
        yield from _from_ini(name, files.read_ini(project.root / name), python)
    yield from _from_settings("tox.toml", files.table(files.read_toml(project.root / "tox.toml"), "env_run_base"))
    yield from _from_settings("[tool.tox]", project.tool("tox", "env_run_base"))


def _from_ini(name: str, ini: dict[str, dict[str, str]], python: Interpreter | None) -> Iterator[TestDependencies]:
    undecided = []

    def is_met(condition: str) -> bool:
        if python is None:
            undecided.append(condition)
        return python is not None and applies(condition, factors_of(python))

    # A section for the stage's Python, such as [testenv:py311], replaces the keys that it has.
    versioned = [name for name in ini if _OF_A_PYTHON.fullmatch(name)]
    settings = {}
    for key in _KEYS:
        own = (section for section in versioned if key in ini[section] and is_met(section.partition(":")[2]))
        settings[key] = _lines(ini, next(own, "testenv"), key, is_met)
    origin = f"{name} (its conditional lines are added once the Python is found)" if undecided else name
    yield from _from_settings(origin, settings, awaits_python=bool(undecided))


def _lines(
    ini: dict[str, dict[str, str]], section: str, key: str, is_met: Callable[[str], bool], depth: int = 0
) -> list[str]:
    """The lines whose condition is met, with references to other sections followed."""
    lines = []
    for raw in ini.get(section, {}).get(key, "").replace("\\\n", " ").splitlines():
        line = re.sub(r"(^|\s)#.*", "", raw).strip()
        if conditional := _CONDITIONAL.fullmatch(line):
            line = conditional[2] if is_met(conditional[1]) else ""
        line = _VARIABLE.sub(lambda found: os.environ.get(found[1], found[2] or ""), line).strip()
        if reference := _REFERENCE.fullmatch(line):
            lines += _lines(ini, reference[1], reference[2], is_met, depth + 1) if depth < 5 else []
        elif line:
            lines.append(line)
    return lines


def factors_of(python: Interpreter) -> set[str]:
    """The factors of every name that a test environment on this interpreter can have, and of its platform."""
    suffix = "t" if python.free_threaded else ""
    dotted = f"3.{python.minor}{suffix}"
    prefixes = ("py", "cpython") if python.implementation == "cpython" else (python.implementation,)
    names = {prefix + version for prefix in prefixes for version in ("", "3", dotted, dotted.replace(".", ""))}
    machine = python.machine.lower()
    return {*names, dotted, "test", "tests", python.system, _ARCHITECTURES.get(machine, machine)}


def applies(condition: str, factors: set[str]) -> bool:
    """A comma means "or", a hyphen "and", and `!` "not". Braces enclose alternatives and ranges."""
    for term in re.findall(r"(?:\{[^}]*\}|[^,{])+", condition):
        pieces = re.split(r"\{([^}]*)\}", term)
        choices = [_alternatives(piece) if index % 2 else [piece.strip()] for index, piece in enumerate(pieces)]
        for name in map("".join, itertools.islice(itertools.product(*choices), _MAX_ALTERNATIVES)):
            if all((factor.lstrip("!") in factors) != factor.startswith("!") for factor in name.split("-")):
                return True
    return False


def _alternatives(in_braces: str) -> list[str]:
    found: list[str] = []
    for item in map(str.strip, in_braces.split(",")):
        bounds = _RANGE.fullmatch(item)
        if not bounds or not any(bounds.groups()):
            found.append(item)
            continue
        # An open end covers every Python: `py3{10-}` counts minor versions, and `py{310-}` has the 3 in front.
        base = 300 if 300 <= int(bounds[1] or bounds[2]) < 400 else 0
        low, high = sorted((int(bounds[1] or base), int(bounds[2] or base + 99)))
        found += map(str, range(low, high + 1))
    return found


def _from_settings(origin: str, settings: dict[str, Any], *, awaits_python: bool = False) -> Iterator[TestDependencies]:
    groups, extras = _names(settings.get("dependency_groups")), _names(settings.get("extras"))
    requirements, constraints, packages = [], [], []
    deps = settings.get("deps")
    if isinstance(deps, dict) or (isinstance(deps, list) and not all(isinstance(item, str) for item in deps)):
        raise _unreadable(origin, "a table among its `deps`")
    for raw in files.strings(deps):
        line = re.sub(r"\{(toxinidir|tox_root)\}(/|\{/\})?", "./", raw).replace("{/}", "/")
        if "{" in line:
            raise _unreadable(origin, f"`{raw[:80]}`")
        if itself := _THE_PROJECT.fullmatch(line):
            extras += _names(itself[1])
        elif file := re.fullmatch(r"(?:-r|--requirement)[\s=]*(?:\./)?(.+)", line):
            requirements.append(file[1])
        elif file := re.fullmatch(r"(?:-c|--constraint)[\s=]*(?:\./)?(.+)", line):
            constraints.append(file[1])
        elif not (package := re.sub(r"^-e\s*", "", line)).startswith("-"):
            packages.append(package)
    if groups or extras or requirements or constraints or packages or awaits_python:
        yield TestDependencies(
            origin=origin,
            groups=groups,
            extras=extras,
            requirements=tuple(requirements),
            constraints=tuple(constraints),
            packages=tuple(packages),
            awaits_python=awaits_python,
        )


def _unreadable(origin: str, what: str) -> StageError:
    """Leaving a dependency out could make tests skip."""
    return StageError(
        f"{origin} has {what}, which only tox can work out. List the test dependencies in `install.packages`, "
        "and set `install.requirements = []` so that tox's are not read."
    )


def _names(value: object) -> tuple[str, ...]:
    return tuple(name for line in files.strings(value) for name in line.replace(",", " ").split() if "{" not in name)
