"""`install.mode = "existing"`: an interpreter that is used as it is."""

import os
from contextlib import AbstractContextManager, nullcontext

from nox_stages.environments import checks, pythons
from nox_stages.environments.backend import Activation, Backend, Environment, Preview
from nox_stages.environments.interpreter_info import InterpreterInfo, probe
from nox_stages.environments.uv import inheritance
from nox_stages.places.host import Host
from nox_stages.places.place import Place
from nox_stages.plan.invocation import Policy
from nox_stages.plan.plan import Plan
from nox_stages.project.project import Project
from nox_stages.settings.install import Install
from nox_stages.util import console
from nox_stages.util.errors import StageError


class ExistingBackend(Backend):
    shell_variables = pythons.SHELL_VARIABLES
    machine_variables = pythons.MACHINE_VARIABLES

    def python_tag(self, project: Project, settings: Install, *, on_host: bool) -> str:
        return pythons.tag(Host(project).own_python()) if on_host else "image"

    def preview(self, place: Place, plan: Plan) -> Preview:
        python = plan.install.python or place.own_python()
        if os.sep in python and place.shares_host_programs:
            python = pythons.absolute(python)
        elif python[0].isdigit():
            python = f"python{python}"
        return Preview(python, python, _activation(python))

    def provide(self, place: Place, plan: Plan, policy: Policy) -> AbstractContextManager[Environment]:
        return nullcontext(self.check(place, plan))

    def check(self, place: Place, plan: Plan) -> Environment:
        python = place.own_python()
        if wanted := plan.install.python:
            searching = place.translate_variables(plan.installer_variables)
            python = pythons.find(place, wanted, searching, may_download=False, timeout=0)
        # As the tests will see it: PYTHONPATH in `env` may be how the project is found.
        env = place.translate_variables(plan.variables)
        info = probe(place, python, env)
        console.say(f"using {info.executable} (Python {info.version}) as it is")
        _require_what_the_run_is_named_after(place.project, plan, info)
        checks.require_tools(plan.stage, info)
        checks.require_recent_tools(plan.stage, info, "Upgrade it there.")
        checks.verify(place, plan, info, env, cwd=place.project.root)
        return Environment(info, _activation(info.executable))


def _require_what_the_run_is_named_after(project: Project, plan: Plan, info: InterpreterInfo) -> None:
    variant = plan.request.variant
    if variant.deps != "default":
        if len({other.deps for other in project.settings.variants(variant.stage)}) > 1:
            raise StageError(
                f'this variant is meant to test deps = "{variant.deps}", but an existing environment is used as it is. '
                "Leave the variant out, or let it have an environment of its own."
            )
        console.warn(f'deps = "{variant.deps}" has no effect here, since nothing is installed')
    for unmet in inheritance.unmet_requirements(info, plan.install.settings.packages, ()):
        raise StageError(
            f"the settings ask for {unmet.name}{unmet.wanted}, but {info.executable} has {unmet.version}. "
            "Install that version there, or leave the variant out."
        )


def _activation(python: str) -> Activation:
    return Activation(scripts=os.path.dirname(python), hook_on_pythonpath=True)
