"""Finds what was raised, and where, in a traceback of any of pytest's styles or in a stopped process's stack."""

import os
import re
from typing import NamedTuple

from nox_stages.util.text import first_line

_STACK = "Stack (most recent call last):"
_NESTED = "Traceback (most recent call last):"
_OUTPUT = re.compile(r"^--- Captured (?!output ).* ---$", re.MULTILINE)
_PHASE = re.compile(r"^in (setup|teardown): ")
_PYTEST_FRAME = re.compile(r"(?!E )([^\s>].*):(\d+):(?: in \S+| (?P<raised>[\w.]+)| )?$")
_PYTHON_FRAME = re.compile(r'E?[\s|]+File "(.+)", line (\d+)(?:,|$)')
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception|Exit|Interrupt)(: |:?$)")
_LIBRARY = re.compile(r"(.*/)?((site|dist)-packages|lib/python3\.\d+t?|Lib)/|(?=<)")


class Origin(NamedTuple):
    summary: str  # the error, on one line
    place: str  # as in "src/model.py:12"; empty if the text has no frame
    position: int  # the number of the text's line, from 0, that a reader wants to see first


def split_output(text: str) -> tuple[str, str]:
    """The traceback, and the captured output that follows it."""
    found = _OUTPUT.search(text)
    return (text[: found.start()].rstrip(), text[found.start() :]) if found else (text, "")


def _unmarked(line: str) -> str:
    return line[1:].strip() if line.startswith("E ") else line.rstrip()


def _frames(lines: list[str]) -> list[tuple[str, str]]:
    found = (_PYTHON_FRAME.match(line) or _PYTEST_FRAME.match(line) for line in lines)
    return [(frame[1].replace("\\", "/"), frame[2]) for frame in found if frame]


def _place(frames: list[tuple[str, str]], *, in_project: bool) -> str:
    """The innermost frame, by a name that is the same in every environment."""
    if in_project:
        frames = [frame for frame in frames if not _LIBRARY.match(frame[0])] or frames
    if not frames:
        return ""
    path, line = frames[-1]
    root = os.getcwd().replace("\\", "/")
    return f"{_LIBRARY.sub('', path, count=1).removeprefix(root + '/')}:{line}"


def _origin_of_stack(message: str, lines: list[str]) -> Origin:
    """Every hang ends in some library's `wait`, so only the project's own frame tells two apart."""
    start = end = lines.index(_STACK) + 1
    while end < len(lines) and lines[end].startswith("  "):
        end += 1
    return Origin(first_line(message), _place(_frames(lines[start:end]), in_project=True), end - 1)


def _position_of(error: str, lines: list[str]) -> int | None:
    for number, line in enumerate(lines):
        is_source = line.startswith((" ", ">"))
        if error and not is_source and _unmarked(line).endswith(error):
            return number
    return None


def origin(message: str, text: str) -> Origin:
    lines = split_output(text)[0].split("\n")
    summary, error = first_line(message), _PHASE.sub("", message).strip().partition("\n")[0].strip()
    # torch's `spawn` and `DataLoader` raise one error for whatever a child raised, and quote the child's traceback.
    if _NESTED in message:
        quoted = [_unmarked(line) for line in lines if line.startswith("E ")] or message.split("\n")
        if raised := [number for number, line in enumerate(quoted) if _EXCEPTION.match(line)][1:]:
            summary, error = first_line("\n".join(quoted[raised[-1] :])), quoted[raised[-1]].strip()
    position = _position_of(error, lines)
    if position is None:  # a rank that failed and was then stopped has a stack too, below its traceback
        if _STACK in lines:
            return _origin_of_stack(message, lines)
        position = len(lines) - 1
    # In pytest's long style the frame's place comes after the error. What follows that is a later failure.
    following = next(filter(None, map(_PYTEST_FRAME.match, lines[position + 1 :])), None)
    frames = _frames(lines[: position + 1])
    if following and following["raised"] and _NESTED not in message:
        frames += _frames([following[0]])
    # All callers of a library's `assert_close` fail on one line of it, each with an assertion of its own.
    is_assertion = error.startswith(("assert ", "AssertionError"))
    return Origin(summary, _place(frames, in_project=is_assertion), position)
