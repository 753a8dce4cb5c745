"""`replay`: says what it cannot match, runs the record again, and says what turned out different."""

import os
from pathlib import Path

from msgspec.structs import replace

from nox_stages.commands.replay import recorded
from nox_stages.commands.replay.replanner import Replanner
from nox_stages.plan.invocation import Invocation
from nox_stages.results import store
from nox_stages.results.record import Inputs
from nox_stages.runner.stage import raise_unless_passed, run_stage
from nox_stages.util import console
from nox_stages.util.errors import StageError
from nox_stages.util.text import escape_unprintable, short_list

_MAX_LINE_LENGTH = 2000


def _differences(recorded_inputs: Inputs, new_inputs: Inputs) -> list[str]:
    """How the new environment differs from the recorded one."""
    if not (recorded_inputs.packages and new_inputs.packages):
        return []
    before, after = (
        {"Python": inputs.python_version, "world size": str(inputs.world_size), **inputs.packages}
        for inputs in (recorded_inputs, new_inputs)
    )
    return [
        f"{name} {after.get(name, 'absent')} (was {before.get(name, 'absent')})"
        for name in sorted({*before, *after})
        if before.get(name) != after.get(name)
    ]


def _locate(invocation: Invocation, arg: str) -> Path:
    for folder in (invocation.invoked_from, invocation.project.root, store.runs_folder(invocation.project)):
        if os.path.exists(folder / arg):
            return folder / arg
    raise StageError(f"{arg} does not exist. {recorded.USAGE_HINT}")


def _say_untrusted(text: str, style: str) -> None:
    """Print a line that quotes the record, shortened and escaped."""
    console.say(escape_unprintable(text[:_MAX_LINE_LENGTH]), style)


def replay(invocation: Invocation) -> None:
    if not invocation.options.args:
        raise StageError(f"name the run, as in `nox -s replay -- unit_py3.12`. {recorded.USAGE_HINT}")
    run = recorded.read(_locate(invocation, invocation.options.args[0]))
    planner = Replanner(invocation, run)
    project = invocation.project
    plan = planner.plan(invocation.options.args[1:])
    console.hide(plan.redactor())
    _say_untrusted(f"replaying {run.id} of {run.started} ({run.status})", "note")
    for line in planner.unmatched:
        _say_untrusted(f"cannot match {line}", "warn")
    folder = project.results / "replays" / str(plan.run_id)
    replayed, _ = run_stage(project, plan, replace(invocation.policy, trust=False), apart=folder)
    if differences := _differences(run.inputs, replayed.inputs):
        _say_untrusted(f"the environment differed from the recorded one: {short_list(differences, 10)}", "warn")
    raise_unless_passed(replayed)
