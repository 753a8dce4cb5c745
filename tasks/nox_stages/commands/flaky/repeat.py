"""`flaky`: repeats tests in their own stage's conditions, and says what the count proves."""

import os
from contextlib import closing
from itertools import pairwise

from msgspec.structs import replace

from nox_stages.commands.flaky import rates
from nox_stages.commands.flaky.counts import Counts
from nox_stages.commands.naming import variants_named
from nox_stages.plan import selection
from nox_stages.plan.invocation import Invocation
from nox_stages.plan.options import PYTEST_OPTIONS_WITH_VALUE
from nox_stages.plan.plan import SEEDS_PER_HASH_SEED
from nox_stages.project.project import Project
from nox_stages.runner.planning import plan_here
from nox_stages.runner.runner import Runner
from nox_stages.runner.standby import Standby
from nox_stages.settings.matrix import Variant
from nox_stages.settings.rules import why_missing
from nox_stages.terminal import announce
from nox_stages.util import console, files, locks
from nox_stages.util.errors import StageError
from nox_stages.util.progress import show_progress
from nox_stages.util.text import plural, short_list
from nox_stages_agent.protocol.outcomes import BAD

_DEFAULT_TRIES = 30
_USAGE = "nox -s flaky -- tests/test_x.py::test_y --stage-repeat 50"


def _repeat_in(
    invocation: Invocation, variant: Variant, args: list[str], tries: int, counts: Counts, *, may_be_empty: bool
) -> None:
    """Repeat tests of one stage. Its retries and known failures are off, as both would hide the failures to count."""
    project, name = invocation.project, variant.stage
    stage = replace(
        project.settings.row(variant, invocation.options.label).stage, retries=0, known_failures=(), min_tests=None
    )
    invocation = replace(
        invocation, options=replace(invocation.options, args=tuple(args), failed=False, affected=False, quick=False)
    )
    plan = plan_here(invocation, variant, stage=stage)
    standby = Standby()
    runner = Runner(project, plan, invocation.policy, standby)
    home, lock = (
        files.make_ignored_folder(project.results) / "flaky" / name,
        project.work_dir / f"locks/flaky-{name}.lock",
    )
    with (
        locks.exclusive(lock, f"another Nox that is repeating tests of {name}", stage.timeout),
        closing(standby),
        runner.prepare() as prepared,
        show_progress(name, tries) as progress,
    ):
        files.remove(home)
        failed, per_hash_seed = 0, SEEDS_PER_HASH_SEED if stage.preload else 1
        seed = plan.request.seed - (plan.request.seed % per_hash_seed if invocation.options.seed is None else 0)
        for number in range(tries):
            folder = home / f"seed-{seed}"
            run = runner.run_apart(prepared, folder, seed=seed)
            if number == 0 and not run.tests:
                if may_be_empty:
                    return
                console.show(announce.last_output(folder))
                raise StageError(f"there is nothing to repeat: {run.reason}")
            counts.add(run, per_hash_seed)
            seed += 1 if prepared.pool.settings else per_hash_seed  # a cold start may as well have its own
            if run.problems or any(test.outcome in (*BAD, "flaky") for test in run.tests):
                failed += 1
            else:
                files.remove(folder)
            progress.update(number + 1, f"{failed} failed")


def _split_args(invocation: Invocation) -> tuple[dict[Variant, list[str]], list[str]]:
    """The named tests by variant, and the arguments for pytest. A session's name means all of its tests."""
    settings = invocation.project.settings
    named, tests, rest = [], [], []
    for previous, arg in pairwise(("", *invocation.options.args)):
        path = arg.partition("::")[0]
        if arg.startswith("-") or previous in PYTEST_OPTIONS_WITH_VALUE:
            rest.append(arg)
        elif not os.path.exists(arg) and (variants := variants_named(settings, arg)):
            named.append(variants[0])
        elif "::" in arg or path.endswith(".py") or os.path.isdir(path):
            tests.append(arg)
        else:
            rest.append(arg)
    by_stage: dict[Variant, list[str]] = {variant: [] for variant in named}
    if len({variant.stage for variant in by_stage}) < len(by_stage):
        raise StageError("name one variant of a stage at a time, as their failure rates may differ")
    for test in tests:
        for variant in named or _variants_of(invocation.project, test):
            by_stage.setdefault(variant, []).append(test)
    return by_stage, rest


def _variants_of(project: Project, test: str) -> list[Variant]:
    """For each stage that runs the test, the first variant that does."""
    path = test.partition("::")[0]
    if message := why_missing(project.root, path):
        raise StageError(message)
    rows = list({row.name: row for row in reversed(selection.rows_containing(project, test))}.values())[::-1]
    if not rows:
        raise StageError(f"{test} belongs to no stage. See the stages' `tests`, and pytest's `testpaths`.")
    # A file that several stages run goes to the first; markers and folders may split it.
    is_split = os.path.isdir(path) or any(row.stage.marker for row in rows)
    return [row.variant for row in (rows if is_split else rows[:1])]


def repeat(invocation: Invocation) -> None:
    options = invocation.options
    if options.repeat and options.below:
        raise StageError("--stage-below chooses the number of repeats, so leave out it or --stage-repeat")
    tries = rates.tries_to_prove(options.below) if options.below else options.repeat or _DEFAULT_TRIES
    by_stage, rest = _split_args(invocation)
    if not by_stage:
        raise StageError(f"name the tests to repeat, as in `{_USAGE}`")
    counts = Counts()
    try:
        for variant, tests in by_stage.items():
            name = invocation.project.settings.session_name(variant)
            console.say(f"repeating {short_list(tests) or 'the stage'} {plural(tries, 'time')}, as {name} runs it")
            # A path may have no tests for this stage only if another stage was given it too.
            elsewhere = {test for other, theirs in by_stage.items() if other != variant for test in theirs}
            may_be_empty = bool(tests) and elsewhere.issuperset(tests)
            _repeat_in(invocation, variant, [*tests, *rest], tries, counts, may_be_empty=may_be_empty)
    finally:  # what was counted before Ctrl-C is still valid
        for line in counts.lines():
            console.show(line)
    if counts.failures:
        logs = files.display_path(invocation.project.results / "flaky")
        raise StageError(
            f"{plural(len(counts.failures), 'test')} failed at least once. The logs are in {logs}, "
            "and `--stage-seed` repeats a seed."
        )
    if not any(counts.tries.values()):
        raise StageError("no test was executed, so nothing was measured. Check the names, and why they skip.")
