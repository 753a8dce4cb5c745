"""When a stage runs in CI, said twice side by side: as GitHub's condition, and as the gate's test."""

import os
from collections.abc import Mapping
from pathlib import Path

import msgspec

from nox_stages import files
from nox_stages.errors import StageError
from nox_stages.settings.model import Ci

_GITHUB_NAMES = {"pull-request": "pull_request", "push": "push", "manual": "workflow_dispatch"}


class _Label(msgspec.Struct):
    name: str


class _PullRequest(msgspec.Struct):
    labels: list[_Label] = []


class _Payload(msgspec.Struct):
    schedule: str = ""
    pull_request: _PullRequest | None = None


class Event(msgspec.Struct, frozen=True):
    name: str = "pull_request"
    cron: str = ""
    labels: tuple[str, ...] = ()


def current(environ: Mapping[str, str] = os.environ) -> Event:
    """Away from GitHub, a pull request with no labels."""
    name, path, payload = environ.get("GITHUB_EVENT_NAME"), environ.get("GITHUB_EVENT_PATH"), _Payload()
    if name and path:
        try:
            payload = msgspec.json.decode(files.read_bytes(Path(path), 64 * files.MEGABYTE), type=_Payload)
        except (msgspec.DecodeError, RecursionError) as error:
            raise StageError(
                f"cannot read the event in GITHUB_EVENT_PATH ({error}), so it is unknown which stages must have run"
            ) from None
    labels = tuple(label.name for label in payload.pull_request.labels) if payload.pull_request else ()
    return Event(
        name if name in (*_GITHUB_NAMES.values(), "schedule") and name else "pull_request",
        payload.schedule,
        labels,
    )


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def condition(ci: Ci) -> str | None:
    """The job's `if`."""
    tests = []
    if ci.on is not None:
        events = [
            f"github.event.schedule == {quoted(ci.schedules[name])}"
            if name in ci.schedules
            else f"github.event_name == {quoted(_GITHUB_NAMES[name])}"
            for name in ci.on
        ]
        tests.append(f"({' || '.join(events)})" if ci.skip_label and len(events) > 1 else " || ".join(events))
    if ci.skip_label:
        tests.append(f"!contains(github.event.pull_request.labels.*.name, {quoted(ci.skip_label)})")
    return "${{ " + " && ".join(tests) + " }}" if tests else None


def why_off(ci: Ci, event: Event) -> str | None:
    """Why that condition is false for this event, if it is."""
    if ci.on is not None and not any(
        event.cron == ci.schedules[name] if name in ci.schedules else event.name == _GITHUB_NAMES[name]
        for name in ci.on
    ):
        names = [f"the schedule {name}" if name in ci.schedules else name for name in ci.on]
        return f"it runs only on {', '.join(names)}" if names else "it never runs in CI"
    if ci.skip_label and ci.skip_label.lower() in map(str.lower, event.labels):  # GitHub ignores case too
        return f"the pull request has the label {ci.skip_label}"
    return None
