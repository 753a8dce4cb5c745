"""`ci-gate`: passes only if every expected job left complete, passing runs and coverage meets the thresholds."""

import os

from msgspec.structs import replace

from nox_stages.ci import artifacts, job_results
from nox_stages.ci.gate import (
    PASSES,
    absent_variants,
    diff_base,
    is_excused,
    judges_coverage,
    left_out_by_quick_runs,
    passing_verdict,
    report_sections,
    review_jobs,
    still_to_run,
    with_edited_tests,
)
from nox_stages.ci.selection import select
from nox_stages.plan.invocation import Invocation
from nox_stages.project import tree
from nox_stages.report import changes, combine, never_ran
from nox_stages.report.builder import ReportBuilder
from nox_stages.util import console
from nox_stages.util.ci_log import Annotation
from nox_stages.util.errors import StageError
from nox_stages.util.text import plural


def _without_thresholds(invocation: Invocation, *, keep_diff: bool = False) -> Invocation:
    settings = invocation.project.settings
    diff = settings.report.diff_fail_under if keep_diff else None
    report = replace(settings.report, fail_under=0, diff_fail_under=diff)
    return replace(invocation, project=replace(invocation.project, settings=replace(settings, report=report)))


def gate(invocation: Invocation) -> None:
    project = invocation.project
    results, selection = job_results.read(os.environ), select(project, os.environ)
    file_ids = selection.file_ids(project)
    if not judges_coverage(project, selection):
        invocation = _without_thresholds(invocation)
    artifacts.import_downloads(project)
    with combine.locked_inspection(project) as inspection:
        runs = [stored.run for stored in inspection.readable]
        commit = tree.commit(project.root) or invocation.ci.commit
        review = review_jobs(selection, runs, commit, results, file_ids)
        problems = [problem.text for problem in inspection.problems if not is_excused(problem, selection, review)]
        failures = [*review.failures, *still_to_run(selection), *problems]
        if not os.environ.get("CI"):
            failures += with_edited_tests(project, inspection.valid, review)
        if left_out_by_quick_runs(review):
            invocation = _without_thresholds(invocation, keep_diff=True)
        base = None
        try:
            if revision := invocation.options.diff or diff_base(invocation.project, selection.event):
                base = changes.find_base(project.root, revision)
        except StageError as error:
            failures.append(str(error))
        # A run that no job asked for must not raise the coverage.
        counted = {run.id for run in review.counted}
        valid = [stored for stored in inspection.valid if stored.run.id in counted]
        idle = never_ran.find(project, review.counted, absent_variants(project, selection, review))
        if idle.nowhere and project.settings.report.never_ran == "fail":
            failures.append(idle.failure)
        report = ReportBuilder(invocation, replace(inspection, valid=valid), base, idle)
        failures += report.errors
        if report.under_threshold:
            note = ". Stages that are switched off add no coverage." if selection.off else ""
            failures.append(report.under_threshold + note)
        sections = report_sections(project, selection, review, failures)
        if failures:
            report.publish("The gate fails", sections, "bad")
        else:
            verdict = passing_verdict(selection, review)
            report.publish(verdict, sections, "good" if verdict == PASSES else "warn")
    console.annotate(Annotation("ci-gate", failure) for failure in failures)
    if failures:
        raise StageError("\n".join([f"the gate fails for {plural(len(failures), 'reason')}:", *failures]))
