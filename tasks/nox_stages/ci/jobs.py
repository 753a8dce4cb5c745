"""Derives the CI jobs from the settings."""

import re
from collections.abc import Collection, Iterator

from nox_stages import places
from nox_stages.ci import needs, providers
from nox_stages.ci.conditions import conditions_of
from nox_stages.ci.pipeline import GATE, LISTING, CiJob
from nox_stages.ci.rules import shareable_axes
from nox_stages.plan.selection import stages_with_tests
from nox_stages.project.project import Project
from nox_stages.settings.model import Stage
from nox_stages.settings.settings import Row, Settings
from nox_stages.util import files
from nox_stages.util.errors import StageError, did_you_mean

Runner = tuple[str, ...]


def _system(runner: Runner, stage: Stage) -> str | None:
    return next(filter(None, map(providers.named(stage.ci.provider).runner_system, runner)), None)


def _runner(row: Row) -> Runner | None:
    """The labels of the row's runner. None if that is known to be on none of the stage's platforms."""
    stage = row.stage
    if row.runner is None:
        defaults = providers.named(stage.ci.provider).default_runners
        return next((runner for system, runner in defaults.items() if system in stage.platforms), None)
    return row.runner if _system(row.runner, stage) in (None, *stage.platforms) else None


def _job_id(title: str, taken: Collection[str]) -> str:
    """A unique key for the job, which is also part of its artifact's name."""
    short = title.lower().replace("python=", "").replace("deps=", "").replace("world_size=", "w")
    slug = re.sub(r"[^a-z0-9]+", "-", short)[:80].strip("-")
    while slug in taken or slug in (GATE, LISTING) or re.search(r"-attempt-\d+$", slug):
        slug = f"{slug[:80]}-x{files.digest(f'{title} {slug}'.encode())[:6]}"
    return slug


def _title(settings: Settings, rows: list[Row], shard: tuple[int, int] | None) -> str:
    """The session's name, with all the values of an axis that is shared: `world_size=2|4`."""
    points, label = [settings.parameters(row.variant) for row in rows], rows[0].label
    axes = ", ".join(f"{axis}={'|'.join(dict.fromkeys(repr(point[axis]) for point in points))}" for axis in points[0])
    parts = [f"({axes})" if axes else "", f" {shard[0]}/{shard[1]}" if shard else "", f" on {label}" if label else ""]
    return rows[0].name + "".join(parts)


def _shards(stage: Stage) -> list[tuple[int, int] | None]:
    count = 1 if stage.runs_commands else stage.ci.shards
    return [(index, count) for index in range(1, count + 1)] if count > 1 else [None]


def _rows_by_job(settings: Settings, name: str) -> Iterator[tuple[Runner, list[Row]]]:
    """Rows share a job if they differ only along `ci.share-job`, and in nothing that the job itself depends on."""
    rows = [row for row in settings.rows[name] if row.stage.ci.on != ()]
    shared: dict[tuple[Runner, str], list[Row]] = {}
    for row in rows:
        if (runner := _runner(row)) is not None:
            stage, along = row.stage, {axis.replace("-", "_") for axis in row.stage.ci.share_job}
            fixed = {axis: value for axis, value in settings.parameters(row.variant).items() if axis not in along}
            key = (fixed, row.label, stage.ci, stage.ci.in_container and stage.container, stage.runs_commands)
            shared.setdefault((runner, repr(key)), []).append(row)
    if rows and not shared:
        raise StageError(
            f"none of the `ci.runners` of {name} is on one of its `platforms`. Add one, "
            "or set ci.on = [] to keep it out of CI."
        )
    return ((runner, together) for (runner, _), together in shared.items())


def _check_inherited_sharing(settings: Settings) -> None:
    """A stage need not have the axes that the top-level `ci.share-job` names, but some stage must."""
    axes = {axis for row in settings.distinct_rows() for axis in shareable_axes(row.stage)}
    for axis in settings.defaults.ci.share_job:
        if axis.replace("_", "-") not in axes:
            raise StageError(f'`ci.share-job`: no stage has an axis "{axis}".{did_you_mean(axis, axes)}')


def plan_jobs(project: Project) -> list[CiJob]:
    """One job for each variant, runner and shard of each stage that runs in CI, less those that share one."""
    settings, jobs = project.settings, dict[str, CiJob]()
    _check_inherited_sharing(settings)
    for name in stages_with_tests(project):
        for runner, rows in _rows_by_job(settings, name):
            stage = rows[0].stage
            provider = providers.named(stage.ci.provider)
            for shard in _shards(stage):
                title = _title(settings, rows, shard)
                job_id = _job_id(title, jobs)
                jobs[job_id] = CiJob(
                    id=job_id,
                    title=title,
                    provider=provider.key,
                    rows=tuple(rows),
                    sessions=tuple(settings.session_name(row.variant) for row in rows),
                    runner=runner,
                    system=_system(runner, stage),
                    shard=shard,
                    stage_image=places.spec_for(stage).ci_job_image if stage.ci.in_container else None,
                    conditions=conditions_of(name, stage.ci, is_hosted=provider.is_hosted(runner)),
                )
    needs.check(settings, providers.named(None).key)
    return list(jobs.values())
