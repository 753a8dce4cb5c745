"""The supervisor's pipes to Nox. When they close, for whatever reason, the work is cancelled."""

import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from nox_stages_agent.protocol.nox_messages import Alive, Attempted, FromNox, Order, ToNox
from nox_stages_agent.protocol.rank_messages import Input
from nox_stages_agent.protocol.wire import ProtocolError, Wire
from nox_stages_agent.supervisor.inbox import in_background

_LONGEST_STEP = 300  # seconds


class NoxLink:
    def __init__(self) -> None:
        self._to_nox = open(1, "wb")  # noqa: SIM115
        self._wire: Wire[FromNox, ToNox] = Wire(open(0, "rb"), self._to_nox.write, FromNox)  # noqa: SIM115
        self._zero = time.monotonic()
        self._cancelled = False
        self._emitting = threading.Lock()
        self._looked_at = self._zero
        self.on_input: Callable[[Input], None] = lambda _: None

    def await_order(self) -> Order | None:
        self.emit(Alive())
        order = self._wire.receive()
        if isinstance(order, Input):
            raise ProtocolError("input came before any order")
        self._zero = time.monotonic()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._cancel)
        in_background(self._listen)
        in_background(self._send_heartbeats)
        return order

    def _cancel(self, *_: object) -> None:
        self._cancelled = True

    @property
    def cancelled(self) -> bool:
        """Every loop that does the work asks this, which shows that it is alive."""
        self._looked_at = time.monotonic()
        return self._cancelled

    @property
    def was_cancelled(self) -> bool:
        """As `cancelled`, for a thread that only waits for others, and must not hide that they are stuck."""
        return self._cancelled

    def _send_heartbeats(self) -> None:
        while True:
            time.sleep(2)
            if time.monotonic() < self._looked_at + _LONGEST_STEP:  # else Nox takes us for stuck, and cleans up
                self._wire.send(Alive())
                self.flush()

    def _listen(self) -> None:
        try:
            while isinstance(message := self._wire.receive(), Input):
                self.on_input(message)
        finally:
            self._cancel()

    def emit(self, event: ToNox) -> None:
        with self._emitting:
            before = time.monotonic()
            self._wire.send(event)
            # Waking Nox for each quick test would slow the ranks, and the launch flushes often.
            if not isinstance(event, Attempted):
                self.flush()
            if (blocked := time.monotonic() - before) > 0.5:  # a paused pager holds the tests up too
                self._zero += blocked

    def flush(self) -> None:
        with suppress(OSError):  # a Nox that has gone is noticed by `_listen`
            self._to_nox.flush()

    def now(self) -> float:
        """Seconds since the work began."""
        return time.monotonic() - self._zero
