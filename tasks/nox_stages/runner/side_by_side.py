"""Follows a stage with `per-test`. It sees each event before the recorder, which knows of one launch at a time.

The output of launches that run at once would be unreadable, so it goes to a log for each lane. The terminal gets a
count, and each failure whole from the recorder.
"""

import shutil
import time
from collections import defaultdict

from nox_stages.plan.plan import Plan
from nox_stages.results.schedule import Demand, Schedule, Turn
from nox_stages.runner.stopwatch import Stopwatch
from nox_stages.terminal import keyboard
from nox_stages.terminal.output import Output
from nox_stages.util import console
from nox_stages.util.text import plural
from nox_stages_agent.protocol import nox_messages as events
from nox_stages_agent.protocol.outcomes import BAD
from nox_stages_agent.protocol.pytest_messages import Configured
from nox_stages_agent.protocol.rank_messages import ColdStart
from nox_stages_agent.protocol.rank_messages import Output as ProcessOutput
from nox_stages_agent.redact import Stream

_REDRAW_SECONDS = 0.1
_PLAIN_LINE_SECONDS = 10  # without a terminal; a test that took a second has a line of its own
_RERUNS = {
    "retry": "retrying {}",
    "devices": "running {} again with all GPUs, after a skip with fewer",
    "skipped": "running {} again, after a skip in a process that lacked earlier tests",
    "teardown": "running {} again, since a shared teardown was not reached",
}


class SideBySide:
    def __init__(self, plan: Plan, output: Output, stopwatch: Stopwatch) -> None:
        self._plan, self._output, self._stopwatch = plan, output, stopwatch
        self._redactor = plan.redactor()
        self.is_active = False  # whether launches have begun to run in lanes
        self._launches: dict[int, events.LaunchStarted] = {}
        self._running: set[int] = set()
        self._streams: dict[int, dict[int | None, Stream]] = defaultdict(dict)  # by launch and rank
        self._unfinished_lines: dict[tuple[int, int | None], bytes] = {}
        self._shows_output = False  # -s
        self._debugged: tuple[int, int] | None = None  # a launch and a rank
        self._has_started_cold = False
        self._total = 0
        self._has_failed: dict[str, bool] = {}  # for each test that is done
        self._failures = 0
        self._counted_at = time.monotonic()
        self._needs: tuple[Demand, ...] = ()
        self._turns: list[Turn] = []
        self._needed_all: dict[str, int] = {}
        devices = plan.request.devices
        slots = range(devices.count * plan.stage.nodes if devices else 0)
        self._labels = (devices and devices.labels) or tuple(f"GPU slot {slot}" for slot in slots)

    @property
    def schedule(self) -> Schedule | None:
        return Schedule(self._needs, self._labels, tuple(self._turns)) if self._needs else None

    def take(self, event: events.ToNox) -> bool:
        """Returns whether the event is dealt with, so that the recorder must not see it."""
        match event:
            case events.Attempted() if self._needs:
                self._on_attempt(event)
            case ProcessOutput(rank, data, _, launch) if launch:
                self._on_output(launch, rank, data)
                return True
            case events.LaunchStarted():
                self._launches[event.number] = event
                if event.lane:
                    self._on_launch(event)
                    return True
            case events.LaunchFinished(number):
                self._running.discard(number)
                self._flush(number)
            case Configured():
                self._shows_output = event.uncaptured
            case events.Planned():
                self._on_planned(event)
            case events.Debugging(rank, launch):
                self._debugged = launch, rank
                self._erase_count()
            case events.NeededAllGpus(test, declared):
                self._needed_all[test] = declared
            case ColdStart() if self.is_active:  # every lane finds that out
                is_known, self._has_started_cold = self._has_started_cold, True
                return is_known
            case events.Alive():
                self._count()
            case events.Done():
                self._conclude()
        return False

    def _say(self, text: str) -> None:
        if not self._output.quiet:
            console.say(text)

    def _on_planned(self, planned: events.Planned) -> None:
        self._total = len(planned.tests)
        self._needs = tuple(Demand(tests, *needs) for needs, tests in planned.needs)
        if any(demand.devices or demand.ranks for demand in self._needs):
            self._say(", ".join(demand.describe() for demand in self._needs))

    def _on_launch(self, launch: events.LaunchStarted) -> None:
        if not self.is_active:
            self._stopwatch.go_on("tests")
            self._output.flush()
            self._say("running tests side by side; pytest's output is in the run's logs/lane-*.log")
        self.is_active = True
        self._running.add(launch.number)
        if launch.purpose != "continue":
            related = f", with {plural(launch.related, 'related test')}" if launch.related else ""
            self._say(_RERUNS[launch.purpose].format(plural(launch.due, "test")) + related)

    def _where(self, launch: events.LaunchStarted) -> str:
        gpus = [self._labels[gpu] for gpu in launch.gpus]
        gpus[1:] = [label.rpartition(" ")[2] for label in gpus[1:]]
        ranks = plural(launch.needs.ranks, "rank") if launch.needs and self._plan.ranks else ""
        return " on ".join(filter(None, [ranks, ", ".join(gpus)])) or f"lane {launch.lane}"

    def _log_name(self, number: int, rank: int | None) -> str:
        part = "-launcher" if rank is None else f"-rank-{rank}" if self._plan.ranks else ""
        return f"lane-{self._launches[number].lane}{part}"

    def _on_output(self, number: int, rank: int | None, data: bytes) -> None:
        if rank not in self._streams[number]:
            self._streams[number][rank] = Stream(self._redactor)
            heading = f"\n======== launch {number}: {self._where(self._launches[number])} ========\n"
            self._output.log(self._log_name(number, rank), heading.encode())
        self._pass_on(number, rank, self._streams[number][rank].feed(data))

    def _flush(self, number: int) -> None:
        for rank, stream in self._streams.pop(number, {}).items():
            self._pass_on(number, rank, stream.feed(b"", final=True))
            if self._unfinished_lines.get((number, rank)):
                self._show_lines(number, rank, b"\n")

    def _pass_on(self, number: int, rank: int | None, data: bytes) -> None:
        self._output.log(self._log_name(number, rank), data)
        if (number, rank) == self._debugged:
            console.relay(keyboard.follow_prompt(data))
        elif (self._shows_output or rank is None) and not self._output.quiet:
            self._show_lines(number, rank, data)

    def _show_lines(self, number: int, rank: int | None, data: bytes) -> None:
        *lines, self._unfinished_lines[number, rank] = (self._unfinished_lines.get((number, rank), b"") + data).split(
            b"\n"
        )
        for line in lines:
            console.show(f"[{self._log_name(number, rank)}] {line.decode(errors='replace')}")

    def _on_attempt(self, attempt: events.Attempted) -> None:
        has_failed = attempt.outcome in BAD and attempt.known is None
        self._failures += has_failed - self._has_failed.get(attempt.test, False)
        self._has_failed[attempt.test] = has_failed
        if (launch := self._launches.get(attempt.launch)) is None:  # a list of known failures skipped it
            return
        if launch.gpus:
            test, seconds = self._redactor.test_id(attempt.test), round(attempt.duration, 3)
            start = round(max(0, attempt.ended - seconds), 3)
            self._turns.append(Turn(test, attempt.outcome, start, seconds, tuple(launch.gpus)))
        if self._debugged and self._debugged[0] == attempt.launch:
            self._debugged = None
        if self.is_active and not console.is_live() and (attempt.duration >= 1 or has_failed):
            what = f"{attempt.outcome} {attempt.test} ({attempt.duration:.1f} s, {self._where(launch)})"
            self._say(f"[{len(self._has_failed)}/{self._total}] {what}")
            self._counted_at = time.monotonic()
        self._count()

    def _count(self) -> None:
        pause = _REDRAW_SECONDS if console.is_live() else _PLAIN_LINE_SECONDS
        if not self.is_active or self._output.quiet or self._debugged or time.monotonic() < self._counted_at + pause:
            return
        self._counted_at = time.monotonic()
        text = f"{len(self._has_failed)} of {self._total} done, {len(self._running)} running, {self._failures} failed"
        if console.is_live():
            console.redraw_line(f"  {text}", shutil.get_terminal_size().columns - 1)
        else:
            console.say(text)

    def _erase_count(self) -> None:
        if self.is_active and console.is_live():
            console.redraw_line("", 0)

    def _conclude(self) -> None:
        for number in list(self._streams):
            self._flush(number)
        self._erase_count()
        for test, declared in self._needed_all.items():
            self._say(f"{test} skipped with {plural(declared, 'GPU')}, and ran with all. Declare what it needs.")
        if (schedule := self.schedule) and schedule.turns:
            gpus = plural(len(schedule.gpus), "GPU")
            self._say(f"tests held the {gpus} for {schedule.percent_busy():.0f}% of {schedule.seconds:.1f} s")
