"""Tells the teardown of a class, module or session from that of the test during which pytest runs it.

pytest reports such an error on whichever test came last, where a retry, a list entry or an xfail would excuse it.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from inspect import isasyncgenfunction, isgeneratorfunction
from pathlib import Path
from traceback import walk_tb
from typing import Any

import pytest

from nox_stages_agent.compat import pytest_internals

Wrapper = Generator[None, Any, None]


def _leaves(error: BaseException) -> list[BaseException]:
    is_group = any(base.__name__ == "BaseExceptionGroup" for base in type(error).__mro__)
    return [leaf for inner in error.exceptions for leaf in _leaves(inner)] if is_group else [error]  # type: ignore[attr-defined]


def scope_of(node: Any) -> str:
    """The node's id; empty for the session."""
    return "" if node.nodeid == "." else str(node.nodeid)


class _Watched:
    def __init__(self, watch: Callable[[], Any], finalizer: Callable[..., object]) -> None:
        self._watch, self._finalizer = watch, finalizer

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        with self._watch():
            self._finalizer(*args, **kwargs)


class SharedTeardown:
    """A pytest plugin. `on_scope` hears when such a teardown begins, and None when it is over."""

    def __init__(self, on_scope: Callable[[str | None], None], on_error: Callable[[str, BaseException], None]) -> None:
        self._on_scope, self._on_error = on_scope, on_error
        self._scope: str | None = None
        self._ended_scope: str | None = None  # the widest one with a teardown of its own, in the latest such phase
        self._depth = 0
        self._errors: list[BaseException] = []
        self._finished_tests = 0
        self._standing: dict[object, int] = {}  # each teardown that is still to come, and the tests before its set-up

    def has_reported(self, error: BaseException) -> bool:
        """Whether all that went wrong in a phase was raised by a shared teardown."""
        return all(any(leaf is error for error in self._errors) for leaf in _leaves(error))

    def scope_to_blame(self, error: BaseException | None) -> str | None:
        """For a failed teardown that no finalizer of the test itself explains: what else ended in it, if anything.

        Warnings that become errors, and plugins' checks, are raised or reported only after all finalizers have run.
        """
        frames = (frame for leaf in _leaves(error) for frame, _ in walk_tb(leaf.__traceback__)) if error else ()
        is_own = any(frame.f_code.co_name in pytest_internals.FINALIZER_RUNNERS for frame in frames)
        return None if is_own else self._ended_scope

    def count_finished_test(self) -> int:
        """Returns for how many of the latest tests a shared teardown is still to come, which may fail for them."""
        self._finished_tests += 1
        self._errors.clear()
        return self._finished_tests - min(self._standing.values(), default=self._finished_tests)

    @contextmanager
    def _watching(self, scope: str, before: Callable[[], None] | None = None) -> Iterator[None]:
        if before:
            before()
        if not self._depth and scope != self._scope:
            self._scope = scope
            self._on_scope(scope)
        self._depth += 1
        try:
            yield
        except (Exception, pytest.fail.Exception, SystemExit) as error:
            if self._depth == 1 and not isinstance(error, (pytest.xfail.Exception, pytest.exit.Exception)):
                self._errors += _leaves(error)
                self._on_error(scope, error)
            raise
        finally:
            self._depth -= 1

    def _end(self) -> None:
        if self._scope is not None and not self._depth:
            self._scope = None
            self._on_scope(None)

    def _watch_finalizers(self, session: pytest.Session) -> None:
        for node, finalizers in pytest_internals.pending_finalizers(session).items():
            for n in reversed(range(0 if isinstance(node, pytest.Item) else len(finalizers))):
                if isinstance(finalizers[n], _Watched):
                    break
                # The first is the node's own. One that belongs to no fixture was added by a test or its fixtures.
                is_added = n > 0 and not isinstance(finalizers[n], partial)
                before = self._expect_teardown(node) if is_added else None
                finalizers[n] = _Watched(partial(self._watching, scope_of(node), before), finalizers[n])

    def _expect_teardown(self, node: Any) -> Callable[[], None]:
        """Returns what to call when it has come."""
        key = object()
        self._standing[key] = self._finished_tests

        def has_come() -> None:
            self._standing.pop(key, None)
            self._ended_scope = scope_of(node)

        return has_come

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        hooks = session.config.hook
        for hook in (hooks.pytest_sessionfinish, hooks.pytest_terminal_summary, hooks.pytest_unconfigure):
            if any(_is_in_project(implementation.function, session.config) for implementation in hook.get_hookimpls()):
                self._standing[hook] = 0

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> Wrapper:
        self._watch_finalizers(item.session)
        self._ended_scope = None
        yield
        if nextitem is None:
            self._ended_scope = ""
        self._end()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._watch_finalizers(session)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: pytest.FixtureRequest) -> Wrapper:
        self._end()
        yield
        if isinstance(request.node, pytest.Item):
            return
        if hasattr(request, "param"):  # a test that needs another value tears this one down while it is set up
            watch = partial(self._watching, scope_of(request.node))
            fixturedef.finish = _Watched(watch, partial(type(fixturedef).finish, fixturedef))
        if _can_tear_down(fixturedef):
            request.addfinalizer(self._expect_teardown(request.node))


def _is_in_project(function: Any, config: pytest.Config) -> bool:
    path = Path(getattr(getattr(function, "__code__", None), "co_filename", ""))
    is_installed = {"site-packages", "dist-packages", "nox_stages_agent"} & set(path.parts)
    return path.is_relative_to(config.rootpath) and not is_installed


def _can_tear_down(fixturedef: Any) -> bool:
    function = fixturedef.func
    may_add_finalizer = "request" in fixturedef.argnames and not pytest_internals.is_pytests_own(function)
    return isgeneratorfunction(function) or isasyncgenfunction(function) or may_add_finalizer
