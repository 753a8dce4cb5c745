"""Writes index.html. It needs no network, and only its list of all tests needs JavaScript."""

import base64
import hashlib
import heapq
import re
from pathlib import Path

import jinja2
import msgspec

from nox_stages.project.project import Project
from nox_stages.report import all_tests, failures, gpu_chart, source_pages, summary, timeline
from nox_stages.report.changes import ChangedLines
from nox_stages.report.document import Section
from nox_stages.report.figures import Figures
from nox_stages.report.grid import Grid, listed_runs
from nox_stages.report.inspection import Inspection
from nox_stages.report.never_ran import NeverRan
from nox_stages.report.summary import Headline
from nox_stages.results import record, timing
from nox_stages.results.causes import Cause
from nox_stages.util import files
from nox_stages.util.text import format_ranges, plural

INDEX = "index.html"
_SLOWEST = 10
_MAX_TEXT_LENGTH = 21_000
_WEB_ADDRESS = re.compile(r"(https?://[^\s<>\"]*[^\s<>\".,;])")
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
    causes: dict[str, list[Cause]]  # by heading
    never_ran: NeverRan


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
    templates.globals |= {"summary": summary, "link_to": failures.link_to, "logs": failures.logs, "tally": record.tally}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.filters |= {
        "duration": timing.duration,
        "plural": plural,
        "split_at_links": _WEB_ADDRESS.split,
        "ranges": format_ranges,
    }
    return templates


def _script() -> tuple[str, str]:
    """The page's own script, and the digest by which its security policy allows that and no other."""
    text = (Path(__file__).parent / "templates/page.js").read_text(encoding="utf-8")
    return text, base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def write(project: Project, folder: Path, contents: PageContents) -> None:
    templates, runs, figures = _templates(), contents.inspection.readable, contents.figures
    tests = [(stored, test) for stored in runs for test in stored.run.tests]
    timed = (pair for pair in tests if pair[1].duration >= 0.005)
    templates.globals |= {"project": project.name or project.root.name, "source_link": source_pages.link}
    groups, (script, script_digest) = failures.groups(project, runs, contents.causes), _script()
    index = templates.get_template(INDEX).render(
        msgspec.structs.asdict(contents),
        listed=listed_runs(contents.inspection, contents.grids),
        outcomes=summary.count_outcomes([stored.run for stored in runs]),
        groups=groups,
        all_tests=all_tests.packed(runs, contents.causes, groups, contents.never_ran),
        source_files=figures.union.files if figures else {},
        script=script,
        script_digest=script_digest,
        slowest=heapq.nlargest(_SLOWEST, timed, key=lambda pair: pair[1].duration),
        timelines=timeline.of_runs([stored.run for stored in runs]),
        gpu_charts=gpu_chart.of_runs([stored.run for stored in runs]),
        slower=timing.slower_tests([stored.run for stored in runs])[:_SLOWEST],
    )
    files.write_atomic(folder / INDEX, index)
    if figures:
        source_pages.write(project, folder, templates, figures, contents.changes, [stored.run for stored in runs])
