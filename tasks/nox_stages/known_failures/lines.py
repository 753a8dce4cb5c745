"""Parses line-based lists: test ids, TensorRT-LLM's waivers, and torch-xpu-ops's `category,class,test`."""

import csv
import re

from nox_stages.known_failures import columns, dates
from nox_stages.known_failures.entries import (
    BLANKS,
    NO_REASON,
    Entry,
    ParsedEntry,
    junit_name,
    normalize_test_id,
    without_comment,
)
from nox_stages.util.errors import StageError, did_you_mean
from nox_stages.util.text import escape_unprintable

_MAX_LINE_LENGTH = 10_000
_MAX_TITLE_LINES = 20
_FORMS = "a test id, `[full:GPU/]id SKIP (reason)`, the same with XFAIL, `stage,class,test`, or a row below a header"

_PLATFORM = re.compile(r"full\s*:([^/]+)/", re.I)
_KEYWORD = re.compile(r"\s(SKIP|XFAIL|UNSTABLE)\s*(?:\((.*)\))?$", re.I)
_NAME = r"""[^\s\[\],;#"]+"""
_FILE_WITH_SPACES = rf"""[^\[\],;#":]+\.py(?:::{_NAME})?"""
_TEST_ID = re.compile(rf"(?:{_NAME}|{_FILE_WITH_SPACES})(\[.*\])?")
_LOOKS_LIKE_A_TEST = re.compile(r"::|[/\\*]|\.py$")
_NAMES_A_TEST = re.compile(r"""::|\.py\b|[,;\t][\s"]*test_|^[\s"]*[A-Za-z_.*][^\s,;]*[/\\]""")


def read(text: str, name: str) -> list[ParsedEntry]:
    found: list[ParsedEntry | columns.Row] = []
    header = None
    lines = text.split("\n")
    title_length = _title_length(lines, name)
    numbered = enumerate(lines[title_length:], title_length + 1)
    for number, raw in numbered:
        where, line = f"{name}:{number}", raw.strip(BLANKS)
        if len(line) > _MAX_LINE_LENGTH:
            raise StageError(f"{where}: the line is longer than the limit of {_MAX_LINE_LENGTH} characters")
        line = without_comment(_strip_spreadsheet_quoting(line))
        if new_header := columns.parse_header(without_comment(raw), where):
            header = None if new_header.has_default_order else new_header
        elif _is_ignored(line):
            continue
        elif header and (header.separator in line or not _from_waiver(line, where)):
            found.append(header.read_row(raw, (following for _, following in numbered), where))
        elif entry := _from_columns(line, where) or _from_waiver(line, where):
            found.append(entry)
        else:
            raise StageError(
                f"{where}: cannot read `{escape_unprintable(line[:120])}`.{_hint(line)} A line is {_FORMS}."
            )
    day_first = dates.is_day_first(row.cells.get("until", "") for row in found if isinstance(row, columns.Row))
    return [item.entry(day_first) if isinstance(item, columns.Row) else item for item in found]


def _title_length(lines: list[str], name: str) -> int:
    """How many lines stand above the header, if none of them names a test."""
    for index, line in enumerate(lines[:_MAX_TITLE_LINES]):
        bare = without_comment(line[:_MAX_LINE_LENGTH])
        if columns.parse_header(bare, f"{name}:{index + 1}"):
            return index
        if _NAMES_A_TEST.search(bare):
            break
    return 0


def _strip_spreadsheet_quoting(line: str) -> str:
    """Undo a spreadsheet's export, which quotes a cell that has a comma and pads a short row with separators."""
    if quoted := re.fullmatch(r'"((?:[^"]|"")*)"[,;\s]*', line):
        return quoted[1].replace('""', '"').strip(BLANKS)
    return line.rstrip(",;" + BLANKS)


def _is_ignored(line: str) -> bool:
    """Whether the line is empty, a heading, or struck out, as torch-xpu-ops does with fixed tests."""
    words = re.findall(r'[^\s,;"]+', line.lower())
    is_struck_out = line.startswith("~~") and line.endswith("~~")
    return words in ([], ["category", "class", "test"], ["cases:"], ["sep="]) or is_struck_out


def _from_columns(line: str, where: str) -> ParsedEntry | None:
    """Parse a `stage,class,test` row, which needs no header."""
    first = re.match(r'"?[\w-]+"?\s*([,;\t])', line)
    if first is None:
        return None
    stage, owner, test = _cells(line, first[1])
    name = junit_name(owner, test)
    return ParsedEntry(Entry(test=name, reason=NO_REASON, stage=stage.lower()), where, "junit") if name else None


def _cells(line: str, separator: str) -> tuple[str, str, str]:
    """Split a row into stage, class and test. The test's parameters may contain the separator, quoted or not."""
    is_quoted = '"' in line.partition("[")[0]
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True)) if is_quoted else None
    except csv.Error:
        cells = None
    stage, owner, *rest = [*(cells or line.split(separator)), ""]
    return stage.strip(BLANKS), owner.strip(BLANKS), separator.join(rest).rstrip(separator + BLANKS).lstrip(BLANKS)


def _from_waiver(line: str, where: str) -> ParsedEntry | None:
    device, keyword, reason = "", "", ""
    if platform := _PLATFORM.match(line):
        device, line = platform[1].strip(), line[platform.end() :]
    if ending := _KEYWORD.search(line):
        keyword, reason, line = ending[1].upper(), ending[2] or "", line[: ending.start()]
    test = line.strip(BLANKS)
    if test.startswith("unittest/") and _is_pytest_command_line(test):
        style = "waiver"
    elif _TEST_ID.fullmatch(test) and _LOOKS_LIKE_A_TEST.search(test):
        style = "id"
    else:
        return None
    entry = Entry(
        test=normalize_test_id(test), reason=reason.strip() or NO_REASON, skip=keyword == "SKIP", device=device or ()
    )
    return ParsedEntry(entry, where, style)


def _is_pytest_command_line(text: str) -> bool:
    """Whether the text is paths under unittest/ followed by options, which TensorRT-LLM passes to pytest."""
    paths = text.partition(" -")[0].split()
    return all(path.startswith("unittest/") and _TEST_ID.fullmatch(path) for path in paths)


def _hint(line: str) -> str:
    words = re.sub(r"\[.*\]|\(.*\)", "", line).split()
    if len(words) < 2 or not words[1].isalpha() or not _LOOKS_LIKE_A_TEST.search(words[0]):
        return ""
    actions = ["SKIP", "XFAIL"]
    return " Put the reason in parentheses." if words[1].upper() in actions else did_you_mean(words[1], actions, "{}")
