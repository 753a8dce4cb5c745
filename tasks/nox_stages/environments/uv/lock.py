"""What a uv.lock says beyond the versions, which `uv export` lists."""

import re
from pathlib import Path
from typing import Any

from nox_stages.util import files

_PYPI = "https://pypi.org/simple"


def index_sources(settings: dict[str, Any]) -> list[str]:
    """The packages that [tool.uv.sources] ties to an index."""
    found = []
    for name, value in files.table(settings, "sources").items():
        if any("index" in files.table(source) for source in (value if isinstance(value, list) else [value])):
            found.append(name)
    return found


def _indexes(settings: dict[str, Any]) -> list[dict[str, Any]]:
    indexes = settings.get("index")
    return [files.table(index) for index in indexes] if isinstance(indexes, list) else []


def _default_index(settings: dict[str, Any]) -> str:
    for index in _indexes(settings):
        if index.get("default"):
            return str(index.get("url"))
    return str(settings.get("index-url", _PYPI))


def _comparable(index: str) -> str:
    """A lock has no logins."""
    return re.sub(r"(?<=://)[^/]*@", "", index).removeprefix("file://").removeprefix("./").rstrip("/")


class Lock:
    def __init__(self, path: Path) -> None:
        packages = files.parse_toml(files.read_text(path, 100 * files.MEGABYTE), path.name).get("package")
        self._entries = [files.table(entry) for entry in packages] if isinstance(packages, list) else []
        self.names = {str(entry.get("name")) for entry in self._entries}

    def _with_source(self, *kinds: str) -> list[dict[str, Any]]:
        return [entry for entry in self._entries if files.table(entry, "source").keys() & kinds]

    def extras(self, name: str) -> list[str]:
        """Exactly those that were asked of the package."""
        entries = (entry for entry in self._entries if entry.get("name") == name)
        return [extra for entry in entries for extra in files.table(entry, "optional-dependencies")]

    def from_disk(self) -> set[str]:
        return {entry["name"] for entry in self._with_source("editable", "directory", "path")}

    def explicit_pages(self, settings: dict[str, Any]) -> list[str]:
        """Where the other versions are listed of each package that is locked to one index, which no search includes."""
        explicit = {_comparable(str(index.get("url"))): index for index in _indexes(settings) if index.get("explicit")}
        pages: dict[str, set[str]] = {}
        for entry in self._with_source("registry"):
            if index := explicit.get(_comparable(entry["source"]["registry"])):
                url = str(index["url"]).rstrip("/")
                page = url if index.get("format") == "flat" else f"{url}/{entry['name']}/"
                pages.setdefault(entry["name"], set()).add(page)
        return [found.pop() for found in pages.values() if len(found) == 1]

    def from_other_indexes(self, settings: dict[str, Any]) -> set[str]:
        """The packages that a search by name and version may find elsewhere. The default index may have a mirror."""
        default = _comparable(_default_index(settings))
        entries = self._with_source("registry")
        return {entry["name"] for entry in entries if _comparable(entry["source"]["registry"]) != default}
