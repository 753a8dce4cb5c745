"""Reads dates as spreadsheets write them."""

import datetime
import re
from collections.abc import Iterable
from contextlib import suppress

from nox_stages.util.errors import StageError

_MONTHS = "january february march april may june july august september october november december".split()
_TIME = re.compile(r"[T ,]+\d{1,2}:\d\d.*")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+", re.IGNORECASE)
_YEAR_LAST = re.compile(r"(\d{1,2})[./ -]+(\d{1,2})[./ -]+(\d\d|\d{4})\.?", re.ASCII)
_YEAR_FIRST = re.compile(r"(\d{4})[./ -]+(\d{1,2})[./ -]+(\d{1,2})\.?|(\d{4})(\d\d)(\d\d)", re.ASCII)
_SERIAL_ZERO = datetime.date(1899, 12, 30)  # a cell that has lost its format shows the days since then


def _bare(cell: str) -> str:
    return _WEEKDAY.sub("", _TIME.sub("", " ".join(cell.split())))


def is_day_first(column: Iterable[str]) -> bool | None:
    """The order of day and month, if the column's dates show one, as 31/01/2030 does."""
    orders = set()
    for cell in column:
        if numbers := _YEAR_LAST.fullmatch(_bare(cell)):
            first, second = int(numbers[1]), int(numbers[2])
            if max(first, second) > 12:
                orders.add(first > 12)
    return orders.pop() if len(orders) == 1 else None


def _date(year: int, month: int, day: int) -> datetime.date:
    return datetime.date(year + 2000 if year < 100 else year, month, day)


def _with_named_month(text: str) -> datetime.date:
    [word] = re.findall(r"[a-z]{3,}", text.lower())
    [month] = [number for number, name in enumerate(_MONTHS, 1) if name.startswith(word)]
    first, last = map(int, re.findall(r"[0-9]{1,4}", text))
    return _date(first, month, last) if first > 31 else _date(last, month, first)


def parse(cell: str, day_first: bool | None, where: str) -> datetime.date:
    text = _bare(cell)
    with suppress(ValueError):
        if re.fullmatch(r"[3-9][0-9]{4}(\.[0-9]*)?", text):
            return _SERIAL_ZERO + datetime.timedelta(days=int(text[:5]))
        if numbers := _YEAR_FIRST.fullmatch(text):
            return _date(*(int(number) for number in numbers.groups() if number))
        if not (numbers := _YEAR_LAST.fullmatch(text)):
            return _with_named_month(text)
        first, second, year = map(int, numbers.groups())
        if max(first, second) > 12 or first == second:
            return _date(year, min(first, second), max(first, second))
        if day_first is None:
            readings = f"{_date(year, second, first)} or {_date(year, first, second)}"
            raise StageError(f"{where}: `until` is {cell}, where day and month are ambiguous. Write {readings}.")
        return _date(year, second, first) if day_first else _date(year, first, second)
    raise StageError(f"{where}: `until` is {cell[:40]!r}, which is not a date. Write one such as 2030-01-31.")
