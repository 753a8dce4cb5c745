"""Shortens the start of `python -m pytest`, during which only other people's code runs."""

from __future__ import annotations

import atexit
import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from nox_stages_agent.runtime.meter import Meter

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
kept_modules: list[object] | None = None  # a list where what is frozen is too large to search at exit


def could_be_measured(filename: str) -> bool:
    is_standard = filename.startswith(_STANDARD_LIBRARY) and "-packages" not in filename
    return not is_standard and not filename.startswith("<")


class PytestStartup:
    """Keeps the garbage collector away from the modules of coverage.py and pytest, and the tracer from their import."""

    def __init__(self) -> None:
        self._importing = sys.orig_argv[1:3] == ["-m", "pytest"] and gc.isenabled()
        self._paused: Meter | None = None
        if self._importing:
            gc.disable()

    def pause_tracing(self, meter: Meter) -> None:
        """Until a measured file is loaded, there is nothing to trace.

        Only in the stage's own pytest, whose plugin resumes it before any test can save and restore the trace function.
        """
        if self._importing and "nox_stages_agent" in os.environ.get("PYTEST_PLUGINS", ""):
            loaded = (vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is type(os))
            if not any(isinstance(name, str) and _is_measured(name, meter) for name in loaded):
                self.pause(meter)

    def pause(self, meter: Meter) -> None:
        """Until `resume_tracing`, a new thread, or the import of a measured file."""
        if not self._paused and meter.pause():
            self._paused = meter

    def resume_tracing(self) -> None:
        meter, self._paused = self._paused, None
        if meter:
            meter.resume()

    def before_file(self, filename: str) -> None:
        if self._importing and filename.endswith("__main__.py"):
            self._importing = False
            gc.freeze()
            gc.enable()
            atexit.register(_unfreeze)
        # The project's own copy of coverage.py has to share the trace function from its start.
        if self._paused and ("coverage" in sys.modules or _is_measured(filename, self._paused)):
            self.resume_tracing()


def _unfreeze() -> None:
    """Or the project's objects that the frozen modules lead to are not finalised."""
    if kept_modules is not None:
        kept_modules.extend(sys.modules.values())  # Python empties each module that outlives `sys.modules`
        return
    if gc.isenabled():
        gc.collect()  # in place of Python's own first collection at exit, which would search those modules too
        gc.disable()
    gc.unfreeze()


def _is_measured(filename: str, meter: Meter) -> bool:
    return could_be_measured(filename) and meter.measures(filename)
