"""The private names of pytest, and of the packages that the plugin meets there: xdist and pytest-cov."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pytest

from nox_stages_agent.compat import Unsupported, require

FINALIZER_RUNNERS = ("finish", "teardown_exact")  # the functions that a finalizer's traceback goes through
_EXPRESSIONS = "_pytest.mark.expression"


def _require(owner: object, *paths: str) -> None:
    require("pytest", pytest.__version__, owner, *paths)


def check(session: pytest.Session) -> None:
    """Call it once the tests are collected, before any of them runs."""
    _require(session, "_setupstate.stack", "_setupstate.teardown_exact", "config.known_args_namespace")
    if _EXPRESSIONS not in sys.modules:
        raise Unsupported("pytest", pytest.__version__, _EXPRESSIONS)
    _require(sys.modules[_EXPRESSIONS], "Expression.compile", "Expression.evaluate")
    _require(sys.modules.get("_pytest.fixtures"), "FixtureDef.finish")
    if capture_manager := session.config.pluginmanager.get_plugin("capturemanager"):
        _require(capture_manager, "_global_capturing")
        if capture := capture_manager._global_capturing:
            _require(capture, "out", "err", *(["out.tmpfile"] if getattr(capture, "out", None) else []))
    functions = [item for item in session.items if type(item) is pytest.Function]
    if functions:
        _require(functions[0], "_request._arg2fixturedefs", "_request._fixture_defs")
    callspecs = (getattr(function, "callspec", None) for function in functions)
    if callspec := next((callspec for callspec in callspecs if is_pytests_own(type(callspec))), None):
        _require(callspec, "_arg2scope")


def is_pytests_own(definition: object) -> bool:
    return str(getattr(definition, "__module__", "")).startswith("_pytest.")


def compile_marker(expression: str) -> Callable[[Callable[..., bool]], bool]:
    """Compiles the text of a `-m`. The result takes a function that tells whether a test has a mark."""
    compiled = sys.modules[_EXPRESSIONS].Expression.compile(expression)
    return lambda has_mark: bool(compiled.evaluate(has_mark))


def capture_files(config: pytest.Config) -> dict[str, int]:
    """The inodes of the files that hold a test's output, by descriptor."""
    capture = getattr(config.pluginmanager.get_plugin("capturemanager"), "_global_capturing", None)
    try:
        descriptors = [getattr(capture, name).tmpfile.fileno() for name in ("out", "err")]
        return {str(descriptor): os.fstat(descriptor).st_ino for descriptor in descriptors}
    except (AttributeError, OSError):  # it captures nothing, or only in memory
        return {}


def pending_finalizers(session: pytest.Session) -> dict[Any, list[Callable[[], object]]]:
    """For each node that is set up, the very list that pytest will run from its end."""
    return {node: finalizers for node, (finalizers, _) in session._setupstate.stack.items()}


def parameter_scopes(item: pytest.Item) -> dict[str, str]:
    scopes = getattr(getattr(item, "callspec", None), "_arg2scope", {})
    return {name: scope.value for name, scope in scopes.items()}


def fixtures_used(item: pytest.Item) -> list[object]:
    """The definitions of a running test's fixtures, with those that it overrides or requested by name."""
    request = getattr(item, "_request", None)
    if not request:
        return []
    found = list(request._fixture_defs.values())
    for definitions in request._arg2fixturedefs.values():
        found += definitions
    return found


def unregister_pytest_cov(config: pytest.Config) -> None:
    """It has been switched off already. This only keeps it from warning of that."""
    if config.pluginmanager.has_plugin("_cov"):
        config.pluginmanager.unregister(name="_cov")


def worker_status(node: Any) -> int | None:
    """How a crashed xdist worker ended. Without that, the crash is reported all the same."""
    with suppress(Exception):
        return int(node.gateway._io.popen.wait(timeout=2))
    return None
