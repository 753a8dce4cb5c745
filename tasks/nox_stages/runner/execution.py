"""The *execute* step: runs the selected tests once in a prepared stage, and reports what it found."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from nox_stages import launchers
from nox_stages.coverage_data import collect, scope
from nox_stages.coverage_data.sources import Snapshot
from nox_stages.environments.context import StageContext
from nox_stages.known_failures.failures import KnownFailures
from nox_stages.places.supervisor import Spare, Supervisor
from nox_stages.plan.plan import steps
from nox_stages.plan.wanted import Selection
from nox_stages.results import durations, record, store, verdict
from nox_stages.results.merge import Results
from nox_stages.results.record import Problem, Run
from nox_stages.runner import census, job, project_reports
from nox_stages.runner.preload import Pool
from nox_stages.runner.recorder import Recorder
from nox_stages.runner.resources.resource import acquire_all
from nox_stages.runner.resources.side_commands import SideCommands
from nox_stages.runner.standby import Standby
from nox_stages.runner.stopwatch import Stopwatch
from nox_stages.terminal import keyboard
from nox_stages.terminal.output import Output
from nox_stages.util import console, files
from nox_stages.util.errors import StageError
from nox_stages.util.text import short_list
from nox_stages_agent.protocol import launch_files, registry
from nox_stages_agent.protocol.job import Job, Reuse
from nox_stages_agent.protocol.nox_messages import Cancelling, Planned, RunStage

if TYPE_CHECKING:
    from nox_stages.affected.observation import Traces
    from nox_stages.affected.recording import Reused

INTERRUPTED = "the run was interrupted"


class Prepared(NamedTuple):
    """What all runs of a prepared stage share."""

    context: StageContext
    known: KnownFailures
    pool: Pool
    spare: Spare
    standby: Standby
    stopwatch: Stopwatch


def _forgotten_launcher() -> str:
    return (
        "no test started another Python process, so all ran on one rank. "
        "Add a line to [tool.nox-stages.stages.distributed]: "
        f"launcher = {launchers.names_where(lambda launcher: launcher.lockstep, 'or')} to run them on every rank, "
        f'or launcher = "{launchers.DEFAULT}" if this is meant'
    )


class Execution:
    """Call `run_tests` within `side_commands`, and then `conclude`. `results` are always those so far."""

    def __init__(self, prepared: Prepared, blank: Run, folder: Path) -> None:
        """The logs go into `folder` as they come."""
        self._context, self._known, self._pool, self._spare, self._standby, self._stopwatch = prepared
        self._plan = plan = self._context.plan
        self._run, self._folder = blank, folder
        self._work = self._context.place.project.work_dir / "work" / f"{folder.parent.name}-{folder.name}"
        self._deadline = time.monotonic() + plan.stage.timeout
        self._began = time.time()
        self._recorder: Recorder | None = None
        self._snapshot: Snapshot | None = None
        self._jobs: list[Job] = []
        self._ended: frozenset[str] | None = None  # the pytests that had ended when the stage was stopped
        is_quiet = self._standby.is_for_series
        self.output = Output(folder / store.LOGS, plan.redactor(), has_ranks=bool(plan.ranks), quiet=is_quiet)
        self._side = SideCommands(self.output, folder / store.LOGS, self._deadline)
        self._stopwatch.begin("start-up")
        files.remove(self._work)
        self._work.mkdir(parents=True)

    def close(self) -> None:
        with suppress(OSError):
            files.remove(self._work)

    @property
    def planned(self) -> Planned | None:
        """None if no test process was started."""
        return (self._recorder.planned or Planned()) if self._recorder else None

    @property
    def results(self) -> Results:
        run, recorder = replace(self._run, span=(self._began, time.time())), self._recorder
        problems = [*(recorder.problems if recorder else ()), *map(Problem, self._side.problems)]
        if recorder is None:
            return Results(run=replace(run, problems=tuple(problems)))
        planned, tests = recorder.planned or Planned(), recorder.results()
        if problems or any(test.outcome in record.RED for test in tests):
            problems += self._side.deaths()
        is_cut_short = run.narrowed and self._plan.stage.runs_commands
        has_errors = bool(problems) or any(test.uncollected and test.outcome == "failed" for test in tests)
        run = replace(
            run,
            tests=tests,
            narrowed=run.narrowed or recorder.narrowed,
            cut=planned.cut,
            problems=tuple(problems),
            schedule=recorder.side_by_side.schedule,
            orders=recorder.orders(tests),
            leftovers=tuple(recorder.leftovers),
            processes=tuple(sorted(recorder.processes.values(), key=lambda spent: (len(spent.name), spent.name))),
        )
        return Results(
            run=run,
            collected=frozenset(map(self._plan.redactor().test_id, planned.collected)),
            saw_every_test=bool(recorder.planned) and not (recorder.narrowed or is_cut_short or has_errors),
        )

    @contextmanager
    def side_commands(self) -> Iterator[None]:
        """Runs `before` on entering, and `after` on leaving."""
        stage = self._plan.stage
        if stage.before:
            self._stopwatch.begin("before")
        try:
            with closing(self.output), acquire_all([self._side], self._context) as self._context:
                self._stopwatch.begin("start-up")
                yield
                self._stopwatch.begin("after" if stage.after else "results")
        finally:
            self._stopwatch.begin("results")

    def _build_jobs(self, selection: Selection, roots: list[str]) -> list[Job]:
        context, plan = self._context, self._plan
        project, place = context.place.project, context.place.launcher_place(plan.stage)
        timings = durations.read(project, plan.name) if plan.request.options.shard else {}
        known, seconds_left = self._known.for_agent(), self._deadline - time.monotonic()
        jobs = [
            job.build(replace(context, plan=step), place, self._work, known, timings, seconds_left, self._pool.settings)
            for step in steps(project, plan)
        ]
        if not selection.records:
            return jobs
        # Recording needs coverage.py's tracer, also where the run reports no coverage.
        mode = project.settings.row(plan.request.variant, plan.request.options.label).stage.coverage
        reuse = Reuse(roots, list(selection.reusable), selection.unlikely)
        return [built._replace(reuse=reuse, measure=scope.settings_for(context, mode)) for built in jobs]

    def run_tests(self, selection: Selection, roots: list[str], on_interrupt: Callable[[], None]) -> None:
        """`roots` are the folders whose code is recorded. Under `nox -j`, this process is killed two seconds after
        Ctrl-C, so `on_interrupt` gets the chance to store the results at once."""
        context, plan = self._context, self._plan
        self._snapshot = Snapshot(context.place.project, plan.redactor()) if self._run.measures else None
        self._jobs = jobs = self._build_jobs(selection, roots)
        # Each job has all of its variables, so the supervisor must have none that another lacks.
        shared = {name: value for name, value in jobs[0].env.items() if all(name in other.env for other in jobs)}
        cancellation = self._standby.cancellation
        with self._spare.take(shared) as supervisor, ExitStack() as stack:
            stack.callback(keyboard.disconnect)
            plans, labels = steps(context.place.project, plan), self._known.labels()
            self._recorder = recorder = Recorder(
                plans, context.place, self.output, labels, supervisor.feed, self._stopwatch
            )
            supervisor.order(RunStage(jobs))
            stack.enter_context(cancellation.through(lambda: self._cancel(supervisor, recorder)))
            try:
                for event in supervisor.messages():
                    recorder.take(event)
            except KeyboardInterrupt:
                self._cancel(supervisor, recorder)
                on_interrupt()
                with suppress(StageError):
                    for event in supervisor.messages():
                        recorder.take(event)
                        if isinstance(event, Cancelling):
                            on_interrupt()
                raise
            finally:
                if recorder.cold_start:
                    self._pool.settings = None
        if recorder.cancelled and cancellation.is_requested:
            raise StageError(INTERRUPTED)
        if recorder.cancelled:
            raise StageError("the supervisor was told to end by another process. Run the stage again.")

    def _cancel(self, supervisor: Supervisor, recorder: Recorder) -> None:
        self._ended = frozenset(recorder.test_processes.copy())
        supervisor.cancel()

    def traces(self) -> "Traces | None":
        from nox_stages.affected.observation import Traces

        recorder = self._recorder
        if recorder is None or recorder.planned is None:
            return None
        folders = (Path(launch_files.folder_of(str(self._work), number + 1)) for number in range(recorder.launches))
        return Traces(
            planned=recorder.planned,
            launches=[folder for folder in folders if (folder / registry.FOLDER).is_dir()],
            ended=frozenset(recorder.test_processes) if self._ended is None else self._ended,
            commands=[
                [*map(registry.command_key, (built.argv, built.argv[1:]))] for built in self._jobs if built.command
            ],
            saw_every_test=self.results.saw_every_test,
        )

    def keep_artifacts(self, target: Path) -> None:
        if self._plan.stage.artifacts:
            from nox_stages.runner import artifacts

            kept, notes = artifacts.keep(self._context.place.project, self._plan, target, self._began)
            self._run = replace(self._run, artifacts=kept, artifact_notes=notes)

    def conclude(self, target: Path, reused: "Reused | None" = None) -> Results:
        """Adds what is reused, and writes the coverage into `target`."""
        results, recorder, plan = self.results, self._recorder, self._plan
        run, planned = results.run, self.planned or Planned()
        problems, doubts = list(run.problems), []
        if (
            recorder
            and recorder.options.paths
            and plan.stage.marker
            and not (planned.collected or problems or run.tests)
        ):
            problems.append(Problem(recorder.describe_other_stage(recorder.options.paths)))
        if reused:
            is_narrowed = run.narrowed or bool(reused.left_out)
            run = replace(run, tests=(*run.tests, *reused.tests), selected=bool(reused.tests), narrowed=is_narrowed)
            results = replace(results, left_out=reused.left_out)
            if reused.overwritten:
                changed = short_list(reused.overwritten)
                problems.append(Problem(f"{changed} changed during the run, and reused tests read that. Run it again"))
        if recorder and self._may_lack_a_launcher(run, recorder):
            doubts.append(Problem(_forgotten_launcher()))
        if run.measures:
            snapshot = self._snapshot or Snapshot(self._context.place.project, plan.redactor())
            processes, ids = recorder.test_processes if recorder else {}, [test.id for test in run.tests]
            measured = collect.collect(
                self._context, self._work, target, snapshot, processes, ids, reused.coverage if reused else None
            )
            gaps = dict.fromkeys([*measured.gaps, *(reused.gaps if reused else ())])
            run = replace(run, coverage=replace(measured, gaps=tuple(gaps)))
            if measured.lost:
                lost = short_list(measured.lost)
                problems.append(Problem(f"coverage is missing from {lost}, with no crash or timeout to explain it"))
            if not (measured.executed or run.narrowed):
                doubts.append(Problem(collect.nothing_measured(self._context)))
        collected = None if run.narrowed or not (recorder and recorder.planned) else list(planned.collected)
        unread = recorder.uncollected if recorder else set()
        listed = self._known.review(run.tests, collected, unread, planned.aliases, planned.unordered)
        run = replace(run, problems=tuple(problems), listed=listed)
        if recorder and not (run.narrowed or plan.stage.source):
            run = replace(run, census=census.of_run(self._context, self._work, recorder, run.tests))
        results = replace(results, run=run, doubts=tuple(doubts))
        if recorder:
            self._complete_project_reports(verdict.judge(results), recorder)
        return results

    def _may_lack_a_launcher(self, run: Run, recorder: Recorder) -> bool:
        stage = self._plan.stage
        if self._plan.name != "distributed" or stage.launcher is not None or stage.commands or run.selected:
            return False
        return len(collect.entries(self._work)) <= len(recorder.test_processes) and not recorder.repeats_tests()

    def _complete_project_reports(self, run: Run, recorder: Recorder) -> None:
        partial = project_reports.complete(self._context, run, recorder, self._work)
        if partial and not self.output.quiet:
            console.warn(
                f"the report from {' and '.join(partial)} holds only what one pytest process saw, "
                f"and may lack failures. The whole run is in {files.display_path(self._folder / store.JUNIT)}."
            )
