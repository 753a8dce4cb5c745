"""Reads lists of known failures: our TOML, and the lines that other projects already keep."""

import csv
import datetime
import re
from pathlib import Path
from typing import Any

import msgspec

from nox_stages import files
from nox_stages.errors import StageError, nearest
from nox_stages.settings.load import typed
from nox_stages.settings.model import Backend, Command, Table, Text

_LARGEST = 16 * files.MEGABYTE
_LONGEST_LINE = 10_000
_WAIVER = re.compile(r"(?:full\s*:\s*([^/]+?)\s*/\s*)?(.+?)(?:\s+(SKIP|XFAIL)\s*(?:\((.*)\))?)?", re.I)
_TEST_ID = re.compile(r"(?:[^\s\[\],;#\"]+|[^\[\],;#\"]+\.py(?:::[^\s\[\],;#\"]+)?)(\[.*\])?")
_FORMS = "a test id, `[full:GPU/]id SKIP (reason)`, the same with XFAIL, or `stage,class,test`"


class Entry(Table, frozen=True, kw_only=True):
    test: Text
    reason: Text
    link: str = ""
    until: datetime.date | None = None
    skip: bool = False
    match: Text | None = None
    stage: Text | Command = ()
    label: Text | Command = ()
    backend: Backend | tuple[Backend, ...] = ()
    device: Text | Command = ()


class Found(msgspec.Struct, frozen=True):
    entry: Entry
    where: str
    style: str = "id"


def read(path: Path) -> list[Found]:
    text, name = files.read_text(path, _LARGEST), files.shown(path)
    if path.suffix.lower() == ".toml":
        return _from_toml(text, name)
    lines = ((f"{name}:{number}", line.strip(" \t\xa0\ufeff\u200b")) for number, line in enumerate(text.split("\n"), 1))
    found = (_from_line(line, where) for where, line in lines if line.strip(",; \t") and not line.startswith("#"))
    return [one for one in found if one]


def _normal(test: str) -> str:
    path, separator, names = test.strip().partition("::")
    return path.replace("\\", "/").removeprefix("./").rstrip("/") + separator + names


def _from_toml(text: str, name: str) -> list[Found]:
    tables = []
    for key, value in files.parse_toml(text, name).items():
        if key.lower() != "failure" or not isinstance(value, list):
            raise StageError(f"{name}: `{key}` does not belong here. Each entry is a [[failure]] table.")
        tables += value
    starts = [
        number for number, line in enumerate(text.split("\n"), 1) if re.match(r"\s*\[\[\s*failure\s*\]\]", line, re.I)
    ]
    found = []
    for number, table in enumerate(tables):
        where = f"{name}:{starts[number]}" if len(starts) == len(tables) else f"{name}, entry {number + 1}"
        try:
            entry = typed(_tidied(table), Entry, "failure")
        except StageError as error:
            raise StageError(f"{where}: {error}") from None
        if entry.skip and entry.match:
            raise StageError(f"{where}: a skipped test has no failure to `match`. Remove one of the two.")
        found.append(Found(msgspec.structs.replace(entry, test=_normal(entry.test)), where))
    return found


def _tidied(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    tidy: dict[str, Any] = {
        key.lower(): value.strip() if isinstance(value, str) and key.lower() != "match" else value
        for key, value in table.items()
    }
    for key in ("stage", "backend"):
        if isinstance(value := tidy.get(key), (str, list)):
            tidy[key] = value.lower() if isinstance(value, str) else [str(one).strip().lower() for one in value]
    if isinstance(tidy.get("until"), datetime.datetime):
        tidy["until"] = tidy["until"].date()
    return tidy


def _without_comment(line: str) -> str:
    """A # within parameters or a reason is text."""
    for found in re.finditer(r"(?<=[\s)])#", line):
        before = line[: found.start()]
        if before.count("[") <= before.count("]") and before.count("(") <= before.count(")"):
            return before.rstrip()
    return line


def _from_line(whole: str, where: str) -> Found | None:
    if len(whole) > _LONGEST_LINE:
        raise StageError(f"{where}: the line is longer than the limit of {_LONGEST_LINE} characters")
    line = _without_comment(whole)
    if (separator := re.match(r'"?[\w -]+"?\s*([,;\t])', line)) and len(cells := _cells(line, separator[1])) == 3:
        stage, owner, test = cells
        if [cell.lower() for cell in cells] == ["category", "class", "test"]:
            return None
        if re.fullmatch(r"[\w.-]+", owner) and re.fullmatch(r"\w+(\[.*\])?", test):
            return Found(Entry(test=f"{owner},{test}", reason="listed", stage=stage.lower()), where, "junit")
    waiver = _WAIVER.fullmatch(line)
    if waiver:
        device, test, keyword, reason = waiver.groups()
        if _TEST_ID.fullmatch(test) and re.search(r"::|[/\\*]|\.py$", test):
            entry = Entry(
                test=_normal(test),
                reason=(reason or "").strip() or "listed",
                skip=(keyword or "").upper() == "SKIP",
                device=device or (),
            )
            return Found(entry, where)
    words = [word for word in re.sub(r"\[.*\]|\(.*\)", "", line).split()[1:2] if word.isalpha() and "::" in line]
    hint = f" Did you mean {nearest(words[0], ['skip', 'xfail']).upper()}?" if words else ""
    raise StageError(f"{where}: cannot read `{whole[:120]}`.{hint} A line is {_FORMS}.")


def _cells(line: str, separator: str) -> list[str]:
    """A test's parameters may hold the separator too."""
    try:
        cells = (
            next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            if '"' in line.partition("[")[0]
            else line.split(separator)
        )
    except csv.Error:
        return []
    return [cell.strip() for cell in (*cells[:2], separator.join(cells[2:]).rstrip(f"{separator} ")) if cell.strip()]
