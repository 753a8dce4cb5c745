"""A stage with `per-test` and no processes: the real scheduler, on a clock that jumps from event to event."""

import heapq
from collections import deque
from itertools import count
from typing import NamedTuple

from launches import job
from nox_stages_agent.protocol.identity import file_of
from nox_stages_agent.protocol.needs import Declaration, Declarations, Gpus, PerTest
from nox_stages_agent.protocol.outcomes import RankResult
from nox_stages_agent.supervisor.scheduler import Scheduler

DEEPSPEED_MIX = [1] * 14 + [2] * 19 + [3] + [4] * 5 + [8]
_POLL_SECONDS = 0.25


class Turn(NamedTuple):
    test: str
    launch: int
    gpus: tuple[int, ...]
    start: float
    end: float


def machine(total, groups=None):
    """GPUs that a fabric joins within each group. Without groups, it joins all."""
    groups = groups or [range(total)]
    links = [[(0, 0)] * total for _ in range(total)]
    for group in groups:
        for first in group:
            for second in set(group) - {first}:
                links[first][second] = (1, 1)
    return Gpus(total, links=links)


class SimulatedStage:
    """`behave(test, gpus)` gives an attempt's outcome, and `is_collected(test, gpus)` whether a process has it."""

    def __init__(self, tests, gpus, seconds, *, parallel=None, are_known=False, start_up=0.5, **fields):
        durations = seconds if are_known else {}
        per_test = PerTest(Declarations(Declaration(marker="gpus")), gpus, parallel=parallel, durations=durations)
        self.tests, self.seconds, self.start_up, self.total = tests, seconds, start_up, gpus.total
        self.now, self.events, self.turns, self.launches = 0.0, [], [], {}
        self._by_file = {}
        for test in tests:
            self._by_file.setdefault(file_of(test.id), []).append(test)
        self.scheduler = Scheduler(job(per_test=per_test, **fields), self.events.append, lambda: self.now)

    def run(self, behave=lambda test, gpus: "passed", is_collected=lambda test, gpus: True):
        """As the supervisor does, it looks for launches to start when one has finished, and now and then."""
        due, order, number, next_look = [], count(), 1, 0.0
        while True:
            if self.now >= next_look:
                next_look = self.now + _POLL_SECONDS
                while started := self.scheduler.start(number):
                    assert number < 100 + 20 * len(self.tests), "the launches do not come to an end"
                    heapq.heappush(due, (self.now, next(order), self._launch(number, *started, behave, is_collected)))
                    number += 1
            if not due:
                return self
            if due[0][0] > next_look:
                self.now = next_look
                continue
            self.now, _, launch = heapq.heappop(due)
            if (pause := next(launch, None)) is None:
                next_look = self.now
            else:
                heapq.heappush(due, (self.now + pause, next(order), launch))

    def _launch(self, number, batch, slot, behave, is_collected):
        """Yields the seconds that each step takes."""
        scheduler, began = self.scheduler, self.now
        gpus = len(slot.gpus) if batch.needs else self.total
        yield self.start_up
        files = scheduler.files_of(number) or list(self._by_file)
        collected = [test for file in files for test in self._by_file[file]]
        collected = [test for test in collected if is_collected(test.id, gpus)]
        paths = {file: [file] for file in files}
        given = deque(scheduler.assign(number, collected, paths))
        while given:
            test, start = given.popleft(), self.now
            yield self.seconds[test]
            outcome = behave(test, gpus)
            self.turns.append(Turn(test, number, slot.gpus, start, self.now))
            scheduler.record(test, (number, None), self.seconds[test], [RankResult(outcome, outcome)])
            if outcome == "crashed":
                scheduler.note_restart_after(number, test)
                break
            if (more := scheduler.after(number, test)) is None:
                break
            given.extend(more)
        self.launches[number] = Turn("", number, slot.gpus, began, self.now), batch, slot
        scheduler.finish(number, "")

    def said(self, kind):
        return [event for event in self.events if isinstance(event, kind)]
