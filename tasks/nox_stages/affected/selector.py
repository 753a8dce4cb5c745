"""One run with `--stage-affected`: chooses its tests, and afterwards renews the dependency record."""

import os
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from nox_stages.affected import conditions, store, update, watched
from nox_stages.affected.choice import Choice, choose, with_failures
from nox_stages.affected.store import IN_PLACE, SHARED, Dependencies, Everything, Test
from nox_stages.affected.traces import Traces
from nox_stages.coverage_data import collect, scope
from nox_stages.coverage_data.sources import text_digest
from nox_stages.coverage_data.union import Union
from nox_stages.environments.context import StageContext
from nox_stages.project.file_kinds import may_be_read
from nox_stages.project.project import Project
from nox_stages.results import store as runs
from nox_stages.results.record import Run, TestResult
from nox_stages.results.redaction import redacted_value
from nox_stages.util import console
from nox_stages.util.fingerprint import Fingerprint
from nox_stages.util.text import plural, short_list
from nox_stages_agent.protocol.identity import key_of
from nox_stages_agent.protocol.job import Job, Reuse
from nox_stages_agent.protocol.nox_messages import Planned
from nox_stages_agent.protocol.outcomes import BAD


def scan(project: Project, recorded: Dependencies | None) -> tuple[set[str], dict[str, Fingerprint]]:
    """The project's own files, and the state of all that tests may depend on."""
    own, ignored = watched.project_files(project)
    known = {name: file.fingerprint for name, file in recorded.files.items() if file.fingerprint} if recorded else {}
    return own, watched.fingerprints(project.root, {*own, *ignored, *(recorded.files if recorded else ())}, known)


def remember_failures(path: Path, last: Run) -> None:
    """Call it before a run's record is replaced, perhaps by one that ends before it has tried those tests again."""
    with suppress(Everything):
        recorded = store.read(path)
        if (updated := with_failures(recorded, last)) is not recorded:
            store.write(path, updated)


class Selector:
    def __init__(self, context: StageContext) -> None:
        self._context, self._plan = context, context.plan
        self._project = context.place.project
        self._path = runs.affected_file(self._project, str(context.plan.run_id))
        self._conditions = conditions.of_plan(self._project, self._plan) | conditions.of_context(context)
        self._copies = scope.installed_copies(context)
        self._recorded: Dependencies | None = None
        self._own: set[str] = set()
        self._now: dict[str, Fingerprint] = {}
        self._choice = Choice()
        self._has_services = False
        self._runs_every_test = self._plan.request.ci.wants_every_test or self._plan.request.every_test
        self._jobs: list[Job] = []
        self._next: Dependencies | None = None

    @property
    def cut(self) -> str:
        return self._recorded.cut if self._recorded else ""

    def gaps_of_reused(self) -> tuple[str, ...]:
        """After any change, a test whose child was not measured runs again, and names that itself."""
        is_carried = self._choice.needs_no_process or not self._choice.changed
        return self._recorded.gaps if self._recorded and is_carried else ()

    @property
    def _sees_all_python(self) -> bool:
        """Else a file that no test has loaded may still be in use: as a copy, or by a `before` command."""
        is_mapped = all(self._copies.values()) and set(self._context.environment.info.direct) <= {self._project.name}
        recorded = self._recorded.files if self._recorded else {}
        has_other_copies = any(
            file.is_loaded and self._original(name.removeprefix(IN_PLACE))
            for name, file in recorded.items()
            if self._copies
        )
        return is_mapped and not (has_other_copies or self._plan.stage.before)

    def choose(self) -> Choice:
        try:
            self._recorded = self._recorded or store.read(self._path)
        except Everything as reason:
            self._choice = Choice(str(reason))
        self._own, self._now = scan(self._project, self._recorded)
        if self._recorded:
            root = self._project.root
            self._choice = choose(
                root, self._recorded, self._now, self._conditions, sees_all_python=self._sees_all_python
            )
        return replace(self._choice, needs_no_process=self._needs_no_process())

    def _needs_no_process(self) -> bool:
        choice, plan, recorded = self._choice, self._plan, self._recorded
        if not recorded or choice.everything or self._runs_every_test or plan.request.options.args:
            return False
        if recorded.reported is None and plan.stage.coverage != "off":
            return False
        if plan.stage.runs_commands and not plan.stage.before:  # there is nothing to collect
            is_new_source = any(name.endswith(".py") and name not in recorded.files for name in choice.changed)
            return recorded.is_complete and not choice.due and not (is_new_source and plan.stage.coverage != "off")
        return choice.needs_no_process and not (
            plan.stage.before and any(name.endswith(".py") for name in choice.changed)
        )

    def begin(self, *, has_services: bool) -> None:
        """Call it when the tests are about to start."""
        self._has_services = has_services
        if self._plan.stage.before:  # which may have built something
            self.choose()
        watched.drop_bytecode(self._project.root, self._own if self._choice.everything else self._choice.changed)
        if self._plan.request.ci.wants_every_test:
            console.say("running every test, as CI does for all but pull requests")
        elif self._choice.everything:
            console.say(f"running every test: {self._choice.everything}")

    def adapt(self, job: Job) -> Job:
        recorded, choice, place = self._recorded, self._choice, self._context.place
        tests = recorded.tests if recorded else {}
        reusable = () if self._runs_every_test else choice.unaffected
        # A test that ran changed code is likelier to fail the less else it runs, and a quick one tells sooner.
        first = sorted(
            choice.due,
            key=lambda key: (
                "failed" not in choice.due[key],
                tests[key].file not in choice.changed,
                tests[key].duration,
            ),
        )
        reuse = Reuse(
            roots=[place.inside(self._project.root), *self._copies],
            unaffected={key: tests[key].parameters for key in reusable},
            first=first if reusable and not choice.keeps_order else None,
        )
        mode = self._project.settings.row(self._plan.request.variant, self._plan.request.options.label).stage.coverage
        self._jobs.append(job._replace(reuse=reuse, measure=scope.settings_for(self._context, mode)))
        return self._jobs[-1]

    def _original(self, path: str) -> Path | None:
        """The checkout's file or folder that an installed one is a copy of."""
        for copy, original in self._copies.items():
            if original and (path == copy or path.startswith((copy + "/", copy + os.sep))):
                return original / path[len(copy) + 1 :]
        return None

    def _name_of(self, path: str) -> str | None:
        project, found = self._project, self._context.place.outside(path)
        original = self._original(path)
        if original and (found is None or found.is_dir() or text_digest(found) == text_digest(original)):
            found = original
        elif found is None:
            return IN_PLACE + path
        elif original or "-packages" in path:
            return str(found)
        if found.is_relative_to(project.nox_folder) or found.is_relative_to(project.results):
            return None
        root = next((one for one in (project.root, project.root.resolve()) if found.is_relative_to(one)), None)
        name = found.relative_to(root).as_posix() if root else str(found)
        return name if may_be_read(name) else None

    def _reuse(self, keys: Collection[str], *, with_shared: bool) -> tuple[Dependencies, tuple[TestResult, ...], Union]:
        """What is kept of the record, the results of the reused tests, and their coverage by the place's paths."""
        recorded, place, root = self._recorded, self._context.place, self._project.root
        if not recorded or not (keys or with_shared):
            return Dependencies(conditions=self._conditions), (), Union()
        kept = update.reused_part(
            recorded, {key: recorded.tests[key] for key in keys}, self._choice.edits, with_shared=with_shared
        )
        coverage, reported = Union(), recorded.reported or {}
        for name, file in kept.files.items():
            if file.is_measured or (with_shared and name in reported):
                path = name.removeprefix(IN_PLACE) if name.startswith(IN_PLACE) else place.inside(root / name)
                coverage.files[path] = reported.get(name, "")
                for packed, _ in file.executed if file.is_measured else ():
                    coverage.add_executed(path, store.unpack(packed, branch=kept.branch), branch=kept.branch)
        results = (
            TestResult(id=one.id, outcome=one.outcome, duration=one.duration, properties=one.properties, reused=True)
            for one in kept.tests.values()
        )
        return kept, tuple(results), coverage

    def _say_saved(self, ran: int, reused: tuple[TestResult, ...]) -> None:
        if reused:
            seconds = sum(test.duration for test in reused)
            console.detail(
                f"ran {ran} of {plural(ran + len(reused), 'test')}; reusing the other results saved {seconds:.1f} s"
            )

    def _states(self) -> update.FileStates:
        return update.FileStates(self._project.root, self._now, self._own, self._plan.redactor())

    def reuse_everything(self) -> tuple[tuple[TestResult, ...], Union]:
        kept, results, coverage = self._reuse(self._choice.unaffected, with_shared=True)
        if self._choice.changed:
            self._states().apply(kept, self._now.keys(), {})
            store.write(self._path, kept)
        self._say_saved(0, results)
        return results, coverage

    def conclude(
        self, run: Run, planned: Planned, work: Path, test_processes: Collection[str]
    ) -> tuple[tuple[TestResult, ...], Union]:
        """Returns the results and the coverage of the tests that were reused."""
        record, reused, coverage = self._reuse([key_of(test) for test in planned.reused], with_shared=False)
        self._say_saved(len(run.tests), reused)
        if self._runs_every_test:
            self.warn_of_misses(run)
        if run.narrowed or any(test.uncollected and test.outcome in BAD for test in run.tests):
            return reused, coverage  # the next run compares with the same record again
        traces, commands = (
            Traces(record.next_context, cache(self._name_of)),
            {job.command: job.argv for job in self._jobs if job.command},
        )
        try:
            if commands:
                traces.read_commands(
                    collect.entries(work), {key_of(test): [argv[1:], argv] for test, argv in commands.items()}
                )
            else:
                traces.read_pytest(collect.entries(work), set(test_processes))
        except msgspec.DecodeError:  # two processes wrote to one log at once
            return reused, coverage
        if self._has_services:
            traces.opaque[SHARED] = "has a `before` command that leaves a process running"
        update.add_traces(record, traces, self._project.root)
        results, redactor = {test.id: test for test in run.tests}, self._plan.redactor()
        for test in commands or planned.tests:
            key, result = key_of(test), results.get(redactor.test_id(test))
            if result and result.outcome in ("passed", "xpassed") and traces.finished[key] >= max(1, self._plan.ranks):
                outcome: Literal["passed", "xpassed"] = "passed" if result.outcome == "passed" else "xpassed"
                parameters, file = (planned.parameters or {}).get(test, ""), traces.test_files.get(key, "")
                contexts, properties = traces.contexts_of(key), redacted_value(result.properties, redactor)
                record.tests[key] = Test(result.id, outcome, result.duration, parameters, file, contexts, properties)
        record.is_complete, record.cut = len(record.tests) == len(run.tests) + len(reused), planned.cut
        own, ignored = watched.project_files(self._project)
        self._states().apply(record, own | ignored, traces.writers)
        self._next = record
        return reused, coverage

    def save(self, run: Run, folder: Path) -> None:
        """A problem of the stage may have hidden anything, so that run teaches nothing."""
        if self._next and not run.problems:
            self._next.reported, self._next.gaps = None, run.coverage.gaps if run.coverage else ()
            if run.coverage:
                union = Union()
                union.add(folder / runs.DATA)
                self._next.reported = union.files
            # A run that fails by its count of tests must be made again.
            self._next.is_complete &= run.status == "passed"
            store.write(self._path, self._next)

    def warn_of_misses(self, run: Run) -> None:
        """After a run of every test."""
        tests = self._recorded.tests if self._recorded else {}
        reusable = {tests[key].id for key in self._choice.unaffected}
        if missed := [test.id for test in run.tests if test.outcome in BAD and test.id in reusable]:
            console.warn(
                f"--stage-affected would have missed {short_list(missed, 10)}: "
                "the test is flaky, or depends on something that is not recorded"
            )
