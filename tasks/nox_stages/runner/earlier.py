"""A stage's last record, to which a narrowed run adds its results."""

import os
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from nox_stages.coverage_data.union import Damaged, Union
from nox_stages.plan.plan import Plan
from nox_stages.project import tree
from nox_stages.project.file_kinds import is_document, is_noise
from nox_stages.project.project import Project
from nox_stages.results import record, store, verdict
from nox_stages.results.record import Inputs, Run, TestResult
from nox_stages.util import files, fingerprint
from nox_stages.util.errors import StageError
from nox_stages_agent.protocol.identity import file_of

_PREFIX = "in an earlier run: "


def may_be_narrowed(plan: Plan) -> bool:
    """Only pytest can tell whether its arguments leave tests out."""
    return plan.request.only is not None or bool(
        plan.request.options.args or (plan.selection and plan.selection.user_args)
    )


def _environment(inputs: Inputs) -> object:
    variables = {name: value for name, value in inputs.variables.items() if name != "PYTEST_ADDOPTS"}
    return (
        inputs.python_version,
        inputs.packages,
        variables,
        inputs.withheld,
        inputs.image_id,
        inputs.backend,
        inputs.devices,
    )


def last_record(folder: Path) -> Run | None:
    with suppress(StageError):
        return store.read(folder)
    return None


def _inputs_of_tests(project: Project) -> list[str]:
    root = str(project.root)
    names = (name for name in tree.listing(project) if not (is_document(name) or is_noise(name)))
    return [name for name in names if os.path.lexists(f"{root}/{name}")]


def _digest(names: list[str]) -> str:
    return fingerprint.of_value(sorted(map(ascii, names)))


def digest_of_names(project: Project) -> str:
    """It tells that a file has been removed, which no file's time does."""
    return _digest(_inputs_of_tests(project))


class Earlier:
    """Make it before the run folder is replaced, and before the run can write any file."""

    def __init__(self, project: Project, plan: Plan, folder: Path, run: Run) -> None:
        self._project, self._plan, self.run = project, plan, run
        self._files_are_same = self._compare_files()
        self._data: Union | None = None
        data = folder / store.DATA
        if self._files_are_same and run.coverage and data.is_file() and files.file_digest(data) == run.coverage.digest:
            with suppress(Damaged):
                union = Union()
                union.add(data)
                self._data = union

    def _compare_files(self) -> bool:
        """By their times, so that a whole run need not take digests. Tests may write files, but not source."""
        if self.run.span is None:
            return False
        names = _inputs_of_tests(self._project)
        if self.run.file_names not in ("", _digest(names)):
            return False
        began, ended = self.run.span
        measured = self.run.coverage
        sources = set(measured.sources) - set(measured.carried) if measured else set()
        for name in {*names, *sources}:
            try:
                status = os.stat(self._project.root / name)
            except OSError:
                if name in sources:
                    return False
                continue
            if max(status.st_mtime, status.st_ctime) > (began if name.endswith(".py") else ended):
                return False
        return True

    def _is_current(self, run: Run) -> bool:
        return self._files_are_same and _environment(run.inputs) == _environment(self.run.inputs)

    @cached_property
    def _ids_are_paths(self) -> bool:
        """pytest's ids start from its rootdir, which need not be the project's folder."""
        return any(map(self._has_file, self.run.tests))

    def _has_file(self, test: TestResult) -> bool:
        return os.path.exists(self._plan.folder / file_of(test.id))

    def _is_gone(self, test: TestResult, run: Run, collected: Collection[str]) -> bool:
        if self._plan.stage.runs_commands:
            return test.id not in self._plan.stage.commands
        if test.uncollected and any(file_of(one) == test.id for one in collected):
            return True
        was_looked_for = (
            self._plan.request.options.failed and run.finished and test.id in (self._plan.request.only or ())
        )
        is_doubtful = any(one.uncollected and one.outcome == "failed" for one in run.tests) or bool(run.problems)
        if was_looked_for and not (is_doubtful or self._plan.request.options.args) and test.id not in collected:
            return True
        return self._ids_are_paths and not self._has_file(test)

    def added_to(self, run: Run, collected: Collection[str] = ()) -> Run:
        """The run, with the earlier result of each test that it did not run."""
        is_current, earlier = self._is_current(run), self.run
        tests = {
            test.id: replace(test, reused=True, outdated=test.outdated or not is_current)
            for test in earlier.tests
            if not self._is_gone(test, run, collected)
        }
        tests |= {test.id: test for test in run.tests if test.outcome != "not-run" or test.id not in tests}
        # A narrowed run that ran nothing was only given wrong arguments.
        were_real = not earlier.narrowed or any(not test.reused for test in earlier.tests)
        problems = [
            replace(problem, reused=True, message=_PREFIX + problem.message.removeprefix(_PREFIX))
            for problem in earlier.problems
            if problem.reused or were_real
        ]
        kept = tuple(test for test in tests.values() if test.reused)
        reasons = verdict.reasons_to_fail(kept, problems, min_tests=0, fail_on_flaky=run.fail_on_flaky)
        reasons = [run.reason] * (run.status == "failed") + reasons
        return replace(
            run,
            tests=tuple(tests.values()),
            problems=(*run.problems, *problems),
            narrowed=True,
            completed=earlier.completed or (bool(earlier.tests) and not earlier.narrowed),
            status="failed" if reasons else run.status,
            reason="; ".join(reason.rstrip(".") for reason in reasons) or record.tally(tuple(tests.values())),
        )

    def with_coverage(self, run: Run, folder: Path) -> Run:
        """Add the earlier coverage to the run's, if both are of the same source."""
        earlier = self.run.coverage
        if not (earlier and self._data and run.finished and self._is_current(run)):
            return run
        measured = run.coverage or replace(earlier, sources={}, carried=(), masks={}, lost=())
        shared = {name: digest for name, digest in earlier.sources.items() if name not in earlier.carried}
        sources = shared | measured.sources
        union = Union()
        union.absorb(self._data, lambda name: name if sources.get(name) == earlier.sources.get(name, "") else None)
        if run.coverage:
            union.add(folder / store.DATA)
        union.write(folder / store.DATA)
        measured = replace(
            measured,
            digest=files.file_digest(folder / store.DATA),
            branch=union.has_branches,
            sources=sources,
            masks=earlier.masks | measured.masks,
            executed=union.has_executed,
            gaps=tuple(dict.fromkeys([*earlier.gaps, *measured.gaps])),
        )
        return replace(run, coverage=measured, measures=True)
