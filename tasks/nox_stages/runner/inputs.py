"""The part of a record that says what went into the run."""

from nox_stages import places
from nox_stages.environments.context import StageContext
from nox_stages.plan import variables
from nox_stages.plan.plan import Plan
from nox_stages.project import tree
from nox_stages.project.project import Project
from nox_stages.results.record import Inputs
from nox_stages_agent import system

_NOT_RECORDED = (variables.MACHINE, variables.SHELL, variables.DEFAULT, variables.RESERVED)


def variables_to_record(planned: variables.Variables) -> variables.Variables:
    """The variables that a record keeps. The others describe the machine, or follow from the plan."""
    return {name: one for name, one in planned.items() if one.origin not in _NOT_RECORDED}


def describe(project: Project, plan: Plan, context: StageContext | None = None) -> Inputs:
    request, redactor = plan.request, plan.redactor()
    info = context.environment.info if context else None
    wanted = variables_to_record(plan.variables)
    kept = {
        name: one.value for name, one in wanted.items() if not one.is_private and redactor.text(one.value) == one.value
    }
    return Inputs(
        python=request.variant.python,
        deps=request.variant.deps,
        world_size=plan.world_size,
        variant_world_size=request.variant.world_size,
        matrix=dict(request.variant.matrix),
        backend=plan.backend,
        shard=request.options.shard,
        label=request.options.label,
        seed=request.seed,
        shuffled=plan.stage.random_order,
        host=request.options.host,
        args=tuple(_storable(redactor.text(arg)) for arg in request.options.args),
        variables={_storable(name): _storable(value) for name, value in kept.items()},
        withheld=tuple(_storable(name) for name in wanted if name not in kept),
        python_version=info.version if info else "",
        packages=info.packages if info else {},
        direct_packages=tuple(info.direct) if info else (),
        image=_image(plan),
        image_id=context.place.image_id if context else None,
        devices=request.devices.names if request.devices else (),
        commit=tree.commit(project.root) or request.ci.commit,
        source_commit=plan.stage.source.rev if plan.stage.source else None,
        system=system.NAME,
    )


def _image(plan: Plan) -> str | None:
    """The image that the run is in, also when it is a CI job's container and not one that nox-stages started."""
    if plan.stage.ci.in_container and plan.request.ci.starts_containers:
        return plan.place.image or places.spec_for(plan.stage).image
    return plan.place.image


def _storable(text: str) -> str:
    """Escape the bytes that the shell allows but that are not valid text."""
    return text.encode(errors="backslashreplace").decode()
