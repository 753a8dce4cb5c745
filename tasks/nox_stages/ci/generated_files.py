"""Formats, writes and checks generated files. A header marks them, so that a hand-written file is never lost."""

import difflib
import itertools
import re
from pathlib import Path
from typing import Any

import yaml

from nox_stages.ci.pipeline import GeneratedFile
from nox_stages.project.project import Project
from nox_stages.util import console, files
from nox_stages.util.errors import StageError

_MARKER = "# Written by `nox -s ci-generate`"
_HEADER = f"{_MARKER} from [tool.nox-stages] in pyproject.toml. Change those, not this file.\n"


class OneLine(dict[str, Any]):
    """A table that is written on one line."""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # PyYAML writes YAML 1.1, so it leaves strings unquoted that YAML 1.2 reads as numbers: 1e3, 0o7.
        looks_numeric = re.fullmatch(r"[-+]?\.?[0-9][\w.+-]*", text)
        style = "|" if "\n" in text else "'" if looks_numeric else None
        if style is None and "'" in text and '"' not in text and "," in text and not text.startswith("${{"):
            style = '"'  # a session's name, whose quotes would be doubled within a table on one line
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def represent_one_line(self, table: OneLine) -> yaml.MappingNode:
        return self.represent_mapping("tag:yaml.org,2002:map", table, flow_style=True)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(OneLine, _Dumper.represent_one_line)


def without_blanks(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value not in (None, "", {}, [])}


def merged(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    """Tables merge by key, and any other value of `theirs` wins."""
    result = dict(ours)
    for key, value in theirs.items():
        is_table = isinstance(value, dict) and isinstance(ours.get(key), dict)
        result[key] = merged(ours[key], value) if is_table else value
    return result


def as_yaml(data: dict[str, Any]) -> str:
    """The text of a generated YAML file, with its header."""
    try:
        text: str = yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10**6)
    except yaml.representer.RepresenterError as error:
        raise StageError(
            f"YAML has no value such as {error.args[-1]}, in one of your `ci` steps or jobs. Put it in quotes."
        ) from None
    return _HEADER + text


def repository_root(project: Project) -> Path:
    """The root of the project's repository, according to `ci.directory`."""
    directory, root = project.settings.defaults.ci.directory, project.root.resolve()
    for top in (root, *root.parents):
        if Path(directory) == root.relative_to(top):
            return top
    raise StageError(
        f"`ci.directory` must be the project's folder within its repository, and the project is not in {directory}"
    )


def _read(path: Path) -> str:
    return files.read_text(path, 64 * files.MEGABYTE, errors="replace")


def is_generated(path: Path) -> bool:
    return _read(path).lstrip("-\n ").startswith(_MARKER)


def earlier_text(path: Path) -> str:
    """What was generated at that path before, with the project's changes. Empty if nothing was."""
    return _read(path) if path.is_file() and is_generated(path) else ""


def _normalized(node: object) -> object:
    """Formatters differ in how they write what is empty, and in the last line break of a text."""
    if isinstance(node, dict):
        return {key: _normalized(value) for key, value in node.items()} or ""
    if isinstance(node, list):
        return list(map(_normalized, node))
    return "" if node in (None, "null", "~") else str(node).strip()


def _meaning(text: str, name: str) -> object:
    try:
        return _normalized(yaml.load(text, yaml.BaseLoader))  # as text, since YAML 1.1 would read `on` as true
    except (yaml.YAMLError, RecursionError) as error:
        raise StageError(
            f"{name} is not valid YAML: {error}\nRun `nox -s ci-generate`, and commit the result."
        ) from None


def write(file: GeneratedFile) -> None:
    """Write the file. A hand-written one at that path is backed up first."""
    path = file.path
    if path.exists() and not is_generated(path):
        backups = (path.with_name(f"{path.name}.{number}.bak") for number in itertools.count(1))
        kept = path.rename(next(backup for backup in backups if not backup.exists()))
        console.warn(f"{files.display_path(path)} was not generated, so it is kept as {kept.name}")
    files.write_atomic(path, file.text)
    console.say(f"wrote {files.display_path(path)}", "good")


def check(file: GeneratedFile) -> None:
    """Fail, showing a diff, unless the file on disk means the same, however it is laid out."""
    name = files.display_path(file.path)
    if not file.path.exists():
        raise StageError(f"{name} is missing. Run `nox -s ci-generate`, and commit the result.")
    actual, expected = _meaning(_read(file.path), name), _meaning(file.text, name)
    if actual != expected:
        before, after = (yaml.dump(data, Dumper=_Dumper, width=10**6).split("\n") for data in (actual, expected))
        console.show("\n".join(difflib.unified_diff(before, after, name, "from the settings", lineterm="")))
        raise StageError(f"{name} is out of date. Run `nox -s ci-generate`, and commit the result.")
    console.say(f"{name} is up to date", "good")
