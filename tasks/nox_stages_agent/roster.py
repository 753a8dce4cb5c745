"""The files that each Python process of a launch keeps in `<launch folder>/processes/`.

Files serve here since they need no connection, outlive a crash, and cross machines and containers.
"""

import json
import os
from typing import NamedTuple

from nox_stages_agent import system

CARD = ".card"  # a line of JSON about the process, then any stacks that it was asked for
DATA = ".db"  # its last whole save
DONE = ".done"  # it saved everything
TROUBLE = ".trouble"  # why its coverage may be incomplete
STOP = ".stop"  # asks it to save
SAVING = ".saving"  # the same file, from when it has heard until it has saved
FOLDER = "processes"
_open = open  # bound once, since tests replace it


class Card(NamedTuple):
    pid: int
    command: str
    test: str
    rank: str


def new_entry(launch: str) -> str:
    """The path, less its ending, of this process's files."""
    return os.path.join(launch, FOLDER, f"{system.host_name()}-{os.getpid()}-{os.urandom(4).hex()}")


def entries(launch: str) -> list[str]:
    folder = os.path.join(launch, FOLDER)
    return sorted(os.path.join(folder, name[: -len(CARD)]) for name in os.listdir(folder) if name.endswith(CARD))


def local_entries(launch: str, pids: list[int]) -> dict[int, str]:
    """The entries of these processes of this machine, in their order. After an exec the newest counts."""
    wanted = {f"{system.host_name()}-{pid}": pid for pid in pids}
    ours = [(entry, wanted.get(os.path.basename(entry).rpartition("-")[0])) for entry in entries(launch)]
    by_age = sorted((os.stat(entry + CARD).st_mtime_ns, pid, entry) for entry, pid in ours if pid)
    newest = {pid: entry for _, pid, entry in by_age}
    return {pid: newest[pid] for pid in pids if pid in newest}


def read_card(entry: str) -> Card:
    try:
        with open(entry + CARD, "rb") as file:
            return Card(**json.loads(file.readline()))
    except (OSError, ValueError, TypeError):  # it was killed while starting
        return Card(0, "a Python process", "", "")


def touch(path: str, text: str = "") -> None:
    with _open(path, "a", encoding="utf-8", errors="replace") as file:
        file.write(text)
