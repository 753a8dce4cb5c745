"""The files in a launch's folder, by which its processes learn what they cannot be sent."""

import os
from typing import NamedTuple, TypeVar

from nox_stages_agent.protocol.wire import Decoder, encode

ADDRESS_FILE = "channel.json"
SELECTION_FILE = "selection.json"
MEASURE_FILE = "measure.json"  # plain JSON, since every Python reads it at its start
JUNIT_FILE = "junit.xml"  # the launch's copy of the project's own

T = TypeVar("T")


class Address(NamedTuple):
    """Where the supervisor listens."""

    hosts: list[str]
    port: int
    token: str


def folder_of(work: str, number: int) -> str:
    return os.path.join(work, f"launch-{number}")


def write(launch: str, name: str, value: object, mode: int = 0o644) -> None:
    descriptor = os.open(os.path.join(launch, name), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(encode(value))


def read(launch: str, name: str, kind: type[T]) -> T:
    with open(os.path.join(launch, name), encoding="utf-8") as file:
        return Decoder[T](kind)(file.read())
