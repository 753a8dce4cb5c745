"""A plan in plain values, with its secrets hidden. `--stage-json` prints it as it is."""

from typing import Any

from nox_stages import launchers
from nox_stages.commands.explain import affected, cmd_line, shell_command
from nox_stages.environments import backend_for
from nox_stages.plan.plan import Plan, steps
from nox_stages.project.project import Project
from nox_stages.runner.planning import place_request
from nox_stages.util import quoting
from nox_stages_agent.protocol.job import HIDDEN


def describe(project: Project, plan: Plan) -> dict[str, Any]:
    hide, backend = plan.redactor().text, backend_for(plan.install.settings)
    place, enter = plan.place.preview(place_request(project, plan), plan.cwd, shell_command.passed_from_shell(plan))
    environment = backend.preview(place, plan)
    commands = {
        step.request.script: list(map(hide, shell_command.command(place, step, environment)))
        for step in steps(project, plan)
    }
    if shell_command.runs_on_windows(place):
        paste = cmd_line.line(place, plan, environment)
    else:
        paste = shell_command.shell_line(place, enter, plan, environment)
    return {
        "stage": plan.name,
        "session": project.settings.session_name(plan.request.variant),
        "matrix": dict(plan.request.variant.matrix),
        "run": str(plan.run_id),
        "place": plan.place.description,
        "launcher": launchers.of(plan.stage).name,
        "world_size": plan.world_size,
        "backend": plan.backend,
        "overrides": plan.overrides,
        "command": next(iter(commands.values())),
        "commands": commands if plan.commands else {},
        "cwd": plan.stage.cwd,
        "before": [hide(quoting.join(command)) for command in plan.stage.before],
        "after": [hide(quoting.join(command)) for command in plan.stage.after],
        "artifacts": list(plan.stage.artifacts),
        "coverage": plan.stage.coverage or "as the project's coverage settings say",
        "limits": {"test-timeout": plan.stage.test_timeout, "timeout": plan.stage.timeout},
        "install": {
            "mode": plan.install.settings.mode,
            "environment": environment.location,
            "test_dependencies": plan.install.tests.origin,
            "commands": [hide(quoting.join(command)) for command in backend.install_commands(place, plan)],
        },
        "variables": {
            name: {"value": HIDDEN if variable.is_private else hide(variable.value), "origin": variable.origin}
            for name, variable in plan.variables.items()
            if place.shares_host_programs or not variable.describes_host or place.translate_variables({name: variable})
        },
        "extended": {
            name: {"prepend": first, "append": last} for name, (first, last) in plan.extensions(place.inside).items()
        },
        "affected": affected.reasons(project, plan) if plan.request.selection.records else None,
        "left_out": plan.left_out,
        "paste": hide(paste),
    }
