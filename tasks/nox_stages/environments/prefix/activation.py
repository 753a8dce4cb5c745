"""Finds out what activating a conda prefix does, by having its own tool run a command in it."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from nox_stages.environments.interpreter_info import last_line
from nox_stages.places.place import Place
from nox_stages.places.supervisor import run_tool
from nox_stages.plan import variables
from nox_stages.plan.plan import Plan
from nox_stages.settings.rules import why_reserved
from nox_stages.util.errors import StageError

# The tool and its shell set these for themselves. With the last two, a test's own `pixi` would not activate anything.
_INCIDENTAL = "_ PWD OLDPWD SHLVL PS1 LC_ALL LC_CTYPE PIXI_IN_SHELL PIXI_PROJECT_MANIFEST".split()


class Change(NamedTuple):
    before: str | None
    after: str


VariableChanges = dict[str, Change]


def outside_conda(env: Mapping[str, str]) -> dict[str, str]:
    """Without the trace of the shell's own environment, which the tool would try to deactivate."""
    return {name: value for name, value in env.items() if name != "CONDA_PREFIX"}


def changes(place: Place, activated_python: list[str], env: Mapping[str, str]) -> VariableChanges:
    """`activated_python` is a command that starts the prefix's Python with the prefix activated."""
    tool = place.tool_path("changed_variables.py")
    result = run_tool(place, [place.default_python(), "-I", "-S", tool, *activated_python], env, 300)
    try:
        found = msgspec.json.decode(last_line(result.stdout), type=VariableChanges)
    except msgspec.DecodeError:
        raise StageError(
            f"activating the environment failed: {activated_python[0]} {result.how}. Correct its activation scripts, "
            f"or build it again with `--reuse-venv=never`.\n{result.output[-2000:]}".rstrip()
        ) from None
    return {name: change for name, change in found.items() if name not in _INCIDENTAL}


def applied(found: VariableChanges, given: variables.Variables) -> dict[str, str]:
    """The new values. As when one activates and then sets a variable, a setting can be extended but not replaced."""
    from_settings = {
        name for name, variable in given.items() if not variable.from_shell and variable.origin != variables.DEFAULT
    }
    return {
        name: after
        for name, (before, after) in found.items()
        if name not in from_settings or name == "PATH" or _extends(after, before)
    }


def _extends(after: str, before: str | None) -> bool:
    ends = (after.startswith(f"{before}{gap}") or after.endswith(f"{gap}{before}") for gap in ":; ")
    return bool(before) and any(ends)


def for_stage(plan: Plan, found: VariableChanges) -> dict[str, str]:
    return {name: value for name, value in applied(found, plan.variables).items() if not why_reserved(name, plan.stage)}
