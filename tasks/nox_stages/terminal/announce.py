"""Prints the messages before and after a run."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from nox_stages.known_failures.failures import entry_warning
from nox_stages.plan import variables
from nox_stages.plan.plan import Plan
from nox_stages.plan.wanted import Selection
from nox_stages.results import causes, record, store, timing, verdict
from nox_stages.results.causes import Cause
from nox_stages.results.record import RED, Run
from nox_stages.settings.model import Stage
from nox_stages.util import console, files
from nox_stages.util.ci_log import Annotation
from nox_stages.util.text import plural, short_list
from nox_stages_agent.protocol.identity import file_of
from nox_stages_agent.protocol.outcomes import BAD

_MAX_CAUSES_LISTED = 30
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
    examples = [cause.first for cause in causes.group([run], BAD)]
    for case in examples[:_MAX_FAILURES_SHOWN]:
        console.show(f"{console.paint(f'____ {case.test.id} ____', 'bad')}\n{case.attempt.text}\n")
    for problem in run.problems[:_MAX_FAILURES_SHOWN]:
        console.show(problem.text or last_output(folder))
    if run.status == "failed" and (run.problems or not examples):
        console.say(run.reason, "bad")


def last_output(folder: Path) -> str:
    logs = sorted((folder / store.LOGS).glob("*.log"))
    shown = [log for log in logs if log.stem != "failures"][:2]
    return "\n".join(log.read_bytes()[-4000:].decode(errors="replace").rstrip() for log in shown)


def _list_causes(found: list[Cause], style: str) -> None:
    for cause in found[:_MAX_CAUSES_LISTED]:
        test = cause.first.test
        if len(cause.cases) == 1:
            console.say(f"{test.outcome}: {test.id} - {cause.first.summary}", style)
        else:
            console.say(f"{len(cause.cases)} {test.outcome}: {cause.headline}", style)
            console.say(f"    in {cause.tests}", style)
    if rest := found[_MAX_CAUSES_LISTED:]:
        tests = plural(sum(len(cause.cases) for cause in rest), "test")
        console.say(f"and {plural(len(rest), 'more cause')}, of {tests}; `nox -s coverage-report` shows all", style)


def end(run: Run, folder: Path, *, own_tests: bool = True, advice: Sequence[str] = ()) -> None:
    """Summarize a finished run. `own_tests` is false for another repository's tests, which have no file to annotate."""
    failed, flaky = causes.group([run], BAD), causes.group([run], ["flaky"])
    _list_causes(failed, "bad")
    _list_causes(flaky, "warn")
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
        _annotate(run, [*failed, *flaky] if run.fail_on_flaky else failed, own_tests)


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


def _annotation(cause: Cause, own_tests: bool) -> Annotation:
    test, attempt, count = cause.first.test, cause.first.attempt, len(cause.cases)
    title, message = f"{test.outcome}: {test.id}", test.message.replace(": \n", ": ", 1) or test.outcome
    if not message.startswith(cause.first.summary):  # the annotation's first line is all that a list of them shows
        message = f"{cause.first.summary}\n\n{message}"
    if count > 1:
        title, message = f"{count} {title} and {count - 1} more", f"{message}\n\nIn {cause.tests}"
    if not own_tests:
        return Annotation(title, message)
    has_line = attempt.file and attempt.line
    return Annotation(title, message, Path(attempt.file if has_line else file_of(test.id)), attempt.line)


def _annotate(run: Run, failed: list[Cause], own_tests: bool) -> None:
    """The stage's own failure comes first, since a service shows only the first few."""
    of_stage = [Annotation(f"{run.id} failed", run.reason)] if run.problems or not failed else []
    console.annotate(chain(of_stage, (_annotation(cause, own_tests) for cause in failed)))
