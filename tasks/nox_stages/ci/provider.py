"""The interface that each CI service implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from nox_stages.plan.invocation import CiRun
from nox_stages.settings.model import Stage
from nox_stages.settings.rules import Violation
from nox_stages.util.ci_log import CiLog

if TYPE_CHECKING:
    from nox_stages.ci.events import Event
    from nox_stages.ci.pipeline import CiJob, GeneratedFile, Pipeline
    from nox_stages.project.project import Project


class Provider(ABC):
    """A CI service. Every Nox call imports the implementations, so their methods import what they need."""

    key: str  # as in `ci.provider`
    name: str  # as shown in messages
    default_runners: Mapping[str, tuple[str, ...]]  # by operating system, in order of preference
    path: str  # of the generated file, from the repository's root
    own_files: tuple[str, ...]  # patterns for what defines its pipelines, from the repository's root
    checks_drafts_apart = False  # whether a draft's passing gate is kept from counting once the draft is ready

    @abstractmethod
    def check_settings(self, stage: Stage) -> Iterator[Violation]:
        """Yield the settings that this service cannot accept. The rules common to all services are in `rules`."""

    @abstractmethod
    def runner_system(self, label: str) -> str | None:
        """The operating system that a runner label implies, if any."""

    @abstractmethod
    def is_hosted(self, runner: tuple[str, ...]) -> bool:
        """Whether these labels ask for one of the service's own, disposable machines."""

    @abstractmethod
    def pipeline_file(self, pipeline: "Pipeline") -> "GeneratedFile":
        """Render the file that defines the pipeline, without writing it."""

    @abstractmethod
    def finish(self, pipeline: "Pipeline") -> None:
        """After the file is written: write any that accompany it, and tell the user what is left to do."""

    @abstractmethod
    def current_run(self, env: Mapping[str, str]) -> CiRun | None:
        """The run that this process is part of. None if the variables describe no run of this service."""

    @abstractmethod
    def log(self, env: Mapping[str, str]) -> CiLog | None:
        """The log features of the current job. None if this process is not running on this service."""

    @abstractmethod
    def event(self, env: Mapping[str, str]) -> "Event | None":
        """The event that started the pipeline. None if this process is not running on this service."""

    def file_ids(self, project: "Project", jobs: "list[CiJob]") -> dict[str, str]:
        """For each job's id, its id in the pipeline file, where one entry may stand for several jobs."""
        return {job.id: job.id for job in jobs}

    def has_outputs(self, env: Mapping[str, str]) -> bool:
        """Whether this job can pass values to later ones."""
        return False

    def publish_jobs(self, env: Mapping[str, str], listing: str, off: list[str], commits: str) -> None:  # noqa: B027
        """Pass on the JSON of `ci-jobs`, the file's ids that need not run, and the heads of the sources' branches."""


def parse_run_number(text: str) -> int | None:
    """A run's id as a number that fits in 63 bits. None if it is not numeric."""
    return int(text[-18:]) if text.isascii() and text.isdigit() else None
