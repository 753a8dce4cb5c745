"""Turns a plan into the agent's job, in the paths of the place."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from nox_stages import launchers
from nox_stages.coverage_data import scope
from nox_stages.environments.context import StageContext
from nox_stages.places.place import Place
from nox_stages.plan.plan import Plan
from nox_stages.plan.variables import BLOCKED_PATTERNS
from nox_stages.runner import per_test
from nox_stages.runner.command import stage_command
from nox_stages.util import console
from nox_stages_agent.protocol.interactive import TERMINAL_VARIABLE
from nox_stages_agent.protocol.job import PLUGIN, Entry, Job, KnownFailure, Preload


def command_test_id(plan: Plan) -> str | None:
    return plan.redactor().text(shlex.join(plan.stage.command)) if plan.stage.command else plan.request.script


def search_paths(context: StageContext) -> dict[str, str]:
    return {"PATH": context.environment.scripts}


def variables(context: StageContext) -> dict[str, str]:
    env = context.place.trusting_git(context.place.translate_variables(context.plan.variables))
    env |= context.environment.activation.variables
    if sys.stdout.isatty() or "COLUMNS" in os.environ:  # pytest cannot measure a terminal through a pipe
        env.setdefault("COLUMNS", str(shutil.get_terminal_size().columns))
    return env


def unset_variables(plan: Plan) -> list[str]:
    """An image's own variables stay, apart from those that would change what runs."""
    removed = [name for name, value in plan.request.resource_variables.items() if value is None]
    return [*removed, *(name for name in BLOCKED_PATTERNS if not name.startswith("PYTHON"))]


def _entry(context: StageContext, launcher_place: Place) -> Entry | None:
    if not launcher_place.entry:
        return None
    env = launcher_place.translate_variables(context.plan.variables)
    env["PATH"] = os.pathsep.join(filter(None, [context.environment.scripts, env.get("PATH")]))  # for its mpirun
    return Entry(list(launcher_place.entry), env)


def build(
    context: StageContext,
    launcher_place: Place,
    work: Path,
    known: list[KnownFailure],
    durations: dict[str, float],
    seconds_left: float,
    preload: Preload | None,
) -> Job:
    plan, place, environment = context.plan, context.place, context.environment
    stage, options, python = plan.stage, plan.request.options, environment.info.executable
    selection = plan.request.selection
    in_order = selection.kind == "in-order"
    argv = stage_command(plan, python, environment.activation, place.exe)
    env, prepend = variables(context), search_paths(context)
    if not stage.runs_commands:
        env["PYTEST_PLUGINS"] = ",".join(filter(None, [env.get("PYTEST_PLUGINS"), PLUGIN]))
        if os.isatty(0) and sys.stdout.isatty():
            env[TERMINAL_VARIABLE] = "1"
    if environment.activation.hook_on_pythonpath:
        prepend["PYTHONPATH"] = place.inside(place.agent / "hook")
    launcher = launchers.of(stage)
    from_settings = {name for name, variable in plan.variables.items() if not variable.from_shell}
    extend = plan.extensions(place.inside)
    entry = _entry(context, launcher_place)
    launcher_env = entry.env if entry else env
    sharing = per_test.for_agent(context)
    launcher_args = launcher.args(stage, plan.ranks, python, plan.request.shell)
    if sharing and sharing.is_side_by_side:
        launcher_args += launcher.sharing_args
    return Job(
        argv=argv,
        cwd=place.inside(plan.cwd),
        env=env,
        fixed_env=[name for name in env if name == "PYTEST_PLUGINS" or name in from_settings] + list(extend),
        unset=unset_variables(plan),
        prepend=prepend,
        extend=extend,
        work=place.inside(work),
        command=command_test_id(plan),
        ranks=plan.ranks,
        launcher=launcher_args,
        placement=launcher.placement(stage, plan.ranks),
        entry=entry,
        cancel=launcher.cancel_args(stage, launcher_env),
        rank_python=python,
        many_hosts=launcher.leaves_this_machine(stage, launcher_env),
        queued=launcher.queued,
        check_mpi=launcher.uses_mpi or plan.backend == "mpi",
        test_timeout=stage.test_timeout,
        collect_timeout=stage.collect_limit,
        timeout=stage.timeout,
        spent=stage.timeout - seconds_left,
        retries=stage.retries,
        seed=plan.request.seed if stage.random_order else None,
        shard=list(options.shard) if options.shard else None,
        shard_by_file=stage.shard_by == "file",
        durations=durations,
        only=None if selection.only is None or stage.runs_commands else list(selection.only),
        may_narrow=selection.may_narrow,
        drops_missing=selection.kind == "failed",
        known=known,
        selection=plan.stage_filter and plan.stage_filter._replace(colour=console.has_colour(), files=selection.files),
        measure=scope.measure(context),
        hook_in_path=environment.activation.hook_on_pythonpath,
        preload=preload,
        isolate=None if stage.runs_commands or in_order else stage.isolate,
        per_test=sharing,
        in_order=in_order,
    )
