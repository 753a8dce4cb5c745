"""The callbacks that Python keeps until its very end: the audit hook, and those for forks and the exit.

Whatever they can reach is not finalised at exit, and most modules lead, through the caches of `typing`, to the
project's objects. So this one keeps no module, and `handlers` is emptied at exit.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

handlers: "dict[str, Callable[..., None]]" = {}
from_signal_handlers: "list[Exception]" = []  # what the project's own raised while one of ours ran
_installed: "list[bool]" = []


def dispatch(event: str, args: "tuple[object, ...]") -> None:
    if event in handlers:
        try:
            handlers[event](*args)
        except Exception as error:  # it would stop the project's call, whose arguments may be wrong on purpose
            if error in from_signal_handlers:
                from_signal_handlers.clear()
                raise


def _trigger(event: str) -> "Callable[[], None]":
    return lambda: dispatch(event, ())


def install() -> None:
    """Besides audit events, `handlers` may then have "exit", "before", "after_in_parent" and "after_in_child"."""
    import os
    import sys

    if not _installed:
        was_loaded, atexit = "atexit" in sys.modules, __import__("atexit")
        if not was_loaded:  # the project must not be able to tell
            del sys.modules["atexit"]
        _installed.append(True)
        sys.addaudithook(dispatch)
        atexit.register(_trigger("exit"))  # they run last to first, so the project's own are still measured
        if sys.platform != "win32":
            os.register_at_fork(**{event: _trigger(event) for event in ("before", "after_in_parent", "after_in_child")})
