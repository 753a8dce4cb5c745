"""Makes a plan from the facts of this shell and this machine."""

import os

from nox_stages import places
from nox_stages.environments import backend_for
from nox_stages.places.spec import PlaceRequest, PlaceSpec
from nox_stages.plan import wanted
from nox_stages.plan.install import effective_settings
from nox_stages.plan.invocation import CiRun, Invocation
from nox_stages.plan.plan import Plan, PlanRequest, make_plan
from nox_stages.plan.read_variables import with_reads
from nox_stages.plan.variables import InstallerPatterns
from nox_stages.project.project import Project
from nox_stages.settings.matrix import Variant
from nox_stages.settings.model import Stage


def _choose_seed(invocation: Invocation) -> int:
    given = (invocation.options.seed, invocation.ci.number)
    return next((seed for seed in given if seed is not None), int.from_bytes(os.urandom(4), "big"))


def plan_here(
    invocation: Invocation, variant: Variant, *, stage: Stage | None = None, place: PlaceSpec | None = None
) -> Plan:
    """The plan for this shell and this machine.

    `stage` and `place` replace what the settings say.
    """
    project, options, no_venv = invocation.project, invocation.options, invocation.policy.no_venv
    stage = stage or project.settings.row(variant, options.label).stage
    if stage.source and not stage.source.rev:
        from nox_stages.runner.source_checkout import at_head_of_branch

        stage = at_head_of_branch(project, stage)
    place = place or places.spec_for(
        stage, on_host=options.host, job=invocation.ci.additions if invocation.ci != CiRun() else None
    )
    install = effective_settings(stage, existing=no_venv)
    backend = backend_for(install)
    tag = variant.python or backend.python_tag(project, install, on_host=not place.has_own_python)
    request = PlanRequest(
        variant=variant,
        options=options,
        shell=dict(os.environ),
        python_tag=tag,
        seed=_choose_seed(invocation),
        ci=invocation.ci,
        stage=stage,
        place=place,
        installer=InstallerPatterns(backend.shell_variables, backend.machine_variables),
        no_venv=no_venv,
        selection=wanted.asked_for(options, stage, invocation.ci),
    )
    return with_reads(project, make_plan(project, request))


def place_request(project: Project, plan: Plan) -> PlaceRequest:
    """What the plan and its environment back end need from the place."""
    folders = backend_for(plan.install.settings).folders(project, plan)
    return PlaceRequest(
        project=project,
        stage=plan.name,
        timeout=plan.stage.install.timeout,
        writable=folders.writable,
        readable=folders.readable,
    )
