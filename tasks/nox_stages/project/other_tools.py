"""Test dependencies that only tox, Poetry, Hatch, PDM or uv's older key know of."""

import re
import sys
from collections.abc import Iterator
from typing import Any

from nox_stages import files
from nox_stages.project.project import Project
from nox_stages.project.test_needs import TestNeeds

_FACTORS = re.compile(r"([\w!{},.\s-]+):(?:\s+|$)(.*)")
_REFERENCE = re.compile(r"\{\[([^\]]+)\]([\w-]+)\}")


def test_needs(project: Project) -> Iterator[TestNeeds]:
    ini = files.read_ini(project.root / "tox.ini")
    tox = {key: _tox_lines(ini, "testenv", key) for key in ("deps", "extras", "dependency_groups")}
    yield from _from_tox("tox.ini", tox)
    yield from _from_tox("tox.toml", files.table(files.read_toml(project.root / "tox.toml"), "env_run_base"))
    yield from _from_tox("[tool.tox]", project.tool("tox", "env_run_base"))
    for name in ("test", "tests", "dev"):
        if group := project.tool("poetry", "group", name, "dependencies"):
            yield TestNeeds(origin=f"Poetry's group {name}", packages=tuple(_from_poetry(group)))
    if group := project.tool("poetry", "dev-dependencies"):
        yield TestNeeds(origin="Poetry's dev-dependencies", packages=tuple(_from_poetry(group)))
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
    found: dict[str, list[str]] = {"-r": [], "-c": [], "": []}
    for written in files.strings(settings.get("deps")):
        line = re.sub(r"\{(toxinidir|tox_root)\}(/|\{/\})?", "./", written).replace("{/}", "/")
        option = line[:2] if line[:2] in found else ""
        if "{" not in line and (option or not line.startswith(("-", "."))):
            found[option].append(line.removeprefix(option).strip().removeprefix("./"))
    extras, groups = (
        tuple(name.strip() for line in files.strings(settings.get(key)) for name in line.split(",") if name.strip())
        for key in ("extras", "dependency_groups")
    )
    if extras or groups or any(found.values()):
        requirements, constraints, packages = map(tuple, found.values())
        yield TestNeeds(
            origin=origin,
            groups=groups,
            extras=extras,
            requirements=requirements,
            constraints=constraints,
            packages=packages,
        )


def _from_poetry(group: dict[str, Any]) -> Iterator[str]:
    for name, value in group.items():
        first = value[-1] if isinstance(value, list) and value else value
        details = first if isinstance(first, dict) else {"version": first}
        if name != "python" and "version" in details:
            extras = f"[{','.join(files.strings(details['extras']))}]" if details.get("extras") else ""
            marker = f"; {details['markers']}" if details.get("markers") else ""
            yield name + extras + _poetry_range(str(details["version"]).split("|")[-1].strip()) + marker


def _poetry_range(version: str) -> str:
    if short := re.fullmatch(r"([\^~])\s*(\d+(?:\.\d+)*)(.*)", version):
        numbers = [int(number) for number in short[2].split(".")]
        first_nonzero = next((n for n, number in enumerate(numbers) if number), len(numbers) - 1)
        fixed = first_nonzero if short[1] == "^" else min(1, len(numbers) - 1)
        return f">={short[2]}{short[3]},<{'.'.join(map(str, [*numbers[:fixed], numbers[fixed] + 1]))}"
    return "" if version == "*" else f"=={version}" if version[:1].isdigit() else version
