"""Prints, as JSON, what an environment has installed, and where the project is in it."""

from __future__ import annotations

import json
import os
import platform
import re
import sys
import sysconfig
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname


def _origin(distribution: metadata.Distribution) -> dict[str, Any]:
    """The contents of direct_url.json. Empty for a package that came from an index."""
    try:
        return dict(json.loads(distribution.read_text("direct_url.json") or "{}"))
    except (ValueError, TypeError):
        return {}


def _source_folder(distribution: metadata.Distribution) -> str | None:
    origin = _origin(distribution)
    url = str(origin.get("url"))
    return url2pathname(urlsplit(url).path) if url.startswith("file:") and "dir_info" in origin else None


def _name(distribution: metadata.Distribution) -> str:
    """The canonical name. Empty for the leftovers of a removed package, which old images often have."""
    try:
        name = (distribution.metadata.get_all("Name") or [""])[0]
    except (OSError, ValueError, TypeError):
        return ""
    return re.sub(r"[-_.]+", "-", name).lower()


def _locations(name: str) -> list[str]:
    """Where a top-level name would be imported from. Nothing is imported."""
    try:
        spec = find_spec(name) if name.isidentifier() else None
    except Exception:  # a finder of the project's may raise anything
        return []
    paths = list(spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return [path for path in paths if os.path.isdir(path) or path.endswith(".py")]


def _mapped_by_setuptools(files: list[str]) -> list[str]:
    """The folders in setuptools' editable finder, which also knows the packages inside a namespace."""
    finders = (sys.modules.get(file.removesuffix(".py")) for file in files if file.startswith("__editable__"))
    paths = [str(path) for finder in finders for path in getattr(finder, "MAPPING", {}).values()]
    return [path for path in paths if os.path.isdir(path)]


def _installed_layout(distribution: metadata.Distribution) -> dict[str, Any]:
    files = [str(file) for file in distribution.files or ()]
    folders = []
    for path in (str(distribution.locate_file(file)) for file in files if file.endswith(".pth")):
        with suppress(OSError), open(path, encoding="utf-8", errors="replace") as lines:
            folders += [line.strip() for line in lines if os.path.isdir(line.strip())]
    home = str(distribution.locate_file(""))
    top_level = (distribution.read_text("top_level.txt") or "").split()
    # An .egg-info in the checkout lists the source, which is no copy.
    is_in_place = distribution.read_text("RECORD") is None and not home.endswith(("site-packages", "dist-packages"))
    copies = [file for file in files if file.endswith(".py") and not re.match(r"\.\.|_[^/]*editable", file)]
    return {
        "home": home,
        "modules": [] if is_in_place else copies,
        "top_level": top_level,
        "editable": is_in_place or bool(_origin(distribution).get("dir_info", {}).get("editable")),
        "folders": folders,
        "locations": [path for name in top_level for path in _locations(name)] + _mapped_by_setuptools(files),
        "requires": distribution.requires or [],
    }


def main(root: str, project: str, *extras_of: str) -> None:
    packages: dict[str, str] = {}
    direct = []
    scripts: dict[str, str] = {}
    layout = None
    local = {}
    extras = {}
    for distribution in metadata.distributions():
        name = _name(distribution)
        if not name or name in packages:
            continue
        packages[name] = distribution.version or ""
        if _origin(distribution):
            direct.append(name)
        if name in extras_of:
            extras[name] = distribution.requires or []
        for entry in distribution.entry_points:
            if entry.group == "console_scripts":
                scripts.setdefault(entry.name, entry.value)
        folder = _source_folder(distribution)
        if name == project or (folder and os.path.realpath(folder) == os.path.realpath(root)):
            layout = {"name": name, **_installed_layout(distribution)}
        elif folder:
            local[folder] = {"name": name, **_installed_layout(distribution)}
    info = {
        "executable": sys.executable,
        "version": platform.python_version(),
        "implementation": sys.implementation.name,
        "site": sysconfig.get_path("purelib"),
        "package_folders": [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))],
        "packages": packages,
        "direct": direct,
        "scripts": scripts,
        "layout": layout,
        "local": local,
        "extras": extras,
    }
    print("\n" + json.dumps(info))


if __name__ == "__main__":
    sys.path[:] = [path for path in sys.path if path != os.path.dirname(os.path.realpath(__file__))]
    main(*sys.argv[1:])
