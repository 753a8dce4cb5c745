"""Reads a list of known failures: our TOML, or the lines that other projects already keep."""

import datetime
import re
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from nox_stages import files
from nox_stages.errors import StageError
from nox_stages.known import lines
from nox_stages.known.entries import Entry, Found, as_pytest_writes
from nox_stages.settings.load import typed

_LARGEST = 16 * files.MEGABYTE


def read(path: Path) -> list[Found]:
    text = _with_windows_letters(files.read_text(path, _LARGEST, errors="surrogateescape"))
    return (_from_toml if path.suffix.lower() == ".toml" else lines.read)(text, files.shown(path))


def _with_windows_letters(text: str) -> str:
    """Bytes that are no UTF-8 come from Notepad's or Excel's "ANSI". pytest's ids are ASCII as a rule."""
    return re.sub(
        "[\udc80-\udcff]+", lambda found: found[0].encode(errors="surrogateescape").decode("cp1252", "replace"), text
    )


def _lines_that_begin(pattern: str, text: str) -> list[int]:
    return [number for number, line in enumerate(text.split("\n"), 1) if re.match(pattern, line.lstrip(), re.I)]


def _from_toml(text: str, name: str) -> list[Found]:
    # One spelling, or [[Failure]] and [[failure]] would be two lists, and lose their order.
    text = re.sub(r"(?im)^[ \t]*\[\[[ \t]*failure[ \t]*\]\]", "[[failure]]", text)
    tables = []
    for key, value in files.parse_toml(text, name).items():
        if key.lower() != "failure" or not isinstance(value, list):
            line = next(iter(_lines_that_begin(rf"""[\["' ]*{re.escape(key)}""", text)), 1)
            raise StageError(f"{name}:{line}: `{key}` does not belong here. Each entry is a [[failure]] table.")
        tables += value
    starts = _lines_that_begin(r"\[\[failure\]\]", text)
    if len(starts) == len(tables):
        places = [f"{name}:{line}" for line in starts]
    else:  # written as inline tables
        places = [f"{name}, entry {number}" for number in range(1, len(tables) + 1)]
    return [Found(_entry(table, where), where) for table, where in zip(tables, places, strict=True)]


def _entry(table: Any, where: str) -> Entry:
    try:
        entry = typed(_tidied(table) if isinstance(table, dict) else table, Entry, "failure")
    except StageError as error:
        raise StageError(f"{where}: {error}") from None
    if entry.skip and entry.match:
        raise StageError(f"{where}: a skipped test has no failure to `match`. Remove one of the two.")
    return replace(entry, test=as_pytest_writes(entry.test))


def _tidied(table: dict[str, Any]) -> dict[str, Any]:
    tidy = {key.lower(): _tidy_value(key.lower(), value) for key, value in table.items()}
    if len(tidy) < len(table):
        raise StageError("a key stands twice, in different letter case. Remove one.")
    return tidy


def _tidy_value(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_tidy_value(key, item) if isinstance(item, str) else item for item in value]
    if isinstance(value, datetime.datetime):
        return value.date()
    if not isinstance(value, str) or key == "match":
        return value
    return value.strip().lower() if key in ("stage", "backend") else value.strip()
