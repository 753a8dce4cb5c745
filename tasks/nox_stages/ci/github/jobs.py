"""Builds the workflow's entry for a stage's job."""

import re
from collections.abc import Iterator
from functools import partial

from nox_stages.ci import artifacts
from nox_stages.ci.generated_files import merged, without_blanks
from nox_stages.ci.github import matrix, steps
from nox_stages.ci.github.context import COMMITS_OUTPUT
from nox_stages.ci.github.expressions import IS_PULL_REQUEST, expression
from nox_stages.ci.github.matrix import Node, Values
from nox_stages.ci.pipeline import INSTALL_GIT, LISTING, CiJob, Pipeline, runs_on, shell_word
from nox_stages.places.container_spec import default_options
from nox_stages.project.project import RESULTS
from nox_stages.results.store import AFFECTED
from nox_stages.runner.source_checkout import COMMITS_VARIABLE
from nox_stages.settings.ci import Step
from nox_stages.settings.container import Container


def container_options(job: CiJob) -> list[str]:
    container = job.stage.container
    own = container.options if job.stage_image and isinstance(container, Container) else ()
    options = [*own, *job.ci.container_options]
    return [*options, *default_options(options)]


def _quote_container_option(option: str) -> str:
    """Quote an option for the runner, which splits `options` at spaces and understands double quotes."""
    return '"' + option.replace('"', '\\"') + '"' if " " in option or '"' in option else option


def _container(job: CiJob, values: Values) -> Node:
    options = " ".join(map(_quote_container_option, container_options(job)))
    node = {"image": values("image", job.image), "options": values("options", options)}
    if login := job.ci.credentials:
        node["credentials"] = {"username": login.username, "password": expression(f"secrets.{login.secret}")}
    return node


def _nox_step(title: str, args: list[str], job: CiJob, values: Values) -> Node:
    """A call of Nox. What the matrix supplies reaches the shell in variables, so that it stays text."""
    names = {session: f"session-{number}" for number, session in enumerate(job.sessions, 1)}
    options = {"--stage-shard": "shard", "--stage-label": "label"}
    words, env = ["nox"], {}
    for previous, arg in zip(["", *args], args, strict=False):
        name = options.get(previous) or names.get(arg)
        value = values(name, arg) if name else arg
        if name and values.varies(name):
            variable = "NOX_STAGES_" + name.upper().replace("-", "_")
            env[variable] = value
            words.append(f'"${variable}"')
        else:
            words.append(shell_word(arg))
    return {"name": title, "run": " ".join(words), "env": env}


def _own_steps(pipeline: Pipeline, key: str, own: tuple[Step, ...], values: Values) -> Iterator[Node]:
    """The user's steps, which differ between jobs where they contain a `{matrix.NAME}`."""

    def supplied(name: str, value: object) -> object:
        if not isinstance(value, str) or "${{" in value:  # a matrix cannot refer to secrets or to steps
            return value
        name = re.sub(r"[^a-z0-9]+", "-", name.lower())
        while name in values.seen:
            name += "-x"
        return values(name, value)

    for number, written in enumerate(own, 1):
        step, prefix = dict(steps.with_pinned_nox(pipeline, written)), f"{key}-{number}"
        for field, value in step.items():
            if field in ("name", "run", "working-directory"):
                step[field] = supplied(f"{prefix}-{field}", value)
            elif field in ("with", "env") and isinstance(value, dict):
                step[field] = {name: supplied(f"{prefix}-{name}", inner) for name, inner in value.items()}
        yield step


def _cache_path(pipeline: Pipeline, job: CiJob, path: str) -> str:
    if path.startswith("!"):
        return "!" + _cache_path(pipeline, job, path[1:])
    if job.stage_image and path.startswith("~/") and "--user=0" in container_options(job):
        return "/root" + path[1:]  # the tests have the image's home folder, and the action has the runner's
    return path if re.match(r"[~/$]|\w:", path) else pipeline.path(path)


def _folder_caches(pipeline: Pipeline, job: CiJob, values: Values) -> Iterator[tuple[Node, Node]]:
    """The steps that restore and save each of `ci.cache`. All stages with that folder restore its newest copy.

    A cache cannot be replaced, so each run saves another. A pull request does so only where there is none yet.
    """
    paths = [_cache_path(pipeline, job, path) for path in job.ci.cache]
    exclusions = [path for path in paths if path.startswith("!")]
    for number, folder in enumerate((path for path in paths if path not in exclusions), 1):
        text = "\n".join([folder, *(path for path in exclusions if path.startswith((f"!{folder}", "!*")))])
        digest = values(f"cache-{number}-id", job.cache_id(text))
        prefix = f"folder-{digest}-{expression('runner.os')}-"
        inputs = {
            "path": text if "${{" in text else values(f"cache-{number}", text),
            "key": f"{prefix}{job.name}-{expression('github.run_id')}",
        }
        is_due = expression(f"!({IS_PULL_REQUEST} && steps.cache-{number}.outputs.cache-matched-key)")
        restore = steps.action("actions/cache/restore", inputs | {"restore-keys": prefix})
        yield {"id": f"cache-{number}", **restore}, steps.action("actions/cache/save", inputs, is_due)


def _installers(job: CiJob) -> Iterator[Node]:
    """micromamba and pixi, unless the stage's container or one of the project's own steps has to bring them."""
    installs = [row.stage.install for row in job.rows if row.stage.install.installs and not row.stage.container]
    own_actions = " ".join(str(step.get("uses")) for step in (*job.ci.setup, *job.ci.before))
    if any(install.conda for install in installs) and not re.search("mamba|conda", own_actions):
        yield steps.action("mamba-org/setup-micromamba", {"init-shell": "none", "generate-run-shell": False})
    if any(install.pixi for install in installs) and "pixi" not in own_actions:
        yield steps.action("prefix-dev/setup-pixi", {"run-install": False, "cache": False})


def _dependency_records(pipeline: Pipeline, job_id: str) -> tuple[Node, Node]:
    """The steps that restore and save them. A cache is never replaced, and the newest with the prefix is restored."""
    prefix = f"affected-{job_id}_"  # no job's id has an underscore
    inputs = {"path": pipeline.path(RESULTS, AFFECTED), "key": f"{prefix}{expression('github.run_id')}-{steps.ATTEMPT}"}
    is_branch = "!cancelled() && github.event_name == 'push' && github.ref_type == 'branch'"
    return (
        steps.action("actions/cache/restore", inputs | {"restore-keys": prefix}),
        steps.action("actions/cache/save", inputs, expression(is_branch)),
    )


def _steps(pipeline: Pipeline, job: CiJob, values: Values) -> Iterator[Node]:
    ci, job_id = job.ci, values("job", job.id)
    caches = list(_folder_caches(pipeline, job, values))
    if pipeline.needs_git(job):
        yield {"name": "Install git, if the image has none", "run": INSTALL_GIT}
    yield from _own_steps(pipeline, "setup", ci.setup, values)
    yield steps.checkout(ci.checkout)
    yield steps.setup_uv(values("environment", pipeline.environments(job)))
    yield from _installers(job)
    yield from (restore for restore, _ in caches)
    if job.prepare_args:
        yield steps.with_pinned_nox(pipeline, _nox_step("Install system packages", job.prepare_args, job, values))
    yield from _own_steps(pipeline, "before", ci.before, values)
    run = _nox_step(f"Run {job.name}", job.nox_args, job, values)
    run["env"] |= {secret: expression(f"secrets.{secret}") for secret in ci.secrets}
    if pipeline.shares_commit(job):
        run["env"][COMMITS_VARIABLE] = expression(f"needs.{LISTING}.outputs.{COMMITS_OUTPUT}")
    restore, save = _dependency_records(pipeline, job_id)
    yield from [restore] if ci.affected else []
    yield steps.with_pinned_nox(pipeline, run)
    yield from [save] if ci.affected else []
    runs = pipeline.path(RESULTS, "runs")
    yield steps.upload(artifacts.name(job_id, steps.ATTEMPT), [runs], steps.ALWAYS, is_required=True)
    yield from (save for _, save in caches)
    yield from _own_steps(pipeline, "after", ci.after, values)


def _runs_on(job: CiJob, values: Values) -> object:
    runner = runs_on(job.runner)
    if isinstance(runner, dict):  # actionlint takes no expression for the whole table
        return {key: values(key, value) for key, value in runner.items()}
    return values("runner", runner)


def _permissions(job: CiJob) -> Node | None:
    """A job that names any permission loses all others."""
    if job.image:
        return {"contents": "read", "packages": "read"}  # for the repository's own private images
    return {"contents": "read"} if "permissions" in job.ci.job else None


def _build(pipeline: Pipeline, job: CiJob, values: Values) -> Node:
    values("job", job.id)
    node = {
        "name": values("name", job.title),
        "runs-on": _runs_on(job, values),
        "timeout-minutes": values("minutes", job.minutes),
        "continue-on-error": job.ci.allow_failure or None,
        "permissions": _permissions(job),
        "container": _container(job, values) if job.image else None,
    }
    return merged(without_blanks(node), job.ci.job) | {"steps": list(_steps(pipeline, job, values))}


def groups(pipeline: Pipeline) -> dict[str, list[CiJob]]:
    """The jobs of each entry of the workflow, by its id."""
    return matrix.grouped(pipeline.jobs, partial(_build, pipeline))


def entry(pipeline: Pipeline, group: list[CiJob]) -> Node:
    return matrix.entry(group, partial(_build, pipeline))
