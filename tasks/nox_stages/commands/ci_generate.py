"""`ci-generate`: writes each provider's pipeline file, or with `--check` compares it with the settings."""

import os

from msgspec.structs import replace

from nox_stages import compat
from nox_stages.ci import generated_files, paths, providers
from nox_stages.ci.jobs import plan_jobs
from nox_stages.ci.pipeline import CiJob, Pipeline
from nox_stages.ci.provider import Provider
from nox_stages.ci.requirement import nox_command
from nox_stages.plan.invocation import Invocation
from nox_stages.project import tree
from nox_stages.project.project import Project
from nox_stages.settings.load import TABLE
from nox_stages.util import console
from nox_stages.util.errors import StageError, nearest


def has_flag(args: tuple[str, ...], name: str) -> bool:
    """Whether `--NAME` was given. A misspelling is an error: without `--check`, writing would hide a stale file."""
    for arg in args:  # the others are meant for other sessions of the same call
        if arg != f"--{name}" and nearest(arg.lstrip("-").partition("=")[0], [name]):
            raise StageError(f"unknown option {arg}. Did you mean --{name}?")
    return f"--{name}" in args


def _warn_if_it_would_never_run(project: Project) -> None:
    ci, root = project.settings.defaults.ci, project.root
    subfolder = (tree.git(root, "rev-parse", "--show-prefix") or "").strip().rstrip("/")
    if subfolder and ci.directory == ".":
        console.warn(
            f"{providers.named(ci.provider).name} starts its jobs at the top of a repository. "
            f'To write the file there, set ci.directory = "{subfolder}".'
        )
    branches = (tree.git(root, "for-each-ref", "--format=%(refname)", "refs/heads", "refs/remotes") or "").split()
    if branches and not any(name.endswith(f"/{ci.default_branch}") for name in branches):
        console.warn(f"this repository has no branch {ci.default_branch}. Set `ci.branch` to its default branch.")


def _warn_of_paths_that_match_nothing(project: Project, jobs: list[CiJob]) -> None:
    """A misspelt path would switch its stage off for good."""
    written = {paths.from_root(".", pattern): job.name for job in jobs for pattern in job.ci.paths}
    listing = tree.listing(project) if written else []
    for pattern, stage in written.items():
        # The listing has nothing outside the project, and without git nothing hidden.
        is_unlisted = pattern.startswith(".") and os.path.exists(project.root / pattern.partition("*")[0])
        if not (is_unlisted or any(map(paths.matcher([pattern]).fullmatch, listing))):
            console.warn(
                f"{pattern} in the `ci.paths` of {stage} matches no file. Paths start at the project's folder."
            )


def _pipelines(project: Project, jobs: list[CiJob]) -> list[tuple[Provider, Pipeline]]:
    defaults = project.settings.defaults
    main = providers.named(defaults.ci.provider)
    for key, message in main.check_settings(defaults):
        if key.startswith(("ci.gate-", "ci.jobs")):  # no stage has checked these if each names its own provider
            raise StageError(f"{TABLE}.{key}: {message}")
    repository = generated_files.repository_root(project)
    script_dependencies = compat.script_dependencies(project.noxfile)
    found = []
    for provider in providers.PROVIDERS:
        own = [job for job in jobs if job.provider == provider.key]
        if not own and provider is not main:
            continue
        command = nox_command(project, script_dependencies, generated_files.earlier_text(repository / provider.path))
        if provider is main and (own or not jobs):
            found.append((provider, Pipeline(project, own, repository, command, defaults.ci)))
        elif own:  # the gate's keys are not meant for this service, so it runs where the first job does
            ci = replace(own[0].ci, gate_runner=own[0].runner or None, gate_setup=None, gate_after=(), jobs={})
            found.append((provider, Pipeline(project, own, repository, command, ci)))
    return found


def generate(invocation: Invocation) -> None:
    project, only_check = invocation.project, has_flag(invocation.options.args, "check")
    jobs = plan_jobs(project)
    pipelines = _pipelines(project, jobs)
    rendered = [provider.pipeline_file(pipeline) for provider, pipeline in pipelines]  # first, as any may be refused
    _warn_of_paths_that_match_nothing(project, jobs)
    for file, (provider, pipeline) in zip(rendered, pipelines, strict=True):
        if only_check:
            generated_files.check(file)
        else:
            generated_files.write(file)
            provider.finish(pipeline)
    if not only_check:
        _warn_if_it_would_never_run(project)
