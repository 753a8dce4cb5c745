"""`replay`: says what it cannot match, runs the record again, and says what turned out different."""

import os
from pathlib import Path

from msgspec.structs import replace

from nox_stages import console, phrases
from nox_stages.call import Call
from nox_stages.errors import StageError
from nox_stages.replay import recorded
from nox_stages.replay.replanner import Replanner
from nox_stages.run import store
from nox_stages.run.record import Inputs
from nox_stages.run.stage import conclude, run_stage

_LONGEST_REMARK = 2000


def _differences(then: Inputs, now: Inputs) -> list[str]:
    """What the environment turned out not to match."""
    if not (then.packages and now.packages):
        return []
    before, after = (
        {"Python": inputs.python_version, "world size": str(inputs.world_size), **inputs.packages}
        for inputs in (then, now)
    )
    return [
        f"{name} {after.get(name, 'absent')} (was {before.get(name, 'absent')})"
        for name in sorted({*before, *after})
        if before.get(name) != after.get(name)
    ]


def _locate(call: Call, word: str) -> Path:
    for folder in (call.invoked_from, call.project.root, store.runs_folder(call.project)):
        if os.path.exists(folder / word):
            return folder / word
    raise StageError(f"{word} does not exist. {recorded.WHAT_TO_GIVE}")


def _tell(text: str, style: str) -> None:
    """For lines that quote the record."""
    console.say(phrases.printable(text[:_LONGEST_REMARK]), style)


def replay(call: Call) -> None:
    if not call.options.words:
        raise StageError(f"name the run, as in `nox -s replay -- unit_py3.12`. {recorded.WHAT_TO_GIVE}")
    run = recorded.read(_locate(call, call.options.words[0]))
    planner = Replanner(call, run)
    project, plan = planner.plan(call.options.words[1:])
    _tell(f"replaying {run.id} of {run.started} ({run.status})", "note")
    for line in planner.unmatched:
        _tell(f"cannot match {line}", "warn")
    again = run_stage(project, plan, replace(call.policy, trust=False), project.results / "replays" / plan.run_id)
    if differences := _differences(run.inputs, again.inputs):
        _tell(f"the environment differed from the recorded one: {phrases.some(differences, 10)}", "warn")
    conclude(again)
