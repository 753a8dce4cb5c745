"""Writes GitHub's `${{ }}` expressions."""

from nox_stages.ci.conditions import Conditions, Fact, Trigger

IS_PULL_REQUEST = "github.event_name == 'pull_request'"
IS_DRAFT = "github.event.pull_request.draft"
IS_FROM_FORK = "github.event.pull_request.head.repo.full_name != github.repository"
_EVENTS = {
    "pull-request": IS_PULL_REQUEST,
    "merge-queue": "github.event_name == 'merge_group'",
    "push": "github.event_name == 'push' && github.ref_type == 'branch'",
    "manual": "github.event_name == 'workflow_dispatch'",
}


def expression(text: str) -> str:
    return "${{ " + text + " }}"


def quoted(text: str) -> str:
    """A string literal."""
    return "'" + text.replace("'", "''") + "'"


def _trigger(trigger: Trigger) -> str:
    if trigger.kind == "schedule":
        return f"github.event.schedule == {quoted(trigger.cron)}"
    if trigger.kind == "tag":
        ref = quoted(f"refs/tags/{trigger.name}")
        test = f"startsWith(github.ref, {ref})" if trigger.is_prefix else f"github.ref == {ref}"
        return f"github.event_name == 'push' && {test}"
    return _EVENTS[trigger.kind]


def _fact(fact: Fact) -> str:
    has_label = f"contains(github.event.pull_request.labels.*.name, {quoted(fact.label)})"
    return {"draft": IS_DRAFT, "fork": IS_FROM_FORK, "label": has_label, "no-label": f"!{has_label}"}[fact.kind]


def _event_test(triggers: tuple[Trigger, ...]) -> str:
    """The input `event` stands in for the real one, which in a called workflow is the caller's."""
    names = [trigger.name or trigger.kind for trigger in triggers if trigger.kind in ("manual", "schedule")]
    stated = [f"inputs.event == {quoted(name)}" for name in names]
    return " || ".join([*stated, f"!inputs.event && ({' || '.join(map(_trigger, triggers))})"])


def tests_of(conditions: Conditions) -> list[str]:
    """Tests that are all true exactly when `conditions.why_off` gives no reason."""
    chosen = [f"contains(format(' {{0}} ', inputs.stages), {quoted(f' {stage} ')})" for stage in conditions.stages]
    usual = f"!inputs.stages && ({_event_test(conditions.triggers)})" if conditions.triggers else "!inputs.stages"
    tests = [f"({' || '.join([usual, *chosen])})"]
    if excluded := [" && ".join(map(_fact, exclusion.facts)) for exclusion in conditions.exclusions]:
        tests.append(f"!({IS_PULL_REQUEST} && ({' || '.join(excluded)}))")
    return tests
