"""`install`: every environment that the stages need, each once."""

from msgspec.structs import replace

from nox_stages.call import Call
from nox_stages.plan.matrix import cells
from nox_stages.plan.selection import default_stages
from nox_stages.run import station
from nox_stages.run.planning import plan_here
from nox_stages_agent import system


def install_all(call: Call, chosen: dict[str, str | None]) -> None:
    """`chosen` is the session's own `python` and `deps`, where the settings list several."""
    stages, built = call.project.settings.stages, []
    matrix = [cell for name in default_stages(call.project) for cell in cells(name, stages[name])]
    if chosen.get("python") and all(cell.python != chosen["python"] for cell in matrix):  # from Nox's -P
        matrix = [replace(cell, python=chosen["python"]) for cell in matrix]
    for cell in matrix:
        if (
            all(getattr(cell, axis) == value for axis, value in chosen.items())
            and system.NAME in stages[cell.stage].platforms
        ):
            # pytest's words and a shard are no business of this session.
            plan = plan_here(replace(call, options=replace(call.options, words=(), shard=None)), cell)
            if (key := (plan.install, plan.container)) not in built:
                built.append(key)
                with station.installed(call.project, plan, call.policy):
                    pass
