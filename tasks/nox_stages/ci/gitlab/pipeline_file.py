"""Renders .gitlab/stages.yml. It sets nothing at the top level, which belongs to the file that includes it."""

import shlex
from collections.abc import Iterable
from typing import Any

from nox_stages.ci import generated_files, needs
from nox_stages.ci.generated_files import merged, without_blanks
from nox_stages.ci.gitlab import PATH, job_rules, records
from nox_stages.ci.pipeline import GATE_MINUTES, INSTALL_GIT, CiJob, GeneratedFile, Pipeline, shell_word
from nox_stages.project.project import RESULTS
from nox_stages.settings.ci import Checkout, Step, runner_labels
from nox_stages.util.errors import StageError

Node = dict[str, Any]
_PREFIX = "stages:"  # a job of the including file would be merged into one of ours that has its name
_IMAGE = "python:3.12"
_MAX_NEEDS = 50
_UV_CACHE = ".nox/uv-cache"
_GET_UV = [
    'command -v uvx || { tools=$(mktemp -d) && python3 -m pip install --quiet --target "$tools" uv && '
    'export PATH="$tools/bin:$PATH"; }',
    # A machine that outlives the job keeps its own cache.
    'if [ -n "${CI_DISPOSABLE_ENVIRONMENT:-}" ]; then '
    f'export UV_CACHE_DIR="${{UV_CACHE_DIR:-$CI_PROJECT_DIR/{_UV_CACHE}}}"; fi',
]


def _command(pipeline: Pipeline, text: str) -> str:
    """Make a command that calls `nox`, ours or the user's, use the pinned Nox in the project's folder."""
    if not text.startswith("nox "):
        return text
    uvx, *args = pipeline.nox_command
    folder = [] if pipeline.path() == "." else ["--directory", pipeline.path()]
    return shlex.join([uvx, *folder, *args]) + text.removeprefix("nox")


def _lines(pipeline: Pipeline, steps: Iterable[Step]) -> list[str]:
    return [_command(pipeline, step["run"]) for step in steps]


def _nox(pipeline: Pipeline, args: list[str]) -> list[str]:
    return [_command(pipeline, " ".join(map(shell_word, ["nox", *args])))] if args else []


def _variables(checkout: Checkout) -> Node:
    submodules = {False: "none", True: "normal", "recursive": "recursive"}[checkout.submodules]
    return {
        "NOX_SCRIPT_MODE": "none",  # uvx has installed what the noxfile asks for
        "GIT_DEPTH": str(checkout.depth),
        "GIT_SUBMODULE_STRATEGY": submodules,
        "GIT_LFS_SKIP_SMUDGE": "0" if checkout.lfs else "1",
    }


def _common(image: str | None, checkout: Checkout, cache_key: str) -> Node:
    return {
        "image": {"name": image, "entrypoint": [""]} if image else _IMAGE,
        "variables": _variables(checkout),
        "cache": [{"key": f"uv-{cache_key}", "paths": [_UV_CACHE]}],
        "retry": {"max": 2, "when": ["runner_system_failure"]},  # never a failed test
    }


def _needs(pipeline: Pipeline, name: str, needed: list[str]) -> list[Node]:
    """They are optional, so that one that is switched off does not block."""
    ids = [
        *(job.id for job in pipeline.jobs if job.name in needed),
        *(own for own in pipeline.ci.jobs if own in needed),
    ]
    if len(ids) > _MAX_NEEDS:
        raise StageError(f"{name} needs {len(ids)} jobs, and GitLab allows {_MAX_NEEDS}. Name fewer in `ci.needs`.")
    # The runs of other jobs must not be uploaded again as this one's.
    return [{"job": _PREFIX + job, "optional": True, "artifacts": job in pipeline.ci.jobs} for job in ids]


def _own_job(pipeline: Pipeline, name: str) -> Node:
    rules = job_rules.for_own_job(pipeline, needs.conditions_of_own_job(pipeline, name))
    needed = _needs(pipeline, name, needs.before_own_job(pipeline, name))
    return without_blanks({"stage": "test", "rules": rules, **pipeline.ci.jobs[name], "needs": needed})


def _folder_cache(pipeline: Pipeline, job: CiJob) -> list[Node]:
    """One for all of `ci.cache`, since a job may have only four. Jobs with the same list share and replace it."""
    folders = sorted(map(pipeline.path, job.ci.cache))
    return [{"key": f"folders-{job.cache_id(' '.join(folders))}", "paths": folders}] if folders else []


def _stage_job(pipeline: Pipeline, job: CiJob) -> Node:
    ci, runs = job.ci, pipeline.path(RESULTS, "runs")
    node: Node = {
        "stage": "test",
        "rules": list(job_rules.for_job(pipeline, job)),
        "tags": list(job.runner),
        "needs": _needs(pipeline, job.name, needs.before_job(pipeline, job)),
        "allow_failure": ci.allow_failure or None,
        **_common(job.image, ci.checkout, pipeline.environments(job)),
        "timeout": f"{job.minutes} minutes",
        "before_script": [*([INSTALL_GIT] if pipeline.needs_git(job) else []), *_lines(pipeline, ci.setup), *_GET_UV],
        "script": [
            *_nox(pipeline, job.prepare_args),
            *_lines(pipeline, ci.before),
            *_nox(pipeline, job.nox_args),
            *_lines(pipeline, ci.after),
        ],
        "artifacts": {"when": "always", "paths": [runs], "reports": {"junit": f"{runs}/*/junit.xml"}},
    }
    node["cache"] += _folder_cache(pipeline, job)
    if ci.affected:
        node["cache"] += records.caches(pipeline)
        node["variables"] |= records.DEFAULTS
    if not job.image and job.system not in (None, "linux"):
        del node["image"]
    return merged(without_blanks(node), ci.job)


def _stage_jobs(pipeline: Pipeline) -> Node:
    """What a stage's jobs have in common is written once, as a template that they extend."""
    groups: dict[tuple[str, str], dict[str, Node]] = {}
    for job in pipeline.jobs:
        node = _stage_job(pipeline, job)
        groups.setdefault((job.name, repr(node["rules"])), {})[_PREFIX + job.id] = node
    entries: Node = {}
    for (stage, _), jobs in groups.items():
        first, *others = jobs.values()
        if not others:
            entries |= jobs
            continue
        template = f".{_PREFIX}{stage}"
        while template in entries:
            template += "+"
        shared = entries[template] = {
            key: value for key, value in first.items() if all(job.get(key) == value for job in others)
        }
        for name, node in jobs.items():
            entries[name] = {"extends": template} | {key: value for key, value in node.items() if key not in shared}
    return entries


def _gate_jobs(pipeline: Pipeline) -> Node:
    ci, template, report = pipeline.ci, f".{_PREFIX}ci-gate", pipeline.path(RESULTS, "report")
    shared = {
        "rules": job_rules.for_events(pipeline, pipeline.triggers),
        "tags": list(runner_labels(ci.gate_runner)),
        **_common(ci.image, pipeline.gate_checkout, "gate"),
        "timeout": f"{GATE_MINUTES} minutes",
        "before_script": [
            *([INSTALL_GIT] if ci.image and any(map(pipeline.needs_git, pipeline.jobs)) else []),
            *_lines(pipeline, ci.setup if ci.gate_setup is None else ci.gate_setup),
            *_GET_UV,
        ],
    }
    check = {"extends": template, "stage": "test", "script": _nox(pipeline, ["-s", "ci-generate", "--", "--check"])}
    gate = {
        "extends": template,
        "stage": ".post",  # `needs` would hold only 50 jobs
        "when": "always",
        "script": [*_nox(pipeline, ["-s", "ci-gate"]), *_lines(pipeline, ci.gate_after)],
        "coverage": r"/stages > The gate .*, coverage \d+\.\d+%/",
        "artifacts": {
            "when": "always",
            "paths": [report, pipeline.path(RESULTS, "runs")],  # the page links to the runs' logs
            "reports": {"coverage_report": {"coverage_format": "cobertura", "path": f"{report}/coverage.xml"}},
        },
    }
    # The check is a job of its own, because GitLab starts no pipeline whose only job is in .post.
    return {template: without_blanks(shared), f"{_PREFIX}ci-generate": check, "ci-gate": gate}


def render(pipeline: Pipeline) -> GeneratedFile:
    for name in pipeline.ci.jobs.keys() & {job.id for job in pipeline.jobs}:
        raise StageError(f"`ci.jobs.{name}` has the id of a stage's job. Rename it.")
    own_jobs = {_PREFIX + name: _own_job(pipeline, name) for name in pipeline.ci.jobs}
    text = generated_files.as_yaml(own_jobs | _stage_jobs(pipeline) | _gate_jobs(pipeline))
    return GeneratedFile(pipeline.repository / PATH, text)
