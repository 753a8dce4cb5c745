"""Prints the messages before and after a run."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from nox_stages.known_failures.failures import entry_warning
from nox_stages.plan import variables
from nox_stages.plan.plan import Plan
from nox_stages.plan.wanted import Selection
from nox_stages.results import record, store, timing, verdict
from nox_stages.results.record import RED, Run, TestResult
from nox_stages.settings.model import Stage
from nox_stages.util import console, files
from nox_stages.util.ci_log import Annotation
from nox_stages.util.text import first_line, plural, short_list
from nox_stages_agent.protocol.outcomes import BAD

_MAX_TESTS_LISTED = 30
_MAX_GAPS_LISTED = 10
_MAX_FAILURES_SHOWN = 3


def start(plan: Plan) -> None:
    for override in plan.overrides:
        console.warn(override)
    if plan.left_out:
        console.detail(f"left out, from the shell: {', '.join(plan.left_out)} (`nox -s explain` shows what is passed)")
    read_by = {**plan.request.read_by_build, **plan.request.read_by_tests}
    planned = plan.installer_variables | plan.variables
    names = sorted(name for name, variable in planned.items() if variable.origin == variables.READ)
    if names:
        console.detail("passed from the shell: " + ", ".join(f"{name} (read by {read_by[name]})" for name in names))
    if plan.ranks and not plan.commands:
        console.detail(f"{plural(plan.ranks, 'rank')} under {plan.stage.launcher}")
    if plan.stage.random_order:
        seed = plan.request.seed
        console.detail(f"random order with seed {seed}; repeat it with `-- --stage-seed {seed}`")


def selection(chosen: Selection, stage: Stage, *, is_brief: bool) -> None:
    if chosen.why_all and not is_brief:
        console.say(f"running every test: {chosen.why_all}")
    is_one_process = chosen.kind == "affected" and not (stage.isolate or stage.runs_commands)
    if is_one_process and chosen.reasons and chosen.why_all:
        console.detail(
            "tests that share a process are reused together or not at all. "
            'With isolate = "file", only the affected files run; --stage-quick runs the likeliest tests.'
        )


def misses(tests: Sequence[str]) -> None:
    if tests:
        console.warn(
            f"--stage-affected would have missed {short_list(tests, 10)}: "
            "the test is flaky, or depends on something that is not recorded"
        )


def cold_start(reason: str) -> None:
    console.warn(f"starting cold, without `preload`: {reason}")


def failures(run: Run, folder: Path) -> None:
    """For a run whose output was not shown."""
    texts = [(test.id, test.attempts[-1].text) for test in run.tests if test.outcome in BAD and test.attempts]
    for heading, text in texts[:_MAX_FAILURES_SHOWN]:
        console.show(f"{console.paint(f'____ {heading} ____', 'bad')}\n{text}\n")
    for problem in run.problems[:_MAX_FAILURES_SHOWN]:
        console.show(problem.text or last_output(folder))
    if run.status == "failed" and (run.problems or not texts):
        console.say(run.reason, "bad")


def last_output(folder: Path) -> str:
    logs = sorted((folder / store.LOGS).glob("*.log"))
    shown = [log for log in logs if log.stem != "failures"][:2]
    return "\n".join(log.read_bytes()[-4000:].decode(errors="replace").rstrip() for log in shown)


def end(run: Run, folder: Path, *, own_tests: bool = True, advice: Sequence[str] = ()) -> None:
    """Summarize a finished run. `own_tests` is false for another repository's tests, which have no file to annotate."""
    notable = [test for test in run.tests if test.outcome in (*BAD, "flaky")]
    for test in notable[:_MAX_TESTS_LISTED]:
        message = first_line(test.message)
        console.say(f"{test.outcome}: {test.id} - {message}", "bad" if test.outcome in RED else "warn")
    if len(notable) > _MAX_TESTS_LISTED:
        console.say(f"and {len(notable) - _MAX_TESTS_LISTED} more", "bad")
    for listed in run.listed:
        may_fail_in_another_shard = run.inputs.shard and listed.state == "passing"
        if not may_fail_in_another_shard and (warning := entry_warning(listed)):
            console.warn(warning)
    gaps = run.coverage.gaps if run.coverage else ()
    for gap in gaps[:_MAX_GAPS_LISTED]:
        console.warn(f"coverage: {gap}")
    if len(gaps) > _MAX_GAPS_LISTED:
        console.warn(f"coverage: and {len(gaps) - _MAX_GAPS_LISTED} more gaps, which the record lists")
    for note in run.artifact_notes:
        console.warn(f"artifacts: {note}")
    if run.artifacts:
        console.say(f"kept {plural(len(run.artifacts), 'file')} in {files.display_path(folder / store.ARTIFACTS)}")
    for message in advice:
        console.warn(message)
    if run.selected:
        reused = [test for test in run.tests if test.reused]
        ran, seconds = len(run.tests) - len(reused), sum(test.duration for test in reused)
        console.detail(
            f"ran {ran} of {plural(len(run.tests), 'test')}; reusing the other results saved {seconds:.1f} s"
        )
    if run.duration >= timing.LONG_RUN:
        console.detail(f"took {timing.duration(run.duration)}: {timing.describe(run)}")
    if run.status != "skipped":
        looks_good = run.tests and not any(test.outcome in RED for test in run.tests)
        though = ", but the stage failed" if run.status == "failed" and looks_good else ""
        console.say(
            f"{run.id}: {record.tally(run.tests)}{though} ({files.display_path(folder)})",
            "good" if run.status == "passed" else "bad",
        )
    if run.status == "failed":
        _annotate(run, own_tests)


def earlier_results(run: Run, stored: Run) -> None:
    """Say what the record keeps from earlier runs."""
    own = {test.id for test in run.tests if test.outcome != "not-run"}
    kept = tuple(replace(test, reused=False) for test in stored.tests if test.reused and test.id not in own)
    problems = sum(problem.reused for problem in stored.problems)
    if kept or problems:
        parts = [record.tally(kept)] * bool(kept) + [plural(problems, "problem")] * bool(problems)
        is_red = problems or any(verdict.fails(test, fail_on_flaky=stored.fail_on_flaky) for test in kept)
        if run.selection == "quick" and run.finished:
            text = f"--stage-quick left out {plural(len(kept), 'test')}. The record keeps: {', '.join(parts)}"
        else:
            text = f"the record keeps, from earlier runs: {', '.join(parts)}"
        console.say(text, "warn" if is_red else "note")


def _failure_location(test: TestResult) -> tuple[Path, int]:
    """Where it last failed."""
    places = (
        (Path(attempt.file), attempt.line) for attempt in reversed(test.attempts) if attempt.file and attempt.line
    )
    return next(places, (Path(test.id.partition("::")[0]), 0))


def _annotation(test: TestResult, own_tests: bool) -> Annotation:
    file, line = _failure_location(test) if own_tests else (None, 0)
    return Annotation(f"{test.outcome}: {test.id}", test.message or test.outcome, file, line)


def _annotate(run: Run, own_tests: bool) -> None:
    failed = [test for test in run.tests if test.outcome in BAD or (test.outcome == "flaky" and run.fail_on_flaky)]
    console.annotate(_annotation(test, own_tests) for test in failed)
    if run.problems or not failed:
        console.annotate([Annotation(f"{run.id} failed", run.reason)])
