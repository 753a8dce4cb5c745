"""Writes a page for each source file, which shows the stages and tests that ran each line."""

import re
from pathlib import Path

import jinja2
import msgspec

from nox_stages.affected import line_index
from nox_stages.coverage_data.sources import decode, read_source
from nox_stages.project.project import Project
from nox_stages.report import pieces
from nox_stages.report.changes import ChangedLines
from nox_stages.report.figures import Figures
from nox_stages.report.packages import FileReport, LineCounts
from nox_stages.results.record import Run
from nox_stages.util import files


class _Line(msgspec.Struct, frozen=True):
    number: int
    text: str
    state: str  # "missing", "partial", "run", or empty for no statement
    stages: list[tuple[int, str]]
    is_changed: bool
    tests: list[str]  # that ran it, if `--stage-affected` has recorded them


class _Source(msgspec.Struct, frozen=True):
    """All that a file's page shows."""

    counts: LineCounts
    text: str
    union: FileReport
    stages: dict[str, list[int]]  # the lines that each has run
    changed: list[int]
    tests: dict[int, list[str]]


def _render(template: jinja2.Template, source: _Source) -> str:
    file, changed = source.union, set(source.changed)
    states = dict.fromkeys(file.executed_lines, "run") | dict.fromkeys(file.missing_lines, "missing")
    states |= {start: "partial" for start, _ in file.missing_branches if states.get(start) == "run"}
    stages: dict[int, list[tuple[int, str]]] = {}
    for colour, (stage, numbers) in enumerate(source.stages.items()):
        for number in numbers:
            stages.setdefault(number, []).append((colour, stage))
    # Not `splitlines`, which also breaks at a form feed.
    lines = [
        _Line(n, text, states.get(n, ""), stages.get(n, []), n in changed, source.tests.get(n, []))
        for n, text in enumerate(source.text.removesuffix("\n").split("\n"), 1)
    ]
    return template.render(file=source.counts, lines=lines, stages=list(source.stages))


def link(name: str) -> str:
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", name)[-60:].strip("-")
    return f"source/{readable}-{files.digest(name.encode(errors='replace'))[:8]}.html"


def write(
    project: Project,
    folder: Path,
    templates: jinja2.Environment,
    figures: Figures,
    changes: ChangedLines | None,
    runs: list[Run],
) -> None:
    template, tests_by_line = templates.get_template("source.html"), line_index.load(project, runs)
    our_files = sorted(path for path in Path(__file__).parent.rglob("*") if path.suffix in (".py", ".html", ".css"))
    shared = pieces.digest([*map(files.file_digest, our_files), templates.globals["project"]])
    (folder / "source").mkdir()
    with pieces.kept_in(project.work_dir / "source-pages.db") as kept:
        for counts in (file for package in figures.total.parts for file in package.parts):
            name, path = counts.name, project.root / counts.name
            change = changes.files.get(name) if changes else None
            source = _Source(
                counts,
                decode((figures.masked and figures.masked.get(str(path.resolve()))) or read_source(path)),
                figures.union.files[name],
                {stage: own[name].executed_lines if name in own else [] for stage, own in figures.stages.items()},
                [*change.covered, *change.missing] if change else [],
                tests_by_line(name),
            )
            page = kept.find([shared, source]) or kept.keep([shared, source], _render(template, source).encode())
            (folder / link(name)).write_bytes(page)
