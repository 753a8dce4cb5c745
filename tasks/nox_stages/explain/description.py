"""A plan in plain values, with its secrets hidden. `--stage-json` prints it as it is."""

import os
import shlex
from pathlib import Path
from typing import Any

from nox_stages import files
from nox_stages.explain import by_hand
from nox_stages.install import environment
from nox_stages.install.commands import Commands
from nox_stages.places.place import Place
from nox_stages.plan import variables
from nox_stages.plan.matrix import session_name
from nox_stages.plan.plan import Plan
from nox_stages.project.project import Project
from nox_stages_agent import system
from nox_stages_agent.job import HIDDEN


def _environment_folder(project: Project, plan: Plan) -> Path:
    folder = environment.folder_of(Place(project), plan)
    if plan.container is None:
        return folder
    # Its name ends in the image's id, which only the engine knows.
    built = [path for path in folder.parent.glob(f"{folder.name}_image-*") if path.is_dir()]
    return max(built, key=os.path.getmtime, default=folder.with_name(f"{folder.name}_image-ID"))


def _install(project: Project, plan: Plan) -> tuple[str, dict[str, Any]]:
    """The Python that runs the tests, and how it comes to be."""
    install = plan.install
    if install.settings.mode == "existing":
        is_named = plan.container or install.python
        python = where = f"python{install.python or 3}" if is_named else Place(project).own_python()
        steps = []
    else:
        folder = _environment_folder(project, plan)
        python, where = str(folder / system.SCRIPTS / f"python{system.EXE}"), files.shown(folder)
        commands = Commands(project, install, python, lambda name: str(folder / name), str)
        steps = [*filter(None, [commands.pins()]), *commands.everything()]
    return python, {
        "mode": install.settings.mode,
        "environment": where,
        "test_dependencies": install.tests.origin,
        "commands": [plan.redactor().text(shlex.join(["uv", *step.words])) for step in steps],
    }


def describe(project: Project, plan: Plan) -> dict[str, Any]:
    hide, container = plan.redactor().text, plan.container
    python, install = _install(project, plan)
    place = f"a container: {container.image or container.name or container.build}" if container else "this machine"
    return {
        "stage": plan.name,
        "session": session_name(plan.request.cell, plan.stage),
        "run": plan.run_id,
        "place": place,
        "launcher": plan.stage.launcher or "none",
        "world_size": plan.world_size,
        "backend": plan.backend,
        "overrides": plan.overrides,
        "command": [hide(word) for word in by_hand.command(plan, python)],
        "before": [hide(shlex.join(command)) for command in plan.stage.before],
        "coverage": plan.stage.coverage or "as the project's coverage settings say",
        "limits": {"test-timeout": plan.stage.test_timeout, "timeout": plan.stage.timeout},
        "install": install,
        "variables": {
            name: {"value": HIDDEN if one.secret else hide(one.value), "origin": one.origin}
            for name, one in plan.variables.items()
            if not (container and one.origin == variables.MACHINE)
        },
        "left_out": plan.left_out,
        "paste": hide(by_hand.shell_line(project, plan, python)),
    }
