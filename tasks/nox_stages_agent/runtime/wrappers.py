"""Replaces a built-in function that raises no audit event with a wrapper that passes for it."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Wrapper:
    """Unlike a Python function, it does not bind as a method, and pickle and `inspect` take it for the original."""

    def __init__(self, original: Any, replacement: Callable[..., Any]) -> None:
        self._original, self._replacement = original, replacement
        self.__doc__, self.__module__ = original.__doc__, original.__module__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._replacement(self._original, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._original)

    def __reduce_ex__(self, _: object) -> str:
        return str(self._original.__name__)

    def __repr__(self) -> str:
        return repr(self._original)


def wrap(module: object, name: str, replacement: Callable[..., Any]) -> None:
    """`replacement` gets the original before its arguments. A function that this system lacks is passed over."""
    original: Any = getattr(module, name, None)
    if original is None or type(original) is Wrapper:
        return
    wrapper = Wrapper(original, replacement)
    setattr(module, name, wrapper)
    home, own_name = sys.modules.get(original.__module__), original.__name__
    if home and vars(home).get(own_name) is original:
        setattr(home, own_name, wrapper)
    for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        if original in able:
            able.add(wrapper)
