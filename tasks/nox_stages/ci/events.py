"""The event that started a pipeline."""

from collections.abc import Mapping
from typing import Literal, get_args

import msgspec

from nox_stages.settings.ci import Ci
from nox_stages.util.errors import StageError

EventKind = Literal["pull-request", "merge-queue", "push", "tag", "manual", "schedule"]
NAMED_KINDS: dict[str, EventKind] = {kind: kind for kind in get_args(EventKind) if kind != "schedule"}
TAG_PREFIX = "tag:"
EVENT_VARIABLE = "NOX_STAGES_EVENT"
STAGES_VARIABLE = "NOX_STAGES_ONLY"


class Event(msgspec.Struct, frozen=True):
    kind: EventKind = "pull-request"
    name: str = ""  # the tag, or the schedule's name or cron line
    stages: tuple[str, ...] = ()  # those that a person or another workflow chose, whatever their `ci.on`
    is_for_pull_request: bool = False  # whether that is what started the workflow which called this one
    # Of a pull request:
    labels: tuple[str, ...] = ()
    is_draft: bool = False
    is_from_fork: bool = False
    target_branch: str | None = None
    target_commit: str | None = None  # where the checkout's remote may not be the target's repository
    # The change is what `head` has beyond `base`. With no base, any file may have changed.
    base: str | None = None
    head: str | None = "HEAD"  # None is the working tree


def _flag(env: Mapping[str, str], name: str) -> bool:
    value = env.get(name, "").strip().lower()
    if value not in ("", "true", "false", "1", "0"):
        raise StageError(f"{name} must be true or false, not {env[name]!r}")
    return value in ("true", "1")


def stated_event(env: Mapping[str, str], ci: Ci) -> Event | None:
    """The event as the variables of a pipeline on any service describe it, if they do."""
    name, base = env.get(EVENT_VARIABLE, "").strip(), env.get("NOX_STAGES_BASE", "").strip() or None
    if not name:
        return None
    if name in ci.schedules:
        return Event("schedule", name)
    if name.startswith(TAG_PREFIX) and name != TAG_PREFIX:
        return Event("tag", name.removeprefix(TAG_PREFIX))
    if name == "pull-request":
        labels = tuple(label.strip() for label in env.get("NOX_STAGES_LABELS", "").split(","))
        is_draft, is_from_fork = _flag(env, "NOX_STAGES_DRAFT"), _flag(env, "NOX_STAGES_FORK")
        target = (base or ci.default_branch).removeprefix("refs/heads/").removeprefix("origin/")
        return Event(labels=labels, is_draft=is_draft, is_from_fork=is_from_fork, target_branch=target, base=target)
    if name in NAMED_KINDS and name != "tag":
        return Event(NAMED_KINDS[name], base=None if name == "manual" else base)
    choices = [f"{TAG_PREFIX}NAME" if kind == "tag" else kind for kind in (*NAMED_KINDS, *ci.schedules)]
    raise StageError(f"{EVENT_VARIABLE} is {name!r}, which is not an event. Choose from {', '.join(choices)}.")
