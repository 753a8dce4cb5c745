"""Times a run as a series of phases, each of which lasts until the next begins, so that no time goes unexplained."""

import time

from msgspec.structs import replace

from nox_stages.results.record import Phase, PhaseName


class Stopwatch:
    def __init__(self, first: PhaseName) -> None:
        self._marks = [(Phase(name=first, seconds=0), time.monotonic())]

    def begin(self, name: PhaseName, launch: int = 0, *, is_relaunch: bool = False) -> None:
        phase, (last, since) = Phase(name=name, seconds=0, launch=launch, is_relaunch=is_relaunch), self._marks[-1]
        if (last.name, last.launch) == (name, 0):  # the first launch's start-up includes getting it ready
            self._marks[-1] = phase, since
        else:
            self._marks.append((phase, time.monotonic()))

    def go_on(self, name: PhaseName) -> None:
        """Begin another phase of the same launch."""
        last = self._marks[-1][0]
        self.begin(name, last.launch, is_relaunch=last.is_relaunch)

    def phases(self) -> tuple[Phase, ...]:
        ends = [*(moment for _, moment in self._marks[1:]), time.monotonic()]
        return tuple(
            replace(phase, seconds=round(end - start, 3)) for (phase, start), end in zip(self._marks, ends, strict=True)
        )
