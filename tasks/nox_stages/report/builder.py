"""Builds every report from the valid runs, and checks the thresholds."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from nox_stages.plan.invocation import Invocation
from nox_stages.report import changes, combine, document, figures, grid, never_ran, page, summary, thresholds, timeline
from nox_stages.report.changes import ChangedLines, DiffBase
from nox_stages.report.document import Document, Section
from nox_stages.report.figures import Figures
from nox_stages.report.inspection import Inspection
from nox_stages.report.never_ran import NeverRan
from nox_stages.report.summary import Tone
from nox_stages.results import causes, store
from nox_stages.util import console, files
from nox_stages.util.errors import StageError


class ReportBuilder:
    """Writes the reports to a temporary folder, which replaces the last report only when it is complete."""

    def __init__(
        self, invocation: Invocation, inspection: Inspection, base: DiffBase | None, idle: NeverRan | None = None
    ) -> None:
        """Compute the coverage figures. With a `base`, also compute them for the lines changed since then.

        The gate passes `idle`, since it knows why stages did not run.
        """
        project = invocation.project
        self._invocation, self._project, self._inspection = invocation, project, inspection
        self._folder, self._target = project.results / "report.part", combine.report_folder(project)
        self._figures: Figures | None = None
        self._changes: ChangedLines | None = None
        self._never_ran = idle or never_ran.outside_the_gate(project, [stored.run for stored in inspection.readable])
        self._missed: list[str] = []
        self.errors: list[str] = []  # why there are no figures
        files.make_ignored_folder(project.results)
        files.remove(self._folder)
        with self._removed_on_failure():
            (self._folder / "stages").mkdir(parents=True)
            try:
                self._compute(base)
            except StageError as error:  # such as a syntax error; the test failures must still be reported
                self._figures, self.errors = None, [str(error)]
                for half_written in set(self._folder.iterdir()) - {self._folder / store.DATA}:
                    files.remove(half_written)

    def _compute(self, base: DiffBase | None) -> None:
        if self._inspection.measured:
            self._figures = figures.write_reports(self._invocation, self._inspection.measured, self._folder)
        if base and self._figures:
            self._changes = changes.since(self._project.root, base, self._figures.union.files)
        settings = self._project.settings.report
        self._missed = thresholds.missed(settings, self._figures, self._changes, with_diff=bool(base))

    @contextmanager
    def _removed_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            files.remove(self._folder)
            raise

    @property
    def under_threshold(self) -> str | None:
        """A message on the thresholds that were missed, if any were."""
        if not self._missed:
            return None
        where = f". {self._page} shows what is missing" if self._figures else ""
        return "; ".join(self._missed) + where

    @property
    def _page(self) -> str:
        return files.display_path(self._target / page.INDEX, self._invocation.invoked_from)

    def publish(self, verdict: str | None = None, first: list[Section] | None = None, tone: Tone = "warn") -> None:
        """Write and print the reports. The gate passes its own `verdict`, its `tone`, and sections to show `first`."""
        project, inspection = self._project, self._inspection
        runs = [stored.run for stored in inspection.readable]
        not_run = combine.stages_not_run(project, inspection)
        headline = summary.headline(inspection, self._figures, self._changes, is_under=bool(self._missed))
        if self._never_ran.amount:
            headline = replace(headline, details=[*headline.details, f"{self._never_ran.amount} ran nowhere"])
        if self.errors:
            cause = headline.verdict if headline.tone == "bad" else "Coverage could not be reported"
            headline = replace(headline, verdict=cause, is_partial=True, tone="bad")
        if verdict:
            headline = replace(headline, verdict=verdict, tone=tone)
        problems = [*(problem.text for problem in inspection.problems), *self.errors]
        notices = [
            *(first or ()),
            *summary.listing("This report is partial", problems),
            *summary.listing("Under the threshold", self._missed),
        ]
        grids = grid.grids(project, inspection)
        tests = [*map(summary.grid_section, grids), summary.tests_by_stage(inspection, grids, not_run)]
        remarks = [*summary.remarks(runs, all_stages_ran=not not_run), *summary.obsolete_runs(inspection)]
        coverage = summary.coverage(self._figures, self._changes)
        found = {title: causes.group(runs, outcomes) for title, outcomes in summary.NOTABLE.items()}
        full_summary = Document(
            headline.title,
            [
                *notices,
                *tests,
                *summary.notable_tests(runs, found),
                *self._never_ran.sections(),
                *summary.artifacts(inspection.readable),
                *remarks,
                *timeline.sections(runs),
                *coverage,
            ],
        )
        markdown = document.as_markdown(full_summary)
        with self._removed_on_failure():
            files.write_atomic(self._folder / "summary.md", markdown)
            contents = page.PageContents(
                headline,
                notices,
                remarks,
                inspection,
                grids,
                not_run,
                self._figures,
                self._changes,
                found,
                self._never_ran,
            )
            page.write(project, self._folder, contents)
            self._replace_last_report()
        console.show(document.for_terminal(full_summary))
        console.say(f"{headline.title}. Open {self._page}", headline.tone)
        console.add_job_summary(markdown)
        if self._figures:
            combine.copy_to_coverage_file(project, self._target / store.DATA, self._invocation.invoked_from)

    def _replace_last_report(self) -> None:
        old = self._target.with_suffix(".old")
        files.remove(old)
        if self._target.exists():
            self._target.rename(old)
        self._folder.rename(self._target)
        files.remove(old)
