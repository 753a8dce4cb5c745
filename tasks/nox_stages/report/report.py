"""`coverage-report`: every report on the sound runs, and then the threshold."""

import os

from nox_stages import console, files
from nox_stages.call import Call
from nox_stages.errors import StageError
from nox_stages.flaky import durations
from nox_stages.plan.selection import stages_with_tests
from nox_stages.report import combine, document, packages, rendering, summary
from nox_stages.report.document import Document, Section
from nox_stages.report.inspection import Inspection
from nox_stages.run import store

_JOB_SUMMARY_LIMIT = 900_000  # GitHub drops one of over 1 MiB


class Draft:
    """Reports are written beside the old ones, and take their place only when whole."""

    def __init__(self, call: Call, inspection: Inspection) -> None:
        self._call, self._project, self._inspection = call, call.project, inspection
        self._folder = call.project.results / "report.part"
        self.under_threshold: str | None = None
        self._total = ""
        self._coverage: list[Section] = []
        files.own_folder(call.project.results)
        files.remove(self._folder)
        (self._folder / "stages").mkdir(parents=True)
        try:
            if inspection.measured:
                self._render()
            elif self._project.settings.report.fail_under:
                self.under_threshold = (
                    f"no sound run measured coverage, and `fail-under` is {self._project.settings.report.fail_under:g}"
                )
        except BaseException:
            files.remove(self._folder)
            raise

    def _render(self) -> None:
        folder, measured = self._folder, self._inspection.measured
        stages = combine.by_stage(self._project, measured)
        combine.union_of(stages).write(folder / store.DATA)
        outputs = {"json": folder / "coverage.json", "xml": folder / "coverage.xml", "html": folder / "html"}
        reports = [
            {
                "data": str(folder / store.DATA),
                "outputs": {kind: str(path) for kind, path in outputs.items()},
                "optional": False,
            }
        ]
        for name, union in stages.items():
            union.write(folder / "stages" / f"{name}.db")
            reports.append(
                {
                    "data": str(folder / "stages" / f"{name}.db"),
                    "outputs": {"json": str(folder / "stages" / f"{name}.json")},
                    "optional": True,
                }
            )
        order = {"config_file": combine.config_file(measured), "reports": reports}
        runs = [stored.run for stored in measured]
        theirs = rendering.render(self._call, runs, order)
        for leftover in (*folder.glob("stages/*.db"), folder / "html/.gitignore"):
            files.remove(leftover)

        whole = packages.read(outputs["json"])
        each = [
            packages.read(path) if path.exists() else None
            for path in (folder / "stages" / f"{name}.json" for name in stages)
        ]
        with_branches = any(union.has_branches for union in stages.values())
        self._coverage = [
            summary.coverage_by_package(packages.by_package(whole, each), list(stages), whole, with_branches)
        ]
        thresholds = [
            self._project.settings.report.fail_under,
            *(run.coverage.fail_under for run in runs if run.coverage),
            theirs["fail_under"],
        ]
        self._apply_threshold(
            whole.totals.percent_covered,
            next(one for one in thresholds if one is not None),
            theirs["precision"],
        )

    def _apply_threshold(self, total: float, least: float, precision: int) -> None:
        from coverage.results import should_fail_under

        self._total = f"coverage {summary.percent(round(total * 1000), 100_000)}"
        if self._project.settings.report.fail_under is not None:
            precision = 10  # coverage.py would round 84.5 up to a threshold of 85
        if should_fail_under(total, least, precision):
            self.under_threshold = (
                f"coverage is {int(total * 100) / 100:g}%, under the threshold of {least:g}%. "
                f"{files.shown(combine.report_folder(self._project) / 'html/index.html')} shows what is missing"
            )

    def publish(self, verdict: str | None = None, first: list[Section] | None = None) -> None:
        project, inspection = self._project, self._inspection
        runs = [stored.run for stored in inspection.readable]
        not_run = [name for name in stages_with_tests(project) if all(run.stage != name for run in runs)]
        troubles = [trouble.text for trouble in inspection.troubles]
        failed = any(run.status == "failed" for run in runs)
        verdict = verdict or (
            "Tests failed"
            if failed
            else "Tests passed"
            if any(run.status == "passed" for run in runs)
            else "No tests ran"
        )
        title = ", ".join(
            filter(None, [verdict, self._total, "under the threshold" * bool(self.under_threshold)])
        ) + " (partial report)" * bool(troubles)
        sections = [
            *(first or ()),
            *([Section("This report is partial", items=troubles)] if troubles else ()),
            summary.tests_by_stage(inspection, not_run),
            *summary.findings(runs, not not_run),
            *self._coverage,
        ]
        whole = Document(title, sections)
        markdown = document.as_markdown(whole)
        files.write_whole(self._folder / "summary.md", markdown)
        target, old = combine.report_folder(project), project.results / "report.old"
        files.remove(old)
        if target.exists():
            target.rename(old)
        self._folder.rename(target)
        files.remove(old)
        console.show(document.for_terminal(whole))
        console.say(
            f"{title}. The reports are in {files.shown(target)}",
            "bad" if failed or self.under_threshold else "warn" if troubles else "good",
        )
        if console.on_github() and (path := os.environ.get("GITHUB_STEP_SUMMARY")):
            with open(path, "ab") as job_summary:
                job_summary.write(markdown.encode(errors="replace")[:_JOB_SUMMARY_LIMIT])
        if inspection.measured:
            combine.copy_for_the_shell(project, target / store.DATA, self._call.invoked_from)


def report(call: Call) -> None:
    project = call.project
    with combine.inspected(project) as inspection:
        combine.refuse_no_runs(project, inspection)
        draft = Draft(call, inspection)
        draft.publish()
    if call.options.save_durations:
        runs = [stored.run for stored in inspection.readable if stored.run.finished]
        complete = (
            {run.stage for run in runs if run.status == "passed" and not run.narrowed}
            if not inspection.troubles
            else set()
        )
        durations.save(project, runs, complete)
    # After an edit, the stages that were not run again are stale. That is everyday life.
    is_everyday = bool(inspection.measured) and all(trouble.kind == "stale" for trouble in inspection.troubles)
    reasons = [] if is_everyday else [trouble.text for trouble in inspection.troubles]
    if reasons or draft.under_threshold:
        raise StageError(
            "\n".join(filter(None, [*["the report is partial."] * bool(reasons), *reasons, draft.under_threshold]))
        )
