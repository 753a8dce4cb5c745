"""The standard library's private names. Every Python of a stage loads this, so it imports next to nothing.

`sys._getframe`, `os._exit`, `_thread.start_new_thread` and the methods of named tuples are documented, and not here.
"""

from __future__ import annotations

import _thread
import sys

from nox_stages_agent.compat import Unsupported, require

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

_VERSION = sys.version.partition(" ")[0]
_thread_module: Any = _thread

# The functions behind `signal`. The project's copy of that module calls them, and they take handlers as they are.
signal: Any = __import__("_signal")
winapi: Any = __import__("_winapi") if sys.platform == "win32" else None
THREAD_EVENTS = ("_thread.start_new_thread", "_thread.start_joinable_thread")  # audit events
TERMINATE_EVENT = "_winapi.TerminateProcess"


def check() -> None:
    """For the names that every process needs."""
    require("Python", _VERSION, signal, "signal", "getsignal", "raise_signal", "valid_signals")
    require("Python", _VERSION, _thread, "RLock", "_local")
    if sys.platform != "win32":
        require("Python", _VERSION, new_lock(), "_at_fork_reinit")
    if sys.version_info >= (3, 13):
        require("Python", _VERSION, _thread, "start_joinable_thread")


def new_lock() -> Any:
    """A `threading.RLock`. That module must not be imported before the project does so."""
    return _thread_module.RLock()


def new_thread_local() -> Any:
    return _thread_module._local()


def release_after_fork(lock: Any) -> None:
    lock._at_fork_reinit()


def unaudited_thread_starters() -> list[tuple[object, str]]:
    """The modules and names of the functions that start a thread, in the releases where they may raise no event."""
    if sys.version_info >= (3, 12):
        return []
    return [(_thread, "start_new_thread"), (sys.modules.get("threading"), "_start_new_thread")]


def process_starter() -> tuple[object, str, int]:
    """The module and name of the function by which `subprocess` starts a child, and the position of its variables.

    `subprocess` must not be imported before the project does so, and so this is checked only then.
    """
    if sys.platform == "win32":
        module, name, position = winapi, "CreateProcess", 6
    elif sys.version_info >= (3, 11):
        module, name, position = sys.modules.get("subprocess"), "_fork_exec", 5
    else:
        module, name, position = sys.modules.get("_posixsubprocess"), "fork_exec", 5
    require("Python", _VERSION, module, name)
    return module, name, position


def is_skipped_by_unittest(test: object) -> bool:
    """Only a hint at what a test will cost. pytest decides whether it is skipped."""
    return bool(getattr(test, "__unittest_skip__", False))


def why_no_preload() -> str | None:
    """Checks the names below, which only a warm interpreter needs."""
    import atexit
    import warnings
    import weakref

    try:
        require("Python", _VERSION, atexit, "_run_exitfuncs")
        require("Python", _VERSION, weakref.finalize, "_registry")
        require("Python", _VERSION, sys.modules[__name__].__spec__, "_initializing")
        if sys.version_info >= (3, 14):
            require("Python", _VERSION, warnings, "_get_filters")
    except Unsupported as error:
        return str(error)
    return None


def run_exit_handlers() -> None:
    import atexit

    atexit._run_exitfuncs()


def finalizers() -> list[Any]:
    """Every `weakref.finalize` that is alive."""
    import weakref

    return list(vars(weakref.finalize)["_registry"])


def is_being_imported(spec: ModuleSpec | None) -> bool:
    """Whether the import system runs the module's loader, and not `LazyLoader` or the project itself."""
    return bool(getattr(spec, "_initializing", False))


def warning_filters() -> list[Any]:
    import warnings

    if sys.version_info >= (3, 14):  # `catch_warnings` may keep them in a context variable
        return list(vars(warnings)["_get_filters"]())
    return list(warnings.filters)
