"""Prints all of the sessions' output, with secrets redacted."""

import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from msgspec.structs import replace

from nox_stages.util.ci_log import Annotation, CiLog
from nox_stages_agent.redact import Redactor, Stream

_STYLES = {"note": "36", "good": "32", "warn": "33", "bad": "31;1"}


class _State:
    colour = False
    is_brief = False
    is_redrawn = False  # the terminal's last line is `redraw_line`'s
    at_line_start = True
    redactor = Redactor()
    ci_log = CiLog()


def hide(redactor: Redactor) -> None:
    """Add secrets to redact from all later output."""
    _State.redactor = Redactor(_State.redactor.values | redactor.values)


def redacted(text: str) -> str:
    """Redact text that is printed elsewhere, such as by Nox."""
    return _State.redactor.text(text)


def redacting_stream() -> Stream:
    """A filter for output that arrives in chunks, which may split a secret."""
    return Stream(_State.redactor)


def use_colour(enabled: bool) -> None:
    _State.colour = enabled


def use_utf8() -> None:
    """On Windows a redirected stream has the ANSI code page, while what the tests print is relayed as UTF-8."""
    if sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors=stream.errors)


def has_colour() -> bool:
    return _State.colour


def _write(stream: TextIO, data: bytes) -> None:
    # A closed terminal or pager must not stop a run from being recorded.
    with suppress(OSError, ValueError):
        stream.flush()
        stream.buffer.write(data)
        stream.buffer.flush()


def relay(data: bytes) -> None:
    """Print another program's output. Chunked output must come through `relaying`, as a chunk may split a secret."""
    if data:
        _write(sys.stdout, _State.redactor.data(data))
        _State.at_line_start = data.endswith((b"\n", b"\n\x1b[0m"))


@contextmanager
def relaying() -> Iterator[Callable[[bytes], None]]:
    """Yield a function that prints one program's output as it arrives."""
    stream = redacting_stream()
    try:
        yield lambda data: relay(stream.feed(data))
    finally:
        relay(stream.feed(b"", final=True))


def _line(stream: TextIO, text: str) -> None:
    if _State.is_redrawn:
        redraw_line("", 0)
    if not _State.at_line_start:
        relay(b"\n")
    _write(stream, f"{text}\n".encode(stream.encoding or "utf-8", "backslashreplace"))


def paint(text: str, style: str) -> str:
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if _State.colour else text


def show(text: str) -> None:
    """Print a result to standard output."""
    _line(sys.stdout, redacted(text))


def say(text: str, style: str = "note") -> None:
    """Print a status message to standard error, where Nox prints its own."""
    _line(sys.stderr, paint(f"stages > {redacted(text)}", style))


def detail(text: str) -> None:
    """As `say`, for what would be the same in each of many runs."""
    if not _State.is_brief:
        say(text)


@contextmanager
def without_details() -> Iterator[None]:
    _State.is_brief = True
    try:
        yield
    finally:
        _State.is_brief = False


def warn(text: str) -> None:
    say(text, "warn")


def is_live() -> bool:
    """Whether standard error is a terminal on which a line can be redrawn."""
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


@contextmanager
def using_ci_log(log: CiLog) -> Iterator[None]:
    """Send groups, annotations and job summaries to `log` while the block runs."""
    previous, _State.ci_log = _State.ci_log, log
    try:
        yield
    finally:
        _State.ci_log = previous


@contextmanager
def group(title: str) -> Iterator[None]:
    """Fold what the block prints, if the CI service can."""
    markers = iter(_State.ci_log.group_markers(redacted(title)) or ())  # lazily, as the last may carry the time
    if opening := next(markers, None):
        _line(sys.stdout, opening)
    try:
        yield
    finally:
        if closing := next(markers, None):
            _line(sys.stdout, closing)


def annotate(annotations: Iterable[Annotation]) -> None:
    """Highlight errors, if the CI service can."""
    # Redact first: a secret is no longer recognizable once the service's escaping has changed it.
    safe = (replace(item, title=redacted(item.title), message=redacted(item.message)) for item in annotations)
    for line in _State.ci_log.annotation_lines(safe):
        _line(sys.stdout, line)


def add_job_summary(markdown: str) -> None:
    """Show Markdown on the job's page, if the CI service has one."""
    _State.ci_log.add_job_summary(markdown)


def redraw_line(text: str, width: int) -> None:
    """Replace the terminal's current line with the first `width` characters of `text`."""
    _State.is_redrawn = bool(text)
    _write(sys.stderr, f"\r\x1b[K{redacted(text)[:width]}".encode(errors="replace"))


def can_show(text: str) -> bool:
    """Whether standard output's encoding can represent the text."""
    encoding = sys.stdout.encoding or "ascii"
    return text.encode(encoding, "replace").decode(encoding) == text
