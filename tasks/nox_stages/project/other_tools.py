"""Test dependencies that only tox, Poetry, Hatch, PDM or uv's older key know of."""

import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from nox_stages import files
from nox_stages.project.project import Project
from nox_stages.project.test_needs import TestNeeds

_FACTORS = re.compile(r"([\w!{},.\s-]+):(?:\s+|$)(.*)")
_THE_PROJECT = re.compile(r"(?:-e\s*)?\./?(?:\[(.*)\])?")
_REFERENCE = re.compile(r"\{\[([^\]]+)\]([\w-]+)\}")


def test_needs(project: Project) -> Iterator[TestNeeds]:
    for name in ("tox.ini", "setup.cfg"):
        ini = files.read_ini(project.root / name)
        tox = {key: _tox_lines(ini, "testenv", key) for key in ("deps", "extras", "dependency_groups")}
        yield from _from_tox(name, tox)
    yield from _from_tox("tox.toml", files.table(files.read_toml(project.root / "tox.toml"), "env_run_base"))
    yield from _from_tox("[tool.tox]", project.tool("tox", "env_run_base"))
    for name in ("test", "tests", "dev"):
        if group := project.tool("poetry", "group", name, "dependencies"):
            yield TestNeeds(origin=f"Poetry's group {name}", packages=tuple(from_poetry(group)))
    if group := project.tool("poetry", "dev-dependencies"):
        yield TestNeeds(origin="Poetry's dev-dependencies", packages=tuple(from_poetry(group)))
    lists = {
        **{f"Hatch's environment {name}": _hatch(project, name) for name in ("hatch-test", "test", "default")},
        **{
            f"PDM's group {name}": project.tool("pdm", "dev-dependencies").get(name)
            for name in ("test", "tests", "dev")
        },
        "uv's dev-dependencies": project.tool("uv").get("dev-dependencies"),
    }
    for origin, items in lists.items():
        if packages := tuple(item for item in files.strings(items) if "{" not in item and item[:1] != "-"):
            yield TestNeeds(origin=origin, packages=packages)


def _hatch(project: Project, name: str) -> list[str]:
    environment = project.tool("hatch", "envs", name)
    return [
        *files.strings(environment.get("dependencies")),
        *files.strings(environment.get("extra-dependencies")),
    ]


def _tox_lines(ini: dict[str, dict[str, str]], section: str, key: str, depth: int = 0) -> list[str]:
    """The lines that apply to a plain run on this Python, with references to other sections followed."""
    lines = []
    for written in ini.get(section, {}).get(key, "").replace("\\\n", " ").splitlines():
        line = re.sub(r"(^|\s)#.*", "", written).strip()
        if conditional := _FACTORS.fullmatch(line):
            line = conditional[2] if _applies(conditional[1]) else ""
        if reference := _REFERENCE.fullmatch(line):
            lines += _tox_lines(ini, reference[1], reference[2], depth + 1) if depth < 5 else []
        elif line:
            lines.append(line)
    return lines


def _applies(condition: str) -> bool:
    ours = {"py", "py3", "test", "tests", f"py3{sys.version_info.minor}", f"py3.{sys.version_info.minor}"}
    expanded = re.sub(
        r"([\w.]*)\{([^}]*)\}",
        lambda group: ",".join(group[1] + one.strip() for one in group[2].split(",")),
        condition,
    )
    alternatives = (alternative.strip().split("-") for alternative in expanded.split(","))
    return any(
        all((factor.lstrip("!") in ours) != factor.startswith("!") for factor in factors) for factors in alternatives
    )


def _from_tox(origin: str, settings: dict[str, Any]) -> Iterator[TestNeeds]:
    groups, extras = _names(settings.get("dependency_groups")), _names(settings.get("extras"))
    requirements, constraints, packages = [], [], []
    for written in files.strings(settings.get("deps")):
        line = re.sub(r"\{(toxinidir|tox_root)\}(/|\{/\})?", "./", written).replace("{/}", "/")
        if "{" in line:  # a substitution that only tox can make
            continue
        if itself := _THE_PROJECT.fullmatch(line):
            extras += _names(itself[1])
        elif file := re.fullmatch(r"(?:-r|--requirement)[\s=]*(?:\./)?(.+)", line):
            requirements.append(file[1])
        elif file := re.fullmatch(r"(?:-c|--constraint)[\s=]*(?:\./)?(.+)", line):
            constraints.append(file[1])
        elif not (package := re.sub(r"^-e\s*", "", line)).startswith("-"):
            packages.append(package)
    if groups or extras or requirements or constraints or packages:
        yield TestNeeds(
            origin=origin,
            groups=groups,
            extras=extras,
            requirements=tuple(requirements),
            constraints=tuple(constraints),
            packages=tuple(packages),
        )


def _names(value: object) -> tuple[str, ...]:
    return tuple(name for line in files.strings(value) for name in line.replace(",", " ").split() if "{" not in name)


def from_poetry(group: dict[str, Any]) -> Iterator[str]:
    """A table of Poetry's as standard requirements."""
    for name, value in group.items():
        for one in value if isinstance(value, list) else [value]:
            details = one if isinstance(one, dict) else {"version": one}
            if name != "python" and not details.get("optional"):
                yield _poetry_requirement(name, details)


def _poetry_requirement(name: str, details: dict[str, Any]) -> str:
    extras = f"[{','.join(files.strings(details['extras']))}]" if details.get("extras") else ""
    if "path" in details:
        return f"{name}{extras} @ {os.path.join('.', str(details['path']))}"
    if "git" in details:
        revision = details.get("rev") or details.get("tag") or details.get("branch")
        which = f" @ git+{details['git']}@{revision} " if revision else f" @ git+{details['git']} "
    elif "url" in details:
        which = f" @ {details['url']} "
    else:
        which = _poetry_range(str(details.get("version", "*")))
    markers = [f"({marker})" for marker in files.strings(details.get("markers"))]
    for sign, version in re.findall(r"([<>=!~]+)\s*([\d.*]+)", _poetry_range(str(details.get("python", "*")))):
        markers.append(f"python_version {sign} '{version}'")
    if isinstance(details.get("platform"), str):
        markers.append(f"sys_platform == '{details['platform']}'")
    return f"{name}{extras}{which}; {' and '.join(markers)}" if markers else f"{name}{extras}{which}".strip()


def _poetry_range(written: str) -> str:
    version = written.split("|")[-1].strip()  # a standard requirement has no "or", so the last choice stands
    version = re.sub(r"(?<=[\d*])\s+(?=[<>!=])", ",", version)
    if short := re.fullmatch(r"([\^~])\s*(\d+(?:\.\d+)*)(.*)", version):
        numbers = [int(number) for number in short[2].split(".")]
        first_nonzero = next((n for n, number in enumerate(numbers) if number), len(numbers) - 1)
        fixed = first_nonzero if short[1] == "^" else min(1, len(numbers) - 1)
        return f">={short[2]}{short[3]},<{'.'.join(map(str, [*numbers[:fixed], numbers[fixed] + 1]))}"
    return "" if version == "*" else f"=={version}" if version[:1].isdigit() else version
