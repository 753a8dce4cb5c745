"""One run of a stage, in five steps: select, execute, merge, judge and store."""

import os
import posixpath
from contextlib import closing, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from nox_stages.plan.invocation import Policy
from nox_stages.plan.plan import Plan, make_plan
from nox_stages.plan.wanted import Selection
from nox_stages.project.contents import Contents, Scanner
from nox_stages.project.project import Project
from nox_stages.results import order, store, timing
from nox_stages.results.merge import Results, merge
from nox_stages.results.record import Run, TestResult
from nox_stages.results.redaction import redacted
from nox_stages.results.verdict import fails, judge
from nox_stages.runner import inputs, unpassed
from nox_stages.runner.execution import INTERRUPTED, Execution, Prepared
from nox_stages.runner.run_folder import RunFolder
from nox_stages.runner.runner import UNFINISHED, CannotStart, Runner
from nox_stages.runner.standby import Standby
from nox_stages.terminal import announce
from nox_stages.util import console, fingerprint
from nox_stages.util.errors import Skipped, StageError, describe_os_error
from nox_stages.util.progress import show_progress
from nox_stages_agent.protocol.identity import file_of
from nox_stages_agent.protocol.job import HIDDEN

if TYPE_CHECKING:
    from nox_stages.affected.recording import Recording


def raise_unless_passed(run: Run) -> None:
    if run.status != "passed":
        raise (Skipped if run.status == "skipped" else StageError)(run.reason)


def _select_failed(project: Project, plan: Plan, last: Run | None) -> Plan:
    if last and last.status == "passed":
        raise Skipped("no test failed in its last run")
    failed = [test.id for test in last.tests if fails(test, fail_on_flaky=last.fail_on_flaky)] if last else []
    if plan.commands:
        failed = [name for name in failed if name in plan.commands]
    if not last or not failed or plan.stage.command or (last.problems and (last.completed or not last.narrowed)):
        console.say(
            f"running all of {plan.name}, as {'its last run failed as a whole' if last else 'it has not run yet'}"
        )
        return plan
    selection = Selection(kind="failed", only=tuple(failed), may_narrow=True)
    return make_plan(project, replace(plan.request, selection=selection))


class _StageRun:
    def __init__(self, project: Project, plan: Plan, runner: Runner, folder: RunFolder) -> None:
        self._project, self._plan, self._runner, self._folder = project, plan, runner, folder
        self._redactor = plan.redactor()
        self._evidence_file = store.affected_file(project, str(plan.run_id))
        self._scanner = Scanner(project, reads_all_data=plan.request.selection.records)
        # pytest's ids start from its rootdir, which may be any folder from its `cwd` up.
        self._has_file = cache(lambda name: any(os.path.exists(top / name) for top in (plan.cwd, *plan.cwd.parents)))
        self.outcome: tuple[Run, Run] | None = None  # this run alone, and the record that it was added to

    def _is_gone(self, test: TestResult) -> bool:
        stage = self._plan.stage
        if stage.runs_commands:
            return test.id not in stage.commands and not stage.command
        return not self._has_file(file_of(test.id))

    def _judged(self, results: Results) -> tuple[Run, Run]:
        """This run alone, and the record with the earlier results that it keeps."""
        earlier, phases = self._folder.earlier, self._runner.stopwatch.phases()
        run = timing.marking_slower(redacted(results.run, self._redactor), earlier)
        run = replace(run, timeline=phases, duration=round(sum(phase.seconds for phase in phases), 2))
        stopped = self._redactor.text(results.stopped).encode(errors="backslashreplace").decode()
        results = replace(results, run=run, stopped=stopped)
        is_gone = self._is_gone if not stopped else lambda test: False
        return judge(results), judge(replace(results, run=merge(earlier, results, is_gone)))

    def _begin(self) -> None:
        self._folder.begin(self._judged(Results(run=self._runner.blank, stopped=UNFINISHED))[1])

    def _store(self, results: Results) -> Run:
        self._begin()
        own, merged = self._judged(results)
        self.outcome = own, self._folder.save(merged)
        return own

    def run(self) -> None:
        try:
            with self._runner.prepare() as prepared:
                self._run_prepared(prepared)
        except (StageError, OSError, KeyboardInterrupt) as error:
            if self.outcome is None:
                self._store_unstarted(error)
            elif not isinstance(error, KeyboardInterrupt):  # a resource could not be released
                raise StageError(_describe(error)) from None
            if isinstance(error, KeyboardInterrupt):
                raise

    def _store_unstarted(self, error: BaseException) -> None:
        results = Results(run=self._runner.blank, stopped=_describe(error), is_skip=isinstance(error, Skipped))
        if isinstance(error, Skipped | CannotStart):
            _leave_results(error, store.results_of(self._project, self._folder.earlier, self._plan.run_id))
        with suppress(OSError) if isinstance(error, KeyboardInterrupt) else nullcontext():
            self._store(results)

    def _run_prepared(self, prepared: Prepared) -> None:
        context, runner = prepared.context, self._runner
        contents = self._scanner.scan()
        digests = inputs.digests_of_plan(self._project, context.plan)
        digests |= inputs.digests_of_context(context, prepared.known, self._scanner)
        fingerprinted = replace(runner.blank.inputs, digests=digests)
        runner.blank = replace(
            runner.blank, inputs=fingerprinted, file_names=fingerprint.of_value(sorted(contents.own))
        )
        recording = self._recording(prepared) if self._plan.request.selection.records else None
        self._begin()
        announce.start(context.plan)
        with closing(Execution(prepared, runner.blank, self._folder.path)) as execution:
            interruption = None
            try:
                results = self._execute(prepared, execution, recording, contents)
            except (StageError, OSError, KeyboardInterrupt) as error:
                results = replace(execution.results, stopped=_describe(error))
                interruption = error if isinstance(error, KeyboardInterrupt) else None
            at_end = self._scanner.scan()
            is_changed = bool(recording and recording.has_changes)
            results = _with_files(results, self._scanner, contents, at_end, is_changed=is_changed)
            run = self._store(results)
            self._learn(prepared, execution, recording, run, contents, at_end)
            if interruption:
                raise interruption

    def _recording(self, prepared: Prepared) -> "Recording":
        from nox_stages.affected.recording import Recording

        digests = inputs.for_evidence(self._plan, self._runner.blank.inputs.digests)
        return Recording(prepared.context, digests, self._scanner, self._folder.earlier)

    def _execute(
        self, prepared: Prepared, execution: Execution, recording: "Recording | None", contents: Contents
    ) -> Results:
        plan, draft = self._plan, self._folder.draft
        asked = plan.request.selection
        selection = recording.select(asked, contents) if recording else asked

        def store_at_once() -> None:
            store.write(self._folder.path, self._judged(replace(execution.results, stopped=INTERRUPTED))[1])

        is_brief = prepared.standby.is_for_series
        with (
            console.group(f"output of {plan.run_id}"),
            show_progress(f"running {plan.name}") if is_brief else nullcontext() as progress,
        ):
            execution.output.progress = progress
            try:
                if selection.needs_pytest:
                    with execution.side_commands():
                        if recording and plan.stage.before:  # which may have built something
                            selection = recording.select(asked, self._scanner.scan())
                        announce.selection(selection, plan.stage, is_brief=is_brief)
                        execution.run_tests(selection, recording.paths.roots if recording else [], store_at_once)
            finally:
                execution.keep_artifacts(draft)
        if not recording:
            return execution.conclude(draft)
        results = execution.conclude(draft, recording.reused(selection, execution.planned))
        return results if selection.needs_pytest else replace(results, run=replace(results.run, cut=recording.cut))

    def _learn(
        self,
        prepared: Prepared,
        execution: Execution,
        recording: "Recording | None",
        run: Run,
        contents: Contents,
        at_end: Contents,
    ) -> None:
        """A run that records nothing still tells the evidence what failed."""
        if recording:
            if self._plan.request.selection.why_all:
                announce.misses(recording.misses(run))
            recording.learn(run, execution.traces(), contents, at_end)
        elif run.selection != "replay" and run.status == "failed" and self._evidence_file.exists():
            from nox_stages.affected.recording import note_failures

            recording = self._recording(prepared)
            recording.select(Selection(kind="affected"), contents)
            announce.misses(recording.misses(run))
            note_failures(self._evidence_file, run)


def _with_files(
    results: Results, scanner: Scanner, at_start: Contents, at_end: Contents, *, is_changed: bool
) -> Results:
    """`is_changed` tells of a file that only the evidence knows, such as one outside the project."""
    files = "" if is_changed else at_start.digest
    files_left = at_end.digest if at_start.differs_only_in_output(at_end) else ""  # or who knows what the tests saw
    inputs = replace(results.run.inputs, files=scanner.with_data(files), files_left=scanner.with_data(files_left))
    return replace(results, run=replace(results.run, inputs=inputs))


def _describe(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return INTERRUPTED
    return describe_os_error(error) if isinstance(error, OSError) else str(error)


def _leave_results(error: StageError, runs: list[Run]) -> None:
    """A stage that cannot start here leaves the results from where it could. A skip must not hide their failure."""
    reason = str(error).rstrip(".")
    for run in runs:
        if run.status == "failed" and isinstance(error, Skipped):
            raise StageError(
                f"it cannot run here ({reason}), and its last run failed: {run.reason.rstrip('.')}. "
                f"Run it where it can, or delete stage-results/runs/{run.id}."
            )
    if runs:
        raise type(error)(f"{reason}. The results of its last run are kept.")


def _how_to_find_spoiler(run: Run, test: str, plan: Plan) -> list[str]:
    # pytest's ids start from its rootdir, and arguments from the project's folder.
    from_roots = (posixpath.normpath(posixpath.join(top, file_of(test))) for top in (".", plan.stage.cwd))
    path = next((path for path in from_roots if os.path.exists(path)), None)
    if path is None or plan.stage.source or HIDDEN in test:
        return []
    args = [path + order.without_group(test).removeprefix(file_of(test)), *["--stage-host"] * run.inputs.host]
    command = store.command_for("flaky", label=run.inputs.label, args=tuple(args))
    return [f"if it passes alone, this finds the test that spoils it: {command}"]


def run_stage(
    project: Project, plan: Plan, policy: Policy, *, apart: Path | None = None, standby: Standby | None = None
) -> tuple[Run, Run]:
    """Returns this run alone, and the stage's record with it. A run `apart` in that folder adds to no other."""
    path = apart or store.runs_folder(project) / str(plan.run_id)
    with store.claim(project, path, plan.stage.timeout + plan.stage.install.timeout):
        folder = RunFolder(path, adds_up=not apart)
        if plan.request.selection.kind == "failed":
            plan = _select_failed(project, plan, folder.earlier)
        stage_run = _StageRun(project, plan, Runner(project, plan, policy, standby), folder)
        stage_run.run()
    assert stage_run.outcome
    run, stored = stage_run.outcome
    if not apart and run.finished and not (run.narrowed or run.overridden or run.inputs.shard):
        store.remove_superseded(project, run)
    if standby and standby.cancellation.is_requested and not run.finished:
        return run, stored
    if standby:
        announce.failures(run, path)
    advice = unpassed.advice(run.unpassed, plan.name, plan.stage)
    if not apart and (test := order.may_be_spoiled(run)):
        advice = [*advice, *_how_to_find_spoiler(run, test, plan)]
    announce.end(run, path, own_tests=not plan.stage.source, advice=advice)
    announce.earlier_results(run, stored)
    return run, stored
