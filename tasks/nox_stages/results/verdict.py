"""Derives a test's outcome from its attempts, and a stage's status from its tests' outcomes."""

from collections.abc import Sequence

from msgspec.structs import replace

from nox_stages.results import record
from nox_stages.results.merge import Results
from nox_stages.results.record import RED, Attempt, Outcome, Problem, Run, TestResult
from nox_stages.util.text import plural
from nox_stages_agent.protocol.outcomes import BAD, WORST_FIRST


def combine_attempts(test: str, attempts: Sequence[Attempt]) -> TestResult:
    """Combine a test's attempts into its result. A retry never turns a failure into a skip."""
    if not attempts:
        return TestResult(id=test, outcome="not-run", duration=0)
    if len(attempts) == 1 and attempts[0].outcome == "passed":  # most are, and this is quicker
        return TestResult(id=test, outcome="passed", duration=attempts[0].duration, message=attempts[0].message)
    # Under `--dist=each` one launch reports a test several times.
    newest = max(attempt.launch for attempt in attempts)
    last = min(
        (attempt for attempt in attempts if attempt.launch == newest),
        key=lambda attempt: WORST_FIRST.index(attempt.outcome),
    )
    failures = [attempt for attempt in attempts if attempt.outcome in BAD]
    unlisted = [attempt for attempt in failures if not attempt.known]
    outcome: Outcome
    if not failures:
        outcome, deciding = last.outcome, last
    elif last.outcome in ("passed", "xpassed", "flaky"):
        outcome, deciding = "flaky", failures[0]
    elif unlisted:  # a retry that skips has not passed
        deciding = last if last in unlisted else unlisted[-1]
        outcome = deciding.outcome
    else:
        outcome, deciding = "known-failure", failures[0]
    kept = tuple(attempts) if failures or outcome == "flaky" else ()
    return TestResult(id=test, outcome=outcome, duration=last.duration, message=deciding.message, attempts=kept)


def fails(test: TestResult, *, fail_on_flaky: bool) -> bool:
    """Whether this result fails its stage."""
    return test.outcome in RED or (fail_on_flaky and test.outcome == "flaky")


def reasons_to_fail(
    tests: tuple[TestResult, ...], problems: Sequence[Problem], *, min_tests: int, fail_on_flaky: bool
) -> list[str]:
    """Why the stage fails. Empty if it passes."""
    reasons = [problem.message for problem in problems]
    if red := tuple(test for test in tests if fails(test, fail_on_flaky=fail_on_flaky)):
        has_flaky = any(test.outcome == "flaky" for test in red)
        reasons.append(f"{record.tally(red)} (`fail-on-flaky`)" if has_flaky else record.tally(red))
    ran = record.executed(tests)
    if not reasons and ran < min_tests:
        if ran:
            reasons.append(f"only {plural(ran, 'test')} ran, and `min-tests` is {min_tests}")
        elif tests:
            why = "were skipped" if all(test.outcome == "skipped" for test in tests) else "were skipped or not imported"
            reasons.append(f"no test was executed: all {len(tests)} {why}. If that is fine here, set `min-tests = 0`.")
        else:
            reasons.append(
                "no test was executed: pytest selected none. Check the stage's `tests` and `marker`, "
                "and the arguments after `--`."
            )
    return reasons


def _least_tests(results: Results) -> int:
    run = results.run
    has_collected = bool(results.collected or (run.cut and run.selection == "affected"))
    if has_collected and (run.inputs.shard or (run.narrowed and run.selection in ("failed", "quick"))):
        return 0  # shards are counted together, a failed test may be gone, and an edit may concern no test
    return min(1, run.min_tests) if run.narrowed else run.min_tests


def judge(results: Results) -> Run:
    """Gives a run its status. Nothing else does."""
    run = results.run
    if results.is_skip:
        return replace(run, status="skipped", reason=results.stopped, finished=True, measures=False)
    if results.stopped:
        return replace(run, status="failed", reason=results.stopped, finished=False)
    reasons = reasons_to_fail(run.tests, run.problems, min_tests=_least_tests(results), fail_on_flaky=run.fail_on_flaky)
    if not reasons and results.doubts and record.executed(run.tests) and not (run.narrowed or run.inputs.shard):
        run, reasons = replace(run, problems=results.doubts[:1]), [results.doubts[0].message]
    reason = "; ".join(reason.rstrip(".") for reason in reasons) or record.tally(run.tests)
    return replace(run, status="failed" if reasons else "passed", reason=reason, finished=True)
