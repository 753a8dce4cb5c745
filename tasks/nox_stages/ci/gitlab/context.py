"""Reads the event from the variables of a running pipeline."""

from collections.abc import Mapping

from nox_stages.ci.events import Event

MANUAL_SOURCES = ("web", "api", "trigger", "pipeline")


def _merge_request(env: Mapping[str, str]) -> Event:
    if env.get("CI_MERGE_REQUEST_EVENT_TYPE") == "merge_train":
        return Event("merge-queue")
    target = env.get("CI_MERGE_REQUEST_TARGET_BRANCH_NAME")
    return Event(
        labels=tuple(env.get("CI_MERGE_REQUEST_LABELS", "").split(",")),
        is_draft=env.get("CI_MERGE_REQUEST_DRAFT") == "true",
        is_from_fork=env.get("CI_MERGE_REQUEST_SOURCE_PROJECT_ID") != env.get("CI_MERGE_REQUEST_PROJECT_ID"),
        target_branch=target,
        # A fork's pipeline runs in the fork. The first is set where HEAD is the merged result.
        target_commit=env.get("CI_MERGE_REQUEST_TARGET_BRANCH_SHA") or env.get("CI_MERGE_REQUEST_DIFF_BASE_SHA"),
        # The merge request's own diff, as `rules:changes` has it, also where HEAD is the merged result.
        base=env.get("CI_MERGE_REQUEST_DIFF_BASE_SHA") or target,
        head=env.get("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA") or "HEAD",
    )


def read_event(env: Mapping[str, str]) -> Event:
    """The current event. One that does not start our jobs counts as a merge request with no labels."""
    match env["CI_PIPELINE_SOURCE"]:
        case "merge_request_event":
            return _merge_request(env)
        case "push" if tag := env.get("CI_COMMIT_TAG"):
            return Event("tag", tag)
        case "push":
            # No base: GitLab may cancel a waiting pipeline for a later push, which need not touch the same files.
            return Event("push")
        case "schedule":
            return Event("schedule", env.get("CI_PIPELINE_SCHEDULE_DESCRIPTION", ""))
        case source if source in MANUAL_SOURCES:
            return Event("manual")
    return Event()
