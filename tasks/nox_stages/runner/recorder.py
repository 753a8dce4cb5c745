"""Takes the supervisor's events as they come, shows what needs showing, and keeps what the record needs."""

import os
import posixpath
import shlex
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from nox_stages.places.place import Place
from nox_stages.plan import selection
from nox_stages.plan.plan import Plan
from nox_stages.results import order, verdict
from nox_stages.results.record import Attempt, Order, Problem, ProcessTime, TestResult
from nox_stages.runner.launcher_watch import LauncherWatch
from nox_stages.runner.side_by_side import SideBySide
from nox_stages.runner.stopwatch import Stopwatch
from nox_stages.terminal import announce, keyboard, stacks
from nox_stages.terminal.failures import FailureLog
from nox_stages.terminal.output import Output
from nox_stages.util import console
from nox_stages.util.text import first_line, format_ranks, plural, short_list
from nox_stages_agent.protocol import nox_messages as events
from nox_stages_agent.protocol.identity import file_of
from nox_stages_agent.protocol.known_failures import holders_of
from nox_stages_agent.protocol.outcomes import BAD, RankResult
from nox_stages_agent.protocol.pytest_messages import Census, Configured, NotInStage
from nox_stages_agent.protocol.rank_messages import ColdStart, Input, Leftovers
from nox_stages_agent.protocol.rank_messages import Output as ProcessOutput
from nox_stages_agent.protocol.wire import ProtocolError, unexpected

_MESSAGE_LIMIT = 1000
_RERUN_REASONS = {
    "devices": "they skipped with fewer GPUs than the stage has",
    "skipped": "they skipped in a process that had not run the tests before them",
    "teardown": "their process ended before the teardown of their class, module or session",
}


def _announcement(launch: events.LaunchStarted, *, has_ranks: bool) -> str:
    """What a later launch is for."""
    tests, where = plural(launch.due, "test"), "in fresh ranks" if has_ranks else "in a fresh process"
    where += f", with {plural(launch.related, 'related test')}" if launch.related else ""
    if launch.purpose == "retry":
        return f"retrying {tests} {where}"
    if launch.purpose == "continue":
        return f"going on with {tests} {where}: {launch.reason or 'pytest ended before they had run'}"
    return f"running {tests} again {where}: {_RERUN_REASONS[launch.purpose]}"


class Recorder:
    def __init__(
        self,
        steps: list[Plan],
        place: Place,
        output: Output,
        known: list[str],
        feed: Callable[[Input], None],
        stopwatch: Stopwatch,
    ) -> None:
        """`known` describes the known failures, in the agent's order. `feed` sends a debugger its input."""
        self._stopwatch = stopwatch
        self._steps = steps
        self._plan = plan = steps[0]  # the one that is running
        self._project = place.project
        self._output = output
        self._known = known
        self._feed = feed
        self._redactor = plan.redactor()
        self._failures = FailureLog(place.outside, output, self._redactor)
        self._attempts: dict[str, list[Attempt]] = {}
        self._preceded: dict[tuple[int, str | None], list[events.Preceded]] = {}  # by launch and worker
        self._properties: dict[str, tuple[tuple[str, str], ...]] = {}
        self._collection_problems: dict[str, dict[object, events.CollectionProblem]] = {}
        self._launcher = LauncherWatch(plan, self._say)
        self.side_by_side = SideBySide(plan, output, stopwatch)
        self.options = Configured()
        names = list(plan.commands)
        self.planned = events.Planned(names, names) if names else None
        self.uncollected: set[str] = set()  # files and folders, whichever shard counts them
        self.census: Census | None = None
        self.launches = 0
        self.cold_start = ""  # why `preload` was given up
        self.processes: dict[str, ProcessTime] = {}
        self._failed: set[str] = set()
        self.narrowed = False
        self.cancelled = False
        self.problems: list[Problem] = []
        self.leftovers: list[str] = []
        self.test_processes: dict[str, events.TestProcessEnded] = {}  # by registry entry
        output.all_ranks = plan.stage.runs_commands

    def take(self, event: events.ToNox) -> None:
        if isinstance(event, events.LaunchStarted):
            self.launches = event.number
        if self.side_by_side.take(event):
            return
        match event:
            case events.Attempted():
                self._on_attempt(event)
            case events.Preceded(launch, worker):
                self._preceded.setdefault((launch, worker), []).append(event)
            case ProcessOutput(rank, data):
                if rank is None:
                    self._launcher.take_output(data)
                self._output.take(rank, data)
            case events.LaunchStarted():
                self._on_launch(event)
            case events.Reached(phase):
                self._stopwatch.go_on(phase)
            case events.Spent():
                self._on_spent(event)
            case ColdStart(reason):
                self.cold_start = reason
                announce.cold_start(reason)
            case events.RanksStarted(where):
                self._launcher.ranks_started(where)
            case events.LaunchEnding():
                self._output.shows_launcher = False
            case Configured():
                self._on_configured(event)
            case NotInStage(paths):
                self.narrowed = True
                self.problems.append(Problem(self.describe_other_stage(paths)))
            case Census():
                self.census = self.census or event
            case events.Planned():
                self.planned = self.planned or event
            case events.CollectionProblem():  # each rank and worker reports the same file
                self.uncollected.add(event.test)
                kind = event.result.rank, event.result.outcome, event.known  # workers have no rank, and may disagree
                self._collection_problems.setdefault(event.test, {}).setdefault(kind, event)
            case events.FailuresPrinted():
                self._record_collection_problems()
                self._failures.drop_deferred()
            case events.Debugging(rank):
                self._on_debugger(rank)
            case events.StageProblem():
                self._on_problem(event)
            case events.LauncherFailed(message):
                self.problems.append(self._launcher.failure(message))
            case Leftovers(names):
                self.leftovers += names
                for name in names:
                    console.warn(f"ended a process that was left behind: {name}")
            case events.TestProcessEnded():
                self.test_processes[event.entry] = event
            case events.Done(cancelled):
                self.cancelled = cancelled
                self._end_launch()
            case events.Alive():
                self._launcher.poll()
            case events.Cancelling() | events.LaunchFinished() | events.NeededAllGpus():
                pass
            case events.ToolExited() | events.Lingering():
                raise ProtocolError(f"{type(event).__name__} is no part of a stage")
            case _:
                unexpected(event)
        self._output.multiplexer.advance()  # also after `Alive`, so that no rank's line waits for long

    def _on_launch(self, launch: events.LaunchStarted) -> None:
        self._end_launch()
        self._plan = plan = self._steps[launch.job]
        self._launcher = LauncherWatch(plan, self._say)
        name, has_ranks = plan.request.script, bool(plan.ranks)
        is_planned = name or plan.stage.isolate or launch.needs
        is_relaunch = launch.purpose != "continue" or (launch.number > 1 and not is_planned)
        self._stopwatch.begin("start-up", launch.number, is_relaunch=is_relaunch)
        if name:
            title = name if launch.purpose == "continue" else f"{name}, again"
            self._output.mark_launch(title, has_ranks=has_ranks)
            ranks = f", on {plural(plan.ranks, 'rank')}" if has_ranks else ""
            self._say(f"{title}{ranks}: {shlex.join(plan.args)}")
        elif launch.number > 1:
            self._output.mark_launch(f"launch {launch.number}", has_ranks=has_ranks)
            self._say(_announcement(launch, has_ranks=has_ranks))
        self._output.shown_rank = 0
        self._output.shows_launcher = True

    def _on_spent(self, new: events.Spent) -> None:
        old = self.processes.get(new.name) or ProcessTime(name=new.name)
        self.processes[new.name] = ProcessTime(
            name=new.name,
            setup=round(old.setup + new.setup, 3),
            call=round(old.call + new.call, 3),
            teardown=round(old.teardown + new.teardown, 3),
            waited=round(old.waited + new.waited, 3),
            peak_memory=max(old.peak_memory, new.peak_memory),
        )

    def _end_launch(self) -> None:
        self._record_collection_problems()
        self._failures.show_deferred()

    def _on_configured(self, options: Configured) -> None:
        self.options = options
        self.narrowed |= options.narrowed
        if options.uncaptured:
            self._output.all_ranks = True
            keyboard.connect(lambda data: self._feed(Input(0, data)))

    def _on_debugger(self, rank: int) -> None:
        self._output.speak_up()
        self._output.shown_rank = rank
        if self._plan.ranks:
            self._say(f"rank {rank} is in the debugger, and the other ranks wait")
        keyboard.connect(lambda data: self._feed(Input(rank, data)))

    def _record_collection_problems(self) -> None:
        shard = self._plan.request.options.shard
        for test, reports in self._collection_problems.items():
            failed = [event for event in reports.values() if event.result.outcome == "failed"]
            unexcused = [event for event in failed if event.known is None]
            shown = unexcused or failed or list(reports.values())
            earlier = self._attempts.get(test, [])
            if unexcused:
                counts = not any(attempt.outcome == "failed" and not attempt.known for attempt in earlier)
            else:  # every launch and every shard sees the file, and one is enough to count it
                counts = not earlier and (not shard or shard[0] == 1)
            if counts:
                first, results = shown[0], [event.result for event in shown]
                self._on_attempt(
                    events.Attempted(test, first.launch, "failed" if failed else "skipped", 0, results, first.known)
                )
        self._collection_problems.clear()

    def _on_attempt(self, event: events.Attempted) -> None:
        outcome, results = event.outcome, event.results
        first = results[0] if outcome in BAD else next(result for result in results if result.outcome == outcome)
        attempt = Attempt(
            launch=event.launch,
            outcome=outcome,
            duration=round(event.duration, 4),
            message=self._redactor.text(first.message)[:_MESSAGE_LIMIT],
            known="" if event.known is None else self._known[event.known],
        )
        if outcome not in BAD and (stopped := [result.rank or 0 for result in results if result.outcome == "stopped"]):
            remark = f"{format_ranks(stopped)} had not finished, and {'were' if stopped[1:] else 'was'} stopped"
            attempt = replace(attempt, message=f"{attempt.message} ({remark})".strip())
            self._say(f"{event.test} {outcome} on one rank; {remark}")
        if outcome in (*BAD, "flaky"):
            attempt = self._report_failure(event.test, attempt, first, results)
        self._attempts.setdefault(event.test, []).append(attempt)
        if progress := self._output.progress:
            (self._failed.add if outcome in BAD and not attempt.known else self._failed.discard)(event.test)
            done, total = len(self._attempts), len(self.planned.tests) if self.planned else 1
            progress.update(done, f"{self._plan.name}: {done} of {plural(total, 'test')}, {len(self._failed)} failed")
        if with_properties := [result for result in results if result.properties]:
            lowest = min(with_properties, key=lambda result: result.rank or 0)
            self._properties[event.test] = tuple((name, value) for name, value in lowest.properties)

    def _report_failure(self, test: str, attempt: Attempt, first: RankResult, results: list[RankResult]) -> Attempt:
        """Returns the attempt with its details."""
        rank, message = first.rank, attempt.message
        heading = f"{attempt.outcome.upper()} {test}" + (f" (known: {attempt.known})" if attempt.known else "")
        headline = first_line(message) if rank is None else ""  # ranks have their own
        logged = self._failures.add(heading, headline, results)
        if attempt.outcome == "failed" and rank is None and not self.side_by_side.is_active:
            if self._plan.stage.runs_commands:  # its output has just gone by
                self._failures.show(heading, headline)
            else:
                self._failures.defer(heading, logged.for_terminal)
        elif attempt.outcome in BAD:
            self._failures.show(heading, logged.for_terminal)
        line = first.line or stacks.line_in(file_of(test), results)
        return replace(
            attempt,
            message=message if rank is None else f"rank {rank}: {message}",
            text=logged.text,
            details=logged.details,
            rank=rank,
            file=self._from_root(first.file or (file_of(test) if line else "")),
            line=line,
            summary=logged.summary,
            raised_at=logged.raised_at,
        )

    def _from_root(self, path: str) -> str:
        """pytest names some paths from the stage's `cwd`."""
        cwd = self._plan.stage.cwd
        is_from_cwd = path and cwd != "." and os.path.exists(self._plan.cwd / file_of(path))
        return posixpath.normpath(posixpath.join(cwd, path)) if is_from_cwd else path

    def _on_problem(self, problem: events.StageProblem) -> None:
        self._record_collection_problems()
        heading, _, rest = problem.message.partition("\n")
        logged = self._failures.add(heading, rest, problem.results)
        if logged.text:
            self._failures.show(heading, logged.for_terminal)
        self.problems.append(Problem(problem.message, logged.text, logged.details))

    def _say(self, text: str) -> None:
        self._output.multiplexer.advance(at_once=True)
        if not self._output.quiet:
            console.say(text)

    def describe_other_stage(self, paths: Sequence[str]) -> str:
        paths = list(map(self._from_root, paths))
        found = (name for path in paths for name in selection.stages_containing(self._project, path))
        stages = [name for name in dict.fromkeys(found) if name != self._plan.name]
        if stages:
            return f"{short_list(paths)} belongs to the {' or '.join(stages)} stage: run `nox -s {stages[0]} -- ...`"
        settings = self._project.settings
        rows = (row for path in paths for row in selection.rows_containing(self._project, path))
        if others := {
            settings.session_name(row.variant): None for row in rows if row.stage.marker != self._plan.stage.marker
        }:
            return f"{short_list(paths)} has no test with this variant's `marker`. Try {short_list(list(others), 10)}"
        return f"{short_list(paths)} belongs to no stage. Check `tests`, and pytest's `testpaths`"

    def repeats_tests(self) -> bool:
        """Whether several processes ran the same test at once, as under xdist's `--dist=each`."""
        return any(
            len({attempt.launch for attempt in attempts}) < len(attempts) for attempts in self._attempts.values()
        )

    def _missing_files(self, planned: Sequence[str]) -> list[str]:
        """Those that a replayed record names, and that are gone."""
        wanted = self._plan.request.selection
        if self._plan.commands or wanted.kind != "replay" or (wanted.may_narrow and self.narrowed):
            return []
        files = [name for name in wanted.only or () if "::" not in name and name != "."]
        present = {holder for test in planned for holder in holders_of(test)} if files else set()
        return [name for name in files if name not in present]

    def _result(self, test: str) -> TestResult:
        result = verdict.combine_attempts(self._redactor.test_id(test), self._attempts.get(test, ()))
        return replace(result, uncollected=test in self.uncollected, properties=self._properties.get(test, ()))

    def results(self) -> tuple[TestResult, ...]:
        planned = self.planned.tests if self.planned else ()
        return tuple(map(self._result, dict.fromkeys([*planned, *self._attempts, *self._missing_files(planned)])))

    def orders(self, results: Sequence[TestResult]) -> tuple[Order, ...]:
        """For a record with these results."""
        hidden, orders = self._redactor.test_id, []
        for parts in self._preceded.values():
            tests = tuple(hidden(test) for part in parts for test in part.tests)
            failed = tuple(hidden(part.tests[-1]) for part in parts)
            orders.append(Order(tests=tests, failed=failed, files=tuple(parts[0].files), seed=self._plan.request.seed))
        return order.packed(orders, results)
