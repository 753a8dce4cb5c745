"""Run by path in a tested environment. Prints, as JSON, what it is and where the project lies in it."""

from __future__ import annotations

import json
import os
import platform
import re
import sys
import sysconfig
from importlib import metadata
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname


def _comes_from(distribution: metadata.Distribution, root: str) -> bool:
    url = json.loads(distribution.read_text("direct_url.json") or "{}").get("url", "")
    return url.startswith("file:") and os.path.realpath(url2pathname(urlsplit(url).path)) == os.path.realpath(root)


def _installed_layout(distribution: metadata.Distribution) -> dict[str, Any]:
    files = [str(file) for file in distribution.files or ()]
    folders = []
    for file in files:
        if file.endswith(".pth"):
            with open(str(distribution.locate_file(file)), encoding="utf-8", errors="replace") as lines:
                folders += [line.strip() for line in lines if os.path.isdir(line.strip())]
    return {
        "home": str(distribution.locate_file("")),
        "modules": [file for file in files if file.endswith(".py") and not re.match(r"\.\.|_[^/]*editable", file)],
        "folders": folders,
        "top_level": (distribution.read_text("top_level.txt") or "").split(),
    }


def main(root: str, project: str) -> None:
    packages: dict[str, str] = {}
    direct = []
    scripts: dict[str, str] = {}
    layout = None
    for distribution in metadata.distributions():
        name = re.sub(r"[-_.]+", "-", distribution.metadata["Name"] or "").lower()
        if not name or name in packages:
            continue
        packages[name] = distribution.version
        if distribution.read_text("direct_url.json"):
            direct.append(name)
        for entry in distribution.entry_points:
            if entry.group == "console_scripts":
                scripts.setdefault(entry.name, entry.value)
        if name == project or _comes_from(distribution, root):
            layout = {"name": name, **_installed_layout(distribution)}
    facts = {
        "executable": sys.executable,
        "version": platform.python_version(),
        "implementation": sys.implementation.name,
        "site": sysconfig.get_path("purelib"),
        "package_folders": [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))],
        "packages": packages,
        "direct": direct,
        "scripts": scripts,
        "layout": layout,
    }
    print("\n" + json.dumps(facts))


if __name__ == "__main__":
    sys.path[:] = [path for path in sys.path if path != os.path.dirname(os.path.abspath(__file__))]
    main(*sys.argv[1:])
