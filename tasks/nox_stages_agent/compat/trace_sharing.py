"""Lets the project's own use of coverage.py, such as pytest-cov, run beside the stage's measurement.

The two are separate copies of the package, so neither pauses the other, and on `sys.monitoring` each has its own tool
id. But a thread has only one trace function. Where both need it, one that calls both takes its place.
"""

from __future__ import annotations

import sys
from sys import gettrace, settrace

from nox_stages_agent.compat import stdlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType, ModuleType
    from typing import Any


class TraceSharing:
    # Of a collector. Both copies come from one environment, so ours is checked for both.
    NEEDS = ("_collectors", "_start_tracer", "pause", "resume", "should_trace_cache", "should_start_context")

    def __init__(self, collector: Any, rival_class: Any) -> None:
        self._collector, self._rival_class = collector, rival_class
        self._thread = stdlib.new_thread_local()  # holds our tracer, the rival's, and the function that calls both
        self._running: set[Any] = set()
        self._share_after(rival_class, "_start_tracer")
        self._share_after(rival_class, "resume")
        self._stop_sharing_at_pause(rival_class)

    def join_running(self, their_tracer: Any) -> None:
        """If the rival started first, ours has just taken its place."""
        if self._rival_class._collectors and their_tracer:
            self._our_tracer()
            self._share(self._rival_class._collectors[-1], their_tracer)

    def _our_tracer(self) -> Any:
        if not hasattr(self._thread, "ours"):
            if getattr(gettrace(), "__self__", gettrace()) not in self._collector.tracers:  # in a new thread
                self._collector._start_tracer()
            self._thread.ours = gettrace()
        return self._thread.ours

    def _share_after(self, rival_class: Any, name: str) -> None:
        original = getattr(rival_class, name)

        def start(rival: Any) -> Any:
            self._our_tracer()
            before = gettrace()
            result = original(rival)
            if gettrace() is before:  # it uses `sys.monitoring`
                return result
            return self._share(rival, gettrace())

        setattr(rival_class, name, start)

    def _stop_sharing_at_pause(self, rival_class: Any) -> None:
        original = rival_class.pause

        def pause(rival: Any) -> None:
            shared = gettrace()
            if rival in self._running and hasattr(self._thread, "theirs"):
                settrace(self._thread.theirs)  # or it warns that it has been replaced
            self._running.discard(rival)
            original(rival)
            settrace(shared)

        rival_class.pause = pause

    def _share(self, rival: Any, theirs: Any) -> Callable[..., Any]:
        ours, running = self._thread.ours, self._running
        our_files, their_files = self._collector.should_trace_cache, rival.should_trace_cache
        needs_every_call = self._collector.should_start_context or rival.should_start_context

        def trace(frame: FrameType, event: str, arg: object) -> Any:
            if event == "call" and not needs_every_call:
                name = frame.f_code.co_filename
                if _skips(our_files, name) and (rival not in running or _skips(their_files, name)):
                    return None
            ours(frame, event, arg)
            if rival in running:
                theirs(frame, event, arg)
            if event == "call":  # each tracer has installed itself, and may have switched the frame's lines off
                frame.f_trace_lines = True
                settrace(self._thread.shared)
            return trace

        running.add(rival)
        self._thread.theirs, self._thread.shared = theirs, trace
        settrace(trace)
        return trace


def _skips(files: dict[str, Any], name: str) -> bool:
    decision = files.get(name)
    return decision is not None and not decision.trace


def extension() -> ModuleType | None:
    """The C extension of the copy that is in `sys.modules`."""
    return sys.modules.get("coverage.tracer")


def complete_extension(second: ModuleType | None, first: ModuleType | None) -> None:
    """coverage.py's C extension fills only the first module that is made of it."""
    if first and second and not hasattr(second, "CTracer"):
        vars(second).update({name: value for name, value in vars(first).items() if not name.startswith("__")})


def rival_class() -> Any:
    """The project's own copy of coverage.py's collector, once it has imported one."""
    return getattr(sys.modules.get("coverage.collector"), "Collector", None)
