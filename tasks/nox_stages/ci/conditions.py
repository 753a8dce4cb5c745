"""When a job runs, as plain values. The gate evaluates them, and a provider writes them in its own language.

A job runs if any of its triggers matches the event, unless the event is a pull request to which one of its exclusions
applies. Where a run names its stages, those names take the place of the triggers.
Names are compared without regard to case, since not every service can tell case apart.
"""

from typing import Literal

import msgspec

from nox_stages.ci.events import NAMED_KINDS, TAG_PREFIX, Event, EventKind
from nox_stages.settings.ci import Ci

DEFAULT_FORK_LABEL = "safe-to-test"


class Trigger(msgspec.Struct, frozen=True):
    kind: EventKind
    name: str = ""  # of the schedule or the tag
    is_prefix: bool = False  # any tag that begins with `name`
    cron: str = ""

    def matches(self, event: Event) -> bool:
        actual, wanted = event.name.lower(), self.name.lower()
        if event.kind != self.kind:
            return False
        if self.kind == "schedule":
            return actual in (wanted, self.cron.lower())
        return actual.startswith(wanted) if self.is_prefix else actual == wanted


class Fact(msgspec.Struct, frozen=True):
    """Something about a pull request."""

    kind: Literal["draft", "fork", "label", "no-label"]
    label: str = ""

    def holds(self, event: Event) -> bool:
        has_label = self.label.lower() in map(str.lower, event.labels)
        facts = {"draft": event.is_draft, "fork": event.is_from_fork, "label": has_label, "no-label": not has_label}
        return facts[self.kind]


class Off(msgspec.Struct, frozen=True):
    """Why a job does not run."""

    reason: str
    cause: Literal["settings", "draft", "fork", "approval"] = "settings"


class Exclusion(msgspec.Struct, frozen=True):
    facts: tuple[Fact, ...]  # it applies if all of them hold
    off: Off


class Conditions(msgspec.Struct, frozen=True):
    triggers: tuple[Trigger, ...] | None  # None is every event that starts the pipeline
    exclusions: tuple[Exclusion, ...]
    otherwise: str  # the reason where no trigger matches
    stages: tuple[str, ...]  # the names by which a run can choose the job

    def why_off(self, event: Event) -> Off | None:
        if event.stages:
            if not set(self.stages).intersection(event.stages):
                return Off("this run chose other stages")
        elif self.triggers is not None and not any(trigger.matches(event) for trigger in self.triggers):
            return Off(self.otherwise)
        applying = (
            exclusion.off for exclusion in self.exclusions if all(fact.holds(event) for fact in exclusion.facts)
        )
        return next(applying, None) if event.kind == "pull-request" or event.is_for_pull_request else None


def triggers_named(name: str, ci: Ci) -> list[Trigger]:
    """What a name in `ci.on` or `ci.env` stands for."""
    if name in ci.schedules:
        return [Trigger("schedule", name, cron=ci.schedules[name])]
    if name == "tag" or name.startswith(TAG_PREFIX):
        pattern = name.removeprefix(TAG_PREFIX) if name != "tag" else "*"
        return [Trigger("tag", pattern.rstrip("*"), is_prefix=pattern.endswith("*"))]
    if name == "pull-request":  # a queue repeats a pull request's checks on what will really be merged
        return [Trigger("pull-request"), Trigger("merge-queue")]
    return [Trigger(NAMED_KINDS[name])]


def _exclusions(ci: Ci, *, is_hosted: bool) -> list[Exclusion]:
    """Those that excuse a job come before those that only put it off."""
    found = []
    if label := ci.skip_label:
        found.append(Exclusion((Fact("label", label),), Off(f"the pull request has the label {label}")))
    if label := ci.require_label:
        found.append(Exclusion((Fact("no-label", label),), Off(f"the pull request lacks the label {label}")))
    if ci.skip_drafts:
        found.append(Exclusion((Fact("draft"),), Off("the pull request is a draft", "draft")))
    if not (is_hosted if ci.forks is None else ci.forks):
        if label := ci.fork_label or (DEFAULT_FORK_LABEL if ci.forks is None else None):
            off = Off(f"the pull request is from a fork, and lacks the label {label}", "approval")
            found.append(Exclusion((Fact("fork"), Fact("no-label", label)), off))
        else:
            found.append(Exclusion((Fact("fork"),), Off("the pull request is from a fork (see `ci.forks`)", "fork")))
    return found


def conditions_of(stage: str, ci: Ci, *, is_hosted: bool) -> Conditions:
    """`is_hosted` says whether the job's runner is one of the service's own, disposable machines."""
    named = tuple(dict.fromkeys(trigger for name in ci.on or () for trigger in triggers_named(name, ci)))
    names = [f"the schedule {name}" if name in ci.schedules else name for name in ci.on or ()]
    has_pull_requests = ci.on is None or Trigger("pull-request") in named
    return Conditions(
        triggers=None if ci.on is None else named,
        exclusions=tuple(_exclusions(ci, is_hosted=is_hosted)) if has_pull_requests else (),
        otherwise=f"it runs only on {', '.join(names)}",
        stages=(stage,),
    )


def any_of(choices: list[Conditions]) -> Conditions:
    """Conditions that hold whenever one of these does. With none, they hold for every event."""
    triggers: dict[Trigger, None] = {}
    for choice in choices:
        triggers |= dict.fromkeys(choice.triggers or ())
    for_requests = [
        choice for choice in choices if choice.triggers is None or Trigger("pull-request") in choice.triggers
    ]
    exclusions = for_requests[0].exclusions if for_requests else ()
    return Conditions(
        triggers=tuple(triggers) if choices and all(choice.triggers for choice in choices) else None,
        exclusions=tuple(
            shared for shared in exclusions if all(shared in choice.exclusions for choice in for_requests)
        ),
        otherwise="",
        stages=tuple(dict.fromkeys(stage for choice in choices for stage in choice.stages)),
    )


def variables_for(ci: Ci, event: Event) -> dict[str, str]:
    """What `ci.env` sets for this event."""
    tables = [
        env for name, env in ci.env.items() if any(trigger.matches(event) for trigger in triggers_named(name, ci))
    ]
    return {name: value for table in tables for name, value in table.items()}
