"""Connects the evidence to one run: selects its tests, supplies what it reuses, and learns from it."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from msgspec.structs import replace

from nox_stages.affected import carried_coverage, changes, evidence, learn, select
from nox_stages.affected.baseline import Baseline
from nox_stages.affected.changes import Changes
from nox_stages.affected.evidence import IN_PLACE, Evidence, NoEvidence, User
from nox_stages.affected.observation import Observation, Traces
from nox_stages.affected.paths import Paths
from nox_stages.coverage_data.union import Union
from nox_stages.environments.context import StageContext
from nox_stages.plan.wanted import Selection
from nox_stages.project.contents import Contents, Scanner
from nox_stages.results import store
from nox_stages.results.record import Run, TestResult
from nox_stages.util import fingerprint
from nox_stages.util.text import short_list
from nox_stages_agent.protocol.identity import key_of, key_of_unit
from nox_stages_agent.protocol.nox_messages import Planned
from nox_stages_agent.protocol.outcomes import BAD


class Reused(NamedTuple):
    tests: tuple[TestResult, ...] = ()
    coverage: Union | None = None
    gaps: tuple[str, ...] = ()
    left_out: tuple[TestResult, ...] = ()  # by `--stage-quick`, with their last results
    overwritten: tuple[str, ...] = ()  # files that the reused tests read, and that changed during the run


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


def _file_system_time(folder: Path) -> int:
    """A file server's clock may be minutes from ours."""
    with tempfile.TemporaryFile(dir=folder) as file:
        return os.fstat(file.fileno()).st_mtime_ns


def _drop_bytecode(root: Path, names: Sequence[str]) -> None:
    """Python takes bytecode for current if the size and the whole second match, so two quick saves can run old code."""
    for path in (root / name for name in names if name.endswith(".py")):
        with suppress(OSError):
            edited = path.stat().st_ctime_ns
            for cached in (path.parent / "__pycache__").glob(f"{path.stem}.*.pyc"):
                if cached.stat().st_mtime_ns <= edited:
                    cached.unlink()


class Recording:
    def __init__(self, context: StageContext, inputs: dict[str, str], scanner: Scanner, last: Run | None) -> None:
        """`last` is the stage's record. Its run may have been killed before it could note its failures."""
        self._plan, self._scanner = context.plan, scanner
        self._root = context.place.project.root
        self._path = store.affected_file(context.place.project, str(context.plan.run_id))
        self.paths = Paths(context)
        # A wheel is rebuilt after every edit, so there the inputs have what its build compiled.
        self._build = context.environment.build if context.plan.install.settings.mode == "editable" else ""
        self._changes = Changes({})
        self._has_compared = False
        self._began_ns = _file_system_time(context.place.project.work_dir)
        self._why_none = ""
        try:
            recorded = _evidence_for(self._path, inputs)
            self._evidence = learn.with_failures(recorded, last) if last else recorded
        except NoEvidence as reason:
            self._evidence, self._why_none = Evidence(inputs=inputs), str(reason)

    def select(self, asked: Selection, contents: Contents) -> Selection:
        """The last call before the tests start says which state of the files they see."""
        if self._why_none:
            self._changes, self._has_compared = Changes(contents.ignored | contents.own), True
            _drop_bytecode(self._root, list(contents.own))
            return replace(asked, why_all=asked.why_all or self._why_none)
        changed = changes.since(self._evidence, self._root, self._scanner, contents)
        self._changes = replace(changed, is_rebuilt=self._build != self._evidence.build)
        self._has_compared = True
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
        return [test.id for test in run.tests if test.outcome in BAD and test.id in reusable]

    @property
    def has_changes(self) -> bool:
        return bool(self._changes.files or self._changes.folders)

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
            tuple({result.id: replace(result, reused=True) for result in results}.values()),
            carried_coverage.as_union((process.coverage for process in processes), self.paths),
            tuple(gap for process in processes for gap in process.coverage.gaps),
            overwritten=tuple(self._overwritten({process.user for process in processes}) if planned else ()),
        )

    def _overwritten(self, users: set[User]) -> list[str]:
        """The files that these have read, and that the tests which ran meanwhile may have changed."""
        files = self._evidence.files
        read = [name for name in files if not users.isdisjoint([*files[name].readers, *files[name].seekers])]
        now = self._scanner.digests(name for name in read if name[0] != IN_PLACE)
        return [name for name in read if now.get(name) != self._changes.digests.get(name)]

    def learn(self, run: Run, traces: Traces | None, at_start: Contents, at_end: Contents) -> None:
        """`run` has its secrets hidden. `at_start` is from before any `before` command."""
        if not self._has_compared:  # it was interrupted before that, and the old evidence is still right
            return
        known = replace(learn.carried_over(self._evidence, self._changes), build=self._build)
        written: set[str] = set()
        if traces:
            observation = Observation(self._plan, self.paths, run, traces)
            processes = observation.processes()
            covered = {str(folder) for name in at_end.own for folder in PurePosixPath(name).parents}
            known = learn.with_run(known, processes, observation.tests(), covered)
            known = learn.with_collection(known, traces.units if traces.saw_every_test else None, run)
            written = {name for process in processes for name in learn.outputs_of(process.use)}
        baseline = Baseline(self._root, self._scanner, self._plan.redactor(), self._began_ns)
        seen = self._changes.digests | at_start.own
        evidence.write(self._path, baseline.renew(learn.with_failures(known, run), seen, at_end, written))
