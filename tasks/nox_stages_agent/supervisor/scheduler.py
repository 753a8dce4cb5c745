"""Decides what each launch runs, and reruns the tests whose result a restart, a shard or a mask may have changed.

First every planned test gets a turn. Then come rounds of these, until none is left:

- failed tests that have retries left, with the tests that skipped after them;
- tests that skipped with fewer GPUs than the stage has, on all of them;
- tests that skipped in a process that had not run the tests before them;
- if all is green so far, tests whose process ended before a shared teardown could check on them.

Each test brings along those that it needs. A test that had its outcome keeps it, unless it now fails. One that comes
along from outside the run, as from another shard, or gets other GPUs than it asked for, is a *guest*: its
outcome is not recorded.

A launch holds tests of one unit (see `units.py`), and collects only their files. The first launch collects
everything. Where there may be several units, it runs no test. `batching.py` makes the batches, and
`packing.py` says when and where each starts.

A job that is `in_order` has one batch, and nothing is run again.
"""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from nox_stages_agent.protocol import identity as identity
from nox_stages_agent.protocol import nox_messages as events
from nox_stages_agent.protocol.identity import CollectedTest, Match, file_of
from nox_stages_agent.protocol.job import Job
from nox_stages_agent.protocol.known_failures import Matcher, errors_of
from nox_stages_agent.protocol.needs import Gpus
from nox_stages_agent.protocol.nox_messages import Attempted, Planned, Purpose, StageEvent, StageProblem
from nox_stages_agent.protocol.outcomes import BAD, WORST_FIRST, Outcome, RankResult
from nox_stages_agent.protocol.pytest_messages import Configured
from nox_stages_agent.supervisor import planning, units
from nox_stages_agent.supervisor.batching import Batcher
from nox_stages_agent.supervisor.finding import Collection
from nox_stages_agent.supervisor.history import GAVE_UP, History, Process
from nox_stages_agent.supervisor.packing import Batch, Packer, Slot

P = ParamSpec("P")
T = TypeVar("T")

_PASSING = ("passed", "xpassed", "flaky")
_FAILED_ONCE = (*BAD, "flaky")


def _locked(method: Callable[Concatenate["Scheduler", P], T]) -> Callable[Concatenate["Scheduler", P], T]:
    @wraps(method)
    def call(scheduler: "Scheduler", /, *args: P.args, **kwargs: P.kwargs) -> T:
        with scheduler.lock:
            return method(scheduler, *args, **kwargs)

    return call


class _Launch:
    """One that is running."""

    def __init__(self, batch: Batch, files: list[str] | None) -> None:
        self.batch = batch  # the one that it is at
        self.files = files  # those that it collects; None for all
        self.collection = Collection([])
        self.given: set[str] = set()
        self.guests_to_retry: set[str] = set()  # they failed in it
        self.imported: list[str] = []  # the ids of the files that it has collected
        self.since_failure: dict[str | None, list[str]] = defaultdict(list)  # what each worker has run, guests too
        self.workers_with_failures: set[str | None] = set()


class Scheduler:
    """Each launch goes through `start`, `assign`, `record` and `after` for each test, and `finish`."""

    def __init__(self, job: Job, emit: Callable[[StageEvent], None], now: Callable[[], float] = time.monotonic) -> None:
        self._job, self._emit, self._now = job, emit, now
        self.lock = threading.RLock()
        self._known = Matcher(job.known)
        self.collected: Collection | None = None  # the first launch's
        self.maxfail = 0
        self.narrowed = False
        self.pytest_cache: str | None = None
        self.has_problem = False
        self.completed: Counter[int] = Counter()  # how much each launch has got done
        self._launches: dict[int, _Launch] = {}
        self._history: dict[str, History] = defaultdict(History)
        self._batcher = Batcher(job, self._history)
        per_test = job.per_test
        limit = per_test.parallel if per_test and per_test.is_side_by_side else 1
        self._packer = Packer(per_test.gpus if per_test else Gpus(), limit, now)
        self._first_only_collects = units.has_units(job)
        self._own_files = list(job.selection.files) if job.selection and job.selection.files else None
        self._packer.add([] if job.command else [Batch([], serial=self._first_only_collects, files=self._own_files)])
        self._is_stopped = False
        self._purpose: Purpose = "continue"  # of the batches that wait
        self._round: set[str] = set()  # what is left of it
        self._failing: dict[str, None] = {}
        self._hidden_by_mask: set[str] = set()
        self._doubtful_skips: set[str] = set()
        self._unconfirmed: set[str] = set()
        self._files_with_failures: set[str] = set()
        self._usual_skips: set[str] = set()  # reasons that were given before anything failed

    # The stage as a whole

    @_locked
    def configure(self, options: Configured) -> None:
        self.maxfail = 0 if self._job.in_order else options.maxfail
        self.pytest_cache, self.narrowed = options.cache, options.narrowed
        if options.debugging:
            self._packer.limit = 1
        if options.only_lists:
            self._first_only_collects = False
            self.stop()

    @_locked
    def admit(self, collected: list[CollectedTest]) -> None:
        """Plan the stage from its first collection."""
        job, batcher = self._job, self._batcher
        self.collected = Collection(collected)
        share, cut = planning.plan(job, collected, narrowed=self.narrowed)
        of_all_shards = share
        if job.shard:
            of_all_shards, _ = planning.plan(job._replace(shard=None), collected, narrowed=self.narrowed)
        batcher.divide(planning.not_reused(job, share), of_all_shards, collected, self._packer.runs_alone)
        aliases = {test.id: list(test.aliases) for test in collected if test.aliases}
        unordered = [test.id for test in collected if test.unordered]
        self._known = Matcher(job.known, aliases, unordered)
        ids = [test.id for test in collected]
        self._emit(self._describe_plan(share)._replace(collected=ids, cut=cut, aliases=aliases, unordered=unordered))
        if job.per_test and job.ranks and (conflict := units.conflict(job.per_test, of_all_shards)):
            self.problem(conflict)
            self.stop()
        for test in batcher.unit_of if job.known else ():
            if (number := self._known.skipping(test)) is not None:
                self._history[test].outcome, self._history[test].is_final = "skipped", True
                if test in batcher.planned:
                    result = RankResult("skipped", job.known[number].reason)
                    self._emit(Attempted(test, 0, "skipped", 0.0, [result], number))

    def _describe_plan(self, share: list[CollectedTest]) -> Planned:
        planned, needs = self._batcher.planned, self._batcher.declared_needs
        ours = {test.id for test in share}
        parts = ([test for test in unit.tests if test in ours] for unit in self._batcher.units)
        demands = Counter(needs[test] for test in planned if needs)
        with_parameters = (test for test in planned.values() if test.parameters)
        return Planned(
            tests=list(planned),
            reused=[test.id for test in share if test.id not in planned],
            parameters={test.id: identity.parameters_key(test) for test in with_parameters}
            if self._job.reuse
            else None,
            units=list(filter(None, parts)),
            needs=[events.Demand(*demand) for demand in sorted(demands.items())],
        )

    def stop(self) -> None:
        """Start no more launches. Those in lanes end after their test."""
        self._is_stopped = True

    @_locked
    def problem(self, message: str, results: Sequence[RankResult] = ()) -> None:
        """Report something that fails the stage, and is no one test's fault."""
        self.has_problem = True
        self._emit(StageProblem(message, results))

    @_locked
    def excusing(self, test: str, result: RankResult) -> int | None:
        """The position of the known failure that accounts for what went wrong in a test, a class or a file."""
        return self._known.excusing(test, errors_of(result))

    @property
    def failures_left(self) -> int:
        """How many more may fail before `--maxfail` ends the stage."""
        return self.maxfail - len(self._failing) if self.maxfail else len(self._batcher.planned) + 1

    @property
    def _has_reached_maxfail(self) -> bool:
        return self._purpose == "continue" and self.failures_left <= 0

    @property
    def failing(self) -> list[str]:
        return list(self._failing)

    @property
    @_locked
    def is_red(self) -> bool:
        """Whether the stage has failed, whatever happens from here on."""
        return self.has_problem or any(self._history[test].is_final for test in self._failing)

    @_locked
    def will_retry(self, test: str) -> bool:
        return self._history[test].will_retry

    # A launch

    @_locked
    def start(self, number: int) -> tuple[Batch, Slot] | None:
        """What a new launch is to run, and where. None if none may start before another has finished."""
        if self._is_stopped:
            return None
        if self._has_reached_maxfail:
            self._packer.clear()  # they get their turn if a retry passes
        if self._packer.is_idle:
            self._packer.add(self._next_batches())
        if (started := self._packer.start(number)) is None:
            return None
        batch, files = started[0], started[0].files
        if batch.pool is not None:
            collects_all = self._batcher.unit_of[batch.tests[0]].collects_all
            files = None if collects_all else self._batcher.paths_of(self._candidates(batch))
        self._launches[number] = _Launch(batch, files)
        return started

    def _candidates(self, batch: Batch) -> list[str]:
        """The tests that a launch for this batch may be given."""
        return [test for other in (batch, *self._packer.waiting_like(batch)) for test in other.tests]

    def batch_of(self, number: int) -> Batch:
        return self._launches[number].batch

    def files_of(self, number: int) -> list[str] | None:
        """Those that a launch collects. None for all of the stage's."""
        return self._launches[number].files

    @_locked
    def may_collect_more(self, number: int) -> bool:
        """Whether another launch, with more files or more GPUs, may collect what this one cannot."""
        launch = self._launches[number]
        return launch.files is not None or self._batcher.lacks_gpus(launch.batch.needs)

    @_locked
    def assign(self, number: int, collected: list[CollectedTest], paths: Mapping[str, Sequence[str]]) -> dict[str, int]:
        """Where the launch's first tests stand in its collection, in the order in which they are to run."""
        launch = self._launches[number]
        launch.imported = list(paths)
        if self.collected is None:
            self._batcher.paths = paths
            self.admit(collected)
            if self._first_only_collects:
                self.completed[number] += 1
                return {}
            untried = self._untried()
            launch.batch = Batch(untried, due=len(untried))
            positions = {test.id: position for position, test in enumerate(collected)}
            return {test: positions[test] for test in untried if test in positions}
        launch.collection = Collection(collected)
        if not self._has_all(launch, launch.batch) and self._widen_collection(launch):
            self.completed[number] += 1
            return {}
        return self._give(number, launch.batch) | self._reserve(number)

    def _find(self, launch: _Launch, test: str) -> Match | None:
        assert self.collected
        match = launch.collection.find(test, self.collected)
        if match and self._batcher.lacks_gpus(launch.batch.needs):
            # Its parameters may come from the number of GPUs, and then this is another test.
            planned, found = self.collected[test], launch.collection.tests[match.position]
            if found.parameters != planned.parameters or not (found.id == test or found.parameters):
                return None
        return match

    def _has_all(self, launch: _Launch, batch: Batch) -> bool:
        return all(self._find(launch, test) for test in batch.tests)

    def _widen_collection(self, launch: _Launch) -> bool:
        """For a launch that lacks some of its tests. Returns whether the next can collect more."""
        batch, batcher = launch.batch, self._batcher
        if batcher.lacks_gpus(batch.needs):  # a file may skip, or be parametrized, by the GPUs that it sees
            collected_paths = set(launch.files or ())
            for test in self._candidates(batch):
                paths = batcher.paths_of([test])
                was_looked_for = paths is not None and (launch.files is None or collected_paths.issuperset(paths))
                if was_looked_for and not self._find(launch, test):
                    self._give_all_gpus(batcher.bundle_of(test))
            if any(self._history[test].gets_all_gpus for test in self._still_due(batch)):
                return True
        # Importing another file may be what registers these tests, or what lets their own file be imported.
        batcher.unit_of[batch.tests[0]].collects_all |= launch.files is not None
        return launch.files is not None

    def _give_all_gpus(self, tests: Iterable[str]) -> None:
        for test in tests:
            self._history[test].gets_all_gpus = True

    def _give(self, number: int, batch: Batch) -> dict[str, int]:
        launch = self._launches[number]
        matches = {test: match for test in batch.tests if (match := self._find(launch, test))}
        for test in self._unidentifiable(launch, matches):
            self._history[test].is_final = True
            self._round.discard(test)
            self.completed[number] += 1
        positions = {test: match.position for test, match in matches.items() if not self._history[test].is_final}
        launch.given.update(positions)
        return positions

    def _unidentifiable(self, launch: _Launch, matches: dict[str, Match]) -> list[str]:
        """Reports the tests that may not be the ones that the first collection meant."""
        planned, not_retried, uncertain = self._batcher.planned, [], []
        for test, match in matches.items():
            if test in self._failing and not match.is_certain:
                not_retried.append(test)
            if test in planned and planned[test].unordered:
                counterpart = launch.collection.tests[match.position]
                uncertain += [test] * identity.may_be_another_member(planned[test], counterpart, match)
        if not_retried:
            self.problem(
                f"{_some(not_retried)} failed, and cannot be retried: a fresh process collects other parameters. "
                "Make them the same in every process, or name them with `ids`."
            )
        if uncertain:  # it does not matter which member is which, where all of them run
            partial = {identity.without_numbers(test) for test in planned.keys() - matches.keys()}
            uncertain = [test for test in uncertain if identity.without_numbers(test) in partial]
        if uncertain:
            self.problem(f"{_some(uncertain)} cannot be found again in a fresh process: {UNORDERED}")
        return not_retried + uncertain

    def _reserve(self, number: int) -> dict[str, int]:
        launch = self._launches[number]
        if launch.batch.pool is None or launch.batch.tests[-1] not in launch.given:  # `after` would miss its end
            return {}
        reserved = self._packer.reserve(number, lambda batch: self._has_all(launch, batch))
        return self._give(number, reserved) if reserved else {}

    @_locked
    def after(self, number: int, test: str) -> dict[str, int] | None:
        """Further tests for a launch that has finished one, as from `assign`. None if it is to end now."""
        launch = self._launches[number]
        if self._is_stopped or self._has_reached_maxfail:
            return None
        if launch.batch.pool is None or test != launch.batch.tests[-1]:
            return {}
        if (following := self._packer.advance(number)) is None:
            return None
        launch.batch = following
        return self._reserve(number)

    @_locked
    def finish(self, number: int, reason: str | None) -> None:
        """`reason` says why tests may be left. None means that the stage must not go on."""
        launch = self._launches.pop(number)
        self._packer.finish(number)
        if self._job.in_order and launch.batch.tests:
            self.stop()
            return
        left = self._still_due(launch.batch)
        if reason is None or self.collected is None:
            self.stop()
        if self._is_stopped:
            reruns = self._round or (set() if self._untried() else self._next_round()[0])
            self._give_up([test for test in self._batcher.planned if test in reruns])
        elif left and not self.completed[number]:  # another launch would only do the same again
            self._give_up(left)
        elif left:
            self._queue_again(launch, left, reason or "")

    def _queue_again(self, launch: _Launch, left: list[str], reason: str) -> None:
        batch, batcher = launch.batch, self._batcher
        if launch.files is not None and batcher.unit_of[left[0]].collects_all:
            reason = reason or "their files alone did not yield them, so all files are collected"
        if batch.pool is not None and batcher.needs_of(left[0]) != batch.needs:  # so it may be with others of its pool
            for other in self._packer.remove(batch, lambda other: batcher.needs_of(other.tests[0]) != other.needs):
                left = left + self._still_due(other)
        for rest in reversed(batcher.batches_for(left, batch.purpose, is_red=self.is_red)):
            self._packer.add_first(rest._replace(reason=reason or rest.reason))

    def _still_due(self, batch: Batch) -> list[str]:
        if batch.purpose == "continue":
            return [test for test in batch.tests if test in self._batcher.planned and self._history[test].is_untried]
        return [test for test in batch.tests if test in self._round and not self._is_guest(test, batch)]

    def _give_up(self, tests: list[str]) -> None:
        """They will not run. Tests that have no outcome or are failing show that; the others would not."""
        if tests and not (self.is_red or self._failing) and self._history[tests[0]].outcome:
            self.problem(f"{_some(tests)} could not be run again")
        for test in tests:
            self._history[test].is_final = True
            self._round.discard(test)

    # A test's outcome

    @_locked
    def record(self, test: str, process: Process, duration: float, results: list[RankResult]) -> None:
        """`results` begins with the first failure, which alone counts: its effect on other ranks says nothing."""
        outcome = _worst_of(results)
        entry = self.excusing(test, results[0]) if outcome in BAD else None
        has_failed = outcome in BAD and entry is None
        history, number, unit = self._history[test], process[0], self._batcher.unit_of[test]
        launch = self._launches[number]
        launch.since_failure[process[1]].append(test)
        if self._is_guest(test, launch.batch):
            if has_failed and history.failures_as_guest < self._job.retries:
                history.failures_as_guest += 1
                self.completed[number] += 1
                launch.guests_to_retry.add(test)
            return
        # Under `--dist=each`, one launch reports a test many times.
        is_repeat = history.process is not None and history.process[0] == number
        is_first = not history.outcome
        # A test that merely came along is no progress: it could crowd out the others in every launch.
        self.completed[number] += is_first or test in self._round or outcome in BAD
        self._round.discard(test)
        unit.first_launch = unit.first_launch or number
        unit.first_launch_of.setdefault(file_of(test), number)
        history.process, history.ends_process = process, outcome in ("crashed", "timeout")
        history.follows_failure = False
        if has_failed:
            self._count_failure(test, is_repeat=is_repeat)
        elif history.is_failing and not is_repeat:
            self._judge_retry(test, outcome, number)
        elif not (is_first or is_repeat or history.outcome in GAVE_UP):
            return
        skip_reason = None
        if outcome in GAVE_UP and outcome != self._batcher.planned[test].expected:
            skip_reason = next(result.message for result in results if result.outcome == outcome)
            self._note_skip(test, skip_reason, process, is_first=is_first)
        if history.gets_all_gpus or skip_reason is not None:
            self._note_mask(test, launch.batch, skip_reason)
        history.outcome = outcome
        if outcome in _FAILED_ONCE and not self._job.command:
            self._report_order(process)
        ended = round(self._now(), 3) if self._job.per_test else 0
        self._emit(Attempted(test, number, outcome, duration, results, entry, ended))

    def _report_order(self, process: Process) -> None:
        number, worker = process
        launch = self._launches[number]
        files = [] if worker in launch.workers_with_failures else launch.imported
        launch.workers_with_failures.add(worker)
        self._emit(events.Preceded(number, worker, launch.since_failure.pop(worker), files))

    def _is_guest(self, test: str, batch: Batch) -> bool:
        if test not in self._batcher.planned:
            return True
        history, given, own = self._history[test], batch.needs, self._batcher.needs_of(test)
        # A failing test waits for its retry in a batch of its own size, and only that can clear it.
        came_along = bool(history.outcome) and (test not in self._round or history.is_failing)
        return came_along and given is not None and own is not None and given._replace(alone=own.alone) != own

    def _count_failure(self, test: str, *, is_repeat: bool) -> None:
        history = self._history[test]
        if not (is_repeat and history.is_failing):
            history.failures += 1
        history.is_failing, history.is_final = True, history.failures > self._job.retries
        self._failing[test] = None
        self._files_with_failures.add(file_of(test))

    def _judge_retry(self, test: str, outcome: str, number: int) -> None:
        history = self._history[test]
        if outcome in _PASSING:
            history.is_failing = False
            del self._failing[test]
            return
        # It has not passed. It gets another turn only if it may have skipped because another test failed again.
        others = (self._history[other] for other in self._failing if other != test)
        history.is_final = outcome in BAD or not any(
            other.outcome in BAD and not other.is_final and other.process and other.process[0] == number
            for other in others
        )

    def _note_skip(self, test: str, reason: str, process: Process, *, is_first: bool) -> None:
        batcher, history, file, number = self._batcher, self._history[test], file_of(test), process[0]
        unit, is_about_imports = batcher.unit_of[test], reason.startswith("could not import")
        to_retry = (other for other in self._failing if other != test and self._history[other].will_retry)
        if any(batcher.unit_of[other] is unit for other in to_retry):
            history.follows_failure = True
            history.needs_its_file |= file in self._files_with_failures and not is_about_imports
        elif not self._files_with_failures and number == unit.first_launch:
            self._usual_skips.add(reason)
        if self._launches[number].guests_to_retry:
            self._doubtful_skips.add(test)
        if not is_first:
            return
        if not is_about_imports:
            is_relaunch = number != unit.first_launch and not unit.is_spread
            has_changed_process = unit.first_launch_of[file] != number
            history.needs_its_file |= is_relaunch and has_changed_process
            history.needs_all_before = is_relaunch and reason not in self._usual_skips
            history.lacked_its_file = test in batcher.parted or has_changed_process
            if history.lacked_its_file or (is_relaunch and history.needs_its_file) or history.needs_all_before:
                self._doubtful_skips.add(test)
        chain = batcher.chains.get(test, [test])
        before = (self._history[other] for other in chain[: chain.index(test)])
        if any(other.process != process and other.may_come_along for other in before):
            self._doubtful_skips.add(test)

    def _note_mask(self, test: str, batch: Batch, skip_reason: str | None) -> None:
        """`skip_reason` is None if the test ran, or did what the first launch foresaw with all GPUs."""
        history, batcher = self._history[test], self._batcher
        is_first_with_all = history.gets_all_gpus and (batch.purpose == "devices" or not history.outcome)
        if skip_reason is None:
            if is_first_with_all and batcher.planned[test].expected != "skipped":
                self._emit(events.NeededAllGpus(test, batcher.declared_needs[test].devices))
        elif is_first_with_all and skip_reason == history.skip_reason:
            history.gets_all_gpus = False  # they made no difference
        elif skip_reason != history.skip_reason and batcher.lacks_gpus(batch.needs) and not history.is_failing:
            history.skip_reason = skip_reason
            self._hidden_by_mask.add(test)

    @_locked
    def note_restart_after(self, number: int, test: str) -> None:
        if test not in self._launches[number].guests_to_retry:
            self.completed[number] += not self._history[test].ends_process
            self._history[test].ends_process = True

    @_locked
    def confirm_later(self, tests: Iterable[str]) -> bool:
        """Their process ended before its shared teardown. Returns whether any of them can run again."""
        ran = (test for test in tests if self._history[test].outcome != "skipped")
        again = [test for test in ran if self._history[test].may_run_again]
        self._unconfirmed.update(again)
        return bool(again)

    # The rounds

    def _untried(self) -> list[str]:
        if self.failures_left <= 0:
            return []
        return [test for test in self._batcher.planned if self._history[test].is_untried]

    def _next_batches(self) -> list[Batch]:
        """For the tests that have not run, or else for the next round."""
        self._purpose = "continue"
        if not (due := self._untried()):
            self._round, self._purpose = self._next_round()
            due = [test for test in self._batcher.planned if test in self._round] if self._round else []
        if self._job.in_order and due:  # the others are there for the last one's sake
            return [Batch(due, due=len(due), files=self._own_files, needs=self._batcher.needs_of(due[-1]))]
        batches = self._batcher.batches_for(due, self._purpose, is_red=self.is_red)
        if self._packer.limit != 1 and self._job.seed is None:
            # Longest first. Tests of about the same length keep their order, so that they share their fixtures.
            batches.sort(key=lambda batch: -round(2 * batch.seconds))
        return batches

    def _next_round(self) -> tuple[set[str], Purpose]:
        history = self._history
        if retries := {test for test in self._failing if history[test].will_retry}:
            skipped_since = {test for test, own in history.items() if own.follows_failure and not own.is_final}
            return retries | skipped_since, "retry"
        if self.failures_left <= 0:
            return set(), "retry"
        hidden, self._hidden_by_mask = {test for test in self._hidden_by_mask if history[test].may_hide_failure}, set()
        if hidden:
            self._give_all_gpus(hidden)
            return hidden, "devices"
        skipped, self._doubtful_skips = {test for test in self._doubtful_skips if history[test].may_hide_failure}, set()
        if self.is_red:  # a second look at every such test would only cost time
            skipped &= self._batcher.chains.keys()
        for test in skipped:
            history[test].needs_its_file |= history[test].lacked_its_file
        if skipped or self.is_red:
            return skipped, "skipped"
        unconfirmed, self._unconfirmed = {test for test in self._unconfirmed if history[test].may_run_again}, set()
        return unconfirmed, "teardown"


def _worst_of(results: list[RankResult]) -> Outcome:
    outcomes = [result.outcome for result in results]
    for outcome in WORST_FIRST:
        if outcome in outcomes:
            return outcome
    return "timeout"  # every rank was stopped


UNORDERED = (
    "the parameters come from a set, whose order differs between processes, and nothing else tells them apart. "
    "Use a list, or give them ids."
)


def _some(tests: list[str]) -> str:
    return tests[0] + (f" and {len(tests) - 1} more" if tests[1:] else "")
