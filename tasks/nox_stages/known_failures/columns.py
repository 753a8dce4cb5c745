"""Parses known failures from a table whose header names the columns, in any order."""

import csv
import re
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from nox_stages.known_failures import dates
from nox_stages.known_failures.entries import (
    BLANKS,
    NO_REASON,
    Entry,
    ParsedEntry,
    from_table,
    junit_name,
    without_comment,
)
from nox_stages.util.errors import StageError
from nox_stages.util.text import escape_unprintable

# Each key of an entry is a column too: ignoring `device` or `until` would make the entry too broad.
_COLUMNS = {key: key for key in (*Entry.__struct_fields__, "class") if key != "matrix"} | {
    "category": "stage",
    "testcategory": "stage",
    "file": "file",
    "testfile": "file",
    "classname": "class",
    "testclass": "class",
    "testname": "test",
    "testcase": "test",
    "testid": "test",
    "nodeid": "test",
    "expires": "until",
    "expiry": "until",
    "expirydate": "until",
    "validuntil": "until",
}
_AXIS = "matrix."
_FREE_TEXT = ("reason", "link", "match", "")  # where # does not start a comment
_BOOLEANS = {"true": True, "yes": True, "1": True, "x": True, "false": False, "no": False, "0": False}
_PART_OF_AN_ID = re.compile(r"::|\[|\]")


class Header(msgspec.Struct, frozen=True):
    separator: str
    keys: list[str]  # empty for a column that is ignored
    where: str

    @property
    def has_default_order(self) -> bool:
        return self.keys == ["stage", "class", "test"]

    def read_row(self, line: str, following: Iterator[str], where: str) -> "Row":
        """Split a row, taking more lines from `following` if a quoted cell contains line breaks."""
        cells = self._cells(line, following, where)
        return Row(self, {key: cell for key, cell in zip(self.keys, cells, strict=False) if key and cell}, line, where)

    def _cells(self, line: str, following: Iterator[str], where: str) -> list[str]:
        open_quote = re.compile(rf'(?:[^"{self.separator}]*{self.separator}|\s*"(?:[^"]|"")*"\s*{self.separator})*\s*"')
        if line.count('"') % 2 and open_quote.match(line):
            line = _with_rest_of_cell(line, following, where)
        cells = _split(line, self.separator, where)
        # A test's parameters may contain the separator, whether or not they are quoted.
        test = self.keys.index("test")
        while test + 1 < len(cells) and "[" in cells[test] and not cells[test].rstrip(BLANKS).endswith("]"):
            cells[test : test + 2] = [self.separator.join(cells[test : test + 2])]
        cells = [cell.strip(BLANKS) for cell in cells]
        last = len(self.keys) - 1
        if len(cells) > last and self.keys[last] not in _FREE_TEXT:
            bare = without_comment(cells[last])
            cells = cells if bare == cells[last] else [*cells[:last], bare]
        if any(cells[len(self.keys) :]):
            raise StageError(
                f"{where}: the row has more cells than the header in {self.where}. "
                f"Put quotes around a cell that contains {self.separator!r}."
            )
        return cells


class Row(msgspec.Struct, frozen=True):
    header: Header
    cells: dict[str, str]
    line: str
    where: str

    def entry(self, day_first: bool | None) -> ParsedEntry:
        row, where = dict(self.cells), self.where
        owner, test = row.pop("class", ""), row.get("test", "")
        if (file := row.pop("file", "")) and not owner and test.partition("[")[0].isidentifier():
            test = row["test"] = f"{file}::{test}"
        is_id = not owner and re.search(r"::|[/\\]|\.py$", test)
        name = test if is_id else junit_name(owner, test) if owner or "class" in self.header.keys else None
        if name is None:
            raise StageError(
                f"{where}: `{escape_unprintable(self.line[:120])}` names no test in the columns of "
                f"{self.header.where}. Give a class and a test, or a test id."
            )
        axes = {key.removeprefix(_AXIS): row.pop(key) for key in list(row) if key.startswith(_AXIS)}
        table: dict[str, object] = {"reason": NO_REASON, **row, "matrix": axes}
        if "skip" in row:
            table["skip"] = _BOOLEANS.get(row["skip"].lower(), row["skip"])
        if "until" in row:
            table["until"] = dates.parse(row["until"], day_first, where)
        entry = from_table(table, where)
        return ParsedEntry(entry, where) if is_id else ParsedEntry(replace(entry, test=name), where, "junit")


def _with_rest_of_cell(line: str, following: Iterator[str], where: str) -> str:
    lines = [line]
    for more in following:
        lines.append(more)
        if more.count('"') % 2:
            return "\n".join(lines)
    raise StageError(f"{where}: a quote is never closed. Add the closing quote.")


def _split(line: str, separator: str, where: str) -> list[str]:
    # The reader would also drop the spaces within parameters, so strip only those before a quote.
    normalized = re.sub(rf'(^|{separator}) +(?=")', r"\1", line)
    try:
        return next(csv.reader([normalized], delimiter=separator))
    except csv.Error as error:
        raise StageError(f"{where}: cannot read the row ({error}). Check its quotes.") from None


def parse_header(line: str, where: str) -> Header | None:
    """Parse the line if it is a header: it has a test column and another known one, or no cell like a test id."""
    if _PART_OF_AN_ID.search(line):
        return None
    for separator in (char for char in ",;\t" if char in line):
        cells = [cell.strip(BLANKS) for cell in _split(line, separator, where)]
        names = [re.sub(r'[\s_"-]', "", cell.lower()) for cell in cells]
        while names and not names[-1]:
            names.pop()
        keys = [
            _AXIS + cell[len(_AXIS) :] if name.startswith(_AXIS) else _COLUMNS.get(name, "")
            for name, cell in zip(names, cells, strict=False)
        ]
        if "test" not in keys and "class" in keys and "name" in names:  # as in JUnit
            keys[names.index("name")] = "test"
        has_test_id = len(keys) > 1 and not any(
            re.search(r"^test.|[./:]", name) for name in names if name not in _COLUMNS
        )
        if "test" in keys and (len(set(keys) - {""}) > 1 or has_test_id):
            if repeated := [key for key in keys if key and keys.count(key) > 1]:
                raise StageError(f"{where}: the header has two columns for `{repeated[0]}`. Rename or remove one.")
            return Header(separator, keys, where)
    return None
