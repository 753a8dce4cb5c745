"""Runs the stages, shows how they stand, and waits for the next save."""

import os
import signal
import time
from collections import defaultdict
from contextlib import ExitStack, closing, suppress

from msgspec.structs import replace

from nox_stages.commands.configuration import load_project
from nox_stages.commands.naming import variants_named
from nox_stages.commands.stage import PRINTING_OPTIONS, only_what_failed, run_planned
from nox_stages.commands.watch.changes import Changes
from nox_stages.plan.invocation import Invocation
from nox_stages.plan.options import PYTEST_OPTIONS_WITH_VALUE
from nox_stages.plan.plan import make_plan
from nox_stages.runner.planning import plan_here
from nox_stages.runner.standby import Standby
from nox_stages.settings.matrix import Variant
from nox_stages.terminal import keyboard
from nox_stages.util import console
from nox_stages.util.errors import Skipped, StageError, describe_os_error, did_you_mean
from nox_stages.util.text import short_list

_ALL, _FAILED, _AFFECTED, _QUIT = "a", "f", "\n", "q"
_KEYS = "a: all tests, f: failed tests, Enter: affected tests, q: quit"


def _split_args(invocation: Invocation) -> tuple[list[Variant], tuple[str, ...]]:
    """The first variant of each session that is named, or else of `unit`, and the arguments for pytest."""
    project, args = invocation.project, invocation.options.args
    if printing := PRINTING_OPTIONS.intersection(args):
        raise StageError(f"{min(printing)} runs no test. Give it to a stage, as in `nox -s unit -- {min(printing)}`.")
    variants: list[Variant] = []
    rest: list[str] = []

    def is_command(arg: str) -> bool:
        return any(arg in project.settings.row(one).stage.commands for one in variants)

    for previous, arg in zip(("", *args), args, strict=False):
        if previous not in PYTEST_OPTIONS_WITH_VALUE and (named := variants_named(project.settings, arg)):
            variants.append(named[0])
        elif rest or arg.startswith("-") or os.path.exists(project.root / arg.partition("::")[0]) or is_command(arg):
            rest.append(arg)
        else:
            hint = did_you_mean(arg, list(project.settings.stages)) or " Name stages, as in `nox -s watch -- unit`."
            raise StageError(f"{arg} is neither a stage nor a test.{hint}")
    return list(dict.fromkeys(variants or project.settings.variants("unit")[:1])), tuple(rest)


class _Watch:
    def __init__(self, invocation: Invocation, stack: ExitStack) -> None:
        self._invocation = invocation
        self._standby: dict[Variant, Standby] = defaultdict(lambda: stack.enter_context(closing(Standby())))
        self._seed: int | None = None  # one for all runs, since a warm interpreter has one hash seed

    def run_all(self, key: str) -> None:
        given = self._invocation.project
        try:
            project = replace(load_project(given.root), noxfile=given.noxfile, nox_folder=given.nox_folder)
            invocation = replace(self._invocation, project=project)
            variants, args = _split_args(invocation)
        except (StageError, OSError) as error:
            _report(error)
            return
        options = replace(invocation.options, args=args, affected=key != _FAILED, failed=key == _FAILED)
        for variant in self._standby.keys() - set(variants):
            self._standby[variant].close()
        for variant in variants:
            try:
                self._run(replace(invocation, options=options), variant, key)
            except (StageError, OSError) as error:
                _report(error, f"{project.settings.session_name(variant)}: ")

    def _run(self, invocation: Invocation, variant: Variant, key: str) -> None:
        project, plan = invocation.project, plan_here(invocation, variant)
        self._seed = plan.request.seed if self._seed is None else self._seed
        plan = make_plan(project, replace(plan.request, seed=self._seed, every_test=key == _ALL))
        plan = only_what_failed(project, plan) if key == _FAILED else plan
        run = run_planned(invocation, plan, self._standby[variant])
        if run.problems or not run.finished:
            self._standby[variant].close()  # its container may have gone, or its warm interpreter be stuck


def _report(error: Exception, prefix: str = "") -> None:
    message = describe_os_error(error) if isinstance(error, OSError) else str(error)
    console.say(prefix + message, "note" if isinstance(error, Skipped) else "bad")


def _on_keys(changes: Changes, data: bytes) -> None:
    for key in data.decode(errors="replace").lower().replace("\r", "\n"):
        if key == _QUIT:
            signal.raise_signal(signal.SIGINT)
        elif key in (_ALL, _FAILED, _AFFECTED):
            changes.press(key)


def watch(invocation: Invocation) -> None:
    _split_args(invocation)  # wrong arguments end it at once
    changes = Changes(invocation.project)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        has_keys = stack.enter_context(keyboard.single_keys(lambda data: _on_keys(changes, data)))
        stack.enter_context(changes.watching())
        stack.enter_context(console.without_details())
        runs, key = _Watch(invocation, stack), _AFFECTED
        while True:
            runs.run_all(key)
            names, key = changes.during_run()
            if changes.left_out:
                console.warn(
                    f"not running again for {short_list(changes.left_out)}, which every run seems to write. "
                    "Have git ignore it, or save again if you changed it."
                )
            if not (names or key):
                console.say(f"watching ({_KEYS if has_keys else 'Ctrl-C quits'})")
                names, key = changes.next()
            key = _AFFECTED if names and key == _FAILED else key  # which includes the failed tests
            why = {_ALL: "all tests", _FAILED: "failed tests"}.get(key, "affected tests")
            console.show(f"\n{time.strftime('%X')} {f'{short_list(names)} changed' if names else why}")
