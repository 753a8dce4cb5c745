"""Formats text for messages."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

ESCAPES = r"\x1b\[[0-9;?]*[A-Za-z]"


def strip_escapes(text: str) -> str:
    """Remove terminal escape sequences."""
    return re.sub(ESCAPES, "", text)


def escape_unprintable(text: str) -> str:
    """Escape control characters, so that untrusted text is safe to print."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def first_line(text: str) -> str:
    """The first line that says something. NumPy's errors begin with a newline, after "AssertionError: "."""
    line, _, rest = text.strip().partition("\n")
    if line.rstrip().endswith(":") and rest:
        line = line.rstrip() + " " + rest.lstrip().partition("\n")[0]
    return line[:300]


def plural(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def short_list(names: Sequence[str], limit: int = 3) -> str:
    """Join the first few names, and say how many more there are."""
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def format_ranges(numbers: Iterable[int], limit: int = 20) -> str:
    """Format numbers as in `3, 7-9`."""
    by_offset = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    runs = ([number for _, number in run] for _, run in by_offset)
    return short_list([f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs], limit)


def format_ranks(ranks: Sequence[int]) -> str:
    return f"{'ranks' if ranks[1:] else 'rank'} {format_ranges(ranks, limit=len(ranks))}"
