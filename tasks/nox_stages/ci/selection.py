"""Finds the current event, and the jobs that must run for it."""

from collections.abc import Mapping
from functools import cache

import msgspec

from nox_stages.ci import paths, providers
from nox_stages.ci.conditions import Off, triggers_named
from nox_stages.ci.events import EVENT_VARIABLE, STAGES_VARIABLE, Event, stated_event
from nox_stages.ci.jobs import plan_jobs
from nox_stages.ci.pipeline import CiJob
from nox_stages.ci.provider import Provider
from nox_stages.project.project import Project
from nox_stages.util import console
from nox_stages.util.errors import StageError, did_you_mean


class ChosenJobs(msgspec.Struct, frozen=True):
    event: Event
    provider: Provider | None  # the one that is running this process
    jobs: list[CiJob]  # all of this pipeline's
    off: dict[str, Off]  # by job id
    elsewhere: list[CiJob]  # those of other providers

    @property
    def expected(self) -> list[CiJob]:
        return [job for job in self.jobs if job.id not in self.off]

    def file_ids(self, project: Project) -> dict[str, str]:
        """For each job's id, its id in its provider's file."""
        by_provider = {
            provider: [job for job in self.jobs if job.provider == provider.key] for provider in providers.PROVIDERS
        }
        return {
            job: name
            for provider, jobs in by_provider.items()
            for job, name in provider.file_ids(project, jobs).items()
        }


def current_event(project: Project, env: Mapping[str, str]) -> tuple[Provider | None, Event | None]:
    """The service that is running this process, and its event, as far as they are known."""
    found = ((provider, event) for provider in providers.PROVIDERS if (event := provider.event(env)))
    provider, event = next(found, (None, None))
    stated = stated_event(env, project.settings.defaults.ci)
    if stated and event and event.kind == "pull-request" != stated.kind:  # its labels and its origin still count
        facts = {"labels": event.labels, "is_draft": event.is_draft, "is_from_fork": event.is_from_fork}
        stated = msgspec.structs.replace(stated, is_for_pull_request=True, **facts)
    event = stated or event
    if chosen := tuple(env.get(STAGES_VARIABLE, "").lower().split()):
        event = msgspec.structs.replace(event or Event("manual"), stages=chosen)
    return provider, event


def _assumed_event(project: Project, env: Mapping[str, str]) -> Event:
    """A pull request to the default branch. In CI only commits count, since jobs leave files in their checkout."""
    is_in_ci = bool(env.get("CI")) or providers.current_run(env).number is not None
    if is_in_ci:
        console.warn(f"{EVENT_VARIABLE} is not set, so this counts as a pull request with no labels")
    return Event(base=project.settings.defaults.ci.default_branch, head="HEAD" if is_in_ci else None)


def _check_schedule(project: Project, event: Event) -> None:
    """Otherwise a schedule that was changed in one place only would pass without the stages that it is for."""
    ci = project.settings.defaults.ci
    known = [trigger for name in ci.schedules for trigger in triggers_named(name, ci)]
    if event.kind == "schedule" and not event.stages and known and not any(trigger.matches(event) for trigger in known):
        raise StageError(
            f"the schedule {event.name!r} is not in `ci.schedules`, so it is unknown which stages must run. "
            "Add it there."
        )


def _check_chosen(event: Event, jobs: list[CiJob]) -> None:
    names = list(dict.fromkeys(job.name for job in jobs))
    for name in event.stages:
        if name not in names:
            raise StageError(
                f'this run chose "{name[:80]}", which is not a stage of this pipeline.{did_you_mean(name, names)} '
                f"Name some of these, with spaces between them: {' '.join(names)}"
            )


def select(project: Project, env: Mapping[str, str]) -> ChosenJobs:
    provider, event = current_event(project, env)
    event = event or _assumed_event(project, env)
    _check_schedule(project, event)
    everything = plan_jobs(project)
    # A service that no job names is running a pipeline of the project's own, which stands for all of them.
    jobs = [job for job in everything if provider and job.provider == provider.key] or everything
    _check_chosen(event, jobs)

    @cache
    def change() -> paths.Change | None:
        try:
            return paths.find_change(project, event)
        except StageError as error:
            console.say(f"`ci.paths` switches nothing off: {error}")
            return None

    off = {}
    for job in jobs:
        why = job.conditions.why_off(event)
        # A job that the change cannot touch need not wait for anything.
        may_run = why is None or why.cause != "settings"
        if may_run and job.filters_paths and not event.stages and (known := change()):
            untouched = paths.why_untouched(project, job, known, providers.named(job.provider).own_files)
            why = Off(untouched) if untouched else why
        if why:
            off[job.id] = why
    ids = {job.id for job in jobs}
    return ChosenJobs(event, provider, jobs, off, [job for job in everything if job.id not in ids])
