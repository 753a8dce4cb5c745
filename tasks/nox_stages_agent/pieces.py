"""Keeps the parts of the last report that belong to one source file each, so that the next makes only what changed."""

import hashlib
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress


def digest(inputs: object) -> bytes:
    return hashlib.sha256(ascii(inputs).encode()).digest()


class Pieces:
    def __init__(self, kept: dict[bytes, bytes]) -> None:
        self._kept = kept
        self.used: dict[bytes, bytes] = {}

    def get(self, inputs: object, make: Callable[[], str]) -> str:
        """`inputs` is all that the text depends on, as values that have a lasting `repr`."""
        key = digest(inputs)
        if key not in self.used:
            self.used[key] = self._kept[key] if key in self._kept else make().encode(errors="surrogatepass")
        return self.used[key].decode(errors="surrogatepass")


def _read(path: str) -> dict[bytes, bytes]:
    try:
        with closing(sqlite3.connect(path)) as database:
            return dict(database.execute("select key, text from piece"))
    except sqlite3.Error:
        with suppress(OSError):
            os.remove(path)
        return {}


@contextmanager
def kept_in(path: str) -> Iterator[Pieces]:
    """Afterwards the file has only those that were used. One that is damaged, or cannot be written, only costs time."""
    kept = _read(path)
    pieces = Pieces(kept)
    yield pieces
    with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as database, database:
        database.execute("create table if not exists piece (key primary key, text)")
        database.executemany("delete from piece where key = ?", [[key] for key in kept.keys() - pieces.used.keys()])
        database.executemany(
            "insert into piece values (?, ?)", (one for one in pieces.used.items() if one[0] not in kept)
        )
