"""Connects the evidence to one run: selects its tests, supplies what it reuses, and learns from it."""

import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from nox_stages.affected import carried_coverage, changes, evidence, learn, select
from nox_stages.affected.changes import Changes
from nox_stages.affected.evidence import IN_PLACE, Evidence, File, NoEvidence, Process
from nox_stages.affected.learn import ProcessRun, TestRun
from nox_stages.affected.paths import Paths
from nox_stages.affected.uses import LaunchUse, Reader, Use
from nox_stages.coverage_data.union import Union
from nox_stages.environments.context import StageContext
from nox_stages.plan.wanted import Selection
from nox_stages.project.contents import COMPILED, Contents, Scanner
from nox_stages.results import store
from nox_stages.results.record import Run, TestResult
from nox_stages.util import fingerprint
from nox_stages.util.text import short_list
from nox_stages_agent.protocol.identity import key_of, key_of_unit
from nox_stages_agent.protocol.nox_messages import Planned

_UNKNOWN = "changed during the run"  # in place of a digest, so that it counts as changed next time


class Reused(NamedTuple):
    tests: tuple[TestResult, ...] = ()
    coverage: Union | None = None
    gaps: tuple[str, ...] = ()
    left_out: tuple[TestResult, ...] = ()  # by `--stage-quick`, with their last results


class Traces(NamedTuple):
    """What an execution leaves to learn from."""

    planned: Planned
    launches: Sequence[Path]  # their folders, in order
    ended: frozenset[str]  # the registry's entries of the pytests that ended by themselves
    commands: Sequence[list[str]]  # of a stage that runs no pytest
    saw_every_test: bool


def note_failures(path: Path, run: Run) -> None:
    """For a run that records nothing else."""
    with suppress(NoEvidence):
        recorded = evidence.read(path)
        if (updated := learn.with_failures(recorded, run)) is not recorded:
            evidence.write(path, updated)


def _evidence_for(path: Path, inputs: Mapping[str, str]) -> Evidence:
    recorded = evidence.read(path)
    if different := fingerprint.changed(recorded.inputs, inputs):
        raise NoEvidence(f"{short_list(different)} changed")
    return recorded


def _drop_bytecode(root: Path, names: Sequence[str]) -> None:
    """Python takes bytecode for current if the size and the whole second match, so two quick saves can run old code."""
    for path in (root / name for name in names if name.endswith(".py")):
        with suppress(OSError):
            edited = path.stat().st_ctime_ns
            for cached in (path.parent / "__pycache__").glob(f"{path.stem}.*.pyc"):
                if cached.stat().st_mtime_ns <= edited:
                    cached.unlink()


class Recording:
    def __init__(self, context: StageContext, inputs: dict[str, str], scanner: Scanner) -> None:
        self._plan, self._scanner = context.plan, scanner
        self._root = context.place.project.root
        self._path = store.affected_file(context.place.project, str(context.plan.run_id))
        self._redactor = context.plan.redactor()
        self.paths = Paths(context)
        self._changes = Changes({})
        self._why_none = ""
        try:
            self._evidence = _evidence_for(self._path, inputs)
        except NoEvidence as reason:
            self._evidence, self._why_none = Evidence(inputs=inputs), str(reason)

    def select(self, asked: Selection, contents: Contents) -> Selection:
        """The last call before the tests start says which state of the files they see."""
        if self._why_none:
            self._changes = Changes(contents.ignored | contents.own)
            _drop_bytecode(self._root, list(contents.own))
            return replace(asked, why_all=asked.why_all or self._why_none)
        self._changes = changes.since(self._evidence, self._root, self._scanner, contents)
        _drop_bytecode(self._root, [change.name for change in self._changes.files])
        if asked.why_all:
            return asked
        selection = select.select(asked, self._evidence, self._changes)
        return replace(selection, needs_pytest=True) if self._plan.request.options.args else selection

    def misses(self, run: Run) -> list[str]:
        """The tests that failed in this run, although the evidence says that their results hold."""
        outdated = select.outdated_processes(self._evidence, self._changes)
        standing = (process for process in self._evidence.processes if process.user not in outdated)
        reusable = {test.id for process in standing for test in process.results}
        return [
            test.id for test in run.tests if test.outcome in ("failed", "timeout", "crashed") and test.id in reusable
        ]

    @property
    def cut(self) -> str:
        return self._evidence.cut

    def reused(self, selection: Selection, planned: Planned | None) -> Reused:
        """`planned` is None where no pytest was needed."""
        left_out = set(planned.reused) if planned else set()
        if selection.kind == "quick":
            tests = (self._evidence.tests[key_of(test)] for test in (planned.reused if planned else ()))
            results = (TestResult(id=test.id, outcome=test.outcome, duration=test.duration) for test in tests)
            return Reused(left_out=tuple(replace(result, reused=True, outdated=True) for result in results))
        keys = {key_of_unit(unit) for unit in planned.units if left_out.intersection(unit)} if planned else None
        standing = learn.carried_over(self._evidence, self._changes).processes if keys or planned is None else []
        processes = [process for process in standing if keys is None or process.key in keys]
        # Files that were skipped whole are reported again by a pytest that collects them.
        results = (test for process in processes for test in process.results if not (planned and test.uncollected))
        return Reused(
            tuple(replace(result, reused=True) for result in results),
            carried_coverage.as_union((process.coverage for process in processes), self.paths),
            tuple(gap for process in processes for gap in process.coverage.gaps),
        )

    def _blind_spot(self, launches: Sequence[LaunchUse], tests: Sequence[str], traces: Traces) -> str:
        stage = self._plan.stage
        if stage.before or stage.after:
            return f"what `{'before' if stage.before else 'after'}` uses cannot be seen"
        if spots := [spot for launch in launches for spot in launch.blind_spots]:
            return f"a test {spots[0]}"
        started = {key for launch in launches for key in launch.commands}
        if any(started.isdisjoint(keys) for keys in traces.commands):
            return "a command is not the environment's Python"
        if not traces.commands and not {key for launch in launches for key in launch.test_files} >= set(
            map(key_of, tests)
        ):
            return "a test left no trace"
        return ""

    def _process(
        self, launches: Sequence[LaunchUse], tests: Sequence[str], run: Run, traces: Traces, *, collects: bool
    ) -> ProcessRun:
        use = Use()
        for launch in launches:
            use.add(launch.total)
        blind_spot = self._blind_spot(launches, tests, traces)
        if any(name.endswith(COMPILED) for name in use.paths["loaded"]):
            blind_spot = blind_spot or "the project's compiled code may read any file"
        process = ProcessRun(key_of_unit(tests), [], use, collects, blind_spot)
        process.has_ended = all(launch.has_ended for launch in launches) and not run.problems
        try:
            saves = (save for launch in launches for save in launch.coverage)
            process.coverage = carried_coverage.of_saves(saves, self.paths, with_unexecuted=collects)
        except msgspec.DecodeError:
            process.has_ended = False
        if blind_spot and run.coverage:  # each gap is a blind spot too, so this process is among those that have it
            process.coverage = replace(process.coverage, gaps=run.coverage.gaps)
        return process

    def _observe(self, run: Run, traces: Traces) -> tuple[list[ProcessRun], dict[str, TestRun]]:
        planned = traces.planned
        results = {test.id: replace(test, slower_than=None) for test in run.tests if not test.reused}
        result_of = {test: results[self._redactor.test_id(test)] for test in planned.tests}
        keys = {test: key_of(test) for test in planned.tests}
        reader = Reader(self.paths.name_of, keys, traces.ended)
        launches = [reader.read(str(folder)) for folder in traces.launches]
        units = [[test for test in unit if test in keys] for unit in planned.units or [planned.tests]]
        units = [unit for unit in units if unit]
        unit_of = {keys[test]: number for number, unit in enumerate(units) for test in unit}
        # The launches that ran no test make one more process, which only collected.
        launches_of: list[list[LaunchUse]] = [[] for _ in range(len(units) + 1)]
        for launch in launches:
            owners = {unit_of[key] for key in launch.tests if key in unit_of}
            for number in {0} if traces.commands else owners or {len(units)}:
                launches_of[number].append(launch)
        processes = []
        for unit, its_launches in zip([*units, []], launches_of, strict=True):
            if unit or its_launches:
                collects = any(launch is launches[0] for launch in its_launches)
                process = self._process(its_launches, unit, run, traces, collects=collects)
                process.results = [result_of[test] for test in unit]
                process.results += [test for test in results.values() if test.uncollected and collects]
                process.has_ended &= run.finished or not (collects or traces.commands)
                processes.append(process)
        tests: dict[str, TestRun] = {}
        ids = {key: test for test, key in keys.items()}
        for launch in launches:
            for key in launch.test_files.keys() & ids.keys():
                parameters = (planned.parameters or {}).get(ids[key], "")
                if result_of[ids[key]].outcome != "not-run":
                    test = tests.setdefault(
                        key, TestRun(result_of[ids[key]], Use(), launch.test_files[key], parameters)
                    )
                    test.use.add(launch.tests[key])
        return processes, tests

    def learn(self, run: Run, traces: Traces | None, at_start: Contents) -> None:
        """`run` has its secrets hidden. `at_start` is from before any `before` command."""
        known = learn.carried_over(self._evidence, self._changes)
        written: set[str] = set()
        at_end = self._scanner.scan() if traces else at_start
        if traces:
            processes, tests = self._observe(run, traces)
            covered = {str(folder) for name in at_end.own for folder in PurePosixPath(name).parents}
            known = learn.with_run(known, processes, tests, covered)
            written = {name for process in processes for name in learn.outputs_of(process.use)}
            known = self._without_what_is_gone(known, run, traces)
        known = self._with_contents(learn.with_failures(known, run), at_start, at_end, written)
        evidence.write(self._path, known)

    def _without_what_is_gone(self, known: Evidence, run: Run, traces: Traces) -> Evidence:
        planned = traces.planned
        if not traces.saw_every_test:
            return replace(known, is_complete=False)
        units = planned.units or [planned.tests]
        wanted = {key_of_unit(unit) for unit in units}
        processes: list[Process] = [process for process in known.processes if process.key in {*wanted, key_of_unit([])}]
        is_complete = run.status == "passed" and wanted <= {process.key for process in processes}
        is_complete &= any(process.collects for process in processes)
        keys = {key_of(test) for unit in units for test in unit}
        tests = {key: test for key, test in known.tests.items() if key in keys}
        return replace(known, processes=processes, tests=tests, is_complete=is_complete, cut=planned.cut)

    def _with_contents(self, known: Evidence, at_start: Contents, at_end: Contents, written: set[str]) -> Evidence:
        """Gives each file the digest that the results belong to."""
        seen = self._changes.digests | at_start.own
        now = at_end.ignored | at_end.own
        now |= self._scanner.digests(
            name for name in {*known.files, *written} if name not in now and name[0] != IN_PLACE
        )
        outputs = {name for name in written if name in now and now[name] != seen.get(name)}
        outputs |= {name for name in known.outputs if name not in written and (self._root / name).exists()}
        outputs |= known.outputs & written
        files = {}
        for name in {*known.files, *at_start.own, *at_end.own, *at_end.ignored}:
            file, digest = known.files.get(name) or File(), now.get(name)
            was_watched = name in at_end.own or name in at_start.own or (name in seen and name in known.files)
            if digest != seen.get(name) and was_watched and not evidence.is_within(name, outputs):
                digest = _UNKNOWN if name in seen else None
            if digest != file.digest or not file.packed_text:
                file = replace(file, digest=digest, packed_text=self._text(name, file, digest))
            if digest or name in known.files:
                files[name] = file
        listings = {
            folder: (self._scanner.listing_digest(folder), users) for folder, (_, users) in known.listings.items()
        }
        return replace(known, files=files, listings=listings, outputs=frozenset(outputs))

    def _text(self, name: str, file: File, digest: str | None) -> bytes | None:
        if not (digest and name.endswith(".py") and (file.packed_text or file.lines)):
            return None
        text = changes.read_as_of(self._root / name, digest)
        secrets = (spelling.encode(errors="surrogateescape") for spelling in self._redactor.spellings)
        return None if text is None or any(secret in text for secret in secrets) else zlib.compress(text, 1)
