"""A stage's `before` and `after` commands. What `before` leaves running, such as a server, lasts until all is over."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from nox_stages.environments.context import StageContext
from nox_stages.places.supervisor import run_tool
from nox_stages.results.record import Problem
from nox_stages.runner import job
from nox_stages.runner.command import with_python
from nox_stages.runner.resources.resource import Provided
from nox_stages.terminal.output import Output, ServiceLog
from nox_stages.util import console, files, quoting
from nox_stages.util.errors import StageError
from nox_stages.util.process import ProcessResult
from nox_stages_agent.protocol.nox_messages import ToolExited
from nox_stages_agent.protocol.rank_messages import Output as ProcessOutput

_LEAST_SECONDS_AFTER = 60


class Service:
    """The processes that one `before` command left running."""

    def __init__(self, command: Sequence[str], log: ServiceLog) -> None:
        self._command, self._log = command, log
        self._ending: str | None = None

    def take(self, message: ProcessOutput | ToolExited) -> None:
        if isinstance(message, ProcessOutput):
            self._log.write(message.data)
        else:
            self._ending = self._ending or message.description

    def close(self) -> None:
        with suppress(OSError):
            self._log.write(b"", final=True)

    def death(self) -> Problem | None:
        if self._ending is None:
            return None
        where = f" Its output is in {files.display_path(self._log.path)}." if self._log.tail else ""
        message = f"a service of the `before` command `{quoting.join(self._command)}` {self._ending}.{where}"
        return Problem(message, self._log.tail.decode(errors="replace"))


class SideCommands:
    _context: StageContext

    def __init__(self, output: Output, logs: Path, deadline: float) -> None:
        self._output, self._deadline = output, deadline
        self._see_logs = f"Its output is in {files.display_path(logs)}."
        self.problems: list[str] = []  # with `after` commands
        self._services: list[Service] = []

    def deaths(self) -> list[Problem]:
        """The services that ended by themselves. That fails no stage, but may explain a failure."""
        return [death for service in self._services if (death := service.death())]

    @contextmanager
    def acquire(self, context: StageContext) -> Iterator[Provided]:
        self._context = context
        with ExitStack() as services:
            try:
                self._before(services)
                yield Provided()
            finally:
                self._after()

    def _before(self, services: ExitStack) -> None:
        stage = self._context.plan.stage
        for number, command in enumerate(stage.before, 1):
            service = Service(command, self._output.open_service_log(f"service-{number}"))
            self._services.append(service)
            services.callback(service.close)
            result = self._run("before", command, self._deadline - time.monotonic(), services, service)
            if not result.ok:
                timed_out = f"was stopped at the stage's `timeout` of {stage.timeout:g} s"
                how = timed_out if result.status is None else result.how
                raise StageError(
                    f"the `before` command `{quoting.join(command)}` {how}, so no test ran. {self._see_logs}"
                )

    def _after(self) -> None:
        """Each has a limit of its own, since the stage's may have been used up."""
        stage = self._context.plan.stage
        limit = max(_LEAST_SECONDS_AFTER, stage.test_timeout)
        for command in stage.after:
            try:
                result = self._run("after", command, limit)
            except StageError as error:  # which must not hide why the stage ended
                how = f"could not run: {str(error).rstrip('.')}"
            else:
                how = "" if result.ok else f"was stopped after {limit:g} s" if result.status is None else result.how
            if how:
                self.problems.append(f"the `after` command `{quoting.join(command)}` {how}. {self._see_logs}")

    def _run(
        self,
        when: str,
        command: Sequence[str],
        limit: float,
        services: ExitStack | None = None,
        service: Service | None = None,
    ) -> ProcessResult:
        context = self._context
        self._output.flush()
        if not self._output.quiet:
            console.say(f"{when}: {quoting.join(command)}")
        result = run_tool(
            context.place,
            with_python(command, context.environment.info.executable),
            job.variables(context),
            limit,
            cwd=context.plan.cwd,
            prepend=job.search_paths(context),
            extend=context.plan.extensions(context.place.inside),
            on_output=partial(self._output.take_side, when),
            keep_children_for=services,
            on_later=service.take if service else None,
        )
        self._output.flush()
        return result
