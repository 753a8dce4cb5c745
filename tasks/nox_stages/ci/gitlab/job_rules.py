"""Writes a job's `rules`, of which the first that matches decides."""

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any

from nox_stages.ci import paths, patterns
from nox_stages.ci.conditions import Conditions, Fact, Trigger
from nox_stages.ci.events import EVENT_VARIABLE, STAGES_VARIABLE
from nox_stages.ci.gitlab import OWN_FILES, records
from nox_stages.ci.gitlab.context import MANUAL_SOURCES
from nox_stages.ci.pipeline import CiJob, Pipeline
from nox_stages.util import files

Rule = dict[str, Any]
_MAX_CHANGES = 50  # patterns in one rule
_FROM_MERGE_REQUEST = '$CI_PIPELINE_SOURCE == "merge_request_event"'
_IS_MERGE_REQUEST = f'{_FROM_MERGE_REQUEST} && $CI_MERGE_REQUEST_EVENT_TYPE != "merge_train"'
_IS_PUSH = '$CI_PIPELINE_SOURCE == "push"'


def _escape(text: str) -> str:
    """Text within a regular expression. GitLab's own parser trips over several characters, even after a backslash."""
    special = r"[^\w\x80-\U0010ffff-]"
    return re.sub(special, lambda found: f"\\{found[0]}" if found[0] in "./" else f"\\x{ord(found[0]):02x}", text)


def _branches(pipeline: Pipeline) -> str:
    return f"/^({'|'.join(patterns.as_regex(name, _escape) for name in pipeline.ci.branches)})$/"


def _trigger(pipeline: Pipeline, trigger: Trigger) -> str:
    name = f"/^{_escape(trigger.name)}{'.*' if trigger.is_prefix else ''}$/i"
    return {
        "pull-request": _IS_MERGE_REQUEST,
        "merge-queue": f'{_FROM_MERGE_REQUEST} && $CI_MERGE_REQUEST_EVENT_TYPE == "merge_train"',
        "push": f"{_IS_PUSH} && $CI_COMMIT_TAG == null && $CI_COMMIT_BRANCH =~ {_branches(pipeline)}",
        "tag": f"{_IS_PUSH} && $CI_COMMIT_TAG && $CI_COMMIT_TAG =~ {name}",
        "manual": f"$CI_PIPELINE_SOURCE =~ /^({'|'.join(MANUAL_SOURCES)})$/",
        "schedule": f'$CI_PIPELINE_SOURCE == "schedule" && $CI_PIPELINE_SCHEDULE_DESCRIPTION =~ {name}',
    }[trigger.kind]


def _fact(fact: Fact) -> str:
    label = f"/(^|,){_escape(fact.label)}(,|$)/i"
    return {
        "draft": '$CI_MERGE_REQUEST_DRAFT == "true"',
        "fork": "$CI_MERGE_REQUEST_SOURCE_PROJECT_ID != $CI_MERGE_REQUEST_PROJECT_ID",
        "label": f"$CI_MERGE_REQUEST_LABELS =~ {label}",
        "no-label": f"$CI_MERGE_REQUEST_LABELS !~ {label}",
    }[fact.kind]


def _globs(pattern: str) -> list[str]:
    """A pattern as Ruby's `fnmatch` needs it: there, ** spans folders only before a slash."""
    glob = re.sub(r"\*\*(?!/)", "**/*", "**" if pattern == "." else pattern)
    return [glob] if glob.endswith("**/*") else [glob, f"{glob}/**/*"]


def _submodules(pipeline: Pipeline) -> list[str]:
    path = pipeline.repository / ".gitmodules"
    text = files.read_text(path, errors="replace") if path.is_file() else ""
    return re.findall(r'(?m)^\s*path\s*=\s*"?(.*?)"?\s*$', text)


def _changes(pipeline: Pipeline, job: CiJob) -> list[str]:
    """What `paths.why_untouched` looks for."""
    wanted = [paths.from_root(pipeline.path(), pattern) for pattern in job.ci.paths]
    settings = [paths.from_root(pipeline.path(), name) for name in paths.settings_files(pipeline.project, job)]
    above = {str(parent) for pattern in wanted for parent in PurePosixPath(pattern).parents}
    folders = [name for name in settings if (pipeline.repository / name).is_dir()]
    globs = [glob for pattern in (*wanted, *folders) for glob in _globs(pattern)]
    return list(dict.fromkeys([*globs, *filter(above.__contains__, _submodules(pipeline)), *settings, *OWN_FILES]))


def for_events(pipeline: Pipeline, triggers: Iterable[Trigger]) -> list[Rule]:
    return [{"if": _trigger(pipeline, trigger)} for trigger in triggers]


def _exclusions_and_choices(conditions: Conditions) -> Iterator[Rule]:
    """What comes before the triggers: the exclusions, and the variables by which a person chooses what runs."""
    for exclusion in conditions.exclusions:
        yield {"if": " && ".join([_IS_MERGE_REQUEST, *map(_fact, exclusion.facts)]), "when": "never"}
    if conditions.stages:
        yield {"if": f"${STAGES_VARIABLE} =~ /(^|\\s)({'|'.join(conditions.stages)})(\\s|$)/i"}
    yield {"if": f"${STAGES_VARIABLE}", "when": "never"}
    if conditions.triggers:
        names = [
            trigger.name or trigger.kind for trigger in conditions.triggers if trigger.kind in ("manual", "schedule")
        ]
        if names:
            yield {"if": f"${EVENT_VARIABLE} =~ /^({'|'.join(map(_escape, names))})$/"}
        yield {"if": f"${EVENT_VARIABLE}", "when": "never"}


def for_own_job(pipeline: Pipeline, conditions: Conditions) -> list[Rule]:
    return [*_exclusions_and_choices(conditions), *for_events(pipeline, conditions.triggers or pipeline.triggers)]


def _conditions(pipeline: Pipeline, job: CiJob) -> Iterator[Rule]:
    triggers = job.conditions.triggers or pipeline.triggers
    yield from _exclusions_and_choices(job.conditions)
    if job.filters_paths and Trigger("pull-request") in triggers:
        is_filtered = f"{_IS_MERGE_REQUEST} && $CI_MERGE_REQUEST_TARGET_BRANCH_NAME =~ {_branches(pipeline)}"
        changes = _changes(pipeline, job)
        for start in range(0, len(changes), _MAX_CHANGES):
            yield {"if": is_filtered, "changes": changes[start : start + _MAX_CHANGES]}
        yield {"if": is_filtered, "when": "never"}
    yield from for_events(pipeline, triggers)


def for_job(pipeline: Pipeline, job: CiJob) -> Iterator[Rule]:
    """With `ci.affected`, a push to the default branch publishes its records, and a merge request fetches them."""
    for rule in _conditions(pipeline, job):
        if job.ci.affected and rule["if"] == _trigger(pipeline, Trigger("push")):
            is_default = f"{rule['if']} && $CI_COMMIT_BRANCH =~ /^{_escape(pipeline.ci.default_branch)}$/"
            yield {"if": is_default, "variables": records.variables("push")}
        is_request = rule["if"].startswith(_IS_MERGE_REQUEST) and "when" not in rule
        yield rule | {"variables": records.variables("pull")} if job.ci.affected and is_request else rule
