"""`explain`: each stage's plan, and a command that runs the stage without us."""

import json
import os
import shlex
import shutil
from typing import Any

import msgspec

from nox_stages import console, files, launchers
from nox_stages.call import Call
from nox_stages.errors import StageError
from nox_stages.install import environment
from nox_stages.install.commands import Commands
from nox_stages.places.images import image_name
from nox_stages.places.new_container import run_options
from nox_stages.places.place import Place
from nox_stages.plan import variables
from nox_stages.plan.matrix import cells, session_name
from nox_stages.plan.plan import Plan, make_plan
from nox_stages.plan.selection import stages_with_tests
from nox_stages.run import job, station
from nox_stages.run.stage import plan_here
from nox_stages.secrets import HIDDEN
from nox_stages_agent import system
from nox_stages_agent.job import FREE_PORT

_USUAL_PORT = "29500"
_LOCAL_LOOP = (
    'pids=; for rank in $(seq 0 $((WORLD_SIZE - 1))); do RANK=$rank LOCAL_RANK=$rank "$@" & pids="$pids $!"; done; '
    "status=0; for pid in $pids; do wait $pid || status=1; done; exit $status"
)
# What each rank's parent does for the launchers that set only variables of their own.
_NUMBER_THE_RANK = (
    "export RANK=${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-$SLURM_PROCID}} "
    'LOCAL_RANK=${OMPI_COMM_WORLD_LOCAL_RANK:-${MPI_LOCALRANKID:-$SLURM_LOCALID}}; exec "$@"'
)


def _plain_words(plan: Plan) -> list[str]:
    """pytest's words, with what the plugin would leave out spelt as options."""
    if plan.selection is None:
        return plan.words
    own, others = plan.selection.own, plan.selection.others
    ignored = [path for share in others if share.marker is None for path in share.paths]
    if not own.paths:
        ignored += [path for path in plan.selection.never if path not in plan.stage.ignore]
    words = [f"--deselect={path}" if "::" in path else f"--ignore={path}" for path in ignored]
    markers = [
        *([f"({own.marker})"] if own.marker else []),
        *dict.fromkeys(f"not ({share.marker})" for share in others if share.marker),
    ]
    return [
        *plan.words,
        *words,
        *(["-m", " and ".join(markers)] if any(share.marker for share in others) else []),
    ]


def _command(plan: Plan, python: str) -> list[str]:
    one = job.program(
        msgspec.structs.replace(plan, words=_plain_words(plan)), python, os.path.dirname(python), system.EXE
    )
    if not plan.ranks:
        return one
    launcher = [
        word.replace(FREE_PORT, _USUAL_PORT) for word in launchers.of(plan.stage).words(plan.stage, plan.ranks, python)
    ]
    script = {"local": _LOCAL_LOOP, "torchrun": None}.get(plan.stage.launcher or "", _NUMBER_THE_RANK)
    return [*launcher, *(["sh", "-c", script, "sh"] if script else []), *one]


def _pasteable(call: Call, plan: Plan, python: str) -> str:
    """For a POSIX shell. What comes from the shell stays there, so that no secret is printed."""
    redactor = plan.redactor()
    words = ["env", *(f"-u {shlex.quote(name)}" for name in plan.left_out)]
    for name, one in plan.variables.items():
        if not one.from_shell:
            words.append(
                f'{name}="${name}"'
                if one.secret
                else shlex.quote(f"{name}={one.value.replace(FREE_PORT, _USUAL_PORT)}")
            )
    if plan.ranks:
        words.append(f"LOCAL_WORLD_SIZE={-(-plan.ranks // plan.stage.nodes)}")
    words.append(f'PATH={shlex.quote(os.path.dirname(python))}:"$PATH"')
    line = f"{' '.join(words)} {shlex.join(_command(plan, python))}"
    if container := plan.container:
        passed = [
            f"--env={name}"
            for name, one in plan.variables.items()
            if one.from_shell and one.origin != variables.MACHINE
        ]
        start = (
            ["exec", *passed, container.name]
            if container.name
            else [
                "run",
                "--rm",
                *run_options(call.project, plan),
                *passed,
                "--entrypoint=",
                image_name(call.project, container),
            ]
        )
        line = shlex.join(
            [container.engine or ("docker" if shutil.which("docker") else "podman"), *start, "sh", "-c", line]
        )
    return redactor.text(f"(cd {shlex.quote(str(plan.folder))} && {line})")


def _describe(call: Call, plan: Plan) -> dict[str, Any]:
    project, install, redactor = call.project, plan.install, plan.redactor()
    place = Place(project)
    folder = environment.folder_of(place, plan)
    if plan.container:  # its name ends in the image's id, which only the engine knows
        built = sorted(folder.parent.glob(f"{folder.name}_image-*/"), key=os.path.getmtime)
        folder = built[-1] if built else folder.with_name(f"{folder.name}_image-ID")
    existing = install.settings.mode == "existing"
    python = str(folder / system.SCRIPTS / f"python{system.EXE}")
    if existing:
        python = f"python{install.python or 3}" if plan.container or install.python else place.own_python()
    commands = Commands(project, install, python, lambda name: str(folder / name), str)
    steps = [] if existing else [*filter(None, [commands.pins()]), *commands.everything()]
    return {
        "stage": plan.name,
        "session": session_name(plan.request.cell, plan.stage),
        "run": plan.run_id,
        "place": "this machine"
        if plan.container is None
        else f"a container: {plan.container.image or plan.container.name or plan.container.build}",
        "launcher": plan.stage.launcher or "none",
        "world_size": plan.world_size,
        "backend": plan.backend,
        "overrides": plan.overrides,
        "command": [redactor.text(word) for word in _command(plan, python)],
        "before": [redactor.text(shlex.join(command)) for command in plan.stage.before],
        "coverage": plan.stage.coverage or "as the project's coverage settings say",
        "limits": {"test-timeout": plan.stage.test_timeout, "timeout": plan.stage.timeout},
        "install": {
            "mode": install.settings.mode,
            "environment": python if existing else files.shown(folder),
            "test_dependencies": install.tests.origin,
            "commands": [redactor.text(shlex.join(["uv", *step.words])) for step in steps],
        },
        "variables": {
            name: {"value": HIDDEN if one.secret else redactor.text(one.value), "origin": one.origin}
            for name, one in plan.variables.items()
            if not (plan.container and one.origin == variables.MACHINE)
        },
        "left_out": plan.left_out,
        "paste": _pasteable(call, plan, python),
    }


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
    return make_plan(call.project, msgspec.structs.replace(plan.request, devices=devices))


def explain(call: Call) -> None:
    """Words that name stages choose among them, and the rest are shown as the stages would pass them on."""
    stages = call.project.settings.stages
    named = [word for word in call.options.words if word in stages]
    call = msgspec.structs.replace(
        call,
        options=msgspec.structs.replace(
            call.options, words=tuple(word for word in call.options.words if word not in stages)
        ),
    )
    matrix = [cell for name in named or stages_with_tests(call.project) for cell in cells(name, stages[name])]
    plans = [_describe(call, _with_devices(call, plan_here(call, cell))) for cell in matrix]
    console.show(json.dumps(plans, indent=2) if call.options.json else "\n".join(map(_for_people, plans)))
