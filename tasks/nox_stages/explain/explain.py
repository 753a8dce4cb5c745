"""Prints the stages' plans."""

import json
import shlex
from typing import Any

from msgspec.structs import replace

from nox_stages import console
from nox_stages.call import Call
from nox_stages.errors import StageError
from nox_stages.explain.description import describe
from nox_stages.plan.matrix import cells
from nox_stages.plan.plan import Plan, make_plan
from nox_stages.plan.selection import stages_with_tests
from nox_stages.run import station
from nox_stages.run.planning import plan_here


def _for_people(plan: dict[str, Any]) -> str:
    install = plan["install"]
    ranks = (
        f"{plan['world_size']}, started by {'the tests' if plan['launcher'] == 'none' else plan['launcher']}; "
        f"backend {plan['backend']}"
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
        "before": plan["before"],
        "command": [shlex.join(plan["command"])],
        "coverage": [plan["coverage"]],
        "limits": [", ".join(f"{name} {seconds:g} s" for name, seconds in plan["limits"].items())],
        "variables": [
            f"{name:{width}} = {one['value'][:100]!r}  from {one['origin']}" for name, one in plan["variables"].items()
        ],
        "left out": [", ".join(plan["left_out"])] if plan["left_out"] else [],
    }
    lines = [console.paint(plan["session"], "note")]
    lines += [
        f"  {title if number == 0 else '':12} {line}"
        for title, values in rows.items()
        for number, line in enumerate(values)
    ]
    return "\n".join([*lines, "  To run it without nox-stages, after `nox -s install`:", f"    {plan['paste']}", ""])


def _with_devices(call: Call, plan: Plan) -> Plan:
    try:
        devices = station.expected_devices(plan)
    except StageError as error:
        console.warn(f"{plan.name}: {error}")
        return plan
    return make_plan(call.project, replace(plan.request, devices=devices))


def explain(call: Call) -> None:
    """Words that name stages choose among them, and the rest are shown as the stages would pass them on."""
    stages, words = call.project.settings.stages, call.options.words
    names = [word for word in words if word in stages] or stages_with_tests(call.project)
    call = replace(call, options=replace(call.options, words=tuple(word for word in words if word not in stages)))
    plans = (_with_devices(call, plan_here(call, cell)) for name in names for cell in cells(name, stages[name]))
    described = [describe(call.project, plan) for plan in plans]
    console.show(json.dumps(described, indent=2) if call.options.json else "\n".join(map(_for_people, described)))
