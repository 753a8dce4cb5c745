"""All that a result depends on, apart from the project's files. After a change to any, every test runs."""

import hmac
import os
import re
from collections.abc import Mapping

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from nox_stages.environments.context import StageContext
from nox_stages.plan import variables
from nox_stages.plan.plan import Plan
from nox_stages.project.project import Project
from nox_stages.settings.ci import Ci
from nox_stages.util import files, fingerprint
from nox_stages.util.version import __version__
from nox_stages_agent import system
from nox_stages_agent.protocol.identity import file_of

# Of the machine's variables, these change what code does. PATH differs between two terminals, and between CI jobs.
_OF_THE_MACHINE = "LD_* DYLD_* LANG LANGUAGE LC_* CUDA_* ROCM_* CC CXX FC".split()
_HARMLESS_FLAG = re.compile(
    r"-[xqvsl]+|-r\w+|--(tb|maxfail|durations|color|capture)=.*|--(exitfirst|verbose|quiet|showlocals|lf|ff)"
)


def _arguments(plan: Plan) -> list[str]:
    """Without those that only choose tests or change what is printed."""
    if plan.stage.runs_commands:
        return [arg for arg in plan.request.options.args if arg not in plan.commands]
    kept: list[str] = []
    args = iter(plan.request.options.args)
    for arg in args:
        if arg in ("-k", "-m", "--tb", "--maxfail", "--durations"):
            next(args, None)
        elif not (_HARMLESS_FLAG.fullmatch(arg) or (not kept and os.path.exists(plan.folder / file_of(arg)))):
            kept.append(arg)
    return kept


def _secret(project: Project, plan: Plan, value: str) -> str:
    """A digest that tells nothing without this checkout's key. CI has no lasting key, and new tokens for each job."""
    if plan.request.ci.number is not None:
        return "set"
    if not (key := project.work_dir / "secrets.key").is_file():
        files.write_atomic(key, os.urandom(32))
    return hmac.digest(key.read_bytes(), os.fsencode(value), "sha256").hex()


def _variables(project: Project, plan: Plan) -> dict[str, str]:
    values = variables.values(plan.variables)
    wanted = {*variables.matching(values, _OF_THE_MACHINE), *plan.stage.env}
    ignored = (variables.MACHINE, variables.DEFAULT, variables.RESERVED)
    return {
        name: _secret(project, plan, one.value) if one.secret else plan.redactor().text(one.value)
        for name, one in plan.variables.items()
        if name in wanted
        or (
            one.origin not in ignored and not name.lower().endswith(("_proxy", "_color", "_colors", "_visible_devices"))
        )
    }


def of_plan(project: Project, plan: Plan) -> dict[str, str]:
    """Digests, each by what a message calls it."""
    stage = project.settings.row(plan.request.variant, plan.request.options.label).stage
    values: dict[str, object] = {
        "the project or run": [project.name, str(plan.run_id)],
        "the version of nox-stages": __version__,
        "the system": system.NAME,
        "the stage's settings": [replace(stage, ci=Ci()), project.settings.report.source],
        "the arguments": [*map(plan.redactor().text, _arguments(plan)), plan.request.options.seed],
        **{f"the variable {name}": value for name, value in _variables(project, plan).items()},
    }
    return {name: fingerprint.of_value(value) for name, value in values.items()}


def of_context(context: StageContext) -> dict[str, str]:
    plan, info = context.plan, context.environment.info
    name = context.place.project.name
    values: dict[str, object] = {
        "Python": [info.version, info.implementation],
        "the image": context.place.image_id,
        "the GPUs or ranks": [plan.request.devices, plan.backend, plan.world_size],
        # The project's own version may come from git, and so change with each commit.
        **{f"the package {package}": version for package, version in info.packages.items() if package != name},
    }
    return {name: fingerprint.of_value(value) for name, value in values.items()}


def is_of_plan(name: str) -> bool:
    return not (name.startswith("the package ") or name in ("Python", "the image", "the GPUs or ranks"))


def has_package(conditions: Mapping[str, str], module: str) -> bool:
    return f"the package {canonicalize_name(module)}" in conditions
