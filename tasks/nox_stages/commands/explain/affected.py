"""For `explain -- --stage-affected`: the tests that would run, and why."""

from nox_stages.affected import conditions, store
from nox_stages.affected.choice import choose, with_failures
from nox_stages.affected.selector import scan
from nox_stages.affected.store import Everything
from nox_stages.plan.plan import Plan
from nox_stages.project.project import Project
from nox_stages.results import store as runs
from nox_stages.runner.earlier import last_record

EVERY_TEST = "every test"


def reasons(project: Project, plan: Plan) -> dict[str, str]:
    """By test. The environment is not looked at, since `explain` builds and starts nothing."""
    try:
        recorded = store.read(runs.affected_file(project, str(plan.run_id)))
    except Everything as reason:
        return {EVERY_TEST: str(reason)}
    last = last_record(runs.runs_folder(project) / str(plan.run_id))
    choice = choose(
        project.root,
        with_failures(recorded, last),
        scan(project, recorded)[1],
        conditions.of_plan(project, plan),
        sees_all_python=not plan.stage.before,
        ignored_conditions=[name for name in recorded.conditions if not conditions.is_of_plan(name)],
    )
    if choice.everything:
        return {EVERY_TEST: choice.everything}
    known = {test.id for test in recorded.tests.values()}
    others = {
        test.id: f"its last outcome is {test.outcome}" for test in (last.tests if last else ()) if test.id not in known
    }
    return others | {recorded.tests[key].id: why for key, why in choice.due.items()}
