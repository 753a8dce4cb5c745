"""Adds a run's results to the earlier record of the same id. It reads no file and no clock."""

from collections.abc import Callable, Iterable

from msgspec import Struct
from msgspec.structs import replace

from nox_stages.results import order, record
from nox_stages.results.record import Census, Problem, Run, TestResult
from nox_stages_agent.protocol.identity import file_of

_EARLIER = "earlier"
_PREFIX = "in an earlier run: "


class Results(Struct, frozen=True, kw_only=True):
    """What an execution found. Its `run` has not been judged."""

    run: Run
    stopped: str = ""  # why it did not get to its end
    is_skip: bool = False  # whether the settings allow for that
    collected: frozenset[str] = frozenset()
    saw_every_test: bool = False  # so one that is not in `collected` is gone
    left_out: tuple[TestResult, ...] = ()  # by `--stage-quick`, with the results to show if no record has theirs
    doubts: tuple[Problem, ...] = ()  # they fail a whole run that nothing else does


def earlier_logs(run: Run) -> set[str]:
    """The folders within `logs` that its reused results still need."""
    return ({test.logs for test in run.tests} | {problem.logs for problem in run.problems}) - {""}


def logs_of(earlier: Run) -> str:
    """The folder within `logs` to which a record's own logs move when another run begins."""
    taken = [folder.removeprefix(f"{_EARLIER}/") for folder in earlier_logs(earlier)]
    return f"{_EARLIER}/{1 + max((int(name) for name in taken if name.isdecimal()), default=0)}"


def is_current(earlier: Run, run: Run) -> bool:
    """Whether both are of the same inputs. A record of an older release cannot show that."""
    before, now = earlier.inputs, run.inputs
    return bool(before.files_left and now.files_left) and (before.files_left, before.digests) == (
        now.files,
        now.digests,
    )


def _kept_tests(earlier: Run, *, is_outdated: bool) -> Iterable[TestResult]:
    folder = logs_of(earlier)
    for test in earlier.tests:
        # A run that was stopped has not collected the coverage of its own tests, nor checked their teardown.
        is_doubtful = not (earlier.finished or test.reused)
        outdated = test.outdated or is_outdated or is_doubtful
        yield replace(test, reused=True, outdated=outdated, logs=test.logs if test.reused else folder)


def _kept_problems(earlier: Run) -> list[Problem]:
    """A narrowed run that ran nothing was only given wrong arguments."""
    were_real = not earlier.narrowed or any(not test.reused for test in earlier.tests)
    kept = []
    for problem in earlier.problems:
        if problem.reused:
            kept.append(problem)
        elif were_real:
            kept.append(replace(problem, reused=True, message=_PREFIX + problem.message, logs=logs_of(earlier)))
    return kept


def _with_logs_of_reused(earlier: Run, run: Run) -> Run:
    if not any(test.reused for test in run.tests):
        return run
    logs = {test.id: test.logs for test in _kept_tests(earlier, is_outdated=False)}
    return replace(
        run, tests=tuple(replace(test, logs=logs.get(test.id, "")) if test.reused else test for test in run.tests)
    )


def _census_with_reused(earlier: Census | None, own: Census | None) -> Census | None:
    """Only the earlier run knows which files the children of reused tests ran."""
    if earlier is None or own is None:
        return earlier
    return replace(own, loaded=tuple(sorted({*earlier.loaded, *own.loaded})))


def merge(earlier: Run | None, results: Results, is_gone: Callable[[TestResult], bool] = lambda test: False) -> Run:
    """A whole run replaces the record. Any other keeps the earlier result of each test that it did not run.

    Where the earlier coverage is kept alone, the run gets its description. See `is_current` for adding both up.
    """
    run = results.run
    if not results.stopped and not run.narrowed:
        if any(test.reused for test in run.tests):
            run = replace(run, census=_census_with_reused(earlier.census if earlier else None, run.census))
        return _with_logs_of_reused(earlier, run) if earlier else run
    if earlier is None or not (earlier.tests or earlier.problems):
        return replace(run, tests=(*run.tests, *results.left_out))
    is_same = is_current(earlier, run)
    if results.stopped and not any(test.outcome != "not-run" for test in run.tests):
        # Nothing new is known, so the record goes on speaking of the earlier inputs.
        before = earlier.inputs
        run = replace(run, inputs=replace(run.inputs, digests=before.digests, files_left=before.files_left))
        is_same = True
    collected_files = set(map(file_of, results.collected))
    tests = {test.id: test for test in results.left_out}
    for test in _kept_tests(earlier, is_outdated=not is_same):
        is_absent = results.saw_every_test and test.id not in results.collected
        if not (is_absent or is_gone(test) or (test.uncollected and test.id in collected_files)):
            tests[test.id] = test
    for test in _with_logs_of_reused(earlier, run).tests:
        if test.outcome != "not-run" or test.id not in tests:
            tests[test.id] = test
    if is_same and earlier.coverage and not run.coverage:
        run = replace(run, coverage=earlier.coverage, measures=True)
    own_artifacts = {artifact.path for artifact in run.artifacts}
    merged = tuple(tests.values())
    return replace(
        run,
        tests=merged,
        orders=order.merged(run, earlier, merged),
        problems=(*run.problems, *_kept_problems(earlier)),
        artifacts=(*run.artifacts, *(kept for kept in earlier.artifacts if kept.path not in own_artifacts)),
        census=earlier.census,
        narrowed=True,
        completed=earlier.completed
        or (earlier.finished and not earlier.narrowed and record.executed(earlier.tests) > 0),
    )
