"""Keeps what is slow to open from one run of a stage to the next."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class _Held(NamedTuple):
    key: object
    value: Any
    stack: ExitStack


class Standby:
    """Each thing may depend on those before it, so it is closed when one of them is."""

    def __init__(self) -> None:
        self._held: dict[str, _Held] = {}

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
            for one in names[names.index(name) :] if name in names else ():
                closing.push(self._held.pop(one).stack)

    def close(self) -> None:
        self.release(next(iter(self._held), ""))
