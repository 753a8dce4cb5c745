"""The order among the jobs that wait for devices.

A waiting job holds the lock of a file `waiting-N`, and keeps its `Ticket` in it. A file whose lock is free belongs to
nobody, so a job that dies leaves the queue. Only the job that is choosing devices may read or join it.
"""

import itertools
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress

import msgspec

from nox_stages.gpus import locks

assert sys.platform != "win32"  # type checkers stop here on Windows, which never imports this

# A job that has not looked for this long is suspended or stuck. Others pass it, until it looks again.
SILENCE_SECONDS = 30.0
_PREFIX = "waiting-"


class Ticket(msgspec.Struct, frozen=True):
    number: int  # the lowest is served first
    keys: frozenset[str]  # of every device that the job could take
    holder: str
    renewed: float


class Queue:
    """One job's view of the queue, and its place in it."""

    def __init__(self, folder: locks.Folder) -> None:
        self._folder = folder
        self._place: tuple[locks.Lock, int] | None = None

    def _tickets(self) -> Iterator[Ticket]:
        for key in self._folder.numbered(_PREFIX):
            with closing(self._folder.open(key)) as lock, suppress(msgspec.DecodeError):
                if not lock.try_take():
                    yield msgspec.json.decode(lock.note(), type=Ticket)

    def ahead(self) -> list[Ticket]:
        """The jobs that came before this one and still wait, in order."""
        tickets = [ticket for ticket in self._tickets() if abs(time.time() - ticket.renewed) < SILENCE_SECONDS]
        earlier = [ticket for ticket in tickets if self._place is None or ticket.number < self._place[1]]
        return sorted(earlier, key=lambda ticket: ticket.number)

    def stay(self, keys: Iterable[str], holder: str) -> None:
        """Join at the end, or keep the place."""
        if self._place is None:
            number = 1 + max((ticket.number for ticket in self._tickets()), default=0)
            self._place = self._take_a_file(), number
        lock, number = self._place
        ticket = Ticket(number, frozenset(keys), locks.printable(holder), time.time())
        lock.write_note(msgspec.json.encode(ticket).decode())

    def _take_a_file(self) -> locks.Lock:
        keys = (f"{_PREFIX}{number}" for number in itertools.count())
        while True:
            with ExitStack() as opened:
                lock = opened.enter_context(closing(self._folder.open(next(keys))))
                if lock.try_take():
                    opened.pop_all()
                    return lock

    def close(self) -> None:
        if self._place:
            self._place[0].close()
            self._place = None
