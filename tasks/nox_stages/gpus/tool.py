"""Runs a vendor's program, and turns whatever goes wrong into a message that quotes it."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct

from nox_stages.gpus.masks import MASK_VARIABLES
from nox_stages.util import process
from nox_stages.util.errors import StageError
from nox_stages.util.process import ProcessResult
from nox_stages.util.text import strip_escapes

T = TypeVar("T")

TIME_LIMIT = 60.0
_QUOTED_LINES = 15


class NoDriver(StageError):
    """The vendor's tool is installed, and cannot reach the driver."""


class Tool(Struct, frozen=True):
    path: str
    environ: Mapping[str, str]

    def run(self, *args: str) -> ProcessResult:
        argv = [self.path, *args]
        # Some tools obey the mask and some do not; without it, they all number the whole machine.
        environ = {name: value for name, value in self.environ.items() if name not in MASK_VARIABLES}
        try:
            return process.run(argv, seconds=TIME_LIMIT, env=environ)
        except process.ProcessError as error:
            raise StageError(
                f"`{_shown(argv)}` {error}. Check the driver with dmesg, or take {self.path} off PATH."
            ) from None


def mentions(result: ProcessResult, *phrases: str) -> bool:
    text = _plain(result.output).lower()
    return any(phrase.lower() in text for phrase in phrases)


def check_driver(result: ProcessResult, *phrases: str) -> None:
    """`phrases` are the ways in which the tool says that the driver is down."""
    if mentions(result, *phrases):
        raise NoDriver(
            f"`{_shown(result.argv)}` cannot reach the GPU driver. In CI that fails the stage, whatever "
            f"`if-unavailable` says. Repair the driver, or take the tool off PATH on a machine without GPUs. "
            f"It printed:\n{_quote(result)}"
        )


def parse(result: ProcessResult, parser: Callable[[str], T]) -> T:
    """Parse a tool's output. Parsers just index and convert, so an unknown format raises one of the errors below."""
    if not result.ok:
        raise StageError(
            f"cannot read the GPUs: `{_shown(result.argv)}` ended with status {result.status}. "
            f"Run it by hand and check the driver. It printed:\n{_quote(result)}"
        )
    try:
        return parser(_plain(result.stdout))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise StageError(
            f"cannot read the GPUs: the output of `{_shown(result.argv)}` is not in a known form ({error}). "
            f"Report it with the tool's version, or run the stage without `devices`. "
            f"It printed:\n{_quote(result)}"
        ) from None


def _shown(argv: Sequence[str]) -> str:
    return " ".join([Path(argv[0]).name, *argv[1:]])


def _quote(result: ProcessResult) -> str:
    lines: list[str] = []
    for stream in (result.stdout, result.stderr):
        printed = _plain(stream).strip("\n").splitlines()
        lines += [line[:200] for line in printed[:_QUOTED_LINES]]
        if len(printed) > _QUOTED_LINES:
            lines.append("...")
    return "\n".join(f"    {line}" for line in lines or ["(nothing)"])


def _plain(text: str) -> str:
    return strip_escapes(text).replace("\r\n", "\n")


def number(value: object) -> float | None:
    """A figure, or None for the many ways in which tools say that they have none."""
    try:
        figure = float(str(value))
    except ValueError:
        return None
    return figure if math.isfinite(figure) and figure >= 0 else None


def json_in(output: str) -> Any:
    """The JSON document in an output, which may have warnings around it."""
    start = re.search(r"^(\{|\[\s*[{\]])", output, re.MULTILINE)
    if not start:
        raise ValueError("no JSON")
    return json.JSONDecoder().raw_decode(output, start.start())[0]


def matching(pattern: str, text: str) -> str:
    if not re.fullmatch(pattern, text):
        raise ValueError(f"unexpected {text!r}")
    return text


def pci_address(text: str) -> str:
    return matching(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-9a-f]", text.lower())
