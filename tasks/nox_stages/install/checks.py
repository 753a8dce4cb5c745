"""What an environment must pass before a stage runs in it."""

import os
from collections.abc import Mapping

from nox_stages import console
from nox_stages.errors import StageError
from nox_stages.install.facts import OLDEST, Facts
from nox_stages.places.place import Place
from nox_stages.places.supervisor import run_tool
from nox_stages.plan.install import uses_xdist
from nox_stages.plan.plan import Plan
from nox_stages.settings.model import Stage


def _tools(stage: Stage) -> list[str]:
    needed = {"pytest": not stage.command, "coverage": stage.coverage != "off", "pytest-xdist": uses_xdist(stage)}
    return [name for name, is_needed in needed.items() if is_needed]


def refuse_absent_tools(stage: Stage, facts: Facts) -> None:
    if absent := [name for name in _tools(stage) if name not in facts.packages]:
        raise StageError(
            f'{facts.executable} lacks {" and ".join(absent)}, and mode "existing" installs nothing. '
            f"Install {'them' if absent[1:] else 'it'} there."
        )


def refuse_old_tools(stage: Stage, facts: Facts, advice: str) -> None:
    for name in facts.too_old():
        if name in _tools(stage):
            raise StageError(
                f"the environment has {name} {facts.packages[name]}, and the suite needs {OLDEST[name]} or newer. "
                f"{advice}"
            )


def verify(place: Place, plan: Plan, facts: Facts, env: Mapping[str, str]) -> None:
    settings = plan.install.settings
    if settings.verify is None:
        return
    # Away from the checkout, so that it is the installed project that gets imported.
    is_installed = plan.install.installs_project and settings.mode != "existing"
    done = run_tool(
        place,
        [facts.executable, "-c", settings.verify],
        env,
        settings.timeout,
        cwd=place.project.workshop if is_installed else place.project.root,
        prepend={"PATH": os.path.dirname(facts.executable)},
    )
    if not done.ok:
        console.relay(plan.redactor().text(done.output[-8000:] + "\n").encode())
        raise StageError(
            f"`install.verify` failed: `{settings.verify}` {done.how}. "
            "The install does not work; its output above says why."
        )
