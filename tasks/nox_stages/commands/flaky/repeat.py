"""`flaky`: repeats tests in their own stage's conditions, and says what the count proves."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from itertools import chain, pairwise
from pathlib import Path

from msgspec.structs import replace

from nox_stages.commands.flaky import rates, spoilers
from nox_stages.commands.flaky.counts import Counts
from nox_stages.commands.flaky.spoilers import Failure
from nox_stages.commands.naming import variants_named
from nox_stages.plan import selection
from nox_stages.plan.invocation import Invocation
from nox_stages.plan.options import PYTEST_OPTIONS_WITH_VALUE, Options
from nox_stages.plan.plan import SEEDS_PER_HASH_SEED, make_plan
from nox_stages.plan.wanted import Selection
from nox_stages.project.project import Project
from nox_stages.results import order
from nox_stages.results.record import Run
from nox_stages.runner.execution import Prepared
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
from nox_stages_agent.protocol.identity import file_of
from nox_stages_agent.protocol.job import HIDDEN
from nox_stages_agent.protocol.known_failures import holders_of
from nox_stages_agent.protocol.outcomes import BAD

_Failures = dict[Variant, list[Failure]]
_DEFAULT_TRIES = 30
_TRIES_BEFORE_SEARCH = 5
_MOST_SEARCHES = 3
_USAGE = "nox -s flaky -- tests/test_x.py::test_y --stage-repeat 50"


class _Series:
    """Runs of one prepared stage, whose logs go into `home`."""

    def __init__(self, runner: Runner, prepared: Prepared, home: Path, counts: Counts) -> None:
        self._runner, self._prepared, self._home, self._counts = runner, prepared, home, counts
        self._plan = plan = prepared.context.plan
        # The settings decide how a seed gives the hash seed, whether or not `--stage-no-preload` is given.
        row = prepared.context.place.project.settings.row(plan.request.variant, plan.request.options.label)
        self._per_hash_seed = SEEDS_PER_HASH_SEED if row.stage.preload else 1
        self._seed = plan.request.seed
        if plan.request.options.seed is None:
            self._seed -= self._seed % self._per_hash_seed
        self._repeated: set[str] = set()

    def repeat(self, tries: int, *, may_be_empty: bool = False) -> None:
        failed, is_quiet = 0, self._prepared.standby.is_for_series
        with show_progress(self._plan.name, tries) if is_quiet else nullcontext() as progress:
            for number in range(tries):
                folder = self._home / f"seed-{self._seed}"
                run = self._runner.run_apart(self._prepared, folder, seed=self._seed)
                if not self._repeated and number == 0:
                    if may_be_empty and not run.tests:
                        return
                    self._check_first(run, folder)
                run = self._without_predecessors(run)
                self._repeated.update(test.id for test in run.tests)
                self._counts.add(run, self._per_hash_seed)
                # A cold start may as well have a hash seed of its own.
                self._seed += 1 if self._prepared.pool.settings else self._per_hash_seed
                if run.problems or any(test.outcome in (*BAD, "flaky") for test in run.tests):
                    failed += 1
                else:
                    files.remove(folder)
                if progress:
                    progress.update(number + 1, f"{failed} failed")

    def _without_predecessors(self, run: Run) -> Run:
        """The tests of `--stage-after` are not counted, and may fail."""
        first = {test for test in self._plan.request.options.after if test != file_of(test)}
        return replace(run, tests=tuple(test for test in run.tests if first.isdisjoint(holders_of(test.id))))

    def _check_first(self, run: Run, folder: Path) -> None:
        wanted, present = self._plan.request.selection.only or (), set()
        for test in run.tests:
            present.update(holders_of(test.id))
        if missing := [test for test in wanted if test not in present and HIDDEN not in test]:
            raise StageError(
                f"{short_list(missing)} was not collected in {self._plan.name}. "
                f"With --stage-after, give each id as pytest prints it. The logs are in {files.display_path(folder)}."
            )
        if not run.tests:
            console.show(announce.last_output(folder))
            raise StageError(f"there is nothing to repeat: {run.reason}")

    def search(self, failures: list[Failure], options: Options, results: list[spoilers.Result]) -> None:
        """For the latest recorded failure of each test that has passed all of its repeats. Adds to `results`."""
        latest: dict[str, Failure] = {}
        for failure in failures:
            if failure.test in self._repeated and self._counts.always_passed(failure.test):
                latest.setdefault(failure.test, failure)
        options = replace(options, args=spoilers.without_choice(options.args))
        for number, failure in enumerate(list(latest.values())[:_MOST_SEARCHES], 1):
            results.append(spoilers.Search(failure, options, self._home / f"search-{number}", self._launch).run())
        if left := list(latest)[_MOST_SEARCHES:]:
            results.append(spoilers.Result([f"To look for what spoils {short_list(left)}, name fewer tests."]))

    def _launch(self, wanted: Selection, options: Options, folder: Path) -> Run:
        context = self._prepared.context
        plan = make_plan(context.place.project, replace(self._plan.request, selection=wanted, options=options))
        prepared = self._prepared._replace(context=replace(context, plan=plan))
        return self._runner.run_apart(prepared, folder, seed=options.seed)


def _check_files(cwd: Path, test: str, after: tuple[str, ...]) -> None:
    """Nothing else would miss a file that is only to be imported. All ids start from the same folder."""
    root = next((folder for folder in (cwd, *cwd.parents) if os.path.exists(folder / file_of(test))), None)
    for file in map(file_of, after):
        if root and not os.path.isfile(root / file):
            raise StageError(why_missing(root, file) or f"--stage-after takes a test or a file, and {file} is a folder")


@contextmanager
def _series(
    invocation: Invocation, variant: Variant, tests: list[str], counts: Counts, *, is_quiet: bool
) -> Iterator[_Series]:
    """The stage's retries and known failures are off, as both would hide the failures to count."""
    project, name, options = invocation.project, variant.stage, invocation.options
    stage = replace(project.settings.row(variant, options.label).stage, retries=0, known_failures=(), min_tests=None)
    if options.after:
        if stage.runs_commands:
            raise StageError(f"{name} runs commands, and --stage-after is for pytest's tests. Leave it out.")
        request = plan_here(invocation, variant, stage=stage).request
        plan = make_plan(project, replace(request, selection=spoilers.in_order(options.after, tests)))
        _check_files(plan.cwd, tests[0], options.after)
    else:
        with_tests = replace(options, args=(*tests, *options.args))
        plan = plan_here(replace(invocation, options=with_tests), variant, stage=stage)
    standby = Standby(is_for_series=is_quiet)
    runner = Runner(project, plan, invocation.policy, standby)
    home = files.make_ignored_folder(project.results) / "flaky" / name
    lock = project.work_dir / f"locks/flaky-{name}.lock"
    with (
        locks.exclusive(lock, f"another Nox that is repeating tests of {name}", stage.timeout),
        closing(standby),
        runner.prepare() as prepared,
    ):
        files.remove(home)
        yield _Series(runner, prepared, home, counts)


def _tries_before_search(tries: int, tests: list[str], failures: list[Failure], options: Options) -> int:
    """Unless the user chose the number, the search for one test's spoiler does not wait for all of its repeats."""
    if options.repeat or options.below or len(tests) != 1:
        return tries
    has_failed = any(tests[0].endswith(order.without_group(failure.test)) for failure in failures)
    return _TRIES_BEFORE_SEARCH if has_failed else tries


def _split_args(invocation: Invocation, failures: _Failures) -> tuple[dict[Variant, list[str]], list[str]]:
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
        for variant in named or _variants_of(invocation.project, test, failures):
            by_stage.setdefault(variant, []).append(test)
    return by_stage, rest


def _variants_of(project: Project, test: str, failures: _Failures) -> list[Variant]:
    """The variant in which the test failed last. Otherwise, for each stage that runs it, the first that does."""
    path = test.partition("::")[0]
    if message := why_missing(project.root, path):
        raise StageError(message)
    rows = list({row.name: row for row in reversed(selection.rows_containing(project, test))}.values())[::-1]
    if not rows:
        raise StageError(f"{test} belongs to no stage. See the stages' `tests`, and pytest's `testpaths`.")
    for variant, recorded in failures.items():
        is_current = any(variant in project.settings.variants(row.name) for row in rows)
        if is_current and any(order.without_group(failure.test) == test for failure in recorded):
            return [variant]
    # A file that several stages run goes to the first; markers and folders may split it.
    is_split = os.path.isdir(path) or any(row.stage.marker for row in rows)
    return [row.variant for row in (rows if is_split else rows[:1])]


def _tries(options: Options) -> int:
    if options.repeat and options.below:
        raise StageError("--stage-below chooses the number of repeats, so leave out it or --stage-repeat")
    if options.below:
        return rates.tries_to_prove(options.below)
    return options.repeat or (1 if options.after else _DEFAULT_TRIES)


def repeat(invocation: Invocation) -> None:
    project, tries = invocation.project, _tries(invocation.options)
    failures = spoilers.recorded_failures(project, invocation.options.label)
    by_stage, rest = _split_args(invocation, failures)
    if not by_stage or (invocation.options.after and not all(by_stage.values())):
        raise StageError(f"name the tests to repeat, as in `{_USAGE}`")
    options = replace(invocation.options, args=tuple(rest), failed=False, affected=False, quick=False)
    invocation = replace(invocation, options=options)
    counts = Counts()
    results: list[spoilers.Result] = []
    try:
        for variant, tests in by_stage.items():
            name, after = project.settings.session_name(variant), short_list(options.after)
            what = (short_list(tests) or "the stage") + (f" after {after}" if after else "")
            runs_commands = project.settings.row(variant, options.label).stage.runs_commands  # which share no process
            recorded = [] if after or runs_commands else failures.get(variant, [])
            first = _tries_before_search(tries, tests, recorded, options)
            console.say(f"repeating {what} {plural(first, 'time')}, as {name} runs it")
            # A path may have no tests for this stage only if another stage was given it too.
            elsewhere = {test for other, theirs in by_stage.items() if other != variant for test in theirs}
            may_be_empty = bool(tests) and elsewhere.issuperset(tests)
            with _series(invocation, variant, tests, counts, is_quiet=not after or tries > 1) as series:
                series.repeat(first, may_be_empty=may_be_empty)
                series.search(recorded, options, results)
                if first < tries and not any(result.is_spoiled for result in results):
                    console.say(f"repeating it {plural(tries - first, 'more time')}")
                    series.repeat(tries - first)
    finally:  # what was found before Ctrl-C is still valid
        for line in chain(counts.lines(), *(result.lines for result in results)):
            console.show(line)
    logs = files.display_path(project.results / "flaky")
    if spoiled := sum(result.is_spoiled for result in results):
        raise StageError(f"found what spoils {plural(spoiled, 'test')}. The logs are in {logs}.")
    if failed := len(counts.failures) + sum(result.has_failed for result in results):
        raise StageError(
            f"{plural(failed, 'test')} failed at least once. The logs are in {logs}, and `--stage-seed` repeats a seed."
        )
    if not any(counts.tries.values()):
        raise StageError("no test was executed, so nothing was measured. Check the names, and why they skip.")
