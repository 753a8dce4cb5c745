"""The gate's rules: what is wrong with the runs and the jobs that an event required."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Mapping

import msgspec

from nox_stages.ci import providers
from nox_stages.ci.events import Event
from nox_stages.ci.pipeline import CiJob
from nox_stages.ci.selection import ChosenJobs
from nox_stages.coverage_data.sources import ARCHIVE
from nox_stages.plan.run_id import stage_of_folder
from nox_stages.plan.selection import stages_with_tests
from nox_stages.project.project import Project
from nox_stages.report import never_ran
from nox_stages.report.document import Section
from nox_stages.report.inspection import RunProblem, StoredRun
from nox_stages.results import store
from nox_stages.results.record import RED, Run
from nox_stages.runner import census
from nox_stages.settings.matrix import Variant
from nox_stages.util.text import escape_unprintable, plural, short_list

PASSES = "The gate passes"


class JobReview(msgspec.Struct, frozen=True):
    """The outcome of matching the stored runs to the expected jobs."""

    failures: list[str]  # one message for each job that did not pass
    allowed: dict[str, str]  # the same by title, for those with `ci.allow-failure`
    excused: set[str]  # the ids of those jobs' runs
    counted: list[Run]  # the runs that belong to an expected job
    uncounted: list[Run]


def diff_base(project: Project, event: Event) -> str | None:
    """The revision for `report.diff-fail-under`, which applies to pull requests only: their target branch."""
    if project.settings.report.diff_fail_under is None or event.kind != "pull-request":
        return None
    if event.target_commit:
        return event.target_commit
    return f"origin/{event.target_branch}" if event.target_branch else project.settings.defaults.ci.default_branch


def judges_coverage(project: Project, selection: ChosenJobs) -> bool:
    """Whether the thresholds apply: not if all that measures is switched off, nor in a second service's gate."""
    if selection.event.stages:  # the thresholds are for the stages together
        return False
    main = providers.named(project.settings.defaults.ci.provider).key
    if any(job.provider == main for job in selection.elsewhere):
        return False
    measuring = [job for job in selection.jobs if any(row.stage.coverage != "off" for row in job.rows)]
    return any(job.id not in selection.off for job in measuring or selection.jobs)


def _runs_of(shard: tuple[int, int] | None, runs: list[Run]) -> list[Run]:
    """The shard's own run. Failing that, an unsharded run or shards of another count, which include its tests."""

    def count(shard: tuple[int, int] | None) -> int | None:
        return shard[1] if shard else None

    own = [run for run in runs if run.inputs.shard == shard]
    return own or [run for run in runs if count(run.inputs.shard) != count(shard)]


def _run_failure(run: Run, commit: str | None, *, may_reuse: bool | str) -> str | None:
    """`may_reuse` is the job's `ci.affected`, where that applies."""
    reason = run.reason.partition("\n")[0].rstrip(".")
    if not run.finished:
        return f"did not finish (cancelled, killed, or failed to start): {reason}"
    if run.status == "failed" or any(test.outcome in RED for test in run.tests):
        return f"failed: {reason}"
    is_quick = may_reuse == "quick" and run.selection == "quick" and not run.inputs.args
    if run.narrowed and not is_quick:
        cause = "--stage-quick" if run.selection == "quick" else "its variables"
        return f"was narrowed to some of its tests (by {shlex.join(run.inputs.args) or cause})"
    if not may_reuse and any(test.reused for test in run.tests):
        return "reused earlier results, which only a pull request with `ci.affected` may"
    if run.unmeasured:
        return "was not measured (--stage-no-coverage)"
    if commit and run.inputs.commit and run.inputs.commit != commit:
        return f"is from another commit ({run.inputs.commit[:12]}, not {commit[:12]})"
    return None


def _ending(result: str) -> str:
    return "failed" if result == "failure" else f"was {result}"


def _job_failure(job: CiJob, runs: dict[str, list[Run]], commit: str | None, result: str, event: Event) -> str | None:
    """`runs` are by session."""
    reasons, to_repeat, may_reuse = [], [], event.kind == "pull-request" and job.ci.affected
    for session, found in runs.items():
        wrong = [f"{run.id} {failure}" for run in found if (failure := _run_failure(run, commit, may_reuse=may_reuse))]
        if not found:
            wrong.append(f"the run of {session} is missing" if job.sessions[1:] else "its run is missing")
        reasons += wrong
        to_repeat += [session] if wrong else []
    if result != "success":
        waited = f", as it needs {short_list(job.ci.needs)}" if result == "skipped" and job.ci.needs else ""
        reasons.append(f"its job {_ending(result)}{waited}")
    if not reasons:
        return None
    args = ("--stage-host",) if job.stage_image else ()
    command = store.command_for((to_repeat or job.sessions)[0], shard=job.shard, label=job.label, args=args)
    return f"{job.title}: {'; '.join(reasons)}. Run `{command}`{', and so on' if to_repeat[1:] else ''}."


def review_jobs(
    selection: ChosenJobs, runs: list[Run], commit: str | None, results: Mapping[str, str], file_ids: Mapping[str, str]
) -> JobReview:
    """Check that each job succeeded, and left a complete, passing run of `commit` for each of its sessions.

    The runs alone are not enough: a job that failed before its upload leaves an earlier attempt's, which may have
    passed. `results` are by the ids of the pipeline's file, each of which may stand for several jobs.
    """
    jobs = selection.expected
    candidates: dict[tuple[Variant, str | None], list[Run]] = defaultdict(list)
    for run in runs:
        if not run.overridden:
            candidates[store.variant_of(run), run.inputs.label].append(run)
    failures, allowed = [], dict[str, str]()
    counted, excused = set[str](), set[str]()
    explained = {file_ids[job.id] for job in jobs if job.ci.allow_failure}
    for job in jobs:
        found = {
            session: _runs_of(job.shard, candidates[row.variant, job.label])
            for row, session in zip(job.rows, job.sessions, strict=True)
        }
        counted.update(run.id for some in found.values() for run in some)
        own_result = results.get(job.id, "success") if file_ids[job.id] == job.id else "success"
        failure = _job_failure(job, found, commit, own_result, selection.event)
        if job.ci.allow_failure:
            excused.update(run.id for some in found.values() for run in some)
            allowed |= {job.title: escape_unprintable(failure)} if failure else {}
        elif failure:
            failures.append(failure)
            explained.add(file_ids[job.id])
    expected = {file_ids[job.id] for job in jobs}
    for name, result in results.items():
        if name not in explained and result != "success" and (result != "skipped" or name in expected):
            failures.append(f"the job {name} {_ending(result)}. See its log, and run it again.")
    return JobReview(
        list(map(escape_unprintable, failures)),
        allowed,
        excused,
        [run for run in runs if run.id in counted],
        [run for run in runs if run.id not in counted],
    )


def left_out_by_quick_runs(review: JobReview) -> int:
    """How many tests `ci.affected = "quick"` did not run, although the change may affect them."""
    return sum(test.outdated for run in review.counted if run.selection == "quick" for test in run.tests)


def absent_variants(project: Project, selection: ChosenJobs, review: JobReview) -> list[never_ran.Absent]:
    """The variants whose tests this gate has not seen run."""
    runs: dict[tuple[Variant, str | None], list[Run]] = defaultdict(list)
    for run in review.counted:
        runs[store.variant_of(run), run.inputs.label].append(run)
    absent = []
    for job in selection.jobs:
        for row in job.rows:
            why = ("is switched off", True) if job.id in selection.off else None
            if why := why or never_ran.absence(runs[row.variant, job.label]):
                absent.append(never_ran.Absent(row, *why))
    for job in selection.elsewhere:
        absent += [never_ran.Absent(row, f"runs on {providers.named(job.provider).name}") for row in job.rows]
    in_ci = {row.variant for job in (*selection.jobs, *selection.elsewhere) for row in job.rows}
    rows = (row for rows in project.settings.rows.values() for row in rows if row.variant not in in_ci)
    return absent + [never_ran.Absent(row, "never runs in CI", is_due_elsewhere=False) for row in rows]


def with_edited_tests(project: Project, runs: list[StoredRun], review: JobReview) -> list[str]:
    """For a gate on a developer's machine, where the commit does not tell what is in the checkout."""
    counted, failures = {run.id for run in review.counted} - review.excused, []
    for stored in runs:
        run, taken = stored.run, stored.run.census
        is_local = run.id in counted and not (stored.folder / ARCHIVE).exists()
        if is_local and taken and taken.digest and taken.digest != census.digest_of(project.root, taken.files):
            failures.append(f"{run.id} is stale: its test files have changed. Run `{store.command_to_repeat(run)}`.")
    return failures


def is_excused(problem: RunProblem, selection: ChosenJobs, review: JobReview) -> bool:
    """Whether a problem is with the run of a job that may fail. Of an unreadable run, only the stage is known."""
    jobs = [job for job in selection.jobs if job.name == stage_of_folder(problem.folder)]
    return problem.folder in review.excused or (bool(jobs) and all(job.ci.allow_failure for job in jobs))


def _by_reason(everything: list[CiJob], reason_for: Callable[[CiJob], str | None]) -> list[tuple[str, str]]:
    """Pairs of a stage, or some of its jobs, and the reason that they have."""
    groups: dict[tuple[str, str], list[CiJob]] = defaultdict(list)
    for job in everything:
        if reason := reason_for(job):
            groups[job.name, reason].append(job)
    pairs = []
    for (name, reason), jobs in groups.items():
        total = sum(job.name == name for job in everything)
        some = f"{name}, in {len(jobs)} of its {total} jobs ({short_list([job.title for job in jobs], 2)}),"
        pairs.append((name if len(jobs) == total else some, reason))
    return pairs


def _off(selection: ChosenJobs, *causes: str) -> list[tuple[str, str]]:
    optional = {job.id for job in selection.jobs if job.ci.allow_failure}
    reasons = {}
    for job, off in selection.off.items():
        cause = "settings" if job in optional else off.cause  # nothing waits for a job that may fail
        if cause in causes:
            reasons[job] = off.reason
    return _by_reason([*selection.jobs, *selection.elsewhere], lambda job: reasons.get(job.id))


def held_back(selection: ChosenJobs) -> list[str]:
    """What would have run, had the pull request not come from a fork."""
    return [f"{what} was held back: {reason}" for what, reason in _off(selection, "fork")]


def still_to_run(selection: ChosenJobs) -> list[str]:
    """A failure for what is only put off, where a passing gate would let the pull request merge without it."""
    waiting = [
        f"{what} was held back: {reason}. Add the label once you have reviewed it, and run the pipeline again."
        for what, reason in _off(selection, "approval")
    ]
    if not (selection.provider and selection.provider.checks_drafts_apart):
        waiting += [
            f"{what} has not run: {reason}. Mark it as ready, and start a new pipeline."
            for what, reason in _off(selection, "draft")
        ]
    return waiting


def passing_verdict(selection: ChosenJobs, review: JobReview) -> str:
    """The headline of a gate that passes, with all that it passes without."""
    verdict = PASSES
    if selection.event.stages:
        verdict += f" for {short_list(selection.event.stages)} alone"
    if held_back(selection):
        verdict += " without the stages that it held back from a fork"
    caveats = [f"{short_list(list(review.allowed))} failed"] if review.allowed else []
    if count := left_out_by_quick_runs(review):
        caveats.append(f"{plural(count, 'test')} did not run")
    return f"{verdict}, although {' and '.join(caveats)}" if caveats else verdict


def report_sections(project: Project, selection: ChosenJobs, review: JobReview, failures: list[str]) -> list[Section]:
    """The sections that the gate puts at the top of the report."""
    everything = [*selection.jobs, *selection.elsewhere]
    with_jobs = {job.name for job in everything}
    off = _off(selection, "settings", "draft")
    off += [(name, "it never runs in CI") for name in stages_with_tests(project) if name not in with_jobs]
    services = {job.id: providers.named(job.provider).name for job in selection.elsewhere}
    lists = {
        "Why the gate fails": failures,
        "Jobs that failed, as `ci.allow-failure` allows": list(review.allowed.values()),
        "Stages that were held back from a fork": held_back(selection),
        "Stages that are switched off": [f"{what} is switched off: {reason}" for what, reason in off],
        "Stages that another gate judges": [
            f"{what} runs on {service}" for what, service in _by_reason(everything, lambda job: services.get(job.id))
        ],
        "Runs that reused the results of unaffected tests": [
            f"{run.id}: {sum(test.reused for test in run.tests)} of {len(run.tests)}"
            for run in review.counted
            if run.selected and run.selection != "quick"
        ],
        "Quick runs, whose other tests run after the merge or in its queue": [
            f"{run.id}: {sum(test.reused for test in run.tests)} of {len(run.tests)} did not run"
            for run in review.counted
            if run.selection == "quick" and any(test.reused for test in run.tests)
        ],
        "Runs that were skipped, as their settings allow": [
            f"{run.id}: {run.reason}" for run in review.counted if run.status == "skipped"
        ],
        "Runs that no job asked for, and that do not count": [
            f"{run.id}, whose settings were overridden (WORLD_SIZE, BACKEND or -P)" if run.overridden else run.id
            for run in review.uncounted
        ],
    }
    return [Section(title, items=items) for title, items in lists.items() if items]
