"""Reads a file that describes a conda environment: an environment.yml, a list of packages, or a lock file."""

import re
import sys
from pathlib import Path
from typing import Any

import msgspec

from nox_stages.util import files
from nox_stages.util.errors import StageError

_MAX_SIZE = 100 * files.MEGABYTE  # of a lock file
_MAX_YAML_SIZE = files.MEGABYTE
_SELECTORS = {"linux": ("linux",), "osx": ("darwin",), "win": ("win32",), "unix": ("linux", "darwin")}
_PYTHON = re.compile(r"(?:\S*::)?python(?![\w.-])\s*(.*)", re.I)
_MINOR = re.compile(r"(?:==?|~=(?=3\.\d+\.\d))?\s*(3\.\d+)(?![\d,|])[^,|]*")


class CondaFile(msgspec.Struct, frozen=True, kw_only=True):
    channels: list[str] = []
    packages: list[str] = []  # conda's match specs
    pip: list[str] = []  # lines of a requirements file
    variables: dict[str, str] = {}
    lock_digest: str | None = None  # of a lock file, which the tool reads itself

    @property
    def python(self) -> str | None:
        """The minor version that it pins, such as `3.12` or `3.14t`."""
        for constraint in filter(None, map(python_constraint, self.packages)):
            if pinned := _MINOR.fullmatch(constraint):
                is_free_threaded = re.search(r"cp3\d+t\b|python-freethreading", " ".join(self.packages))
                return pinned[1] + ("t" if is_free_threaded else "")
        return None


def python_constraint(spec: str) -> str | None:
    """What follows `python` in a match spec. None for another package."""
    found = _PYTHON.fullmatch(spec.strip())
    return found[1] if found else None


def read(path: Path, system: str = sys.platform) -> CondaFile:
    """`system` decides selectors such as `sel(linux)`."""
    text = files.read_text(path, _MAX_SIZE)
    is_yaml = path.suffix in (".yml", ".yaml")
    if re.search(r"^@EXPLICIT\s*$", text, re.M) or (is_yaml and re.search(r"^package:\s*$", text, re.M)):
        return CondaFile(lock_digest=files.digest(text.encode()))
    name = files.display_path(path)
    if is_yaml or re.search(r"^dependencies\s*:", text, re.M):
        found = _from_yaml(_parse(text, name), name, system)
    else:
        lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines())
        found = CondaFile(packages=list(filter(None, lines)))
    if option := next((item for item in (*found.packages, *found.channels) if item.startswith("-")), None):
        raise StageError(
            f"{name}: {option[:80]!r} is not a conda package or channel. pip's options belong under `pip:`."
        )
    return found


def _parse(text: str, name: str) -> dict[str, Any]:
    import yaml

    if len(text) > _MAX_YAML_SIZE:
        raise StageError(f"{name} is larger than the limit of 1 MB. Is it the right file?")
    try:
        data = yaml.load(text, yaml.BaseLoader)  # keeps `3.10` as it is written
    except (yaml.YAMLError, RecursionError) as error:
        reason = " ".join(str(error).replace('in "<unicode string>", ', "").split())
        raise StageError(f"{name} is not valid YAML: {reason[:400]}") from None
    if not isinstance(data, dict) or "dependencies" not in data:
        raise StageError(f"{name} has no `dependencies`, so it does not describe a conda environment.")
    return data


def _from_yaml(data: dict[str, Any], name: str, system: str) -> CondaFile:
    def converted(key: str, value: object, kind: Any, expected: str) -> Any:
        try:
            return msgspec.convert(value, kind)
        except msgspec.ValidationError:
            raise StageError(f"{name}: `{key}` must be {expected}.") from None

    packages, pip = [], []
    for entry in converted("dependencies", data["dependencies"] or [], list, "a list, with `- ` before each entry"):
        if not isinstance(entry, dict):
            packages.append(converted("dependencies", entry, str, "a list of packages"))
            continue
        for key, value in entry.items():
            selector = re.fullmatch(r"sel\((\w+)\)", key)
            if key == "pip":
                pip += converted("pip", value or [], list[str], "a list of requirements")
            elif selector and selector[1] in _SELECTORS:
                selected = converted(key, value, str, "one package")
                packages += [selected] if system in _SELECTORS[selector[1]] else []
            else:
                raise StageError(f"{name}: cannot read the dependency `{key[:80]}:`. Write a version as `numpy=2.3`.")
    return CondaFile(
        channels=converted("channels", data.get("channels") or [], list[str], "a list of names"),
        packages=[spec.strip() for spec in packages if spec.strip()],
        pip=[line.strip() for line in pip if line.strip()],
        variables=converted("variables", data.get("variables") or {}, dict[str, str], "a table of names and values"),
    )
