"""Runs the stages, shows how they stand, and waits for the next save."""

import os
import signal
import time
from collections import defaultdict
from contextlib import ExitStack, closing, nullcontext, suppress
from pathlib import Path

from msgspec.structs import replace

from nox_stages.affected import evidence
from nox_stages.commands.configuration import load_project
from nox_stages.commands.naming import variants_named
from nox_stages.commands.stage import PRINTING_OPTIONS
from nox_stages.commands.watch.saves import Saves
from nox_stages.plan.invocation import Invocation
from nox_stages.plan.options import PYTEST_OPTIONS_WITH_VALUE
from nox_stages.plan.plan import make_plan
from nox_stages.plan.wanted import Selection
from nox_stages.results import store
from nox_stages.runner.planning import plan_here
from nox_stages.runner.stage import run_stage
from nox_stages.runner.standby import Cancellation, Standby
from nox_stages.settings.matrix import Variant
from nox_stages.terminal import keyboard
from nox_stages.util import console, interrupts
from nox_stages.util.errors import Skipped, StageError, describe_os_error, did_you_mean
from nox_stages.util.text import short_list

_ALL, _FAILED, _AFFECTED, _QUIT = "a", "f", "\n", "q"
_KEYS = "a: all tests, f: failed tests, Enter: affected tests, q: quit"
_SELECTIONS = {
    _ALL: Selection(kind="affected", why_all="you asked for them"),
    _FAILED: Selection(kind="failed"),
    _AFFECTED: Selection(kind="quick"),
}


def _split_args(invocation: Invocation) -> tuple[list[Variant], tuple[str, ...]]:
    """The first variant of each session that is named, or else of `unit`, and the arguments for pytest."""
    project, args = invocation.project, invocation.options.args
    if printing := PRINTING_OPTIONS.intersection(args):
        raise StageError(f"{min(printing)} runs no test. Give it to a stage, as in `nox -s unit -- {min(printing)}`.")
    variants: list[Variant] = []
    rest: list[str] = []

    def is_command(arg: str) -> bool:
        return any(arg in project.settings.row(variant).stage.commands for variant in variants)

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
    def __init__(self, invocation: Invocation, saves: Saves, stack: ExitStack) -> None:
        self._invocation, self._saves = invocation, saves
        self._evidence_files: set[Path] = set()
        self._standby: dict[Variant, Standby] = defaultdict(lambda: stack.enter_context(closing(Standby())))
        self._seed: int | None = None  # one for all runs, since a warm interpreter has one hash seed

    def _load(self) -> tuple[Invocation, list[Variant]]:
        given = self._invocation.project
        project = replace(load_project(given.root), noxfile=given.noxfile, nox_folder=given.nox_folder)
        invocation = replace(self._invocation, project=project)
        variants, args = _split_args(invocation)
        options = replace(invocation.options, args=args, failed=False, affected=False, quick=False)
        return replace(invocation, options=options), variants

    def run_all(self, key: str, *, may_be_interrupted: bool) -> bool:
        """Returns whether a save has interrupted it."""
        try:
            invocation, variants = self._load()
        except (StageError, OSError) as error:
            _report(error)
            return False
        for variant in self._standby.keys() - set(variants):
            self._standby[variant].close()
        # Each stage gives its quick verdict before any goes on to the rest.
        unsettled = [variant for variant in variants if self._run(invocation, variant, _SELECTIONS[key])]
        is_interrupted = False
        for variant in unsettled if key == _AFFECTED else ():
            standby = self._standby[variant]
            with self._saves.interrupting(standby.cancellation.request) if may_be_interrupted else nullcontext():
                if not standby.cancellation.is_requested:
                    console.say(
                        f"running the other tests of {variant.stage} that may be affected; a save interrupts them"
                    )
                    self._run(invocation, variant, Selection(kind="affected"))
            is_interrupted |= standby.cancellation.is_requested
            standby.cancellation = Cancellation()
        self._saves.read_by_tests = evidence.read_files(self._evidence_files)
        return is_interrupted

    def _run(self, invocation: Invocation, variant: Variant, selection: Selection) -> bool:
        """Returns whether some results are still outdated."""
        interrupts.raise_if_lost()
        project, standby = invocation.project, self._standby[variant]
        try:
            plan = plan_here(invocation, variant)
            self._seed = plan.request.seed if self._seed is None else self._seed
            self._evidence_files.add(store.affected_file(project, str(plan.run_id)))
            plan = make_plan(project, replace(plan.request, seed=self._seed, selection=selection.for_stage(plan.stage)))
            run, stored = run_stage(project, plan, invocation.policy, standby=standby)
        except (StageError, OSError) as error:
            _report(error, f"{project.settings.session_name(variant)}: ")
            return False
        if run.problems or not (run.finished or standby.cancellation.is_requested):
            standby.close()  # its container may have gone, or its warm interpreter be stuck
            return False
        could_collect = not any(test.uncollected and test.outcome == "failed" for test in run.tests)
        has_problems = any(problem.reused for problem in stored.problems)
        return could_collect and (has_problems or any(test.outdated for test in stored.tests))


def _report(error: Exception, prefix: str = "") -> None:
    message = describe_os_error(error) if isinstance(error, OSError) else str(error)
    console.say(prefix + message, "note" if isinstance(error, Skipped) else "bad")


def _on_keys(saves: Saves, data: bytes) -> None:
    for key in data.decode(errors="replace").lower().replace("\r", "\n"):
        if key == _QUIT:
            signal.raise_signal(signal.SIGINT)
        elif key in (_ALL, _FAILED, _AFFECTED):
            saves.press(key)


def watch(invocation: Invocation) -> None:
    _split_args(invocation)  # wrong arguments end it at once
    saves = Saves(invocation.project)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        has_keys = stack.enter_context(keyboard.single_keys(lambda data: _on_keys(saves, data)))
        stack.enter_context(saves.watching())
        stack.enter_context(console.without_details())
        runs, key = _Watch(invocation, saves, stack), _AFFECTED
        while True:
            is_interrupted = runs.run_all(key, may_be_interrupted=True)
            names, key = saves.during_run()
            if is_interrupted and not (names or key):  # it was no save, but a file that came and went
                runs.run_all(_AFFECTED, may_be_interrupted=False)
                names, key = saves.during_run()
            if saves.left_out:
                console.warn(
                    f"not running again for {short_list(saves.left_out)}, which every run seems to write. "
                    "Have git ignore it, or save again if you changed it."
                )
            if not (names or key):
                console.say(f"watching ({_KEYS if has_keys else 'Ctrl-C quits'})")
                names, key = saves.next()
            key = _AFFECTED if names and key != _ALL else key  # which includes the failed tests
            why = {_ALL: "all tests", _FAILED: "failed tests"}.get(key, "affected tests")
            console.show(f"\n{time.strftime('%X')} {f'{short_list(names)} changed' if names else why}")
