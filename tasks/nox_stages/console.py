"""Everything that the sessions print."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

_STYLES = {"note": "36", "good": "32", "warn": "33", "bad": "31;1"}


class _State:
    colour = False
    at_line_start = True


def use_colour(enabled: bool) -> None:
    _State.colour = enabled


def has_colour() -> bool:
    return _State.colour


def _write(stream: TextIO, data: bytes) -> None:
    # A closed terminal or pager must not stop a run from being recorded.
    with suppress(OSError, ValueError):
        stream.flush()
        stream.buffer.write(data)
        stream.buffer.flush()


def relay(data: bytes) -> None:
    """Pass on another program's output as it arrives."""
    if data:
        _write(sys.stdout, data)
        _State.at_line_start = data.endswith((b"\n", b"\n\x1b[0m"))


def _line(stream: TextIO, text: str) -> None:
    if not _State.at_line_start:
        relay(b"\n")
    _write(stream, f"{text}\n".encode(stream.encoding or "utf-8", "backslashreplace"))


def paint(text: str, style: str) -> str:
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if _State.colour else text


def show(text: str) -> None:
    """Print a result, which goes to standard output."""
    _line(sys.stdout, text)


def say(text: str, style: str = "note") -> None:
    """Print a remark beside Nox's own, on standard error."""
    _line(sys.stderr, paint(f"stages > {text}", style))


def warn(text: str) -> None:
    say(text, "warn")


def on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


@contextmanager
def group(title: str) -> Iterator[None]:
    """Fold what is printed inside, where the CI service can."""
    if not on_github():
        yield
        return
    show(f"::group::{' '.join(title.split())}")
    try:
        yield
    finally:
        show("::endgroup::")


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some(names: list[str], limit: int = 3) -> str:
    """A list for one line: its first few names, and how many more there are."""
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
