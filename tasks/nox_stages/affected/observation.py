"""Sorts what the launches of a run have used into its processes and its tests."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from nox_stages.affected import carried_coverage
from nox_stages.affected.learn import ProcessRun, TestRun
from nox_stages.affected.paths import Paths
from nox_stages.affected.uses import LaunchUse, Reader, Use
from nox_stages.plan.plan import Plan
from nox_stages.results.record import Run, TestResult
from nox_stages.settings.per_test import PerTest
from nox_stages_agent.protocol.identity import key_of, key_of_unit
from nox_stages_agent.protocol.nox_messages import Planned
from nox_stages_agent.protocol.outcomes import BAD

_SKIPS = ("skipped", "xfailed")


class Traces(NamedTuple):
    """What an execution leaves to learn from."""

    planned: Planned
    launches: Sequence[Path]  # their folders, in order
    ended: frozenset[str]  # the registry's entries of the pytests that ended by themselves
    commands: Sequence[list[str]]  # in a stage without pytest: the keys that each command has if it is a Python
    saw_every_test: bool

    @property
    def units(self) -> Sequence[Sequence[str]]:
        """The tests that share a process. A command may pass anything to the next, so all count as one."""
        return self.planned.units or [self.planned.tests]


class Observation:
    def __init__(self, plan: Plan, paths: Paths, run: Run, traces: Traces) -> None:
        """`run` has its secrets hidden."""
        self._stage, self._paths, self._run, self._traces = plan.stage, paths, run, traces
        # A test that was parted from its file, or from some of the GPUs, may have skipped for that reason.
        is_parted = bool(run.inputs.shard) or plan.stage.isolate == "test" or plan.stage.per_test != PerTest()
        self._has_unchecked_skips = is_parted and run.status != "passed"
        hide = plan.redactor().test_id
        own = {test.id: replace(test, slower_than=None) for test in run.tests if not test.reused}
        self._results = {test: own[hide(test)] for test in traces.planned.tests}
        self._uncollected = [test for test in own.values() if test.uncollected]
        self._keys = {test: key_of(test) for test in traces.planned.tests}
        reader = Reader(paths.name_of, self._keys, traces.ended)
        self._launches = [reader.read(str(folder)) for folder in traces.launches]

    def tests(self) -> dict[str, TestRun]:
        """Those that ran to their end, by key, and those that failed on the way, which are due again anyway."""
        ids = {key: test for test, key in self._keys.items()}
        parameters = self._traces.planned.parameters or {}
        files = {key: file for launch in self._launches for key, file in launch.test_files.items()}
        tests: dict[str, TestRun] = {}
        for launch in self._launches:
            for key in launch.tests.keys() & ids.keys():
                result = self._results[ids[key]]
                if key not in launch.test_files and result.outcome not in (*BAD, "flaky"):
                    continue
                is_unchecked = result.outcome in _SKIPS and self._has_unchecked_skips
                if result.outcome != "not-run" and not is_unchecked:
                    new = TestRun(result, Use(), files.get(key, ""), parameters.get(ids[key], ""))
                    tests.setdefault(key, new).use.add(launch.tests[key])
        return tests

    def processes(self) -> list[ProcessRun]:
        """One for each unit that ran, with its retries. The launches that ran no test make one more."""
        units = [[test for test in unit if test in self._keys] for unit in self._traces.units]
        units = [unit for unit in units if unit]
        unit_of = {self._keys[test]: number for number, unit in enumerate(units) for test in unit}
        launches_of: list[list[LaunchUse]] = [[] for _ in units]
        without_tests = []
        for launch in self._launches:
            owners = {0} if self._traces.commands else {unit_of[key] for key in launch.tests if key in unit_of}
            for number in owners:
                launches_of[number].append(launch)
            if not owners:
                without_tests.append(launch)
        processes = [self._process(unit, launches) for unit, launches in zip(units, launches_of, strict=True)]
        return [*processes, self._process([], without_tests)] if without_tests else processes

    def _blind_spot(self, tests: list[str], launches: list[LaunchUse]) -> str:
        stage, commands = self._stage, self._traces.commands
        if stage.before or stage.after:
            return f"what `{'before' if stage.before else 'after'}` uses cannot be seen"
        if spots := [spot for launch in launches for spot in launch.blind_spots]:
            return f"a test {spots[0]}"
        started = {key for launch in launches for key in launch.commands}
        if any(started.isdisjoint(keys) for keys in commands):
            return "a command is not the environment's Python"
        traced = {key for launch in launches for key in launch.test_files}
        return "" if commands or all(self._keys[test] in traced for test in tests) else "a test left no trace"

    def _may_lack_a_second_look(self, results: list[TestResult], launches: list[LaunchUse]) -> bool:
        """A stage that has failed anyway does not run tests again to check a skip, or the teardown after a crash."""
        outcomes = {test.outcome for test in results if not test.uncollected}
        if self._has_unchecked_skips and not outcomes.isdisjoint(_SKIPS):
            return True
        return self._run.status != "passed" and ("known-failure" in outcomes or len(launches) > 1)

    def _process(self, tests: list[str], launches: list[LaunchUse]) -> ProcessRun:
        run, use = self._run, Use()
        for launch in launches:
            use.add(launch.total)
        collects = bool(launches) and launches[0] is self._launches[0]
        results = [self._results[test] for test in tests] + (self._uncollected if collects else [])
        process = ProcessRun(key_of_unit(tests), results, use, collects, self._blind_spot(tests, launches))
        has_ended = all(launch.has_ended for launch in launches) and (run.finished or not collects)
        process.is_whole = has_ended and not run.problems and not self._may_lack_a_second_look(results, launches)
        try:
            saves = (save for launch in launches for save in launch.coverage)
            process.coverage = carried_coverage.of_saves(saves, self._paths, with_unexecuted=collects)
        except msgspec.DecodeError:
            process.is_whole = False
        if process.blind_spot and run.coverage:  # each gap is a blind spot, so only such a process can have one
            process.coverage = replace(process.coverage, gaps=run.coverage.gaps)
        return process
