"""Runs a vendor's program, and turns whatever goes wrong into a message that quotes it."""

import json
import math
import re
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from nox_stages.errors import StageError
from nox_stages.gpus.masks import MASK_VARIABLES

T = TypeVar("T")

TIME_LIMIT = 60.0
_QUOTED_LINES = 15
_ESCAPES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


@dataclass(frozen=True)
class Answer:
    command: str
    status: int
    output: str
    errors: str

    def mentions(self, *phrases: str) -> bool:
        text = f"{self.output}\n{self.errors}".lower()
        return any(phrase.lower() in text for phrase in phrases)

    def parse(self, parser: Callable[[str], T]) -> T:
        """Parsers just index and convert: output of another shape fails them with one of these errors."""
        if self.status:
            raise StageError(
                f"Cannot read the GPUs: `{self.command}` ended with status {self.status}. "
                f"Run it by hand and check the driver. It printed:\n{self._quote()}"
            )
        try:
            return parser(self.output)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise StageError(
                f"Cannot read the GPUs: the output of `{self.command}` is not in a known form ({error}). "
                f"Report it with the tool's version, or run the stage without `devices`. "
                f"It printed:\n{self._quote()}"
            ) from None

    def _quote(self) -> str:
        lines: list[str] = []
        for stream in (self.output, self.errors):
            printed = stream.strip("\n").splitlines()
            lines += [line[:200] for line in printed[:_QUOTED_LINES]]
            if len(printed) > _QUOTED_LINES:
                lines.append("...")
        return "\n".join(f"    {line}" for line in lines or ["(nothing)"])


@dataclass(frozen=True)
class Tool:
    path: str
    environ: Mapping[str, str]

    def ask(self, *words: str) -> Answer:
        command = " ".join([Path(self.path).name, *words])
        # Some tools obey the mask and some do not; without it, they all number the whole machine.
        environ = {name: value for name, value in self.environ.items() if name not in MASK_VARIABLES}
        try:
            # Files, since a child that the tool leaves behind would hold a pipe open.
            with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
                process = subprocess.Popen(
                    [self.path, *words], stdin=subprocess.DEVNULL, stdout=output, stderr=errors, env=environ
                )
                status = _wait(process)
                output.seek(0)
                errors.seek(0)
                return Answer(command, status, _plain(output.read()), _plain(errors.read()))
        except subprocess.TimeoutExpired:
            raise StageError(
                f"`{command}` gave no answer in {TIME_LIMIT:g} s. The GPU driver may be stuck: check dmesg."
            ) from None
        except OSError as error:
            raise StageError(
                f"Cannot run the GPU tool {self.path}: {error.strerror}. Reinstall it, or take it off PATH."
            ) from None


def _wait(process: "subprocess.Popen[bytes]") -> int:
    try:
        return process.wait(TIME_LIMIT)
    finally:
        process.kill()
        # A process that is stuck in the driver outlives even SIGKILL.
        with suppress(subprocess.TimeoutExpired):
            process.wait(2)


def _plain(data: bytes) -> str:
    return _ESCAPES.sub("", data.decode(errors="replace")).replace("\r\n", "\n")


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
