"""An entry in a list of known failures, whatever the list's format."""

import datetime
import re

import msgspec

from nox_stages.settings.model import Backend, Command, Table, Text


class Entry(Table, frozen=True, kw_only=True):
    test: Text
    reason: Text
    link: str = ""
    until: datetime.date | None = None
    skip: bool = False
    match: Text | None = None
    stage: Text | Command = ()
    label: Text | Command = ()
    backend: Backend | tuple[Backend, ...] = ()
    device: Text | Command = ()


class Found(msgspec.Struct, frozen=True):
    entry: Entry
    where: str
    style: str = "id"  # see the agent's `Matcher`


def as_pytest_writes(test: str) -> str:
    """An id with its path as Windows or a shell's completion gave it."""
    path = re.split(r"::|\[", test, maxsplit=1)[0]
    return path.replace("\\", "/").removeprefix("./").rstrip("/") + test[len(path) :]
