"""`install`: every environment that the stages need, each once."""

from msgspec.structs import replace

from nox_stages.plan.invocation import Invocation
from nox_stages.plan.selection import default_stages
from nox_stages.project.project import Project
from nox_stages.runner.planning import plan_here
from nox_stages.runner.runner import Runner
from nox_stages.settings.matrix import Variant
from nox_stages_agent import system


def _wanted(project: Project, chosen: dict[str, str | None]) -> list[Variant]:
    settings = project.settings
    matrix = [variant for name in default_stages(project) for variant in settings.default_variants(name)]
    if chosen.get("python") and all(variant.python != chosen["python"] for variant in matrix):  # from Nox's -P
        matrix = [replace(variant, python=chosen["python"]) for variant in matrix]
    possible = (variant for variant in matrix if system.NAME in settings.row(variant).stage.platforms)
    return [variant for variant in possible if all(getattr(variant, axis) == value for axis, value in chosen.items())]


def install_all(invocation: Invocation, chosen: dict[str, str | None]) -> None:
    """`chosen` is the session's own `python` and `deps`, where the settings list several."""
    invocation = replace(invocation, options=replace(invocation.options, args=(), shard=None))  # meant for the stages
    built = []
    for variant in _wanted(invocation.project, chosen):
        plan = plan_here(invocation, variant)
        if (key := (plan.install, plan.place.identity)) not in built:
            built.append(key)
            Runner(invocation.project, plan, invocation.policy).install()
