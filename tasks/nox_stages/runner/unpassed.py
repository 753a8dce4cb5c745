"""Names the shell's variables that a stage does not get, although its code reads them.

Those are secrets, and any variable in a stage with a `source`.
"""

import json

from nox_stages.plan import read_variables
from nox_stages.plan.plan import Plan
from nox_stages.project.project import Project
from nox_stages.results.record import UnforwardedVariable
from nox_stages.settings.load import TABLE
from nox_stages.settings.model import Stage


def find(project: Project, plan: Plan) -> tuple[UnforwardedVariable, ...]:
    read = read_variables.read_with_source(project, plan) if plan.stage.source else plan.request.read_by_tests
    return tuple(
        UnforwardedVariable(name=name, read_by=place, secret=name in plan.shell_secrets)
        for name, place in sorted(read.items())
        if name not in plan.variables
    )


def advice(unpassed: tuple[UnforwardedVariable, ...], name: str, stage: Stage) -> list[str]:
    """One message for plain variables and one for secrets.

    A stage's list replaces the top-level one, so it is shown in full.
    """
    messages = []
    passed = [pattern for pattern in stage.pass_env if pattern not in stage.ci.secrets]
    for key, present, secret in (("inherit-env", stage.inherit_env, False), ("pass-env", passed, True)):
        if group := [variable for variable in unpassed if variable.secret == secret]:
            listed = ", ".join(f"{variable.name} (read by {variable.read_by})" for variable in group)
            line = f"{key} = {json.dumps([*present, *(variable.name for variable in group)])}"
            messages.append(
                f"set in the shell but not passed to {name}: {listed}. "
                f"To pass {'them' if group[1:] else 'it'}, set {line} in [{TABLE}.stages.{name}]"
            )
    return messages
