"""Keeps parts of the last report, so that the next makes only those whose inputs have changed."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path


def digest(inputs: object) -> bytes:
    return hashlib.sha256(ascii(inputs).encode()).digest()


class Pieces:
    """`inputs` is all that a piece depends on, as values that have a lasting `repr`."""

    def __init__(self, kept: dict[bytes, bytes]) -> None:
        self._kept = kept
        self.used: dict[bytes, bytes] = {}

    def find(self, inputs: object) -> bytes | None:
        key = digest(inputs)
        if key in self._kept:
            self.used[key] = self._kept[key]
        return self.used.get(key)

    def keep(self, inputs: object, piece: bytes) -> bytes:
        self.used[digest(inputs)] = piece
        return piece


def _read(path: Path) -> dict[bytes, bytes]:
    try:
        with closing(sqlite3.connect(path)) as database:
            return dict(database.execute("select key, text from piece"))
    except sqlite3.Error:
        with suppress(OSError):
            os.remove(path)
        return {}


@contextmanager
def kept_in(path: Path) -> Iterator[Pieces]:
    """Afterwards the file has only those that were used. One that is damaged, or cannot be written, only costs time."""
    kept = _read(path)
    pieces = Pieces(kept)
    yield pieces
    with suppress(sqlite3.Error, OverflowError), closing(sqlite3.connect(path)) as database, database:
        database.execute("create table if not exists piece (key primary key, text)")
        database.executemany("delete from piece where key = ?", [[key] for key in kept.keys() - pieces.used.keys()])
        database.executemany(
            "insert into piece values (?, ?)", [(key, pieces.used[key]) for key in pieces.used.keys() - kept.keys()]
        )
