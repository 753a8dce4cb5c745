"""For `explain` with `--stage-affected` or `--stage-quick`: the tests that would run, and why."""

from nox_stages.affected import changes, evidence, select
from nox_stages.plan.plan import Plan
from nox_stages.project.contents import Scanner
from nox_stages.project.project import Project
from nox_stages.results import store
from nox_stages.runner import inputs
from nox_stages.util import fingerprint
from nox_stages.util.text import short_list

EVERY_TEST = "every test"


def reasons(project: Project, plan: Plan) -> dict[str, str]:
    """By test. The environment is not looked at, since `explain` builds and starts nothing."""
    try:
        recorded = evidence.read(store.affected_file(project, str(plan.run_id)))
    except evidence.NoEvidence as reason:
        return {EVERY_TEST: str(reason)}
    of_plan = {name: digest for name, digest in recorded.inputs.items() if not inputs.is_of_context(name)}
    if different := fingerprint.changed(of_plan, inputs.for_evidence(plan, inputs.digests_of_plan(project, plan))):
        return {EVERY_TEST: f"{short_list(different)} changed"}
    scanner = Scanner(project)
    selection = select.select(
        plan.request.selection, recorded, changes.since(recorded, project.root, scanner, scanner.scan())
    )
    return {EVERY_TEST: selection.why_all} if selection.why_all else selection.reasons
