"""A stage as a shell command: no agent, no plugin, and a short script in place of the ranks' parents."""

import math
import shlex

from nox_stages import launchers
from nox_stages.environments.backend import Activation, Preview
from nox_stages.places.place import Place
from nox_stages.plan.plan import Plan, steps
from nox_stages.plan.variables import Variable
from nox_stages.runner.command import stage_command, with_python
from nox_stages.util import quoting
from nox_stages_agent import system
from nox_stages_agent.protocol.job import FREE_PORT

_DEFAULT_PORT = "29500"
# Windows has no `sh` for the launchers' wrappers. Its MPI gives each process a PMI_RANK.
_ON_WINDOWS = (
    "import os, subprocess, sys; ranks = {ranks}; "
    "started = [subprocess.Popen(sys.argv[1:], env=dict(os.environ, RANK=n, LOCAL_RANK=n)) for n in ranks]; "
    "sys.exit(any([one.wait() for one in started]))"
)


def runs_on_windows(place: Place) -> bool:
    return system.WINDOWS and place.shares_host_programs


def _deselect_args(plan: Plan) -> list[str]:
    """pytest's options for what the plugin would leave out."""
    if plan.stage_filter is None:
        return []
    own, others = plan.stage_filter.own, plan.stage_filter.others
    paths = [path for share in others if share.marker is None for path in share.paths]
    paths += [path for path in plan.stage.ignore if "::" in path]
    if not own.paths:
        paths += [path for path in plan.stage_filter.never if path not in plan.stage.ignore and "::" not in path]
    args = [f"--deselect={path}" if "::" in path else f"--ignore={path}" for path in paths]
    if markers := list(dict.fromkeys(f"not ({share.marker})" for share in others if share.marker)):
        args += ["-m", " and ".join([f"({own.marker})", *markers] if own.marker else markers)]
    return args


def command(place: Place, plan: Plan, environment: Preview) -> list[str]:
    """The test command, with its launcher."""
    start, of_a_rank = _launcher_and_rank(place, plan, environment)
    return [*start, *of_a_rank]


def _launcher_and_rank(place: Place, plan: Plan, environment: Preview) -> tuple[list[str], list[str]]:
    launcher, python = launchers.of(plan.stage), environment.python
    args = launcher.args(plan.stage, plan.ranks, python, plan.request.shell)
    start = [arg.replace(FREE_PORT, _DEFAULT_PORT) for arg in args]
    tests = stage_command(plan, python, environment.activation, place.exe)
    wrapper = launcher.shell_wrapper()
    if wrapper and runs_on_windows(place):
        ranks = "[os.environ['PMI_RANK']]" if start else f"map(str, range({plan.ranks}))"
        wrapper = [python, "-c", _ON_WINDOWS.format(ranks=ranks)]
    return start, [*wrapper, *tests, *_deselect_args(plan)]


def _extension(name: str, first: list[str], last: list[str], ours: Variable | None) -> str:
    """An argument for `env` that puts entries around the shell's value of a list variable."""
    if ours or not name.isidentifier():
        return shlex.quote(f"{name}={':'.join(filter(None, [*first, ours.value if ours else '', *last]))}")
    if first:
        own = f':"${name}"' if name == "PATH" else f'"${{{name}:+:${name}}}"'
        return f"{name}={shlex.quote(':'.join(first))}{own}" + "".join(f":{shlex.quote(entry)}" for entry in last)
    return f'{name}="${{{name}:+${name}:}}"{shlex.quote(":".join(last))}'


def own_values(place: Place, plan: Plan) -> dict[str, str]:
    """The variables that do not come from the shell."""
    ours = {name: variable for name, variable in plan.variables.items() if not variable.from_shell}
    return {name: value.replace(FREE_PORT, _DEFAULT_PORT) for name, value in place.translate_variables(ours).items()}


def with_scripts(place: Place, plan: Plan, activation: Activation) -> dict[str, list[list[str]]]:
    """`Plan.extensions`, with the environment's programs first on PATH."""
    lists = plan.extensions(place.inside)
    if activation.scripts:
        first, last = lists.get("PATH", [[], []])
        lists["PATH"] = [[activation.scripts, *first], last]
    return lists


def _assignments(place: Place, plan: Plan, activation: Activation) -> list[str]:
    """Quoted arguments for `env`. What comes from the shell stays there, so that no secret is printed."""
    args = [f"-u {shlex.quote(name)}" for name in plan.left_out]
    ours = {name: variable for name, variable in plan.variables.items() if not variable.from_shell}
    for name, value in own_values(place, plan).items():
        if ours[name].secret and name.isidentifier():
            args.append(f'{name}="${name}"')
        else:
            args.append(shlex.quote(f"{name}={value}"))
    if plan.ranks:
        args.append(f"LOCAL_WORLD_SIZE={math.ceil(plan.ranks / plan.stage.nodes)}")
    lists = with_scripts(place, plan, activation)
    args += [_extension(name, first, last, ours.get(name)) for name, (first, last) in lists.items()]
    return [*args, *(shlex.quote(f"{name}={value}") for name, value in activation.variables.items())]


def passed_from_shell(plan: Plan) -> list[str]:
    """The variables that the command takes from the user's shell into the place."""
    return [
        name
        for name, variable in plan.variables.items()
        if (variable.from_shell or variable.secret) and not variable.describes_host
    ]


def shell_line(place: Place, enter: list[str], plan: Plan, environment: Preview) -> str:
    """The whole stage on one line, for a POSIX shell. `enter` is the command that enters its place."""

    def with_variables(step: Plan, commands: list[list[str]], separator: str) -> str:
        lines = list(map(shlex.join, commands))
        run = shlex.join(["sh", "-c", separator.join(lines)]) if lines[1:] else lines[0]
        return " ".join(["env", *_assignments(place, step, environment.activation), run])

    enter = [*enter, *environment.activate]
    # A launcher that stays outside the place enters it for each rank.
    stays_outside = bool(place.launcher_place(plan.stage).entry)

    def inside(step: Plan, args: list[str]) -> list[str]:
        return [*enter, "sh", "-c", with_variables(step, [args], "")] if stays_outside else args

    def launched(step: Plan) -> list[str]:
        start, of_a_rank = _launcher_and_rank(place, step, environment)
        return [*start, *inside(step, of_a_rank)]

    before, after = (
        [inside(plan, with_python(args, environment.python)) for args in commands]
        for commands in (plan.stage.before, plan.stage.after)
    )
    if plan.commands or after:
        parts = [(step, launched(step)) for step in steps(place.project, plan)]
        tests, tidying = (
            [f"{with_variables(step, [args], '')} || failed=1" for step, args in pairs]
            for pairs in (parts, [(plan, args) for args in after])
        )
        if before:
            tests = [f"if {with_variables(plan, before, ' && ')}; then {'; '.join(tests)}; else failed=1; fi"]
        line = "{ " + "; ".join(["failed=0", *tests, *tidying, "exit $failed"]) + "; }"
    else:
        line = with_variables(plan, [*before, launched(plan)], " && ")
    if enter and not stays_outside:
        line = quoting.join([*enter, "sh", "-c", line])
    return line if system.WINDOWS else f"(cd {shlex.quote(str(plan.cwd))} && {line})"
