"""`install`: every environment that the stages need, each once."""

from msgspec.structs import replace

from nox_stages.call import Call
from nox_stages.plan.matrix import Cell, cells
from nox_stages.plan.selection import default_stages
from nox_stages.project.project import Project
from nox_stages.run import station
from nox_stages.run.planning import plan_here
from nox_stages_agent import system


def _wanted(project: Project, chosen: dict[str, str | None]) -> list[Cell]:
    stages = project.settings.stages
    matrix = [cell for name in default_stages(project) for cell in cells(name, stages[name])]
    if chosen.get("python") and all(cell.python != chosen["python"] for cell in matrix):  # from Nox's -P
        matrix = [replace(cell, python=chosen["python"]) for cell in matrix]
    possible = (cell for cell in matrix if system.NAME in stages[cell.stage].platforms)
    return [cell for cell in possible if all(getattr(cell, axis) == value for axis, value in chosen.items())]


def install_all(call: Call, chosen: dict[str, str | None]) -> None:
    """`chosen` is the session's own `python` and `deps`, where the settings list several."""
    call = replace(call, options=replace(call.options, words=(), shard=None))  # those are the stages' business
    built = []
    for cell in _wanted(call.project, chosen):
        plan = plan_here(call, cell)
        if (key := (plan.install, plan.container)) not in built:
            built.append(key)
            with station.installed(call.project, plan, call.policy):
                pass
