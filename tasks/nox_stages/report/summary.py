"""What the summary says."""

from collections import Counter

from nox_stages import console
from nox_stages.flaky.known_failures import remark_on
from nox_stages.report.document import Section, Table
from nox_stages.report.inspection import Inspection
from nox_stages.report.packages import JsonReport, Row
from nox_stages.run.record import Listed, Run, State, TestResult
from nox_stages_agent.job import BAD

_COLUMNS = (
    "passed",
    "failed",
    "crashed",
    "timeout",
    "not-run",
    "flaky",
    "known-failure",
    "skipped",
    "xfailed",
    "xpassed",
)
_MOST_ITEMS = 50


def _capped(title: str, items: list[str]) -> list[Section]:
    more = [f"and {len(items) - _MOST_ITEMS} more, in the run folders"] * (len(items) > _MOST_ITEMS)
    return [Section(title, items=[*items[:_MOST_ITEMS], *more])] if items else []


def tests_by_stage(inspection: Inspection, not_run: list[str]) -> Section:
    troubled = {trouble.folder: trouble.kind for trouble in inspection.troubles if trouble.kind != "incomplete"}
    counts = [Counter[str](test.outcome for test in stored.run.tests) for stored in inspection.readable]
    columns = [name for name in _COLUMNS if name == "passed" or any(count[name] for count in counts)]
    rows = []
    for stored, count in zip(inspection.readable, counts, strict=True):
        run = stored.run
        notes = [*filter(None, [troubled.get(stored.folder.name)]), *["narrowed"] * run.narrowed]
        status = run.status + f" ({', '.join(notes)})" * bool(notes)
        rows.append(
            [
                run.stage,
                stored.folder.name,
                status,
                *(str(count[name] or "") for name in columns),
                f"{run.duration:.0f} s",
            ]
        )
    rows += [[stage, "", "not run", *[""] * len(columns), ""] for stage in not_run]
    return Section("Tests by stage", Table(["stage", "run", "status", *columns, "time"], rows, text_columns=3))


def _told(run: Run, test: TestResult) -> str:
    def first_line(text: str) -> str:
        return text.partition("\n")[0][:300]

    if len(test.attempts) > 1:
        story = "; ".join(
            f"attempt {n} {one.outcome}" + f": {first_line(one.message)}" * (one.outcome in BAD)
            for n, one in enumerate(test.attempts, 1)
        )
    else:
        story = f"{test.outcome}: {first_line(test.message)}"
    if test.outcome == "known-failure":
        story = f"{test.attempts[0].known}; {story}"
    return f"{test.id} ({run.id}) - {story}"


def _entries_to_mend(runs: list[Run], all_stages_ran: bool) -> list[str]:
    """An entry is out of date only if no run has a use for it."""
    entries: dict[str, list[Listed]] = {}
    for run in runs:
        for entry in run.listed:
            entries.setdefault(entry.where, []).append(entry)
    remarks = []
    for reviews in entries.values():
        states = {entry.state for entry in reviews}
        if states == {"elsewhere"} and all_stages_ran:
            states = {"unmatched"}
        unmatched = states <= {"unmatched", "elsewhere"} and "unmatched" in states
        passing = "passing" in states and "failing" not in states
        state: State = (
            "expired" if "expired" in states else "unmatched" if unmatched else "passing" if passing else "untried"
        )
        remarks.append(
            remark_on(Listed(where=reviews[0].where, test=reviews[0].test, until=reviews[0].until, state=state))
        )
    return list(filter(None, remarks))


def findings(runs: list[Run], all_stages_ran: bool) -> list[Section]:
    def tests(*outcomes: str) -> list[str]:
        return [_told(run, test) for run in runs for test in run.tests if test.outcome in outcomes]

    stages = [
        f"{run.id} - {run.reason}"
        for run in runs
        if run.status == "failed" and (run.problems or not any(test.outcome in BAD for test in run.tests))
    ]
    return [
        *_capped("Failures", [*stages, *tests(*BAD)]),
        *_capped("Flaky tests", tests("flaky")),
        *_capped("Known failures", tests("known-failure")),
        *_capped("Known failures to review", _entries_to_mend(runs, all_stages_ran)),
        *_capped("Skipped stages", [f"{run.id} - {run.reason}" for run in runs if run.status == "skipped"]),
        *_capped(
            "Processes that were left behind, and ended",
            [f"{run.id} - {name}" for run in runs for name in run.leftovers],
        ),
        *_capped(
            "Gaps in the coverage data",
            [f"{run.id} - {gap}" for run in runs if run.coverage for gap in run.coverage.gaps],
        ),
    ]


def percent(part: int, whole: int) -> str:
    """Never rounded to all or nothing."""
    share = 100 * part / whole if whole else 100
    return f"{min(max(share, 0.1), 99.9) if 0 < share < 100 else share:.1f}%"


def coverage_by_package(rows: list[Row], stages: list[str], union: JsonReport, some_have_branches: bool) -> Section:
    header = ["package", "statements", stages[0], *(f"+ {stage}" for stage in stages[1:]), "union"]
    cells = [
        [
            row.name,
            str(row.statements),
            percent(row.gains[0], row.statements),
            *(f"+{percent(gain, row.statements)}" if gain else "" for gain in row.gains[1:]),
            percent(sum(row.gains), row.statements),
        ]
        for row in rows
    ]
    totals = union.totals
    caption = (
        f"Lines executed, out of the statements in {console.count(len(union.files), 'file')} ({totals.covered_lines} "
        f"of {totals.num_statements})."
    )
    if stages[1:]:
        caption += " A + column counts lines that no column to its left has."
    if totals.num_branches is not None:
        caption += (
            f" With branches ({totals.covered_branches} of {totals.num_branches}), which the threshold counts, "
            f"the union is {totals.percent_covered:.1f}%."
        )
    elif some_have_branches:
        caption += " The union has no branches, as not every stage measured them; each stage's own JSON does."
    return Section("Coverage by package", Table(header, cells, caption))
