"""The part of a record that says what the run was made from."""

from nox_stages import console
from nox_stages.plan import variables
from nox_stages.plan.plan import Plan
from nox_stages.project import tree
from nox_stages.project.project import Project
from nox_stages.run.record import Inputs
from nox_stages.run.station import Station
from nox_stages.settings.model import Container
from nox_stages_agent import system

_NOT_RECORDED = (variables.MACHINE, variables.SHELL, variables.DEFAULT, variables.OWNED)


def worth_recording(planned: variables.Variables) -> variables.Variables:
    """The rest describe the machine, or follow from the plan."""
    return {name: one for name, one in planned.items() if one.origin not in _NOT_RECORDED}


def describe(project: Project, plan: Plan, station: Station | None = None) -> Inputs:
    request, redactor = plan.request, plan.redactor()
    facts = station.environment.facts if station else None
    worth_keeping = worth_recording(plan.variables)
    kept = {
        name: one.value
        for name, one in worth_keeping.items()
        if not one.secret and redactor.text(one.value) == one.value
    }
    return Inputs(
        python=request.cell.python,
        deps=request.cell.deps,
        world_size=plan.world_size,
        cell_world_size=request.cell.world_size,
        backend=plan.backend,
        shard=request.options.shard,
        label=request.options.label,
        seed=request.seed,
        shuffled=plan.stage.random_order,
        host=request.options.host,
        words=tuple(_storable(redactor.text(word)) for word in request.options.words),
        variables={_storable(name): _storable(value) for name, value in kept.items()},
        withheld=tuple(_storable(name) for name in worth_keeping if name not in kept),
        python_version=facts.version if facts else "",
        packages=facts.packages if facts else {},
        direct_packages=tuple(facts.direct) if facts else (),
        image=_image(plan),
        image_id=station.place.image if station else None,
        devices=request.devices.names if request.devices else (),
        commit=tree.commit(project.root) or request.shell.get("GITHUB_SHA"),
        system=system.NAME,
    )


def _image(plan: Plan) -> str | None:
    """A job that GitHub started inside the stage's image has no container of ours, and still ran in that image."""
    container = plan.stage.container
    is_inside = plan.container is not None or (plan.stage.ci.in_container and console.on_github())
    return container.image if is_inside and isinstance(container, Container) else None


def _storable(text: str) -> str:
    """The shell allows bytes that are no text."""
    return text.encode(errors="backslashreplace").decode()
