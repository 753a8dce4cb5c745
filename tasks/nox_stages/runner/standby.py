"""Keeps what is slow to open from one run of a stage to the next."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class _Held(NamedTuple):
    key: object
    value: Any
    stack: ExitStack


class Cancellation:
    """Lets another thread end the tests of a run, as a save does in `watch`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cancel: Callable[[], None] | None = None
        self.is_requested = False

    def request(self) -> None:
        with self._lock:
            self.is_requested = True
            if self._cancel:
                self._cancel()

    @contextmanager
    def through(self, cancel: Callable[[], None]) -> Iterator[None]:
        with self._lock:
            self._cancel = cancel
            if self.is_requested:
                cancel()
        try:
            yield
        finally:
            self._cancel = None


class Standby:
    """Each thing may depend on those before it, so it is closed when one of them is."""

    def __init__(self, *, is_for_series: bool = True) -> None:
        """In a series of short runs, as `watch` and `flaky` make, the tests' output is logged and not shown."""
        self._held: dict[str, _Held] = {}
        self.is_for_series = is_for_series
        self.cancellation = Cancellation()

    def hold(self, name: str, key: object, open_it: Callable[[], AbstractContextManager[T]]) -> T:
        """What was opened under this name, if its key was the same. Otherwise a new one."""
        if name not in self._held or self._held[name].key != key:
            self.release(name)
            stack = ExitStack()
            self._held[name] = _Held(key, stack.enter_context(open_it()), stack)
        value: T = self._held[name].value
        return value

    def release(self, name: str) -> None:
        with ExitStack() as closing:
            names = list(self._held)
            for later in names[names.index(name) :] if name in names else ():
                closing.push(self._held.pop(later).stack)

    def close(self) -> None:
        self.release(next(iter(self._held), ""))
