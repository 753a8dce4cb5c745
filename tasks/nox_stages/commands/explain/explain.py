"""Prints the stages' plans."""

import json
from typing import Any

from msgspec.structs import replace

from nox_stages import launchers
from nox_stages.commands.explain import needs
from nox_stages.commands.explain.affected import EVERY_TEST
from nox_stages.commands.explain.description import describe
from nox_stages.commands.naming import all_variants, named_variants
from nox_stages.plan.invocation import Invocation
from nox_stages.plan.plan import Plan, make_plan
from nox_stages.runner.planning import plan_here
from nox_stages.runner.resources.gpu_lease import expected_devices
from nox_stages.util import console, quoting
from nox_stages.util.errors import StageError
from nox_stages_agent import system


def _affected_lines(reasons: dict[str, str] | None) -> list[str]:
    if reasons is None:
        return []
    rest = (
        []
        if EVERY_TEST in reasons
        else [f"{'and ' if reasons else 'only '}new tests; all, if a package or the image has changed"]
    )
    return [*(f"{test}: {why}" for test, why in reasons.items()), *rest]


def _as_text(plan: dict[str, Any]) -> str:
    install = plan["install"]
    ranks = (
        f"{plan['world_size']}, started by {launchers.named(plan['launcher']).started_by}; backend {plan['backend']}"
    )
    width = max(map(len, plan["variables"]), default=0)
    rows = {
        "run folder": [f"stage-results/runs/{plan['run']}"],
        "place": [plan["place"]],
        "environment": [
            f"{install['environment']} ({install['mode']}); test dependencies from {install['test_dependencies']}"
        ],
        "install": install["commands"],
        "ranks": [ranks, *plan["overrides"]] if plan["world_size"] else [],
        "needs": plan["needs"],
        "cwd": [plan["cwd"]] if plan["cwd"] != "." else [],
        "before": plan["before"],
        "command": [f"{name}: {quoting.join(args)}" for name, args in plan["commands"].items()]
        or [quoting.join(plan["command"])],
        "after": plan["after"],
        "artifacts": plan["artifacts"],
        "coverage": [plan["coverage"]],
        "limits": [", ".join(f"{name} {seconds:g} s" for name, seconds in plan["limits"].items())],
        "variables": [
            f"{name:{width}} = {variable['value'][:100]!r}  from {variable['origin']}"
            for name, variable in plan["variables"].items()
        ],
        "extended": [
            f"{name} = {' + '.join([*entries['prepend'], 'its value', *entries['append']])}"
            for name, entries in plan["extended"].items()
        ],
        "affected": _affected_lines(plan["affected"]),
        "left out": [", ".join(plan["left_out"])] if plan["left_out"] else [],
    }
    lines = [console.paint(plan["session"], "note")]
    lines += [
        f"  {title if number == 0 else '':12} {line}"
        for title, values in rows.items()
        for number, line in enumerate(values)
    ]
    where = ", in a new cmd.exe" if system.WINDOWS else ""
    return "\n".join(
        [*lines, f"  To run it without nox-stages, after `nox -s install`{where}:", f"    {plan['paste']}", ""]
    )


def _with_devices(invocation: Invocation, plan: Plan) -> Plan:
    if not plan.stage.devices:
        return plan
    try:
        devices = expected_devices(plan)
    except StageError as error:
        console.warn(f"{plan.name}: {error}")
        return plan
    return make_plan(invocation.project, replace(plan.request, devices=devices))


def explain(invocation: Invocation) -> None:
    """Print the plans of the stages named in the arguments. Other arguments are shown as the stages would get them."""
    named, args = named_variants(invocation)
    invocation = replace(invocation, options=replace(invocation.options, args=args))
    variants = named or all_variants(invocation.project)
    described = []
    for variant in variants:
        plan = plan_here(invocation, variant)
        console.hide(plan.redactor())
        sizes = needs.by_size(invocation, plan, may_collect=len(named) == 1 and not invocation.options.json)
        described.append(describe(invocation.project, _with_devices(invocation, plan)) | {"needs": sizes})
    console.show(json.dumps(described, indent=2) if invocation.options.json else "\n".join(map(_as_text, described)))
