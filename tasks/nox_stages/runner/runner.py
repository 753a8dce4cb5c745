"""Prepares a stage once, for any number of executions."""

import datetime
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from nox_stages.environments import provide
from nox_stages.environments.context import StageContext
from nox_stages.places.place import Place
from nox_stages.places.supervisor import Spare
from nox_stages.plan.invocation import Policy
from nox_stages.plan.plan import Plan, make_plan
from nox_stages.project.project import Project
from nox_stages.results import verdict
from nox_stages.results.record import FORMAT, Run
from nox_stages.runner import inputs, unpassed
from nox_stages.runner.execution import Execution, Prepared
from nox_stages.runner.planning import place_request
from nox_stages.runner.preflight import Preflight
from nox_stages.runner.preload import open_pool
from nox_stages.runner.resources.resource import Resource, acquire_all
from nox_stages.runner.standby import Standby
from nox_stages.runner.stopwatch import Stopwatch
from nox_stages.util import console
from nox_stages.util.errors import Skipped, StageError
from nox_stages.util.version import __version__

UNFINISHED = "the run has not finished"


class CannotStart(StageError):
    """This machine lacks something that the stage needs. That says nothing about the project."""


@contextmanager
def _of_this_machine() -> Iterator[None]:
    try:
        yield
    except Skipped:
        raise
    except StageError as error:
        raise CannotStart(str(error)) from None


class Runner:
    def __init__(self, project: Project, plan: Plan, policy: Policy, standby: Standby | None = None) -> None:
        """`standby` is for many short runs. It keeps the place and the warm interpreters."""
        self._project, self._plan, self._policy = project, plan, policy
        self._standby = standby or Standby(is_for_series=False)
        self._preflight = Preflight(project, plan)
        self.stopwatch = Stopwatch("install")
        self.blank = _blank_record(project, plan)
        console.hide(plan.redactor())

    @contextmanager
    def _installed(self, *, runs_tests: bool) -> Iterator[StageContext]:
        project, plan, standby = self._project, self._plan, self._standby
        with ExitStack() as stack:
            if not standby.is_for_series:
                stack.callback(standby.close)
            with console.group(f"environment for {plan.run_id}"):
                request = place_request(project, plan)
                with _of_this_machine():
                    place = standby.hold("place", (plan.place.identity, request), lambda: plan.place.open(request))
                    self._preflight.check_place(place)
                if runs_tests and place.shares_host_programs and not standby.is_for_series:
                    self._spare(place).start(place.translate_variables(plan.variables))
                environment = stack.enter_context(provide(place, plan, self._policy))
            yield StageContext(plan, place, environment)

    def _spare(self, place: Place) -> Spare:
        return self._standby.hold("spare", place, lambda: closing(Spare(place, refills=self._standby.is_for_series)))

    def install(self) -> None:
        """Build or refresh the stage's environment, and run nothing."""
        self._preflight.check_machine(install_only=True)
        if self._plan.stage.source and self._plan.stage.source.install:
            from nox_stages.runner.source_checkout import check_out

            check_out(self._project, self._plan)
        with self._installed(runs_tests=False):
            pass

    @contextmanager
    def prepare(self) -> Iterator[Prepared]:
        """Check the machine, open the place, provide the environment and acquire the resources."""
        project, plan, preflight, standby = self._project, self._plan, self._preflight, self._standby
        with _of_this_machine():
            preflight.check_machine()
        if plan.stage.source:
            from nox_stages.runner.source_checkout import check_out

            check_out(project, plan)
        with ExitStack() as stack:
            installed = stack.enter_context(self._installed(runs_tests=True))
            preflight.check_launcher_package(installed.environment)
            with _of_this_machine():
                preflight.check_launcher_program(installed.place, installed.environment.scripts)
                if plan.stage.devices:
                    self.stopwatch.begin("GPUs")
                # Only now, so that no GPU is held during a long build.
                context = stack.enter_context(acquire_all(_resources(plan), installed))
            self.stopwatch.begin("start-up")
            described = inputs.describe(project, context.plan, context)
            self.blank = replace(self.blank, inputs=described, unpassed=unpassed.find(project, context.plan))
            spare = self._spare(context.place.launcher_place(plan.stage))
            if context.place is not installed.place or not standby.is_for_series:
                stack.callback(standby.release, "spare")  # a container may last only as long as its GPUs
            open_it = partial(open_pool, context, quick_exit=standby.is_for_series)
            pool = standby.hold("pool", (plan.stage, context.environment), open_it)
            known = preflight.known_failures.for_plan(context.plan)
            yield Prepared(context, known, pool, spare, standby, self.stopwatch)

    def run_apart(self, prepared: Prepared, folder: Path, *, seed: int | None = None) -> Run:
        """Run the tests once, with only their logs kept. The stage's record is left alone."""
        blank = replace(self.blank, measures=False)
        if seed is not None:
            plan = make_plan(self._project, replace(prepared.context.plan.request, seed=seed))
            prepared = prepared._replace(context=replace(prepared.context, plan=plan))
            blank = replace(blank, inputs=replace(blank.inputs, seed=seed))
        with closing(Execution(prepared, blank, folder)) as execution:
            with execution.side_commands():
                execution.run_tests(self._plan.request.selection, [], on_interrupt=lambda: None)
            execution.keep_artifacts(folder)
            return verdict.judge(execution.conclude(folder))


def _resources(plan: Plan) -> Iterator[Resource]:
    """The resources that last for all runs."""
    if plan.stage.devices:
        from nox_stages.runner.resources.gpu_lease import GpuLease

        yield GpuLease()


def _blank_record(project: Project, plan: Plan) -> Run:
    """The record before anything has run."""
    request, stage = plan.request, plan.stage
    variant, selection = request.variant, request.selection
    return Run(
        format=FORMAT,
        stage=plan.name,
        status="failed",
        reason=UNFINISHED,
        tests=(),
        id=str(plan.run_id),
        id_parts=plan.run_id,
        version=__version__,
        session=project.settings.session_name(variant),
        finished=False,
        started=datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        inputs=inputs.describe(project, plan),
        selection=selection.kind,
        narrowed=selection.only is not None or (stage.runs_commands and bool(request.options.args)),
        overridden=bool(plan.overrides) or variant not in project.settings.variants(plan.name),
        min_tests=1 if stage.min_tests is None else stage.min_tests,
        fail_on_flaky=stage.fail_on_flaky,
        measures=stage.coverage != "off",
        unmeasured=request.options.no_coverage,
    )
