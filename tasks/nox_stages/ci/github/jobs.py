"""Builds the workflow's entry for a stage's job."""

import re
from collections.abc import Iterator
from functools import partial

from nox_stages.ci import artifacts
from nox_stages.ci.generated_files import without_blanks
from nox_stages.ci.github import matrix, steps
from nox_stages.ci.github.expressions import expression, quoted
from nox_stages.ci.github.matrix import Node, Values
from nox_stages.ci.pipeline import CiJob, Pipeline, shell_word
from nox_stages.places.container_spec import default_options
from nox_stages.project.project import RESULTS
from nox_stages.results.store import AFFECTED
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
                step[field] = {name: supplied(f"{prefix}-{name}", one) for name, one in value.items()}
        yield step


def _cache_path(pipeline: Pipeline, path: str) -> str:
    if path.startswith("!"):
        return "!" + _cache_path(pipeline, path[1:])
    return path if re.match(r"[~/$]|\w:", path) else pipeline.path(path)


def _downloads_cache(pipeline: Pipeline, job: CiJob, values: Values) -> Node:
    prefix = f"downloads-{values('job', job.id)}-"
    digest = expression(f"hashFiles({quoted(pipeline.path('pyproject.toml'))})")
    folders = "\n".join(_cache_path(pipeline, path) for path in job.ci.cache)
    path = folders if "${{" in folders else values("cache", folders)
    return steps.action("actions/cache", {"path": path, "key": prefix + digest, "restore-keys": prefix})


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
    yield from _own_steps(pipeline, "setup", ci.setup, values)
    yield steps.checkout(ci.checkout)
    yield steps.setup_uv(job_id)
    if ci.cache:
        yield _downloads_cache(pipeline, job, values)
    if job.prepare_args:
        yield steps.with_pinned_nox(pipeline, _nox_step("Install system packages", job.prepare_args, job, values))
    yield from _own_steps(pipeline, "before", ci.before, values)
    run = _nox_step(f"Run {job.name}", job.nox_args, job, values)
    run["env"] |= {secret: expression(f"secrets.{secret}") for secret in ci.secrets}
    restore, save = _dependency_records(pipeline, job_id)
    yield from [restore] * ci.affected
    yield steps.with_pinned_nox(pipeline, run)
    yield from [save] * ci.affected
    runs = pipeline.path(RESULTS, "runs")
    yield steps.upload(artifacts.name(job_id, steps.ATTEMPT), [runs], steps.ALWAYS, is_required=True)
    yield from _own_steps(pipeline, "after", ci.after, values)


def _build(pipeline: Pipeline, job: CiJob, values: Values) -> Node:
    values("job", job.id)
    node = {
        "name": values("name", job.title),
        "runs-on": values("runner", steps.runs_on(job.runner)),
        "timeout-minutes": values("minutes", job.minutes),
        # With this the runner can pull the repository's own private images.
        "permissions": {"contents": "read", "packages": "read"} if job.image else None,
        "container": _container(job, values) if job.image else None,
        "steps": list(_steps(pipeline, job, values)),
    }
    return without_blanks(node)


def groups(pipeline: Pipeline) -> dict[str, list[CiJob]]:
    """The jobs of each entry of the workflow, by its id."""
    return matrix.grouped(pipeline.jobs, partial(_build, pipeline))


def entry(pipeline: Pipeline, group: list[CiJob]) -> Node:
    return matrix.entry(group, partial(_build, pipeline))
