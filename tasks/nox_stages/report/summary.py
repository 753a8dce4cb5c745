"""Builds the headline and the sections of the summary."""

from collections import Counter
from typing import Literal

import msgspec

from nox_stages.known_failures.failures import entry_warning
from nox_stages.report.changes import ChangedLines
from nox_stages.report.document import Section, Table
from nox_stages.report.figures import Figures
from nox_stages.report.grid import Grid, listed_runs
from nox_stages.report.inspection import Inspection, StoredRun
from nox_stages.results import store
from nox_stages.results.causes import Cause
from nox_stages.results.record import RED, Listed, Run, State, TestResult, shown_outcome
from nox_stages.util.text import format_ranges, plural, short_list
from nox_stages_agent.protocol.outcomes import BAD

Tone = Literal["good", "warn", "bad"]
_COLUMNS = ("passed", *RED, "flaky", "known-failure", "skipped", "xfailed", "xpassed", "outdated", "reused")
_MAX_ITEMS = 50
NOTABLE = {"Failures": BAD, "Flaky tests": ("flaky",), "Known failures": ("known-failure",)}


class Headline(msgspec.Struct, frozen=True):
    verdict: str
    details: list[str]
    is_partial: bool
    tone: Tone

    @property
    def title(self) -> str:
        title = ", ".join([self.verdict, *self.details])
        return f"{title} (partial report)" if self.is_partial else title


def percent(part: float, whole: float) -> str:
    """Format a percentage, never rounding it to 0% or 100%."""
    share = 100 * part / whole if whole else 100
    return f"{min(max(share, 0.1), 99.9) if 0 < share < 100 else share:.1f}%"


def headline(
    inspection: Inspection, figures: Figures | None, changes: ChangedLines | None, *, is_under: bool
) -> Headline:
    statuses = {stored.run.status for stored in inspection.readable}
    tone: Tone
    if "failed" in statuses:
        verdict, tone = "Tests failed", "bad"
    elif any(test.outdated for stored in inspection.readable for test in stored.run.tests):
        verdict, tone = "Some results are outdated", "warn"
    elif "passed" in statuses and any(
        stored.run.narrowed and not stored.run.completed for stored in inspection.readable
    ):
        verdict, tone = "The tests that ran passed", "warn"
    elif "passed" in statuses:
        verdict, tone = "Tests passed", "warn" if inspection.problems else "good"
    else:
        verdict, tone = "No tests ran", "warn"
    details = []
    if figures:
        details.append(f"coverage {percent(figures.union.totals.percent_covered, 100)}")
    if changes and changes.statements:
        details.append(f"changed lines {percent(changes.covered, changes.statements)}")
    if is_under and verdict == "Tests failed":
        details.append("under the threshold")
    elif is_under:
        verdict, details = "Coverage is under the threshold", [verdict.lower(), *details]
    return Headline(verdict, details, bool(inspection.problems), "bad" if is_under else tone)


def listing(title: str, items: list[str]) -> list[Section]:
    """A section with a bounded list of items, or no section if there are none."""
    if len(items) > _MAX_ITEMS:
        items = [*items[:_MAX_ITEMS], f"and {len(items) - _MAX_ITEMS} more, in the run folders"]
    return [Section(title, items=items)] if items else []


def caveats(inspection: Inspection, stored: StoredRun) -> list[str]:
    """Short labels that qualify a run's status, such as stale or narrowed."""
    problems = (problem for problem in inspection.problems if problem.folder == stored.folder.name)
    kinds = [problem.kind for problem in problems if problem.kind != "incomplete"]
    return [*kinds, "narrowed"] if stored.run.narrowed else [*kinds]


def count_outcomes(runs: list[Run]) -> Counter[str]:
    """`reused` counts tests that are also under their outcome."""
    tests = [test for run in runs for test in run.tests]
    return Counter(map(shown_outcome, tests)) + Counter(reused=sum(test.reused and not test.outdated for test in tests))


def obsolete_runs(inspection: Inspection) -> list[Section]:
    names = [stored.folder.name for stored in inspection.obsolete]
    return listing("Runs that the settings no longer describe, and that do not count", names)


def tests_by_stage(inspection: Inspection, grids: list[Grid], not_run: list[str]) -> Section:
    lines: list[tuple[list[str], list[Run]]] = []
    for grid in grids:
        if passed := [stored.run for stored in grid.runs if stored.run.status == "passed"]:
            lines.append(([grid.stage, f"{plural(len(passed), 'run')} of the grid", "passed"], passed))
    for stored in listed_runs(inspection, grids):
        run, notes = stored.run, caveats(inspection, stored)
        lines.append(
            ([run.stage, stored.folder.name, f"{run.status} ({', '.join(notes)})" if notes else run.status], [run])
        )
    counts = [count_outcomes(runs) for _, runs in lines]
    columns = [name for name in _COLUMNS if name == "passed" or any(count[name] for count in counts)]
    rows = [
        [*texts, *(str(count[name] or "") for name in columns), f"{sum(run.duration for run in runs):.0f} s"]
        for (texts, runs), count in zip(lines, counts, strict=True)
    ]
    rows += [[stage, "", "not run", *[""] * len(columns), ""] for stage in not_run]
    return Section("Tests by stage", Table(["stage", "run", "status", *columns, "time"], rows, text_columns=3))


def grid_section(grid: Grid) -> Section:
    header = [*grid.down, f"{grid.across} {grid.columns[0]}", *grid.columns[1:]]
    rows = [[*values, *(cell.text for cell in cells)] for values, cells in grid.rows]
    return Section(f"Matrix of {grid.stage}", Table(header, rows, text_columns=len(header)))


def artifacts(runs: list[StoredRun]) -> list[Section]:
    """The page links to each file instead."""
    kept = (stored for stored in runs if stored.run.artifacts)
    return listing(
        "Artifacts",
        [
            f"runs/{stored.folder.name}/{store.ARTIFACTS} - {plural(len(stored.run.artifacts), 'file')}"
            for stored in kept
        ],
    )


def attempts(test: TestResult) -> str:
    """How each went, if there were several."""
    outcomes = [f"attempt {number} {attempt.outcome}" for number, attempt in enumerate(test.attempts, 1)]
    return ", ".join(outcomes).replace("timeout", "timed out") if outcomes[1:] else ""


def _describe_cause(cause: Cause) -> str:
    run, test, attempt, summary, _ = cause.first
    details = [attempt.known] if attempt.known else []
    if len(cause.cases) > 1:
        runs = short_list(list(dict.fromkeys(case.run.id for case in cause.cases)))
        return "; ".join([f"{len(cause.cases)} {test.outcome}: {cause.headline} - in {cause.tests} ({runs})", *details])
    details.append(f"{test.outcome}: {summary}")
    details += filter(None, [attempts(test)])
    details += ["from an earlier run" + ", whose inputs have changed" * test.outdated] * test.reused
    return f"{test.id[:1000]} ({run.id}) - {'; '.join(details)}"


def stage_failures(runs: list[Run]) -> list[list[Run]]:
    """The runs that failed for a reason other than their tests, grouped by that reason."""
    by_reason: dict[str, list[Run]] = {}
    for run in runs:
        if run.status == "failed" and (run.problems or not any(test.outcome in BAD for test in run.tests)):
            reason = "\n".join(problem.message for problem in run.problems) if run.finished else ""
            by_reason.setdefault(reason or run.reason, []).append(run)
    return list(by_reason.values())


def notable_tests(runs: list[Run], found: dict[str, list[Cause]]) -> list[Section]:
    """`found` has the causes under each heading of `NOTABLE`."""
    items = {title: list(map(_describe_cause, own)) for title, own in found.items()}
    for alike in reversed(stage_failures(runs)):
        items["Failures"].insert(0, f"{short_list([run.id for run in alike])} - {alike[0].reason[:2000]}")
    return [section for title, own in items.items() for section in listing(title, own)]


def _overall_state(states: set[State], all_stages_ran: bool) -> State:
    """Combine a known failure's states across runs. The entry is outdated only if no run needs it."""
    if "expired" in states:
        return "expired"
    if states <= {"unmatched", "elsewhere"} and ("unmatched" in states or all_stages_ran):
        return "unmatched"
    return "passing" if "passing" in states and "failing" not in states else "untried"


def _outdated_entries(runs: list[Run], all_stages_ran: bool) -> list[str]:
    entries: dict[str, list[Listed]] = {}
    for run in runs:
        for entry in run.listed:
            entries.setdefault(entry.where, []).append(entry)
    merged = (
        msgspec.structs.replace(reviews[0], state=_overall_state({entry.state for entry in reviews}, all_stages_ran))
        for reviews in entries.values()
    )
    return [warning for entry in merged if (warning := entry_warning(entry))]


def remarks(runs: list[Run], *, all_stages_ran: bool) -> list[Section]:
    skipped = [f"{run.id} - {run.reason}" for run in runs if run.status == "skipped"]
    leftovers = [f"{run.id} - {name}" for run in runs for name in run.leftovers]
    gaps = [f"{run.id} - {gap}" for run in runs if run.coverage for gap in run.coverage.gaps]
    unpassed = [
        f"{run.id} - {var.name}, read by {var.read_by}; add it to {'pass-env' if var.secret else 'inherit-env'}"
        for run in runs
        for var in run.unpassed
    ]
    return [
        *listing("Variables that were set in the shell but not passed", unpassed),
        *listing("Known failures to review", _outdated_entries(runs, all_stages_ran)),
        *listing("Skipped stages", skipped),
        *listing("Leftover processes that were terminated", leftovers),
        *listing("Gaps in the coverage data", gaps),
        *listing("Artifacts that were not kept", [f"{run.id} - {note}" for run in runs for note in run.artifact_notes]),
    ]


def coverage_caption(figures: Figures) -> str:
    totals = figures.union.totals
    caption = (
        f"Lines executed, out of the statements in {plural(len(figures.union.files), 'file')} "
        f"({totals.covered_lines} of {totals.num_statements})."
    )
    if totals.num_branches is not None:
        return (
            f"{caption} With branches ({totals.covered_branches} of {totals.num_branches}), which the threshold "
            f"counts, the union is {percent(totals.percent_covered, 100)}."
        )
    if figures.some_have_branches:
        return f"{caption} The union has no branches, as not every stage measured them; each stage's own JSON does."
    return caption


def _by_package(figures: Figures) -> Section:
    first, *later = figures.stages
    rows = [
        [
            counts.name,
            str(counts.statements),
            percent(counts.gains[0], counts.statements),
            *(f"+{percent(gain, counts.statements)}" if gain else "" for gain in counts.gains[1:]),
            percent(counts.covered, counts.statements),
        ]
        for counts in (*figures.total.parts, figures.total)
    ]
    header = ["package", "statements", first, *(f"+ {stage}" for stage in later), "union"]
    caption = coverage_caption(figures)
    if later:
        caption += " A + column counts lines that no column to its left has."
    return Section("Coverage by package", Table(header, rows, caption))


def changes_caption(changes: ChangedLines) -> str:
    if not changes.statements:
        return f"No measured statement has changed since {changes.since}."
    return (
        f"Lines executed, out of the statements changed since {changes.since}: "
        f"{changes.covered} of {changes.statements}, or {percent(changes.covered, changes.statements)}."
    )


def _changed_lines(changes: ChangedLines) -> Section:
    title, caption = "Coverage of changed lines", changes_caption(changes)
    if not changes.files:
        return Section(title, items=[caption])
    rows = []
    for name, file in changes.worst_first()[:_MAX_ITEMS]:
        statements = len(file.covered) + len(file.missing)
        rows.append([name, format_ranges(file.missing), str(statements), percent(len(file.covered), statements)])
    if len(changes.files) > _MAX_ITEMS:
        caption += f" The {_MAX_ITEMS} files with the most missing lines are shown, of {len(changes.files)}."
    return Section(title, Table(["file", "not executed", "changed", "covered"], rows, caption, text_columns=2))


def coverage(figures: Figures | None, changes: ChangedLines | None) -> list[Section]:
    sections = [_by_package(figures)] if figures else []
    return [*sections, _changed_lines(changes)] if changes else sections
