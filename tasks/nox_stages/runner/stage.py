"""One run of a stage, from its plan to its run folder."""

from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from nox_stages.environments.context import StageContext
from nox_stages.places.supervisor import Supervisor
from nox_stages.plan.invocation import Policy
from nox_stages.plan.plan import Plan
from nox_stages.project.project import Project
from nox_stages.results import junit, store, timing
from nox_stages.results.record import Run
from nox_stages.results.redaction import redacted
from nox_stages.runner import unpassed
from nox_stages.runner.earlier import Earlier, digest_of_names, last_record, may_be_narrowed
from nox_stages.runner.execution import INTERRUPTED
from nox_stages.runner.runner import Runner
from nox_stages.runner.standby import Standby
from nox_stages.terminal import announce
from nox_stages.util import console, files
from nox_stages.util.errors import Skipped, StageError, describe_os_error
from nox_stages.util.progress import show_progress
from nox_stages_agent.protocol.outcomes import BAD

if TYPE_CHECKING:
    from nox_stages.affected.selector import Selector


def raise_unless_passed(run: Run) -> None:
    if run.status != "passed":
        raise (Skipped if run.status == "skipped" else StageError)(run.reason)


def run_stage(
    project: Project,
    plan: Plan,
    policy: Policy,
    folder: Path | None = None,
    *,
    supervisor: Supervisor | None = None,
    watch: Standby | None = None,
) -> Run:
    """Run a stage, and leave its record whatever happens.

    `folder` keeps it separate from the stage's own runs. `supervisor` is one that has been started ahead.
    With `watch`, a line of progress and then the failures take the place of the output.
    """
    runner, search = Runner(project, plan, policy, watch), None
    is_separate, folder = folder is not None, folder or store.runs_folder(project) / str(plan.run_id)
    adds_up, selects = may_be_narrowed(plan) and not is_separate, plan.request.options.affected and not is_separate

    def to_store(run: Run) -> Run:
        """A run that has not finished may have been a narrowed one."""
        if earlier and (run.narrowed or not run.finished):
            run = earlier.added_to(
                redacted(run, plan.redactor()),
                set(map(plan.redactor().test_id, runner.collected)) if not plan.commands else (),
            )
            return earlier.with_coverage(run, folder)
        return run

    timeout = plan.stage.timeout + plan.stage.install.timeout
    with store.claim(project, folder, timeout):
        last = None if is_separate else last_record(folder)
        earlier = Earlier(project, plan, folder, last) if last and adds_up else None
        if last:
            _remember_failures(project, last)
        store.begin(folder, redacted(to_store(runner.record), plan.redactor()))
        try:
            with runner.prepare() as context:
                search = unpassed.Search(project, context.plan)
                announce.start(context.plan)
                selector = _selector(context) if selects else None
                with (
                    console.group(f"output of {plan.run_id}"),
                    show_progress(f"running {plan.name}") if watch else nullcontext() as progress,
                ):
                    run = runner.run(
                        folder, quiet=bool(watch), progress=progress, supervisor=supervisor, selector=selector
                    )
                if not (is_separate or selector) and run.status == "failed":
                    _name_misses(context, run)
        except Skipped as skip:
            run = replace(runner.record, status="skipped", reason=str(skip), finished=True, measures=False)
        except (StageError, OSError) as error:
            reason = describe_os_error(error) if isinstance(error, OSError) else str(error)
            run = replace(runner.record, status="failed", reason=reason)
        except KeyboardInterrupt:
            with suppress(OSError):
                run = replace(runner.record, status="failed", finished=False, reason=INTERRUPTED)
                _store(folder, to_store(_timed(run, runner)), plan)
            raise
        run = replace(timing.marking_slower(run, last), unpassed=search.result() if search else ())
        run = _timed(replace(run, file_names=digest_of_names(project)), runner)
        whole = to_store(run)
        stored = _store(folder, whole, plan)
        run = stored if whole is run else redacted(run, plan.redactor())
    if not is_separate and run.finished and not (run.narrowed or run.overridden or run.inputs.shard):
        store.remove_superseded(project, run)
    if watch:
        announce.failures(run, folder)
    announce.end(
        run, folder, own_tests=not plan.stage.source, advice=unpassed.advice(run.unpassed, plan.name, plan.stage)
    )
    if stored is not run:
        announce.earlier_results(stored)
    return run


def _remember_failures(project: Project, last: Run) -> None:
    has_failed = last.problems or any(test.outcome in (*BAD, "flaky") for test in last.tests)
    if has_failed and (path := store.affected_file(project, last.id)).exists():
        from nox_stages.affected.selector import remember_failures

        remember_failures(path, last)


def _selector(context: StageContext) -> "Selector":
    from nox_stages.affected.selector import Selector

    return Selector(context)


def _name_misses(context: StageContext, run: Run) -> None:
    if store.affected_file(context.place.project, run.id).exists():
        selector = _selector(context)
        selector.choose()
        selector.warn_of_misses(run)


def _timed(run: Run, runner: Runner) -> Run:
    phases = runner.stopwatch.phases()
    return replace(run, timeline=phases, duration=round(sum(phase.seconds for phase in phases), 2))


def _store(folder: Path, run: Run, plan: Plan) -> Run:
    """Write the run's files. The record goes last, so its presence means that the others are complete."""
    run = replace(run, reason=run.reason.encode(errors="backslashreplace").decode())
    run = redacted(run, plan.redactor())
    files.write_atomic(folder / store.JUNIT, junit.render(run))
    (folder / store.LOGS).mkdir(exist_ok=True)
    store.write(folder, run)
    return run
