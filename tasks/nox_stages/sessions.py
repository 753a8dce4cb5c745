"""The table of sessions, and their registration with Nox. A session's code is imported only when it runs."""

import os
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import nox
from msgspec.structs import replace

from nox_stages import compat
from nox_stages.ci import providers
from nox_stages.commands.configuration import load_project
from nox_stages.plan import named_tests, options
from nox_stages.plan.invocation import Invocation, Policy
from nox_stages.plan.selection import default_stages
from nox_stages.project.project import Project
from nox_stages.settings.load import DEFAULT_STAGES
from nox_stages.util import console, garbage, interrupts
from nox_stages.util.errors import Skipped, StageError, describe_os_error


class Command(NamedTuple):
    entry_point: str  # "module:function" within nox_stages.commands
    help: str
    default: bool = False

    def load(self) -> Any:
        module, _, function = self.entry_point.partition(":")
        return getattr(import_module(f"nox_stages.commands.{module}"), function)


# `install` and the stages may run in parallel. Their entry points also take the session's parameters.
INSTALL = Command("install:install_all", "Build or refresh the stages' environments.")
STAGE = Command("stage:run_session", "Run the stage {name}.")
_STAGE_HELP = {
    "unit": "Run the unit tests.",
    "e2e": "Run the end-to-end tests.",
    "distributed": "Run the tests that need several ranks.",
}
# These run one at a time, and so after the stages.
COMMANDS = {
    "coverage-combine": Command("coverage:coverage_combine", "Check every run, and merge their coverage."),
    "coverage-report": Command("coverage:coverage_report", "Write the reports, and apply the threshold.", default=True),
    "explain": Command("explain.explain:explain", "Show what each stage would do, and why."),
    "doctor": Command("doctor:doctor", "Check whether this machine can run each stage."),
    "flaky": Command("flaky.repeat:repeat", "Repeat tests to measure how often they fail."),
    "watch": Command("watch.loop:watch", "After each save, run the likeliest tests and then the other affected ones."),
    "shell": Command("shell:shell", "Open a shell, or run a command, in a stage's container and environment."),
    "replay": Command("replay.replay:replay", "Run a recorded run again."),
    "ci-generate": Command("ci_generate:generate", "Write the CI workflow; with `-- --check`, compare it."),
    "ci-jobs": Command("ci_jobs:list_jobs", "Print the CI jobs for the current event, as JSON."),
    "ci-prepare": Command("ci_prepare:prepare", "Install a stage's system packages on a CI runner."),
    "ci-gate": Command("ci_gate:gate", "Check the results of all of the workflow's jobs."),
}


def register_sessions() -> None:
    console.use_utf8()  # here, since under `nox -j` the process that prints runs no session
    try:
        project = load_project(Path.cwd())  # Nox loads a noxfile from within its folder
        defaults = default_stages(project)
    except (StageError, OSError) as error:
        _register_failing_sessions(describe_os_error(error) if isinstance(error, OSError) else str(error))
        return
    settings = project.settings
    in_use = [variant for name in defaults for variant in settings.default_variants(name)]
    install_axes = [
        axis for axis in ("python", "deps") if any(axis in settings.parameters(variant) for variant in in_use)
    ]
    distinct = dict.fromkeys(tuple(getattr(variant, axis) for axis in install_axes) for variant in in_use)
    _register(project, "install", INSTALL, [dict(zip(install_axes, row, strict=True)) for row in distinct if row])
    for name in settings.stages:
        if not compat.is_registered(name):  # the project's own session takes precedence
            _register_stage(project, name, is_default=name in defaults)
    for name, command in COMMANDS.items():
        _register(project, name, command, [])


def _register_stage(project: Project, name: str, *, is_default: bool) -> None:
    """Nox takes all sessions of one name together, so a variant that the name leaves out is registered by its own."""
    settings = project.settings
    command = Command(STAGE.entry_point, _STAGE_HELP.get(name, STAGE.help.format(name=name)), is_default)
    variants, named = settings.variants(name), named_tests.variants_for(project, name, compat.arguments())
    rows = [row for row in map(settings.parameters, named) if row]
    pythons = {variant.python for variant in variants}
    is_fixed = len(pythons) == 1 and not (rows and "python" in rows[0])
    python = pythons.pop() if is_fixed else None
    _register(project, name, command, rows, python)
    for variant in variants if len(named) < len(variants) else ():
        if variant not in named:
            row = settings.parameters(variant)
            own_python = variant.python if "python" in row else python
            _register(project, settings.session_name(variant), command._replace(default=False), [], own_python, row)


def _register(
    project: Project,
    name: str,
    command: Command,
    rows: list[dict[str, Any]],
    python: str | None = None,
    fixed: dict[str, Any] | None = None,
) -> None:
    """`rows` are the parameters of its sessions. `fixed` are those of a session that has them in its name."""
    if compat.is_registered(name):  # the project's own session takes precedence
        return
    installs = command not in COMMANDS.values()

    def session_function(session: nox.Session, /, **parameters: Any) -> None:
        parameters |= fixed or {}
        # Nox does not pass `python` to the function, and `-P` may have changed it.
        if installs and (session.python or (rows and "python" in rows[0])):
            parameters["python"] = session.python or None
        if command.entry_point == STAGE.entry_point:
            _run(session, project, command, name.partition("(")[0], parameters)
        elif installs:
            _run(session, project, command, parameters)
        elif not compat.flags(session).install_only:
            _run(session, project, command)

    session_function.__doc__ = command.help
    if rows:
        nox.parametrize(list(rows[0]), [nox.param(*row.values()) for row in rows])(session_function)
    nox.session(name=name, python=python, venv_backend="none", default=command.default, allow_parallel=installs)(
        session_function
    )


def _invocation(session: nox.Session, project: Project, flags: compat.NoxFlags) -> Invocation:
    return Invocation(
        project=replace(project, noxfile=flags.noxfile, nox_folder=flags.envdir),
        options=options.parse(session.posargs),
        policy=Policy(
            trust=flags.no_install,
            rebuild=flags.never_reuse_venv,
            no_venv=flags.no_venv,
            may_download=not flags.never_download_python,
        ),
        invoked_from=Path(session.invoked_from),
        install_only=flags.install_only,
        ci=providers.current_run(os.environ),
    )


def _warn_of_unused_options(session: nox.Session, project: Project) -> None:
    if session.posargs and not session.parallel:
        names = (name.partition("(")[0] for name in compat.chosen_sessions(session))
        chosen = (options.STAGES if name in project.settings.stages else name for name in names)
        for warning in options.unused(session.posargs, set(chosen)):
            _warn_once(warning)


def _check_named_tests(session: nox.Session, invocation: Invocation, name: str, parameters: dict[str, Any]) -> None:
    settings = invocation.project.settings
    for variant in settings.variants(name):
        if settings.parameters(variant).items() <= parameters.items() and not invocation.install_only:
            row = settings.row(variant, invocation.options.label)
            named_tests.check(invocation.project, row, invocation.options.args, compat.chosen_sessions(session))


_warn_once = cache(console.warn)


def _run(session: nox.Session, project: Project, command: Command, *args: Any) -> None:
    """Call a command, and turn its errors into Nox's, which print no traceback."""
    flags = compat.flags(session)
    console.use_colour(flags.color)
    try:
        with (
            garbage.infrequent_collection(),
            interrupts.as_keyboard_interrupt(with_parent=session.parallel),
            console.using_ci_log(providers.current_log(os.environ)),
        ):
            invocation = _invocation(session, project, flags)
            _warn_of_unused_options(session, project)
            if command.entry_point == STAGE.entry_point and invocation.options.args:
                _check_named_tests(session, invocation, *args)
            command.load()(invocation, *args)
    except (StageError, OSError) as error:
        message = describe_os_error(error) if isinstance(error, OSError) else str(error)
        end_session = session.skip if isinstance(error, Skipped) else session.error
        end_session(console.redacted(message).removesuffix("."))  # Nox adds its own full stop


def _register_failing_sessions(message: str) -> None:
    """With an invalid configuration our sessions fail, but the project's own still work."""
    console.say(message, "bad")

    def fail(session: nox.Session) -> None:
        """Unavailable: the configuration is invalid."""
        session.error("invalid configuration: see the error above")

    names = [name for name in (*DEFAULT_STAGES, "install", *COMMANDS) if not compat.is_registered(name)]
    for name in names:
        nox.session(name=name, venv_backend="none", default=name == names[0])(fail)
