"""Decides what each launch runs, and reruns the tests whose result a restart, a retry or a shard may have changed.

First every planned test gets a turn. Then come rounds of these, until none is left:

- failed tests that have retries left, with the tests that skipped after them;
- tests that skipped in a process that had not run the tests before them;
- if all is green so far, tests whose process ended before a shared teardown could check on them.

Each test brings along those that it needs. A test that had its outcome keeps it, unless it now fails. One that comes
along from another shard is a *guest*: it runs, and its outcome is not recorded.

A launch holds tests of one unit (see `units.py`), and collects only their files. The first launch collects
everything. Where there may be several units, it runs no test.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from nox_stages_agent.protocol import identity as identity
from nox_stages_agent.protocol.identity import CollectedTest, file_of
from nox_stages_agent.protocol.job import Job
from nox_stages_agent.protocol.known_failures import Matcher, errors_of
from nox_stages_agent.protocol.nox_messages import Attempted, Planned, Purpose, StageEvent, StageProblem
from nox_stages_agent.protocol.outcomes import BAD, WORST_FIRST, Outcome, RankResult
from nox_stages_agent.supervisor import planning, units

Process = tuple[int, str | None]  # a launch, and an xdist worker in it

_PASSING = ("passed", "xpassed", "flaky")
_GAVE_UP = ("skipped", "xfailed")


class Batch(NamedTuple):
    """What one launch is to run."""

    tests: list[str]
    purpose: Purpose = "continue"
    due: int = 0  # how many of the tests it is for; the rest come along
    serial: bool = False  # some need each other, so xdist must not part them
    files: list[str] | None = None  # the paths to collect; None for all of the stage's
    reason: str = ""  # why tests that have not run get a fresh process


class _Unit:
    def __init__(self, tests: list[str]) -> None:
        self.tests = tests  # with those of other shards
        self.first_launch = 0  # the first that ran any of them
        self.collects_all = False  # its files alone did not yield its tests


class _History:
    def __init__(self) -> None:
        self.outcome = ""  # empty until it has run
        self.process: Process | None = None  # where it last ran
        self.failures = 0  # launches in which it used up an attempt
        self.is_failing = False  # in a way that no list entry excuses
        self.is_final = False  # it must not run again
        self.ends_process = False
        # It may have skipped for lack of the tests before it: those of its file, or all.
        self.needs_its_file = self.needs_all_before = False


class Scheduler:
    """Each launch goes through `start`, `assign`, `record` for each test, and `finish`."""

    def __init__(self, job: Job, emit: Callable[[StageEvent], None]) -> None:
        self._job = job
        self._emit = emit
        self._known = Matcher(job.known)
        self.collected: list[CollectedTest] | None = None
        self.maxfail = 0
        self.narrowed = False
        self.pytest_cache: str | None = None
        self.has_problem = False
        self.batches: dict[int, Batch] = {}  # of the launches that are running
        self.completed: Counter[int] = Counter()  # how much each launch has got done
        self._waiting = deque([] if job.command else [Batch([], serial=bool(job.isolate))])
        self._is_stopped = False
        self._planned: dict[str, CollectedTest] = {}
        self._collected_in: dict[str, list[CollectedTest]] = defaultdict(list)  # by file
        self._paths: Mapping[str, Sequence[str]] = {}  # of each file
        self._unit_of: dict[str, _Unit] = {}
        self._parted: set[str] = set()  # their process lacks an earlier test of their file
        self._history: dict[str, _History] = defaultdict(_History)
        self._chains: dict[str, list[str]] = {}
        self._lookalikes: dict[str, list[str]] = {}
        self._failing: dict[str, None] = {}
        self._round: set[str] = set()  # what is left of it
        self._skipped_after_failure: set[str] = set()
        self._doubtful_skips: set[str] = set()
        self._unconfirmed: set[str] = set()
        self._first_launch_of: dict[tuple[_Unit, str], int] = {}  # by unit and file
        self._files_with_failures: set[str] = set()
        self._usual_skips: set[str] = set()  # reasons that were given before anything failed

    def admit(self, collected: list[CollectedTest]) -> None:
        """Plan the stage from its first collection."""
        self.collected = collected
        share, cut = planning.plan(self._job, collected, narrowed=self.narrowed)
        planned = planning.affected(self._job, share)
        self._planned = {test.id: test for test in planned}
        self._chains = identity.components({test.id: test.chains for test in planned})
        self._lookalikes = identity.lookalikes(planned)
        aliases = {test.id: list(test.aliases) for test in collected if test.aliases}
        unordered = [test.id for test in collected if test.unordered]
        self._known = Matcher(self._job.known, aliases, unordered)
        ids = [test.id for test in collected]
        reused = [test.id for test in share if test.id not in self._planned]
        parameters = (
            {test.id: identity.parameters_key(test) for test in planned if test.parameters} if self._job.reuse else None
        )
        planned_units = self._divide(collected, share)
        self._emit(Planned(list(self._planned), ids, cut, aliases, unordered, reused, parameters, planned_units))
        for test in self._unit_of if self._job.known else ():
            if (number := self._known.skipping(test)) is not None:
                result = RankResult("skipped", self._job.known[number].reason)
                self._history[test].outcome, self._history[test].is_final = "skipped", True
                if test in self._planned:
                    self._emit(Attempted(test, 0, "skipped", 0.0, [result], number))

    def _divide(self, collected: list[CollectedTest], share: list[CollectedTest]) -> list[list[str]]:
        """Sorts the tests into units. Returns the part of each that is in `share`."""
        for test in collected:
            self._collected_in[file_of(test.id)].append(test)
        of_all_shards = share
        if self._job.shard:
            of_all_shards, _ = planning.plan(self._job._replace(shard=None), collected, narrowed=self.narrowed)
        ours = {test.id for test in share}
        parts = []
        for tests in units.split(self._job, of_all_shards):
            self._unit_of.update(dict.fromkeys(tests, _Unit(tests)))
            files_with_guests = set()
            for test_id in tests:
                if test_id not in ours:
                    files_with_guests.add(file_of(test_id))
                elif files_with_guests and file_of(test_id) in files_with_guests:
                    self._parted.add(test_id)
            parts.append([test_id for test_id in tests if test_id in ours])
        return [part for part in parts if part]

    def problem(self, message: str, results: Sequence[RankResult] = ()) -> None:
        """Report something that fails the stage, and is no one test's fault."""
        self.has_problem = True
        self._emit(StageProblem(message, results))

    def excusing(self, test: str, result: RankResult) -> int | None:
        """The position of the known failure that accounts for what went wrong in a test, a class or a file."""
        return self._known.excusing(test, errors_of(result))

    @property
    def failures_left(self) -> int:
        """How many more may fail before `--maxfail` ends the stage."""
        return self.maxfail - len(self._failing) if self.maxfail else len(self._planned) + 1

    @property
    def failing(self) -> list[str]:
        return list(self._failing)

    @property
    def is_red(self) -> bool:
        """Whether the stage has failed, whatever happens from here on."""
        return self.has_problem or any(self._history[test].is_final for test in self._failing)

    def will_retry(self, test: str) -> bool:
        return test in self._failing and not self._history[test].is_final

    def start(self, launch: int) -> Batch | None:
        """What a new launch is to run. None if nothing is left."""
        if self._is_stopped:
            return None
        if self.failures_left <= 0 and self._waiting and self._waiting[0].purpose == "continue":
            self._waiting.clear()  # they get their turn if a retry passes
        if not self._waiting:
            self._waiting.extend(self._next_batches())
        if not self._waiting:
            return None
        self.batches[launch] = self._waiting.popleft()
        return self.batches[launch]

    def assign(self, launch: int, collected: list[CollectedTest], paths: Mapping[str, Sequence[str]]) -> dict[str, int]:
        """Where the launch's tests stand in its collection, in the order in which they are to run."""
        if self.collected is None:
            self._paths = paths
            self.admit(collected)
            if self._job.isolate:
                self.completed[launch] += 1
                return {}
            self.batches[launch] = next(iter(self._next_batches()), Batch([]))._replace(files=None)
            positions = {test.id: position for position, test in enumerate(collected)}
            return {test: positions[test] for test in self.batches[launch].tests if test in positions}
        batch = self.batches[launch]
        known = [test for file in dict.fromkeys(map(file_of, batch.tests)) for test in self._collected_in[file]]
        matches = identity.match(known, collected)
        if batch.files is not None and any(test not in matches for test in batch.tests):
            # Importing another file may be what registers these tests, or what lets their own file be imported.
            self._unit_of[batch.tests[0]].collects_all = True
            self.completed[launch] += 1
            return {}
        tests = self._identifiable(launch, [test for test in batch.tests if test in matches], collected, matches)
        return {test: matches[test].position for test in tests}

    def finish(self, launch: int, reason: str | None) -> None:
        """`reason` says why tests may be left. None means that the stage must not go on."""
        batch = self.batches.pop(launch)
        left = self._still_due(batch)
        if reason is None or self.collected is None:
            self._is_stopped = True
            others = self._round or (set() if self._untried() else self._next_round()[0])
            self._give_up([test for test in self._planned if test in others])
        elif left and not self.completed[launch]:  # another launch would only do the same again
            self._give_up(left)
        elif left:
            rest = self._batch_for(left, batch.purpose)
            if batch.files is not None and rest.files is None and not reason:
                reason = "their files alone did not yield them, so all files are collected"
            self._waiting.appendleft(rest._replace(reason=reason))

    def _still_due(self, batch: Batch) -> list[str]:
        if batch.purpose == "continue":
            return list(filter(self._is_untried, batch.tests))
        return [test for test in batch.tests if test in self._round]

    def _give_up(self, tests: list[str]) -> None:
        """They will not run. Tests that have no outcome or are failing show that; the others would not."""
        if tests and not (self.is_red or self._failing) and self._history[tests[0]].outcome:
            self.problem(f"{_some(tests)} could not be run again")
        for test in tests:
            self._history[test].is_final = True
            self._round.discard(test)

    def _identifiable(
        self, launch: int, tests: list[str], collected: list[CollectedTest], matches: dict[str, identity.Match]
    ) -> list[str]:
        """Leaves out, and reports, the tests that may not be the ones that the first collection meant."""
        if not_retried := [test for test in tests if test in self._failing and not matches[test].is_certain]:
            self.problem(
                f"{_some(not_retried)} failed, and cannot be retried: a fresh process collects other parameters. "
                "Make them the same in every process, or name them with `ids`."
            )
        uncertain = [
            test
            for test in tests
            if test in self._planned
            and identity.may_be_another_member(self._planned[test], collected[matches[test].position], matches[test])
        ]
        if uncertain:  # it does not matter which member is which, where all of them run
            partial = {identity.without_numbers(test) for test in self._planned.keys() - set(tests)}
            uncertain = [test for test in uncertain if identity.without_numbers(test) in partial]
        if uncertain:
            self.problem(f"{_some(uncertain)} cannot be found again in a fresh process: {UNORDERED}")
        for test in (*not_retried, *uncertain):
            self._history[test].is_final = True
            self._round.discard(test)
            self.completed[launch] += 1
        return [test for test in tests if not self._history[test].is_final]

    def record(self, test: str, process: Process, duration: float, results: list[RankResult]) -> None:
        """`results` begins with the first failure, which alone counts: its effect on other ranks says nothing."""
        outcomes = {result.outcome for result in results}
        outcome: Outcome = next((worst for worst in WORST_FIRST if worst in outcomes), "timeout")
        entry = self.excusing(test, results[0]) if outcome in BAD else None
        history, launch, unit = self._history[test], process[0], self._unit_of[test]
        if test not in self._planned:
            return
        # Under `--dist=each`, one launch reports a test many times.
        is_repeat = history.process is not None and history.process[0] == launch
        is_first = not history.outcome
        # A test that merely came along is no progress: it could crowd out the others in every launch.
        self.completed[launch] += is_first or test in self._round or outcome in BAD
        self._round.discard(test)
        self._skipped_after_failure.discard(test)
        unit.first_launch = unit.first_launch or launch
        self._first_launch_of.setdefault((unit, file_of(test)), launch)
        history.process, history.ends_process = process, outcome in ("crashed", "timeout")
        if outcome in BAD and entry is None:
            self._count_failure(test, is_repeat=is_repeat)
        elif history.is_failing and not is_repeat:
            self._judge_retry(test, outcome, launch)
        elif not (is_first or is_repeat or history.outcome in _GAVE_UP):
            return
        if outcome in _GAVE_UP and outcome != self._planned[test].expected:
            reason = next(result.message for result in results if result.outcome == outcome)
            self._note_skip(test, reason, process, is_first=is_first)
        history.outcome = outcome
        self._emit(Attempted(test, launch, outcome, duration, results, entry))

    def _count_failure(self, test: str, *, is_repeat: bool) -> None:
        history = self._history[test]
        if not (is_repeat and history.is_failing):
            history.failures += 1
        history.is_failing, history.is_final = True, history.failures > self._job.retries
        self._failing[test] = None
        self._files_with_failures.add(file_of(test))

    def _judge_retry(self, test: str, outcome: str, launch: int) -> None:
        history = self._history[test]
        if outcome in _PASSING:
            history.is_failing = False
            del self._failing[test]
            return
        # It has not passed. It gets another turn only if it may have skipped because another test failed again.
        others = (self._history[other] for other in self._failing if other != test)
        history.is_final = outcome in BAD or not any(
            other.outcome in BAD and not other.is_final and other.process and other.process[0] == launch
            for other in others
        )

    def _note_skip(self, test: str, reason: str, process: Process, *, is_first: bool) -> None:
        history, file, unit, launch = self._history[test], file_of(test), self._unit_of[test], process[0]
        is_about_imports = reason.startswith("could not import")
        if any(self.will_retry(other) and self._unit_of[other] is unit for other in self._failing if other != test):
            self._skipped_after_failure.add(test)
            history.needs_its_file |= file in self._files_with_failures and not is_about_imports
        elif not self._files_with_failures and launch == unit.first_launch:
            self._usual_skips.add(reason)
        if not is_first:
            return
        if not is_about_imports:
            history.needs_its_file |= test in self._parted or self._first_launch_of[unit, file] != launch
            history.needs_all_before = launch != unit.first_launch and reason not in self._usual_skips
            is_first_process = launch == unit.first_launch and test not in self._parted
            if not is_first_process and (history.needs_its_file or history.needs_all_before):
                self._doubtful_skips.add(test)
        before = (self._history[other] for other in self._before(test, self._chains.get(test, ())))
        if any(other.process != process and not (other.is_final or other.ends_process) for other in before):
            self._doubtful_skips.add(test)

    def note_restart_after(self, launch: int, test: str) -> None:
        self.completed[launch] += not self._history[test].ends_process
        self._history[test].ends_process = True

    def confirm_later(self, tests: Iterable[str]) -> bool:
        """Their process ended before its shared teardown. Returns whether any of them can run again."""
        again = [test for test in tests if self._may_run_again(test) and self._history[test].outcome != "skipped"]
        self._unconfirmed.update(again)
        return bool(again)

    def _may_run_again(self, test: str) -> bool:
        history = self._history[test]
        return bool(history.outcome) and not (history.is_final or history.ends_process)

    def _may_be_guest(self, test: str) -> bool:
        history = self._history[test]
        return test not in self._planned and not (history.is_final or history.ends_process)

    def _is_untried(self, test: str) -> bool:
        history = self._history[test]
        return test in self._planned and not (history.outcome or history.is_final)

    def _untried(self) -> list[str]:
        return list(filter(self._is_untried, self._planned)) if self.failures_left > 0 else []

    def _next_batches(self) -> list[Batch]:
        """One for each unit that has tests that have not run, or else tests of the next round."""
        purpose: Purpose = "continue"
        if not (due := self._untried()):
            self._round, purpose = self._next_round()
            due = [test for test in self._planned if test in self._round]
        by_unit: dict[_Unit, list[str]] = defaultdict(list)
        for test in due:
            by_unit[self._unit_of[test]].append(test)
        return [self._batch_for(tests, purpose) for tests in by_unit.values()]

    def _batch_for(self, due_tests: list[str], purpose: Purpose) -> Batch:
        due, unit = set(due_tests), self._unit_of[due_tests[0]]
        with_all_before = purpose == "skipped" and not self.is_red
        needed = self._needed_by(due, unit, with_all_before=with_all_before)
        tests = [test for test in unit.tests if test in due or test in needed] if needed else due_tests
        count = sum(map(self.will_retry, due)) if purpose == "retry" else len(due)
        are_related = any(test in self._skipped_after_failure or test in self._chains for test in due)
        serial = purpose != "continue" and (bool(needed) or are_related)
        serial |= purpose == "retry" and not due.isdisjoint(self._lookalikes)
        serial |= bool(self._job.isolate) and len(tests) == 1
        # What made a test skip may be that another file was not imported.
        misses_imports = with_all_before and any(self._history[test].needs_all_before for test in due)
        collects_all = unit.collects_all or (misses_imports and not self._job.isolate)
        isolated = file_of(tests[0]) if self._job.isolate == "file" else tests[0]
        reason = f"{isolated} is isolated" if self._job.isolate else ""
        return Batch(tests, purpose, count, serial, None if collects_all else self._paths_of(tests), reason)

    def _paths_of(self, tests: list[str]) -> list[str] | None:
        files = dict.fromkeys(map(file_of, tests))
        if not all(file in self._paths for file in files):  # such as that of a replayed test, which has gone
            return None
        return [path for file in files for path in self._paths[file]]

    def _next_round(self) -> tuple[set[str], Purpose]:
        if retries := set(filter(self.will_retry, self._failing)):
            return retries | {test for test in self._skipped_after_failure if not self._history[test].is_final}, "retry"
        if self.failures_left <= 0:
            return set(), "retry"
        histories = {test: self._history[test] for test in self._doubtful_skips}
        skipped = {test for test, history in histories.items() if history.outcome in _GAVE_UP and not history.is_final}
        self._doubtful_skips = set()
        if self.is_red:  # a second look at every such test would only cost time
            skipped = skipped & self._chains.keys()
        if skipped or self.is_red:
            return skipped, "skipped"
        unconfirmed, self._unconfirmed = set(filter(self._may_run_again, self._unconfirmed)), set()
        return unconfirmed, "teardown"

    def _needed_by(self, due: set[str], unit: _Unit, *, with_all_before: bool) -> set[str]:
        """Other tests that must run in the same process for these to have their true outcome."""
        needed: set[str] = set()
        wanted_files: set[str] = set()
        wanted_chains: set[str] = set()
        wants_flaky = wants_all = False
        for test in reversed(unit.tests):
            history, chain = self._history[test], self._chains.get(test, [""])[0]
            is_in_wanted_file = file_of(test) in wanted_files
            is_wanted = is_in_wanted_file or chain in wanted_chains or (wants_flaky and history.failures) or wants_all
            is_guest = is_in_wanted_file and self._may_be_guest(test)
            if test in due or is_guest or (is_wanted and self._may_run_again(test)):
                needed.add(test)
                wanted_chains.update(filter(None, [chain]))
            if test in due:
                wanted_files.update([file_of(test)] if history.needs_its_file else [])
                wants_flaky |= history.outcome in _GAVE_UP
                wants_all |= with_all_before and history.needs_all_before
                if history.is_failing:  # any of them may be the one that failed
                    needed.update(filter(self._may_run_again, self._lookalikes.get(test, ())))
        return needed - due

    @staticmethod
    def _before(test: str, chain: Sequence[str]) -> Sequence[str]:
        return chain[: chain.index(test)] if chain else ()


UNORDERED = (
    "the parameters come from a set, whose order differs between processes, and nothing else tells them apart. "
    "Use a list, or give them ids."
)


def _some(tests: list[str]) -> str:
    return tests[0] + (f" and {len(tests) - 1} more" if tests[1:] else "")
