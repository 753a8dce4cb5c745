"""Runs a stage once in its context, and decides its outcome."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from nox_stages import launchers
from nox_stages.coverage_data import collect
from nox_stages.coverage_data.sources import Snapshot
from nox_stages.environments.context import StageContext
from nox_stages.known_failures.failures import KnownFailures
from nox_stages.places.supervisor import Spare, Supervisor
from nox_stages.plan.plan import steps
from nox_stages.results import durations, record, store, verdict
from nox_stages.results.record import Problem, Run
from nox_stages.results.redaction import redacted
from nox_stages.runner import job, project_reports
from nox_stages.runner.preload import Pool
from nox_stages.runner.recorder import Recorder
from nox_stages.runner.resources.resource import acquire_all
from nox_stages.runner.resources.side_commands import SideCommands
from nox_stages.runner.stopwatch import Stopwatch
from nox_stages.terminal import keyboard
from nox_stages.terminal.output import Output
from nox_stages.util import console, files
from nox_stages.util.errors import StageError
from nox_stages.util.progress import Progress
from nox_stages.util.text import short_list
from nox_stages_agent.protocol.nox_messages import Cancelling, Planned, RunStage

if TYPE_CHECKING:
    from nox_stages.affected.selector import Selector

INTERRUPTED = "the run was interrupted"


def _forgotten_launcher() -> str:
    return (
        "no test started another Python process, so all ran on one rank. "
        "Add a line to [tool.nox-stages.stages.distributed]: "
        f"launcher = {launchers.names_where(lambda one: one.lockstep, 'or')} to run them on every rank, "
        f'or launcher = "{launchers.DEFAULT}" if this is meant'
    )


class StageExecution:
    """`run` is always the record so far, so that whoever catches an interruption can store it."""

    def __init__(
        self,
        context: StageContext,
        folder: Path,
        run: Run,
        known: KnownFailures,
        pool: Pool,
        stopwatch: Stopwatch,
        *,
        quiet: bool = False,
        progress: Progress | None = None,
        selector: "Selector | None" = None,
    ) -> None:
        self._context = context
        self._plan = context.plan
        self._folder = folder
        self._known = known
        self._work = context.place.project.work_dir / "work" / f"{folder.parent.name}-{folder.name}"
        self._output = Output(folder / store.LOGS, self._plan.redactor(), has_ranks=bool(self._plan.ranks), quiet=quiet)
        self._output.progress = progress
        self._pool, self._stopwatch = pool, stopwatch
        self._deadline = time.monotonic() + self._plan.stage.timeout
        self._selector = selector
        self.run = run
        self.collected: Sequence[str] = ()

    def execute(self, supervisor: Supervisor | Spare | None = None) -> None:
        self._stopwatch.begin("start-up")
        files.remove(self._work)
        self._work.mkdir(parents=True)
        try:
            if self._selector and self._selector.choose().needs_no_process:
                self._reuse_everything(self._selector)
            else:
                self._conclude(*self._run_tests(supervisor))
        finally:
            with suppress(OSError):
                files.remove(self._work)

    def _snapshot(self) -> Snapshot | None:
        return Snapshot(self._context.place.project, self._plan.redactor()) if self.run.measures else None

    def _run_tests(self, supervisor: Supervisor | Spare | None) -> tuple[Recorder, Snapshot | None]:
        side = SideCommands(self._output, self._folder / store.LOGS, self._deadline)
        stage, began = self._plan.stage, time.time()
        tests_began = began
        if stage.before:
            self._stopwatch.begin("before")
        try:
            with closing(self._output), acquire_all([side], self._context) as self._context:
                self._stopwatch.begin("start-up")
                if self._selector:
                    self._selector.begin(has_services=side.has_services)
                tests_began, snapshot = time.time(), self._snapshot()
                recorder = self._supervise(supervisor)
                self._stopwatch.begin("after" if stage.after else "results")
                return recorder, snapshot
        finally:
            self._stopwatch.begin("results")
            problems = (*self.run.problems, *map(Problem, side.problems))
            if problems or any(test.outcome in record.RED for test in self.run.tests):
                problems += tuple(side.deaths())
            self.run = replace(self.run, problems=problems, span=(tests_began, time.time()))
            self._keep_artifacts(began)

    def _reuse_everything(self, selector: "Selector") -> None:
        began, snapshot = time.time(), self._snapshot()
        tests, carried = selector.reuse_everything()
        measured = snapshot and collect.collect(self._context, self._work, self._folder, snapshot, {}, [], carried)
        self.run = replace(
            self.run,
            status="passed",
            reason=record.tally(tests),
            tests=tests,
            finished=True,
            selected=True,
            cut=selector.cut,
            coverage=measured and replace(measured, gaps=selector.gaps_of_reused()),
            span=(began, time.time()),
        )
        self._keep_artifacts(began)

    def _keep_artifacts(self, began: float) -> None:
        if self._plan.stage.artifacts:
            from nox_stages.runner import artifacts

            kept, notes = artifacts.keep(self._context.place.project, self._plan, self._folder, began)
            self.run = replace(self.run, artifacts=kept, artifact_notes=notes)

    def _supervise(self, started: Supervisor | Spare | None) -> Recorder:
        context, plan = self._context, self._plan
        timings = durations.read(context.place.project, plan.name) if plan.request.options.shard else {}
        known, seconds_left = self._known.for_agent(), self._deadline - time.monotonic()
        plans = steps(context.place.project, plan)
        place = context.place.launcher_place(plan.stage)
        jobs = [
            job.build(replace(context, plan=one), place, self._work, known, timings, seconds_left, self._pool.settings)
            for one in plans
        ]
        jobs = list(map(self._selector.adapt, jobs)) if self._selector else jobs
        # Each job has all of its variables, so the supervisor must have none that another lacks.
        shared = {name: value for name, value in jobs[0].env.items() if all(name in one.env for one in jobs)}
        if isinstance(started, Spare):
            started = started.take(shared) if started.place is place else None
        with started or Supervisor(place, shared) as supervisor, ExitStack() as stack:
            stack.callback(keyboard.disconnect)
            recorder = Recorder(
                plans, context.place, self._output, self._known.labels(), supervisor.feed, self._stopwatch
            )
            supervisor.order(RunStage(jobs))
            try:
                for event in supervisor.messages():
                    recorder.take(event)
            except KeyboardInterrupt:
                # Stored early, since under `nox -j` this process is killed two seconds from now.
                supervisor.cancel()
                self._store_as_interrupted(recorder)
                with suppress(StageError):
                    for event in supervisor.messages():
                        recorder.take(event)
                        if isinstance(event, Cancelling):
                            self._store_as_interrupted(recorder)
                raise
            finally:
                self._update_record(recorder)
                if recorder.cold_start:
                    self._pool.settings = None
        if recorder.cancelled:
            raise StageError("the supervisor was told to end by another process. Run the stage again.")
        return recorder

    def _store_as_interrupted(self, recorder: Recorder) -> None:
        self._update_record(recorder, reason=INTERRUPTED)
        store.write(self._folder, redacted(self.run, self._plan.redactor()))

    def _update_record(self, recorder: Recorder, **changes: Any) -> None:
        self.collected = recorder.planned.collected if recorder.planned else ()
        self.run = replace(
            self.run,
            tests=recorder.results(),
            narrowed=self.run.narrowed or recorder.narrowed,
            cut=recorder.planned.cut if recorder.planned else "",
            problems=tuple(recorder.problems),
            leftovers=tuple(recorder.leftovers),
            processes=tuple(sorted(recorder.processes.values(), key=lambda one: (len(one.name), one.name))),
            **changes,
        )

    def _conclude(self, recorder: Recorder, snapshot: Snapshot | None) -> None:
        run, plan, stage = self.run, self._plan, self._plan.stage
        problems, planned = list(run.problems), recorder.planned or Planned()
        is_shard, is_whole = bool(run.inputs.shard), not run.narrowed and not run.inputs.shard
        if recorder.options.paths and not planned.collected and not problems and not run.tests and stage.marker:
            problems.append(Problem(recorder.describe_other_stage(recorder.options.paths)))
        measured = carried = None
        if self._selector:
            reused, carried = self._selector.conclude(run, planned, self._work, list(recorder.test_processes))
            run = replace(run, tests=(*run.tests, *reused), selected=bool(reused))
        if snapshot:
            ids = [test.id for test in run.tests]
            measured = collect.collect(
                self._context, self._work, self._folder, snapshot, recorder.test_processes, ids, carried
            )
            if self._selector and run.selected:
                measured = replace(
                    measured, gaps=tuple(dict.fromkeys([*measured.gaps, *self._selector.gaps_of_reused()]))
                )
            if measured.lost:
                lost = short_list(measured.lost)
                problems.append(Problem(f"coverage is missing from {lost}, with no crash or timeout to explain it"))
        least = min(1, run.min_tests) if run.narrowed else run.min_tests
        if (
            is_shard or plan.request.options.failed
        ) and planned.collected:  # shards are counted together; a failed test may be gone
            least = 0
        reasons = verdict.reasons_to_fail(run.tests, problems, min_tests=least, fail_on_flaky=stage.fail_on_flaky)
        if not reasons and is_whole and record.executed(run.tests):
            if (
                plan.name == "distributed"
                and stage.launcher is None
                and not (stage.commands or run.selected)
                and self._ran_alone(recorder)
            ):
                problems.append(Problem(_forgotten_launcher()))
            elif measured and not measured.executed:
                problems.append(Problem(collect.nothing_measured(self._context)))
            reasons = [problem.message for problem in problems]
        self.run = replace(
            run,
            status="failed" if reasons else "passed",
            reason="; ".join(reason.rstrip(".") for reason in reasons) or record.tally(run.tests),
            finished=True,
            coverage=measured,
            problems=tuple(problems),
            listed=self._known.review(
                run.tests,
                None if run.narrowed or not recorder.planned else list(planned.collected),
                recorder.uncollected,
                planned.aliases,
                planned.unordered,
            ),
        )
        if self._selector:
            self._selector.save(self.run, self._folder)
        partial = project_reports.complete(self._context, self.run, recorder, self._work)
        if partial and not self._output.quiet:
            console.warn(
                f"the report from {' and '.join(partial)} holds only what one pytest process saw, "
                f"and may lack failures. The whole run is in {files.display_path(self._folder / store.JUNIT)}."
            )

    def _ran_alone(self, recorder: Recorder) -> bool:
        return len(collect.entries(self._work)) <= len(recorder.test_processes) and not recorder.repeats_tests()
