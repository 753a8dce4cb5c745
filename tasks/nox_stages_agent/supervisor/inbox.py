"""One queue for all that happens, so that a single thread makes every decision."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from nox_stages_agent.protocol.rank_messages import Exited, Output
from nox_stages_agent.protocol.wire import ProtocolError, Wire

M = TypeVar("M")
_BACKLOG = 256  # chunks of output; beyond it, the writer waits as it would for a slow terminal


def in_background(work: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


class Peer(Protocol):
    """The other end of a connection."""

    def send(self, message: Any) -> None: ...


class Disconnected(NamedTuple):
    error: str = ""  # why it was dropped, if it broke the protocol


class Inbox(Generic[M]):
    """Holds the messages `M` of peers, and the output and exits of this process's own children."""

    def __init__(self) -> None:
        # Not SimpleQueue: on Python 3.10, its `get` can wait forever once the timeout has passed.
        self._queue: queue.Queue[tuple[M | Output | Exited | Disconnected, Peer | None]] = queue.Queue()
        self._throttled = True
        self._news: deque[None] = deque()  # one for each waiting message that is not output

    def post(self, message: M | Output | Exited | Disconnected, sender: Peer | None = None) -> None:
        if isinstance(message, Output):
            while self._throttled and self._queue.qsize() > _BACKLOG:
                time.sleep(0.005)
        else:
            self._news.append(None)
        self._queue.put((message, sender))

    def take(self, wait: float) -> tuple[M | Output | Exited | Disconnected | None, Peer | None]:
        """The next message and its sender. The message is None if none came in time."""
        try:
            message, sender = self._queue.get(timeout=wait)
        except queue.Empty:
            return None, None
        if not isinstance(message, Output):
            self._news.pop()
        return message, sender

    def remaining(self) -> list[M | Output | Exited | Disconnected]:
        return list(iter(lambda: self.take(0)[0], None))

    def has_news(self) -> bool:
        return bool(self._news)

    def follow(self, wire: Wire[M, Any]) -> None:
        """Post each message of a peer, and then `Disconnected`."""
        try:
            while (message := wire.receive()) is not None:
                self.post(message, wire)
        except ProtocolError as error:
            self.post(Disconnected(str(error)), wire)
        else:
            self.post(Disconnected(), wire)

    @contextmanager
    def unthrottled(self) -> Iterator[None]:
        """For the moments when the deciding thread waits on something that output may be ahead of."""
        self._throttled = False
        try:
            yield
        finally:
            self._throttled = True
