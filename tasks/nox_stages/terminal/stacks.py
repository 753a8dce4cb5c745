"""Turns faulthandler's dumps into tracebacks of the project's own frames."""

import linecache
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from nox_stages.util.text import format_ranks, plural
from nox_stages_agent.protocol.outcomes import ProcessStack, RankResult

Locate = Callable[[str], Path | None]  # gives the host's name for a path of the place

_CRASH_MARKERS = ("Fatal Python error: ", "Windows fatal exception: ")
_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_MACHINERY = re.compile(
    r"[/\\](_pytest|pluggy|nox_stages_agent|xdist|execnet)[/\\]|[/\\]pytest([/\\]__main__\.py)?$"
    r"|runpy|<frozen importlib"
)


class _Frame(NamedTuple):
    path: str
    line: int
    function: str


def _unescaped(path: str) -> str:
    """faulthandler escapes what is not ASCII, but no backslash, so a Windows folder named x64 must stay."""
    return re.sub(r"\\x[89a-f][0-9a-f]|\\u[0-9a-f]{4}|\\U[0-9a-f]{8}", lambda code: chr(int(code[0][2:], 16)), path)


def _frames(dump: str) -> list[_Frame]:
    """Innermost first."""
    return [_Frame(_unescaped(found[1]), int(found[2]), _unescaped(found[3])) for found in _FRAME.finditer(dump)]


def _thread(dump: str, locate: Locate) -> str:
    frames = _frames(dump)
    theirs = [frame for frame in frames if not _MACHINERY.search(frame.path)]
    if frames and (frames[-1].function == "_watch" or (not theirs and "execnet" in frames[-1].path)):
        return ""  # our own thread, or xdist's
    lines = []
    for path, line, function in reversed(theirs or frames[:8]):
        lines.append(f'  File "{path}", line {line}, in {function}')
        linecache.checkcache(found := str(locate(path) or ""))  # `watch` outlives edits
        if source := linecache.getline(found, line).strip():
            lines.append(f"    {source}")
    return "\n".join(lines)


def _process(process: ProcessStack, locate: Locate) -> str:
    # faulthandler lists the newest thread first, so the main one is last.
    threads = [text for dump in reversed(process.stack.split("\n\n")) if (text := _thread(dump, locate))]
    lines = threads[:1] or ["  (it gave no stack)"]
    for text in dict.fromkeys(threads[1:]):
        lines += [f" and in {plural(threads[1:].count(text), 'other thread')}:", text]
    if process.captured.strip():
        lines += ["--- Captured output ---", process.captured.rstrip()]
    return "\n".join(lines)


def describe(processes: Sequence[ProcessStack], locate: Locate) -> str:
    """The first process, and then its children. Those with equal stacks come once."""
    alike: dict[str, list[ProcessStack]] = {}
    for process in processes:
        if "multiprocessing.resource_tracker" not in process.command:
            alike.setdefault(_process(process, locate), []).append(process)
    blocks = []
    for number, (text, group) in enumerate(alike.items()):
        if number == 0 and len(group) == 1:
            blocks.append(f"Stack (most recent call last):\n{text}")
            continue
        ranks = [int(stack.rank) for stack in group if stack.rank.isdigit()]
        who = format_ranks(ranks) if len(set(ranks)) == len(group) else ", ".join(f"pid {stack.pid}" for stack in group)
        blocks.append(f"Stack of child {who} ({group[0].command[:100]}):\n{text}")
    return "\n".join(blocks)


def tidy_crash_report(text: str, locate: Locate) -> str:
    """A dying Python's own report, less pytest's frames and the list of extension modules."""
    marker = next((marker for marker in _CRASH_MARKERS if marker in text), None)
    if not marker:
        return text
    # Windows also reports exceptions that C code then handles, so the last report is the fatal one.
    before, _, report = text.partition(marker) if marker == _CRASH_MARKERS[0] else text.rpartition(marker)
    cause, _, dumps = report.partition("\n")
    threads = sorted(
        dumps.partition("\nExtension modules:")[0].split("\n\n"), key=lambda dump: "Current thread" not in dump
    )
    stack = next(filter(None, (_thread(dump, locate) for dump in threads)), "")
    return f"{before.rstrip()}\n{marker}{cause}\nStack (most recent call last):\n{stack}".strip()


def line_in(file: str, results: Sequence[RankResult]) -> int:
    """Where in the test's own file a process that crashed or was stopped had got to; 0 if that is not known."""
    for result in results:
        for dump in (result.text, *(process.stack for process in result.stacks)):
            paths = ((frame.path.replace("\\", "/"), frame.line) for frame in _frames(dump))
            if lines := [line for path, line in paths if f"/{path}".endswith(f"/{file}")]:
                return lines[-1]
    return 0
