"""Poetry's dependency tables as standard requirements. poetry-core parses them, and is imported only then."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.utils import canonicalize_name

from nox_stages.project.project import Project
from nox_stages.util import files
from nox_stages.util.errors import StageError

if TYPE_CHECKING:
    from poetry.core.constraints.version import Version, VersionRangeConstraint

_MAX_EXCLUSIONS = 100


def requirements(project: Project, *keys: str) -> tuple[str, ...]:
    """The requirements in the table `tool.poetry.<keys>`, without the optional ones."""
    found = []
    for name, value in project.tool("poetry", *keys).items():
        for entry in value if isinstance(value, list) else [value]:
            details = entry if isinstance(entry, dict) else {"version": str(entry)}
            if name.lower() == "python" or details.get("optional"):
                continue
            try:
                found.append(_requirement(name, details, project.root))
            except Exception as error:  # poetry-core trusts its input, and lets the errors of its parsers through
                reason = str(error).strip().partition("\n")[0]
                raise StageError(
                    f"pyproject.toml: cannot read tool.poetry.{'.'.join(keys)}.{name}: {reason}. "
                    "Correct it; `poetry check` says more."
                ) from None
    return tuple(filter(None, found))


def _sources(project: Project) -> list[dict[str, Any]]:
    sources = project.tool("poetry").get("source")
    return [source for source in sources if "url" in files.table(source)] if isinstance(sources, list) else []


def primary_indexes(project: Project) -> list[str]:
    """Those that Poetry searches for every package."""
    primary = (source for source in _sources(project) if source.get("priority", "primary") in ("primary", "default"))
    return [str(source["url"]).rstrip("/") for source in primary if not source.get("secondary")]


def pages_of_tied_packages(project: Project) -> list[str]:
    """For each dependency with a `source`, the page on which that index lists its files."""
    urls = {source.get("name"): str(source["url"]).rstrip("/") for source in _sources(project)}
    groups = project.tool("poetry", "group").values()
    pages = []
    for owner in (project.tool("poetry"), *(group for group in groups if not files.table(group).get("optional"))):
        for name, value in files.table(owner, "dependencies").items():
            for entry in map(files.table, value if isinstance(value, list) else [value]):
                if url := urls.get(str(entry.get("source"))):
                    pages.append(f"{url}/{canonicalize_name(name)}/")
    return pages


def _requirement(name: str, details: dict[str, Any], root: Path) -> str | None:
    """One dependency as a standard requirement, or None if its marker can never be true."""
    from poetry.core.constraints.version import VersionUnion
    from poetry.core.factory import Factory
    from poetry.core.packages.path_dependency import PathDependency
    from poetry.core.packages.vcs_dependency import VCSDependency

    dependency = Factory.create_dependency(name, details, root_dir=root)
    if dependency.marker.is_empty():
        return None
    if dependency.constraint.is_empty():
        raise ValueError(f"no version can satisfy {dependency.pretty_constraint}")
    if isinstance(dependency, PathDependency):  # kept relative, since a container may mount the project elsewhere
        fragment = f"#subdirectory={dependency.source_subdirectory}" if dependency.source_subdirectory else ""
        base = f"{dependency.complete_pretty_name} @ {os.path.join('.', dependency.path)}{fragment}"
    elif isinstance(dependency.constraint, VersionUnion):  # poetry-core would write `||`, which no installer reads
        base = dependency.complete_pretty_name + _specifiers(dependency.constraint.ranges)
    elif isinstance(dependency, VCSDependency) and details["git"].startswith("file:"):  # it would add the host "None"
        base = dependency.base_pep_508_name.replace(dependency.source, details["git"], 1)
    else:
        base = dependency.base_pep_508_name
    return base if dependency.marker.is_any() else f"{base} ; {dependency.marker}"


def _specifiers(ranges: "list[VersionRangeConstraint]") -> str:
    """One range with its gaps excluded. Below a gap that `!=` cannot express, the alternatives are dropped."""
    lowest, highest, excluded = ranges[-1], ranges[-1], list[str]()
    for lower in reversed(ranges[:-1]):
        if (gap := _gap(lower, lowest)) is None:
            break
        lowest, excluded = lower, gap + excluded
    if lowest is highest and lowest.min == lowest.max:
        return f"=={lowest.min}"
    start = [f"{'>=' if lowest.include_min else '>'}{_bound(lowest.min)}"] if lowest.min else []
    end = [f"{'<=' if highest.include_max else '<'}{_bound(highest.max)}"] if highest.max else []
    return ",".join([*start, *(f"!={version}" for version in excluded), *end])


def _bound(version: "Version") -> str:
    """A bound as text. Poetry bounds `1.*` by `1.dev0`, which would make the installer consider pre-releases."""
    return version.to_string().removesuffix(".dev0")


def _gap(lower: "VersionRangeConstraint", upper: "VersionRangeConstraint") -> list[str] | None:
    """The versions and wildcards that cover exactly what lies between two ranges, if a few can."""
    assert lower.max and upper.min  # the ranges of a union are sorted and disjoint
    first, after = _bound(lower.max), _bound(upper.min)
    if lower.max == upper.min:
        return [first]
    if lower.include_max or not upper.include_min or not (first + after).replace(".", "").isdigit():
        return None
    start, end = ([int(number) for number in text.split(".")] for text in (first, after))
    width = max(len(start), len(end))
    start, end = (numbers + [0] * (width - len(numbers)) for numbers in (start, end))
    level = next((index for index in range(width) if start[index] != end[index]), width - 1)
    # From 1.3 up to 2 there is no last version to exclude.
    if any(start[level + 1 :]) or sum(end[level:]) - start[level] > _MAX_EXCLUSIONS:
        return None
    return [
        ".".join(map(str, [*end[:index], number, "*"]))
        for index in range(level, width)
        for number in range(start[index], end[index])
    ]
