"""Each provider's job conditions, evaluated as its service does, against the gate's own selection."""

import itertools

import pytest

import gitlab
import workflows
from calls import call
from nox_stages.ci.selection import select
from nox_stages.commands.ci_generate import generate
from nox_stages.util.errors import StageError

STAGES = {
    "always": "",
    "request": 'ci.on = ["pull-request"]',
    "queue": 'ci.on = ["merge-queue", "manual"]',
    "push": 'ci.on = ["push"]',
    "tags": 'ci.on = ["tag:ciflow/8gpu/*", "tag:v1.0"]',
    "weekly": 'ci.on = ["weekly", "tag"]',
    "skip": 'ci.skip-label = "don\'t (ever)"',
    "require": 'ci.require-label = "Bench"',
    "ready": "ci.skip-drafts = true",
    "ours": 'ci.runners = ["gpu"]',
    "trusting": 'ci.runners = ["gpu"], ci.forks = true',
    "reviewed": 'ci.forks = false, ci.fork-label = "bench"',
}
UNFILTERED = {"always", "skip", "require", "ready", "ours", "trusting", "reviewed"}
LABELS = ["Don't (ever)", "bench", "benchmark"]


@pytest.fixture
def generated(here):
    def generated(provider):
        lines = [f'stages.{name} = {{ {keys}{", " * bool(keys)}command = ["true"] }}' for name, keys in STAGES.items()]
        top = f'ci.provider = "{provider}"\nci.branch = ["main", "release/*"]\n'
        schedules = 'ci.schedules = { daily = "0 1 * * *", weekly = "0 3 * * 6" }\n'
        here.make(gitlab.INCLUDE, f"[tool.nox-stages]\n{workflows.PINNED}{top}{schedules}" + "\n".join(lines))
        generate(invocation := call(here))
        return invocation.project

    return generated


def selected(project, env):
    return {job.id.removesuffix("-on-gpu") for job in select(project, env).expected}


def test_on_github_they_agree_for_every_event(generated, here, tmp_path):
    project = generated("github")
    entries = workflows.read(here.root)["jobs"]

    def running(event, **payload):
        context = workflows.context_for(event, payload)
        names = {name.removesuffix("-on-gpu") for name, entry in entries.items() if workflows.starts(entry, context)}
        assert names - {"gate"} == selected(project, workflows.variables_for(context, tmp_path)) and "gate" in names
        return names - {"gate"}

    assert running("push") == running("push", ref="refs/heads/release/v1.0") == UNFILTERED | {"push"}
    assert running("merge_group") == UNFILTERED | {"request", "queue"}
    assert running("workflow_dispatch") == running("workflow_dispatch", ref="refs/tags/v1.0") == UNFILTERED | {"queue"}
    assert running("schedule", schedule="0 1 * * *") == UNFILTERED
    assert (
        running("schedule", schedule="0 3 * * 6") == running("push", ref="refs/tags/v1.01") == UNFILTERED | {"weekly"}
    )
    for tag in ("v1.0", "ciflow/8gpu/a/1"):
        assert running("push", ref=f"refs/tags/{tag}") == UNFILTERED | {"tags", "weekly"}
    label_sets = [labels for count in range(3) for labels in itertools.combinations(LABELS, count)]
    for labels, draft, owner in itertools.product(label_sets, (False, True), ("us", "them")):
        head = {"repo": {"full_name": f"{owner}/calc"}}
        request = {"labels": [{"name": name} for name in labels], "draft": draft, "head": head}
        off = {
            "skip": LABELS[0] in labels,
            "require": "bench" not in labels,
            "ready": draft,
            "ours": owner == "them",
            "reviewed": owner == "them" and "bench" not in labels,
        }
        assert running("pull_request", pull_request=request) == {"request", *UNFILTERED} - set(filter(off.get, off))


def test_they_agree_when_a_pull_requests_workflow_calls_ours(generated, here, tmp_path):
    project, request = generated("github"), {"labels": [], "draft": True, "head": {"repo": {"full_name": "us/calc"}}}
    data, context = workflows.read(here.root), workflows.context_for("pull_request", {"pull_request": request})
    inputs = {"stages": "always ready", "event": "manual"}
    started = {name for name, entry in data["jobs"].items() if workflows.starts(entry, context, inputs=inputs)}
    env = workflows.variables_for(context, tmp_path) | workflows.variables_of(data, inputs)
    assert started - {"gate"} == selected(project, env) == {"always"}


REQUEST = {"CI_PIPELINE_SOURCE": "merge_request_event", "CI_MERGE_REQUEST_PROJECT_ID": "1"}
OWN, FORK = ({**REQUEST, "CI_MERGE_REQUEST_SOURCE_PROJECT_ID": number} for number in "12")


@pytest.mark.parametrize(
    ("variables", "more", "less"),
    [
        ({"CI_PIPELINE_SOURCE": "push", "CI_COMMIT_BRANCH": "release/1.0"}, "push", ""),
        ({"CI_PIPELINE_SOURCE": "push", "CI_COMMIT_TAG": "ciflow/8gpu/1"}, "tags weekly", ""),
        ({"CI_PIPELINE_SOURCE": "web"}, "queue", ""),
        ({"CI_PIPELINE_SOURCE": "schedule", "CI_PIPELINE_SCHEDULE_DESCRIPTION": "Weekly"}, "weekly", ""),
        (OWN | {"CI_MERGE_REQUEST_DRAFT": "true"}, "request", "ready require"),
        (FORK | {"CI_MERGE_REQUEST_LABELS": "benchmark,Don't (ever)"}, "request", "skip require ours reviewed"),
        (FORK | {"CI_MERGE_REQUEST_LABELS": "a,bench"}, "request", "ours"),
        (FORK | {"CI_MERGE_REQUEST_EVENT_TYPE": "merge_train"}, "request queue", ""),
    ],
)
def test_on_gitlab_they_agree(generated, here, variables, more, less):
    project = generated("gitlab")
    here.commit()
    names = {name.removeprefix("stages:").removesuffix("-on-gpu") for name in gitlab.jobs_for(here, **variables)}
    expected = UNFILTERED.union(more.split()).difference(less.split())
    assert names == expected | {"ci-gate", "ci-generate"}
    assert selected(project, variables) == expected


def test_any_service_can_state_its_event(generated):
    project = generated("github")
    for event, more in {"push": {"push"}, "weekly": {"weekly"}, "tag:v1.0": {"tags", "weekly"}}.items():
        assert selected(project, {"NOX_STAGES_EVENT": event}) == UNFILTERED | more
    request = {"NOX_STAGES_EVENT": "pull-request", "NOX_STAGES_LABELS": "a, bench", "NOX_STAGES_FORK": "True"}
    assert selected(project, request) == {"request", *UNFILTERED} - {"ours"}
    with pytest.raises(StageError, match="NOX_STAGES_DRAFT must be true or false"):
        selected(project, request | {"NOX_STAGES_DRAFT": "maybe"})
    with pytest.raises(StageError, match="Choose from pull-request, merge-queue, push, tag:NAME, manual, daily"):
        selected(project, {"NOX_STAGES_EVENT": "pull_request"})
