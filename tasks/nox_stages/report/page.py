"""Writes index.html. Like the source pages, it needs no network or JavaScript, and its size is bounded."""

import heapq
import re
from pathlib import Path

import jinja2
import msgspec

from nox_stages.project.project import Project
from nox_stages.report import failures, gpu_chart, source_pages, summary, timeline
from nox_stages.report.changes import ChangedLines
from nox_stages.report.document import Section
from nox_stages.report.failures import Failure
from nox_stages.report.figures import Figures
from nox_stages.report.grid import Grid, listed_runs
from nox_stages.report.inspection import Inspection, StoredRun
from nox_stages.report.summary import Headline
from nox_stages.results import record, timing
from nox_stages.results.record import TestResult
from nox_stages.util import files
from nox_stages.util.text import first_line, format_ranges, plural
from nox_stages_agent.protocol.outcomes import BAD

INDEX = "index.html"
_MAX_IN_FULL = {"Failures": 50, "Flaky tests": 20, "Known failures": 20}
_MAX_NAMED = 200
_SLOWEST = 10
_MAX_TEXT_LENGTH = 21_000
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")


class PageContents(msgspec.Struct, frozen=True):
    headline: Headline
    notices: list[Section]  # why the verdict is what it is
    remarks: list[Section]
    inspection: Inspection
    grids: list[Grid]
    not_run: list[str]
    figures: Figures | None
    changes: ChangedLines | None


class _Group(msgspec.Struct, frozen=True):
    """The failures under one heading: the first few in full, and more of them by name."""

    title: str
    count: int
    in_full: list[Failure]
    named: list[tuple[StoredRun, TestResult]]


def _printable(value: object) -> object:
    """Truncate a string and escape its control characters. Jinja calls this for every value that it outputs."""
    if type(value) is not str:
        return value
    text = value if len(value) <= _MAX_TEXT_LENGTH else f"{value[:_MAX_TEXT_LENGTH]} [...]"
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("nox_stages.report"),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"summary": summary, "link_to": failures.link_to, "tally": record.tally}
    templates.filters |= {
        "duration": timing.duration,
        "plural": plural,
        "first_line": first_line,
        "ranges": format_ranges,
    }
    return templates


def _group(
    project: Project, title: str, failed_runs: list[StoredRun], tests: list[tuple[StoredRun, TestResult]]
) -> _Group:
    limit = _MAX_IN_FULL[title]
    in_full = [failures.of_run(project, stored) for stored in failed_runs[:limit]]
    room = limit - len(in_full)
    in_full += [failures.of_test(project, stored, test) for stored, test in tests[:room]]
    return _Group(title, len(failed_runs) + len(tests), in_full, tests[room : room + _MAX_NAMED])


def _groups(project: Project, runs: list[StoredRun], tests: list[tuple[StoredRun, TestResult]]) -> list[_Group]:
    def with_outcome(*outcomes: str) -> list[tuple[StoredRun, TestResult]]:
        return [(stored, test) for stored, test in tests if test.outcome in outcomes]

    groups = [
        _group(
            project,
            "Failures",
            [stored for stored in runs if summary.stage_failures([stored.run])],
            with_outcome(*BAD),
        ),
        _group(project, "Flaky tests", [], with_outcome("flaky")),
        _group(project, "Known failures", [], with_outcome("known-failure")),
    ]
    return [group for group in groups if group.count]


def write(project: Project, folder: Path, contents: PageContents) -> None:
    templates, runs, figures = _templates(), contents.inspection.readable, contents.figures
    tests = [(stored, test) for stored in runs for test in stored.run.tests]
    timed = (pair for pair in tests if pair[1].duration >= 0.005)
    templates.globals |= {"project": project.name or project.root.name, "source_link": source_pages.link}
    index = templates.get_template(INDEX).render(
        msgspec.structs.asdict(contents),
        listed=listed_runs(contents.inspection, contents.grids),
        outcomes=summary.count_outcomes([stored.run for stored in runs]),
        groups=_groups(project, runs, tests),
        slowest=heapq.nlargest(_SLOWEST, timed, key=lambda pair: pair[1].duration),
        timelines=timeline.of_runs([stored.run for stored in runs]),
        gpu_charts=gpu_chart.of_runs([stored.run for stored in runs]),
        slower=timing.slower_tests([stored.run for stored in runs])[:_SLOWEST],
    )
    files.write_atomic(folder / INDEX, index)
    if figures:
        source_pages.write(project, folder, templates, figures, contents.changes, [stored.run for stored in runs])
