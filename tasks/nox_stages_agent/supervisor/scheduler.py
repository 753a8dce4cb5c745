"""Decides what each launch runs, and reruns the tests whose result a restart, a shard or a mask may have changed.

First every planned test gets a turn. Then come rounds of these, until none is left:

- failed tests that have retries left, with the tests that skipped after them;
- tests that skipped with fewer GPUs than the stage has, on all of them;
- tests that skipped in a process that had not run the tests before them;
- if all is green so far, tests whose process ended before a shared teardown could check on them.

Each test brings along those that it needs. A test that had its outcome keeps it, unless it now fails. One that comes
along from another shard, or gets other GPUs than it asked for, is a *guest*: its outcome is not recorded.

A launch holds tests of one unit (see `units.py`), and collects only their files. The first launch collects
everything. Where there may be several units, it runs no test. `packing.py` says when and where each batch starts.
"""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from nox_stages_agent.protocol import identity as identity
from nox_stages_agent.protocol import nox_messages as events
from nox_stages_agent.protocol.identity import CollectedTest, file_of
from nox_stages_agent.protocol.job import Job
from nox_stages_agent.protocol.known_failures import Matcher, errors_of
from nox_stages_agent.protocol.needs import Gpus, Needs
from nox_stages_agent.protocol.nox_messages import Attempted, Planned, Purpose, StageEvent, StageProblem
from nox_stages_agent.protocol.outcomes import BAD, WORST_FIRST, Outcome, RankResult
from nox_stages_agent.protocol.pytest_messages import Configured
from nox_stages_agent.supervisor import planning, units
from nox_stages_agent.supervisor.packing import Batch, Packer, Slot

Process = tuple[int, str | None]  # a launch, and an xdist worker in it
P = ParamSpec("P")
T = TypeVar("T")

_PASSING = ("passed", "xpassed", "flaky")
_GAVE_UP = ("skipped", "xfailed")


def _locked(method: Callable[Concatenate["Scheduler", P], T]) -> Callable[Concatenate["Scheduler", P], T]:
    @wraps(method)
    def call(scheduler: "Scheduler", /, *args: P.args, **kwargs: P.kwargs) -> T:
        with scheduler.lock:
            return method(scheduler, *args, **kwargs)

    return call


class _Unit:
    def __init__(self, number: int, tests: list[str]) -> None:
        self.number = number
        self.tests = tests  # with those of other shards
        self.is_spread = False  # over several processes, even if nothing goes wrong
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
        self.gets_all_gpus = False  # since it skipped, or was not collected, with fewer
        self.skip_reason: str | None = None  # its last with fewer


class Scheduler:
    """Each launch goes through `start`, `assign`, `record` and `after` for each test, and `finish`."""

    def __init__(self, job: Job, emit: Callable[[StageEvent], None], now: Callable[[], float] = time.monotonic) -> None:
        self._job, self._emit, self._now = job, emit, now
        self.lock = threading.RLock()
        self._known = Matcher(job.known)
        self.collected: list[CollectedTest] | None = None
        self.maxfail = 0
        self.narrowed = False
        self.pytest_cache: str | None = None
        self.has_problem = False
        self.batches: dict[int, Batch] = {}  # the one that each running launch is at
        self.completed: Counter[int] = Counter()  # how much each launch has got done
        self._collections: dict[int, tuple[list[CollectedTest], dict[str, identity.Match]]] = {}  # by launch
        per_test = job.per_test
        limit = per_test.parallel if per_test and per_test.is_side_by_side else 1
        self._packer = Packer(per_test.gpus if per_test else Gpus(), limit, now)
        self._packer.add([] if job.command else [Batch([], serial=units.has_units(job))])
        self._first_only_collects = units.has_units(job)
        self._purpose: Purpose = "continue"  # of the batches that wait
        self._is_stopped = False
        self._needs: dict[str, Needs] = {}
        self._bundles: dict[str, list[str]] = {}
        self._hidden_by_mask: set[str] = set()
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

    @_locked
    def admit(self, collected: list[CollectedTest]) -> None:
        """Plan the stage from its first collection."""
        self.collected = collected
        share, cut = planning.plan(self._job, collected, narrowed=self.narrowed)
        planned = planning.not_reused(self._job, share)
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
        parts = self._divide(collected, share)
        demands = Counter(self._needs[test] for test in self._planned) if self._needs else Counter()
        needs = [events.Demand(*demand) for demand in sorted(demands.items())]
        self._emit(Planned(list(self._planned), ids, cut, aliases, unordered, reused, parameters, parts, needs))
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
        if per_test := self._job.per_test:
            self._needs, self._bundles = units.needs_by_test(per_test, of_all_shards), units.bundles(of_all_shards)
            if self._job.ranks and (conflict := units.conflict(per_test, of_all_shards)):
                self.problem(conflict)
                self.stop()
        ours = {test.id for test in share}
        parts = []
        for number, tests in enumerate(units.split(self._job, of_all_shards)):
            unit = _Unit(number, tests)
            self._unit_of.update(dict.fromkeys(tests, unit))
            self._find_parted(unit, ours)
            parts.append([test_id for test_id in tests if test_id in ours])
        return [part for part in parts if part]

    def _find_parted(self, unit: _Unit, ours: set[str]) -> None:
        if not (self._needs or self._job.shard):
            return
        all_needs = {self._needs.get(test) for test in unit.tests}
        pooled = {needs for needs in all_needs if self._is_pooled(unit, needs)}
        unit.is_spread = len(all_needs) > 1 or bool(pooled)
        processes_of: dict[str, set[object]] = defaultdict(set)  # by file, so far
        for test in unit.tests:
            needs = self._needs.get(test)
            may_be_anywhere = test not in ours or needs in pooled
            processes = processes_of[file_of(test)]
            processes.add(self._bundles.get(test, [test])[0] if may_be_anywhere else needs)
            if len(processes) > 1:
                self._parted.add(test)

    def _is_pooled(self, unit: _Unit, needs: Needs | None) -> bool:
        """Whether several launches draw on the unit's tests with these needs."""
        return not (self._job.isolate or len(unit.tests) == 1 or self._packer.runs_alone(needs))

    @_locked
    def configure(self, options: Configured) -> None:
        self.maxfail, self.pytest_cache, self.narrowed = options.maxfail, options.cache, options.narrowed
        if options.debugging:
            self._packer.limit = 1
        if options.only_lists:
            self._first_only_collects = False
            self.stop()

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
        return self.maxfail - len(self._failing) if self.maxfail else len(self._planned) + 1

    @property
    def failing(self) -> list[str]:
        return list(self._failing)

    @property
    @_locked
    def is_red(self) -> bool:
        """Whether the stage has failed, whatever happens from here on."""
        return self.has_problem or any(self._history[test].is_final for test in self._failing)

    def will_retry(self, test: str) -> bool:
        return test in self._failing and not self._history[test].is_final

    @_locked
    def start(self, launch: int) -> tuple[Batch, Slot] | None:
        """What a new launch is to run, and where. None if none may start before another has finished."""
        if self._is_stopped:
            return None
        if self._has_reached_maxfail:
            self._packer.clear()  # they get their turn if a retry passes
        if self._packer.is_idle:
            self._packer.add(self._next_batches())
        if (started := self._packer.start(launch)) is None:
            return None
        batch, slot = started
        if batch.pool is not None and not self._unit_of[batch.tests[0]].collects_all:
            tests = [test for other in (batch, *self._packer.waiting_like(batch)) for test in other.tests]
            batch = batch._replace(files=self._paths_of(tests))
        self.batches[launch] = batch
        return batch, slot

    @property
    def _has_reached_maxfail(self) -> bool:
        return self._purpose == "continue" and self.failures_left <= 0

    @_locked
    def may_collect_more(self, launch: int) -> bool:
        """Whether another launch, with more files or more GPUs, may collect what this one cannot."""
        batch = self.batches[launch]
        return batch.files is not None or self._lacks_gpus(batch.needs)

    def _lacks_gpus(self, needs: Needs | None) -> bool:
        return needs is not None and self._with_all_gpus(needs).devices > needs.devices

    def _with_all_gpus(self, needs: Needs) -> Needs:
        per_test = self._job.per_test
        assert per_test
        return units.with_devices(per_test, needs, per_test.gpus.total)

    def _needs_of(self, test: str) -> Needs | None:
        needs = self._needs.get(test)
        return self._with_all_gpus(needs) if needs and self._history[test].gets_all_gpus else needs

    @_locked
    def assign(self, launch: int, collected: list[CollectedTest], paths: Mapping[str, Sequence[str]]) -> dict[str, int]:
        """Where the launch's first tests stand in its collection, in the order in which they are to run."""
        if self.collected is None:
            self._paths = paths
            self.admit(collected)
            if self._first_only_collects:
                self.completed[launch] += 1
                return {}
            tests = self._untried()
            self.batches[launch] = Batch(tests, due=len(tests))
            positions = {test.id: position for position, test in enumerate(collected)}
            return {test: positions[test] for test in tests if test in positions}
        batch = self.batches[launch]
        files = dict.fromkeys([*map(file_of, batch.tests), *paths])
        known = [test for file in files for test in self._collected_in.get(file, ())]
        self._collections[launch] = collected, identity.match(known, collected)
        if self._note_missing(launch, batch):
            self.completed[launch] += 1
            return {}
        return self._positions(launch, batch) | self._reserve(launch)

    def _note_missing(self, launch: int, batch: Batch) -> bool:
        """Returns whether the launch lacks tests that another may collect."""
        matches = self._collections[launch][1]
        if all(test in matches for test in batch.tests) or not self.may_collect_more(launch):
            return False
        if self._lacks_gpus(batch.needs):  # their file may skip, or be parametrized, by the GPUs that it sees
            tests = [test for other in (batch, *self._packer.waiting_like(batch)) for test in other.tests]
            missing = [test for test in tests if test not in matches and self._paths_of([test])]
            collected_paths = set(batch.files or ())
            for test in missing:
                if batch.files is None or collected_paths.issuperset(self._paths[file_of(test)]):
                    self._give_all_gpus(self._bundles.get(test, [test]))
            if any(self._history[test].gets_all_gpus for test in self._still_due(batch)):
                return True
        if batch.files is None:
            return False
        # Importing another file may be what registers these tests, or what lets their own file be imported.
        self._unit_of[batch.tests[0]].collects_all = True
        return True

    def _give_all_gpus(self, tests: Iterable[str]) -> None:
        for test in tests:
            self._history[test].gets_all_gpus = True

    def _positions(self, launch: int, batch: Batch) -> dict[str, int]:
        collected, matches = self._collections[launch]
        tests = self._identifiable(launch, [test for test in batch.tests if test in matches], collected, matches)
        return {test: matches[test].position for test in tests}

    def _reserve(self, launch: int) -> dict[str, int]:
        matches = self._collections[launch][1]
        reserved = self._packer.reserve(launch, lambda batch: all(test in matches for test in batch.tests))
        return self._positions(launch, reserved) if reserved else {}

    @_locked
    def after(self, launch: int, test: str) -> dict[str, int] | None:
        """Further tests for a launch that has finished one, as from `assign`. None if it is to end now."""
        batch = self.batches[launch]
        if self._is_stopped or self._has_reached_maxfail:
            return None
        if batch.pool is None or test != batch.tests[-1]:
            return {}
        if (following := self._packer.advance(launch)) is None:
            return None
        self.batches[launch] = following._replace(files=batch.files)
        return self._reserve(launch)

    @_locked
    def finish(self, launch: int, reason: str | None) -> None:
        """`reason` says why tests may be left. None means that the stage must not go on."""
        batch = self.batches.pop(launch)
        self._collections.pop(launch, None)
        self._packer.finish(launch)
        left = self._still_due(batch)
        if reason is None or self.collected is None:
            self.stop()
        if self._is_stopped:
            others = self._round or (set() if self._untried() else self._next_round()[0])
            self._give_up([test for test in self._planned if test in others])
        elif left and not self.completed[launch]:  # another launch would only do the same again
            self._give_up(left)
        elif left:
            if batch.files is not None and self._unit_of[left[0]].collects_all:
                reason = reason or "their files alone did not yield them, so all files are collected"
            if batch.pool is not None and self._needs_of(left[0]) != batch.needs:
                left += self._take_out_of_pool(batch)
            for rest in reversed(self._batches_for(left, batch.purpose)):
                self._packer.add_first(rest._replace(reason=reason or rest.reason))

    def _take_out_of_pool(self, batch: Batch) -> list[str]:
        """The waiting tests of its kind that are now to get all GPUs."""
        taken = self._packer.remove(batch, lambda other: self._needs_of(other.tests[0]) != other.needs)
        return [test for other in taken for test in self._still_due(other)]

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

    @_locked
    def record(self, test: str, process: Process, duration: float, results: list[RankResult]) -> None:
        """`results` begins with the first failure, which alone counts: its effect on other ranks says nothing."""
        outcomes = {result.outcome for result in results}
        outcome: Outcome = next((worst for worst in WORST_FIRST if worst in outcomes), "timeout")
        entry = self.excusing(test, results[0]) if outcome in BAD else None
        history, launch, unit = self._history[test], process[0], self._unit_of[test]
        batch = self.batches[launch]
        if self._is_guest(test, batch):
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
        has_given_up = outcome in _GAVE_UP and outcome != self._planned[test].expected
        reason = next(result.message for result in results if result.outcome == outcome) if has_given_up else ""
        if has_given_up:
            self._note_skip(test, reason, process, is_first=is_first)
        if self._needs:
            self._note_mask(test, batch, reason if has_given_up else None)
        history.outcome = outcome
        ended = round(self._now(), 3) if self._needs else 0
        self._emit(Attempted(test, launch, outcome, duration, results, entry, ended))

    def _is_guest(self, test: str, batch: Batch) -> bool:
        if test not in self._planned:
            return True
        came_along = bool(self._history[test].outcome) and test not in self._round
        return came_along and batch.needs is not None and batch.needs != self._needs_of(test)

    def _note_mask(self, test: str, batch: Batch, skip_reason: str | None) -> None:
        """`skip_reason` is None if the test ran, or did what the first launch foresaw with all GPUs."""
        history = self._history[test]
        is_first_with_all = history.gets_all_gpus and (batch.purpose == "devices" or not history.outcome)
        if skip_reason is None:
            if is_first_with_all and self._planned[test].expected != "skipped":
                self._emit(events.NeededAllGpus(test, self._needs[test].devices))
        elif is_first_with_all and skip_reason == history.skip_reason:
            history.gets_all_gpus = False  # they made no difference
        elif skip_reason != history.skip_reason and self._lacks_gpus(batch.needs) and not history.is_failing:
            history.skip_reason = skip_reason
            self._hidden_by_mask.add(test)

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
            is_relaunch = launch != unit.first_launch
            history.needs_all_before = is_relaunch and not unit.is_spread and reason not in self._usual_skips
            if (is_relaunch or test in self._parted) and (history.needs_its_file or history.needs_all_before):
                self._doubtful_skips.add(test)
        before = (self._history[other] for other in self._before(test, self._chains.get(test, ())))
        if any(other.process != process and not (other.is_final or other.ends_process) for other in before):
            self._doubtful_skips.add(test)

    @_locked
    def note_restart_after(self, launch: int, test: str) -> None:
        self.completed[launch] += not self._history[test].ends_process
        self._history[test].ends_process = True

    @_locked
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
        """For the tests that have not run, or else for the next round."""
        self._purpose = "continue"
        if not (due := self._untried()):
            self._round, self._purpose = self._next_round()
            due = [test for test in self._planned if test in self._round]
        batches = self._batches_for(due, self._purpose)
        if self._packer.limit != 1 and self._job.seed is None:
            # Longest first. Tests of about the same length keep their order, so that they share their fixtures.
            batches.sort(key=lambda batch: -round(2 * batch.seconds))
        return batches

    def _batches_for(self, due: list[str], purpose: Purpose) -> list[Batch]:
        groups: dict[tuple[_Unit, Needs | None, str], list[str]] = defaultdict(list)
        for test in due:
            unit, needs, part = self._unit_of[test], self._needs_of(test), ""
            if needs and self._is_pooled(unit, needs):  # a rerun may need its file's other tests
                first = self._bundles.get(test, [test])[0]
                part = first if purpose == "continue" else file_of(first)
            groups[unit, needs, part].append(test)
        batches = []
        for (unit, needs, part), tests in groups.items():
            if part and purpose == "continue" and len(tests) == 1 and tests[0] not in self._bundles:
                batch = Batch(tests, due=1, needs=needs, pool=unit.number, seconds=self._seconds(tests))  # quicker
            else:
                batch = self._batch_for(tests, purpose, needs)
            batches.append(batch._replace(pool=unit.number) if part and purpose == "continue" else batch)
        return batches

    def _batch_for(self, due_tests: list[str], purpose: Purpose, needs: Needs | None) -> Batch:
        due, unit = set(due_tests), self._unit_of[due_tests[0]]
        with_all_before = purpose == "skipped" and not self.is_red
        # Before any of a bundle has run, it needs nothing else.
        is_whole_bundle = purpose == "continue" and due_tests == self._bundles.get(due_tests[0])
        needed = set() if is_whole_bundle else self._needed_by(due, unit, with_all_before=with_all_before)
        if needs and purpose == "skipped":
            needs = units.largest([needs, *(self._needs[test] for test in needed)])
        elif needs:  # a retry must not pass because it got more GPUs
            needed = {test for test in needed if self._needs[test].devices <= needs.devices}
        tests = [test for test in unit.tests if test in due or test in needed] if needed else due_tests
        count = sum(map(self.will_retry, due)) if purpose == "retry" else len(due)
        are_related = any(test in self._skipped_after_failure or test in self._chains for test in due)
        serial = purpose != "continue" and (bool(needed) or are_related)
        serial |= purpose == "retry" and not due.isdisjoint(self._lookalikes)
        serial |= units.has_units(self._job) and len(tests) == 1
        # What made a test skip may be that another file was not imported.
        misses_imports = with_all_before and any(self._history[test].needs_all_before for test in due)
        collects_all = unit.collects_all or (misses_imports and not self._job.isolate)
        files = None if collects_all else self._paths_of(tests)
        reason = self._why_apart(tests, needs)
        return Batch(tests, purpose, count, serial, files, reason, needs, seconds=self._seconds(tests))

    def _why_apart(self, tests: list[str], needs: Needs | None) -> str:
        first = self._planned.get(tests[0])
        if self._job.isolate == "test" or (first and first.isolated):
            return f"{tests[0]} is isolated"
        if self._job.isolate:
            return f"{file_of(tests[0])} is isolated"
        if needs and (needs.devices or needs.ranks or needs.alone):
            return f"they get {needs.describe()}"
        return "they are not isolated" if needs else ""

    def _seconds(self, tests: list[str]) -> float:
        durations = self._job.per_test and self._job.per_test.durations
        return sum(durations.get(test, 0) for test in tests) if durations else 0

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
        hidden = set(filter(self._may_still_be_hidden, self._hidden_by_mask))
        self._hidden_by_mask = set()
        if hidden:
            self._give_all_gpus(hidden)
            return hidden, "devices"
        skipped = set(filter(self._may_still_be_hidden, self._doubtful_skips))
        self._doubtful_skips = set()
        if self.is_red:  # a second look at every such test would only cost time
            skipped = skipped & self._chains.keys()
        if skipped or self.is_red:
            return skipped, "skipped"
        unconfirmed, self._unconfirmed = set(filter(self._may_run_again, self._unconfirmed)), set()
        return unconfirmed, "teardown"

    def _may_still_be_hidden(self, test: str) -> bool:
        history = self._history[test]
        return history.outcome in _GAVE_UP and not history.is_final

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
