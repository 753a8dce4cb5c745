"""Reads the event, and writes a step's outputs, in a running workflow."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from nox_stages.ci.events import Event
from nox_stages.util import files
from nox_stages.util.errors import StageError

JOBS_OUTPUT, OFF_OUTPUT, COMMITS_OUTPUT = "jobs", "switched-off", "commits"


class _Label(msgspec.Struct):
    name: str


class _Repository(msgspec.Struct, frozen=True):
    full_name: str = ""
    fork: bool = False


class _Branch(msgspec.Struct, frozen=True):
    sha: str | None = None
    ref: str | None = None
    repo: _Repository | None = _Repository()  # None once a fork has been deleted


class _PullRequest(msgspec.Struct, frozen=True):
    labels: tuple[_Label, ...] = ()
    draft: bool = False
    base: _Branch = _Branch()
    head: _Branch = _Branch()


class _MergeGroup(msgspec.Struct, frozen=True):
    base_ref: str = ""


class _Payload(msgspec.Struct):
    schedule: str = ""
    before: str | None = None
    ref: str = ""
    repository: _Repository = _Repository()
    pull_request: _PullRequest = _PullRequest()
    merge_group: _MergeGroup = _MergeGroup()


def _read_payload(path: str | None) -> _Payload:
    if not path:
        return _Payload()
    try:
        return msgspec.json.decode(files.read_bytes(Path(path), 64 * files.MEGABYTE), type=_Payload)
    except (StageError, ValueError, msgspec.DecodeError, RecursionError) as error:
        raise StageError(
            f"cannot read the event in GITHUB_EVENT_PATH ({error}), so it is unknown which stages must have run. "
            "Outside GitHub, unset GITHUB_EVENT_NAME."
        ) from None


def _pull_request(env: Mapping[str, str], payload: _Payload) -> Event:
    request, head = payload.pull_request, payload.pull_request.head.repo
    ours = (
        env.get("GITHUB_REPOSITORY") or (request.base.repo or _Repository()).full_name or payload.repository.full_name
    )
    target = env.get("GITHUB_BASE_REF") or request.base.ref
    return Event(
        labels=tuple(label.name for label in request.labels),
        is_draft=request.draft,
        # `fork` is also true within a repository that is itself a fork.
        is_from_fork=not head or (head.full_name.lower() != ours.lower() if ours and head.full_name else head.fork),
        target_branch=target,
        base=request.base.sha or target,
    )


def read_event(env: Mapping[str, str]) -> Event:
    """The current event. One that does not trigger the workflow counts as a pull request with no labels."""
    name = env["GITHUB_EVENT_NAME"]
    if name not in ("pull_request", "merge_group", "push", "schedule", "workflow_dispatch"):
        return Event(target_branch=env.get("GITHUB_BASE_REF"))
    payload = _read_payload(env.get("GITHUB_EVENT_PATH"))
    ref = env.get("GITHUB_REF") or payload.ref
    match name:
        case "pull_request":
            return _pull_request(env, payload)
        case "merge_group":
            # The branch, and not `base_sha`: a queue may merge the entries ahead of this one on this one's check alone.
            return Event("merge-queue", base=payload.merge_group.base_ref.removeprefix("refs/heads/") or None)
        case "push" if ref.startswith("refs/tags/"):
            return Event("tag", ref.removeprefix("refs/tags/"))
        case "push":
            return Event("push", base=payload.before)
        case "schedule" if not payload.schedule:
            raise StageError(
                "the event in GITHUB_EVENT_PATH has no `schedule`, so it is unknown which stages must have run. "
                'To try a schedule, point that variable at a file such as {"schedule": "0 3 * * 6"}.'
            )
        case "schedule":
            return Event("schedule", payload.schedule)
    return Event("manual")


def write_outputs(env: Mapping[str, str], listing: str, off: list[str], commits: str) -> None:
    outputs = {JOBS_OUTPUT: listing, OFF_OUTPUT: msgspec.json.encode(off).decode(), COMMITS_OUTPUT: commits}
    with open(env["GITHUB_OUTPUT"], "a", encoding="utf-8") as file:
        file.writelines(f"{name}={value}\n" for name, value in outputs.items())
