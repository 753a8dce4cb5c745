"""Prepares a stage once, and runs it any number of times."""

import datetime
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from nox_stages.environments import provide
from nox_stages.environments.context import StageContext
from nox_stages.places.supervisor import Spare, Supervisor
from nox_stages.plan.invocation import Policy
from nox_stages.plan.plan import Plan, make_plan
from nox_stages.project.project import Project
from nox_stages.results.record import FORMAT, Run
from nox_stages.runner import inputs
from nox_stages.runner.execution import StageExecution
from nox_stages.runner.planning import place_request
from nox_stages.runner.preflight import Preflight
from nox_stages.runner.preload import Pool, open_pool
from nox_stages.runner.resources.resource import Resource, acquire_all
from nox_stages.runner.standby import Standby
from nox_stages.runner.stopwatch import Stopwatch
from nox_stages.util import console
from nox_stages.util.progress import Progress
from nox_stages.util.version import __version__

if TYPE_CHECKING:
    from nox_stages.affected.selector import Selector


class Runner:
    """Call `run` within `prepare`. `record` is always current, so whoever catches an interruption can store it."""

    def __init__(self, project: Project, plan: Plan, policy: Policy, standby: Standby | None = None) -> None:
        """`standby` is for many short runs. It keeps the place and the warm interpreters."""
        self._project, self._plan, self._policy, self._standby = project, plan, policy, standby
        self._pool = Pool()
        self._spare: Spare | None = None
        self.stopwatch = Stopwatch("install")
        self._preflight = Preflight(project, plan)
        self._context: StageContext | None = None
        self._execution: StageExecution | None = None
        self._blank = _blank_record(project, plan)

    @property
    def record(self) -> Run:
        return self._execution.run if self._execution else self._blank

    @property
    def collected(self) -> Sequence[str]:
        """The ids of all tests that the last run's pytest collected."""
        return self._execution.collected if self._execution else ()

    @property
    def is_preloading(self) -> bool:
        return self._pool.settings is not None

    @contextmanager
    def prepare(self) -> Iterator[StageContext]:
        """Check the machine, open the place, provide the environment and acquire the resources.

        Yields the context, whose plan has what the resources provided.
        """
        project, plan, preflight = self._project, self._plan, self._preflight
        preflight.check_machine()
        if plan.stage.source:
            from nox_stages.runner.source_checkout import check_out

            check_out(project, plan)
        with ExitStack() as stack:
            standby = self._standby or stack.enter_context(closing(Standby()))
            installed = stack.enter_context(_installed(project, plan, self._policy, preflight, standby))
            preflight.check_launcher_package(installed.environment)
            preflight.check_launcher_program(installed.place, installed.environment.scripts)
            if plan.stage.devices:
                self.stopwatch.begin("GPUs")
            # Only now, so that no GPU is held during a long build.
            self._context = context = stack.enter_context(acquire_all(_resources(plan), installed))
            self.stopwatch.begin("start-up")
            self._blank = replace(self._blank, inputs=inputs.describe(project, context.plan, context))
            if context.place is not installed.place:  # a container that lasts as long as its GPUs
                stack.callback(standby.release, "pool")
            self._pool = standby.hold(
                "pool", (plan.stage, context.environment), partial(open_pool, context, quick_exit=bool(self._standby))
            )
            if self._standby:
                self._spare = standby.hold("spare", None, lambda: closing(Spare(context.place)))
            yield context

    def run(
        self,
        folder: Path,
        *,
        seed: int | None = None,
        keep_coverage: bool = True,
        quiet: bool = False,
        progress: Progress | None = None,
        supervisor: Supervisor | None = None,
        selector: "Selector | None" = None,
    ) -> Run:
        """Run the tests once, with their logs and coverage in `folder`. The caller stores the record."""
        context, blank = self._context, replace(self._blank, measures=self._blank.measures and keep_coverage)
        assert context, "the stage is not prepared"
        if seed is not None:
            context = replace(context, plan=make_plan(self._project, replace(context.plan.request, seed=seed)))
            blank = replace(blank, inputs=replace(blank.inputs, seed=seed))
        known = self._preflight.known_failures.for_plan(context.plan)
        self._execution = StageExecution(
            context, folder, blank, known, self._pool, self.stopwatch, quiet=quiet, progress=progress, selector=selector
        )
        self._execution.execute(supervisor or self._spare)
        return self._execution.run


def install(project: Project, plan: Plan, policy: Policy) -> None:
    """Build or refresh a stage's environment, and run nothing."""
    preflight = Preflight(project, plan)
    preflight.check_machine(install_only=True)
    with closing(Standby()) as standby, _installed(project, plan, policy, preflight, standby):
        pass


@contextmanager
def _installed(
    project: Project, plan: Plan, policy: Policy, preflight: Preflight, standby: Standby
) -> Iterator[StageContext]:
    with ExitStack() as stack:
        with console.group(f"environment for {plan.run_id}"):
            request = place_request(project, plan)
            place = standby.hold("place", (plan.place.identity, request), lambda: plan.place.open(request))
            preflight.check_place(place)
            environment = stack.enter_context(provide(place, plan, policy))
        yield StageContext(plan, place, environment)


def _resources(plan: Plan) -> Iterator[Resource]:
    """The resources that last for all runs."""
    if plan.stage.devices:
        from nox_stages.runner.resources.gpu_lease import GpuLease

        yield GpuLease()


def _blank_record(project: Project, plan: Plan) -> Run:
    """The record before anything has run. It stays on disk if Nox is killed."""
    variant, stage = plan.request.variant, plan.stage
    return Run(
        format=FORMAT,
        stage=plan.name,
        status="failed",
        reason="the run has not finished",
        tests=(),
        id=str(plan.run_id),
        id_parts=plan.run_id,
        version=__version__,
        session=project.settings.session_name(variant),
        finished=False,
        started=datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        inputs=inputs.describe(project, plan),
        narrowed=plan.request.only is not None or (stage.runs_commands and bool(plan.request.options.args)),
        overridden=bool(plan.overrides) or variant not in project.settings.variants(plan.name),
        min_tests=1 if stage.min_tests is None else stage.min_tests,
        fail_on_flaky=stage.fail_on_flaky,
        measures=stage.coverage != "off",
        unmeasured=plan.request.options.no_coverage,
    )
