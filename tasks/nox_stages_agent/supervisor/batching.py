"""Puts tests that are due into batches, with the tests that they need, their GPUs and ranks, and their files."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from nox_stages_agent.protocol import identity
from nox_stages_agent.protocol.identity import CollectedTest, file_of
from nox_stages_agent.protocol.job import Job
from nox_stages_agent.protocol.needs import Needs
from nox_stages_agent.protocol.nox_messages import Purpose
from nox_stages_agent.supervisor import units
from nox_stages_agent.supervisor.history import GAVE_UP, History
from nox_stages_agent.supervisor.packing import Batch


class Unit:
    def __init__(self, number: int, tests: list[str]) -> None:
        self.number = number
        self.tests = tests  # with those that this run leaves out, such as another shard's
        self.pooled: set[Needs | None] = set()  # several launches at once draw on the tests with these needs
        self.is_spread = False  # over several processes, even if nothing goes wrong
        self.first_launch = 0  # the first that ran any of them
        self.first_launch_of: dict[str, int] = {}  # by file
        self.collects_all = False  # its files alone did not yield its tests


class Batcher:
    def __init__(self, job: Job, history: Mapping[str, History]) -> None:
        self._job, self._history = job, history
        self.planned: dict[str, CollectedTest] = {}
        self.paths: Mapping[str, Sequence[str]] = {}  # of each file
        self.units: list[Unit] = []
        self.unit_of: dict[str, Unit] = {}
        self.declared_needs: dict[str, Needs] = {}  # empty without `per-test`
        self.chains: dict[str, list[str]] = {}
        self.parted: set[str] = set()  # their first process may lack an earlier test of their file
        self._bundles: dict[str, list[str]] = {}
        self._lookalikes: dict[str, list[str]] = {}

    def divide(
        self,
        planned: list[CollectedTest],
        all_tests: list[CollectedTest],
        collected: list[CollectedTest],
        runs_alone: Callable[[Needs | None], bool],
    ) -> None:
        """`all_tests` includes those that this run leaves out. `runs_alone` is the packer's."""
        self.planned = {test.id: test for test in planned}
        self.chains = identity.components({test.id: test.chains for test in planned if test.chains})
        self._lookalikes = identity.lookalikes(planned)
        if per_test := self._job.per_test:
            self.declared_needs, self._bundles = units.needs_by_test(per_test, all_tests), units.bundles(all_tests)
            if self._job.only is not None:  # a test that is run again gets what it got with all of its bundle
                in_whole_run = units.needs_by_test(per_test, collected)
                self.declared_needs = {test: in_whole_run.get(test, own) for test, own in self.declared_needs.items()}
        self.units = [Unit(*numbered) for numbered in enumerate(units.split(self._job, all_tests))]
        for unit in self.units:
            self.unit_of.update(dict.fromkeys(unit.tests, unit))
            all_needs = set(map(self.declared_needs.get, unit.tests))
            if not self._job.isolate and len(unit.tests) > 1:
                unit.pooled = {needs for needs in all_needs if not runs_alone(needs)}
            unit.is_spread = len(all_needs) > 1 or bool(unit.pooled)
            if unit.is_spread or len(planned) < len(all_tests):
                self._find_parted(unit)

    def _find_parted(self, unit: Unit) -> None:
        first_process_of: dict[str, object] = {}  # by file; None once the file is in several
        for test in unit.tests:
            needs, file = self.declared_needs.get(test), file_of(test)
            may_be_anywhere = test not in self.planned or needs in unit.pooled
            process = self.bundle_of(test)[0] if may_be_anywhere else needs or unit
            if first_process_of.setdefault(file, process) != process:
                first_process_of[file] = None
                self.parted.add(test)

    def bundle_of(self, test: str) -> list[str]:
        return self._bundles.get(test) or [test]

    def needs_of(self, test: str) -> Needs | None:
        needs = self.declared_needs.get(test)
        return self._with_all_gpus(needs) if needs and self._history[test].gets_all_gpus else needs

    def lacks_gpus(self, needs: Needs | None) -> bool:
        return needs is not None and self._with_all_gpus(needs).devices > needs.devices

    def _with_all_gpus(self, needs: Needs) -> Needs:
        per_test = self._job.per_test
        assert per_test
        return units.with_devices(per_test, needs, per_test.gpus.total)

    def paths_of(self, tests: Iterable[str]) -> list[str] | None:
        files = dict.fromkeys(map(file_of, tests))
        if not all(file in self.paths for file in files):  # such as that of a replayed test, which has gone
            return None
        return [path for file in files for path in self.paths[file]]

    def batches_for(self, due: list[str], purpose: Purpose, *, is_red: bool) -> list[Batch]:
        """One for each unit and its needs. In a pool, one for each bundle, or in a rerun for each file."""
        groups: dict[tuple[Unit, Needs | None, str], list[str]] = defaultdict(list)
        for test in due:
            unit, needs, part = self.unit_of[test], self.needs_of(test), ""
            if needs in unit.pooled:
                first = self.bundle_of(test)[0]
                part = first if purpose == "continue" else file_of(first)
            groups[unit, needs, part].append(test)
        batches = []
        for (unit, needs, part), tests in groups.items():
            pool = unit.number if part and purpose == "continue" else None
            if pool is not None and tests == self.bundle_of(part):  # none of it has run, so it needs nothing else
                batches.append(Batch(tests, due=len(tests), needs=needs, pool=pool, seconds=self._seconds(tests)))
            else:
                batches.append(self._batch_for(tests, purpose, needs, is_red=is_red)._replace(pool=pool))
        return batches

    def _batch_for(self, due_tests: list[str], purpose: Purpose, needs: Needs | None, *, is_red: bool) -> Batch:
        due, unit = set(due_tests), self.unit_of[due_tests[0]]
        histories = [self._history[test] for test in due_tests]
        with_all_before = purpose == "skipped" and not is_red
        needed = self._needed_by(due, unit, with_all_before=with_all_before)
        if needs and purpose == "skipped":
            needs = units.largest([needs, *(self.declared_needs[test] for test in needed)])
        elif needs:  # a retry must not pass because it got more GPUs
            needed = {test for test in needed if self.declared_needs[test].devices <= needs.devices}
            needs = needs._replace(alone=any(self.declared_needs[test].alone for test in due | needed))
        tests = [test for test in unit.tests if test in due or test in needed] if needed else due_tests
        count = sum(history.will_retry for history in histories) if purpose == "retry" else len(due)
        are_related = any(history.follows_failure for history in histories) or not due.isdisjoint(self.chains)
        serial = purpose != "continue" and (bool(needed) or are_related)
        serial |= purpose == "retry" and not due.isdisjoint(self._lookalikes)
        serial |= units.has_units(self._job) and len(tests) == 1
        # What made a test skip may be that another file was not imported.
        misses_imports = with_all_before and any(history.needs_all_before for history in histories)
        collects_all = unit.collects_all or (misses_imports and not self._job.isolate)
        files, reason = None if collects_all else self.paths_of(tests), self._why_apart(tests[0], needs)
        return Batch(tests, purpose, count, serial, files, reason, needs, seconds=self._seconds(tests))

    def _needed_by(self, due: set[str], unit: Unit, *, with_all_before: bool) -> set[str]:
        """Other tests that must run in the same process for these to have their true outcome."""
        needed: set[str] = set()
        wanted_files: set[str] = set()
        wanted_chains: set[str] = set()
        wants_flaky = wants_all = False
        for test in reversed(unit.tests):
            history, chain = self._history[test], self.chains.get(test, [""])[0]
            is_in_wanted_file = file_of(test) in wanted_files
            is_wanted = is_in_wanted_file or chain in wanted_chains or (wants_flaky and history.failures) or wants_all
            is_guest = is_in_wanted_file and test not in self.planned and history.may_come_along
            if test in due or is_guest or (is_wanted and history.may_run_again):
                needed.add(test)
                wanted_chains.update(filter(None, [chain]))
            if test in due:
                wanted_files.update([file_of(test)] if history.needs_its_file else [])
                wants_flaky |= history.outcome in GAVE_UP
                wants_all |= with_all_before and history.needs_all_before
                if history.is_failing:  # any of them may be the one that failed
                    lookalikes = self._lookalikes.get(test, ())
                    needed.update(other for other in lookalikes if self._history[other].may_run_again)
        return needed - due

    def _why_apart(self, test: str, needs: Needs | None) -> str:
        if self._job.isolate == "test" or (test in self.planned and self.planned[test].isolated):
            return f"{test} is isolated"
        if self._job.isolate:
            return f"{file_of(test)} is isolated"
        if needs and any(needs):
            return f"they get {needs.describe()}"
        return "they are not isolated" if needs else ""

    def _seconds(self, tests: list[str]) -> float:
        durations = self._job.per_test and self._job.per_test.durations
        return sum(durations.get(test, 0) for test in tests) if durations else 0
