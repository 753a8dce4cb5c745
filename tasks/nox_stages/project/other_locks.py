"""The versions in a lock file of Poetry or PDM, or in a standard pylock.toml."""

from typing import Any

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from nox_stages.project import poetry
from nox_stages.project.project import Project
from nox_stages.util import files

# Each with the command that brings it up to date.
NAMES = {"poetry.lock": "poetry lock", "pdm.lock": "pdm lock", "pylock.toml": ""}


class Locked(msgspec.Struct, frozen=True):
    lines: list[str]  # as in a requirements file
    pages: list[str]  # that list the files of the packages from indexes that are not searched anyway


def find(project: Project) -> str | None:
    return next((name for name in NAMES if (project.root / name).is_file()), None)


def _commit(entry: dict[str, Any]) -> str | None:
    """The URL of a package from git, as each of the three writes it."""
    source, vcs = files.table(entry, "source"), files.table(entry, "vcs")
    for table, url, commit in (
        (source, "url", "resolved_reference"),
        (entry, "git", "revision"),
        (vcs, "url", "commit-id"),
    ):
        if url in table and commit in table:
            folder = f"#subdirectory={table['subdirectory']}" if "subdirectory" in table else ""
            return f"git+{table[url]}@{table[commit]}{folder}"
    return None


def _is_from_an_index(entry: dict[str, Any]) -> bool:
    is_elsewhere = entry.keys() & {"path", "url", "directory", "archive", "vcs", "git"}
    return not is_elsewhere and files.table(entry, "source").get("type", "legacy") == "legacy"


def _pins(name: str, entries: list[dict[str, Any]]) -> list[str]:
    """A lock has several versions of a package where they depend on the Python or the system."""
    versions = sorted({Version(str(entry.get("version"))) for entry in entries})
    if len(versions) == 1:
        return [f"{name}=={versions[0]}"]
    markers = [entry.get("markers", entry.get("marker")) for entry in entries]
    if all(isinstance(marker, str) and "extra" not in marker and "groups" not in marker for marker in markers):
        return [f"{name}=={entry['version']} ; {marker}" for entry, marker in zip(entries, markers, strict=True)]
    return [f"{name}>={versions[0].public},<={versions[-1].public}"]


def read(project: Project, lock: str) -> Locked:
    data = files.parse_toml(files.read_text(project.root / lock, 100 * files.MEGABYTE), lock)
    packages = data.get("package", data.get("packages"))
    by_name: dict[str, list[dict[str, Any]]] = {}
    lines, pages = [], []
    searched = ["https://pypi.org/simple", *poetry.primary_indexes(project)]
    for entry in map(files.table, packages if isinstance(packages, list) else []):
        name = str(canonicalize_name(str(entry.get("name"))))
        if commit := _commit(entry):
            lines.append(f"{name} @ {commit}")
        elif _is_from_an_index(entry):
            by_name.setdefault(name, []).append(entry)
            index = files.table(entry, "source").get("url") or entry.get("index")
            if isinstance(index, str) and index.rstrip("/") not in searched:
                pages.append(f"{index.rstrip('/')}/{name}/")
    for name, entries in by_name.items():
        try:
            lines += _pins(name, entries)
        except InvalidVersion:  # a local package, whose version its build computes
            continue
    return Locked(list(dict.fromkeys(lines)), list(dict.fromkeys(pages)))
