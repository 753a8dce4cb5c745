"""coverage.py's three reporters, changed to take each unchanged file's part from `Pieces`.

coverage.py still writes every part, and every total. These classes rest on its private methods, so they serve only the
releases with which a test has compared their files and coverage.py's own.
"""

import io
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import astuple
from functools import cache
from pathlib import Path
from typing import Any
from xml.dom import minidom

import coverage
from coverage import control, html, jsonreport, xmlreport
from coverage.results import Numbers

from nox_stages_agent.pieces import Pieces, digest

_XML_COUNTS = ("hits", "lines", "br_hits", "branches")
_HTML_COUNTS = ("skipped_covered_count", "skipped_empty_count")


class _Analysis:
    """Parses its file only if more than its numbers is asked for."""

    def __init__(self, pieces: Pieces, inputs: object, analyze: Callable[[], Any]) -> None:
        self._pieces, self._inputs, self._real = pieces, inputs, cache(analyze)
        self.numbers = Numbers(*self.values("numbers", lambda: astuple(self._real().numbers)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real(), name)

    def text(self, kind: object, make: Callable[[], str]) -> str:
        return self._pieces.get([self._inputs, kind], make)

    def values(self, kind: object, make: Callable[[], object]) -> Any:
        return json.loads(self.text(kind, lambda: json.dumps(make())))


class _Json(jsonreport.JsonReporter):
    def report_one_file(self, coverage_data: Any, analysis: Any, file_reporter: Any) -> Any:
        total, make = self.total + analysis.numbers, super().report_one_file
        self._parts.append(analysis.text("json", lambda: json.dumps(make(coverage_data, analysis, file_reporter))))
        self.total = total
        return "\0"  # which no file's name can be

    def report(self, morfs: Any, outfile: Any) -> float:
        self._parts: list[str] = []
        outline = io.StringIO()
        percent = super().report(morfs, outline)
        parts = iter(self._parts)
        text = re.sub(r'"\\u0000"', lambda _: next(parts), outline.getvalue())
        outfile.write(json.dumps(json.loads(text), indent=4) if self.config.json_pretty_print else text)
        return percent


class _Written(minidom.Element):
    def __init__(self, text: str) -> None:
        super().__init__("class")
        self._text = text

    def writexml(self, writer: Any, *_: Any, **__: Any) -> None:
        writer.write(self._text)


class _Xml(xmlreport.XmlReporter):
    def _alone(self, *args: Any) -> object:
        others, self.packages = self.packages, {}
        super().xml_file(*args)
        own, self.packages = self.packages, others
        found = []
        for package_name, package in own.items():
            [(name, element)], text = package.elements.items(), io.StringIO()
            element.writexml(text, "\t" * 4, "\t", "\n")
            found.append([package_name, name, text.getvalue(), [getattr(package, one) for one in _XML_COUNTS]])
        return found, list(self.source_paths)

    def xml_file(self, fr: Any, analysis: Any, has_arcs: bool) -> None:
        found, paths = analysis.values(["xml", sorted(self.source_paths)], lambda: self._alone(fr, analysis, has_arcs))
        self.source_paths.update(paths)
        for package_name, name, text, counts in found:
            package = self.packages.setdefault(package_name, xmlreport.PackageData({}, 0, 0, 0, 0))
            package.elements[name] = _Written(text)
            _add(package, _XML_COUNTS, counts)


class _Html(html.HtmlReporter):
    def _file(self, name: str) -> Path:
        return Path(self.directory, name)

    def write_html_page(self, ftr: Any) -> None:
        listed, write = self.index_pages["file"].summaries, super().write_html_page

        def make() -> str:
            write(ftr)
            listed.pop()
            return self._file(ftr.html_filename).read_bytes().decode()

        statics = self.template_globals["statics"]
        page = ftr.analysis.text(["page", ftr.prev_html, ftr.next_html, statics], make)
        self._file(ftr.html_filename).write_bytes(page.encode())
        listed.append(html.IndexItem(ftr.html_filename, ftr.fr.relative_filename(), nums=ftr.analysis.numbers))

    def _regions_alone(self, ftr: Any) -> object:
        """For functions and for classes: the file's rows of that index, and what it adds to the totals."""
        others = self.index_pages
        self.index_pages = {noun: self.new_index_page(noun, page.plural) for noun, page in others.items()}
        super().write_region_index_pages([ftr])
        own, self.index_pages = self.index_pages, others
        return {
            noun: [self._split(page)[1], astuple(page.totals), [getattr(page, one) for one in _HTML_COUNTS]]
            for noun, page in own.items()
            if noun != "file"
        }

    def _split(self, page: Any) -> list[str]:
        """What is before the rows, the rows, and what follows."""
        text = self._file(page.filename).read_bytes().decode()
        start, end = text.index("<tbody>\n") + len("<tbody>\n"), text.rindex("\n", 0, text.index("</tbody>")) + 1
        return [text[:start], text[start:end], text[end:]]

    def write_region_index_pages(self, files_to_report: Any) -> None:
        rows: dict[str, list[str]] = {}
        for ftr in files_to_report:
            regions = ftr.analysis.values("regions", lambda ftr=ftr: self._regions_alone(ftr))
            for noun, (text, totals, counts) in regions.items():
                rows.setdefault(noun, []).append(text)
                self.index_pages[noun].totals += Numbers(*totals)
                _add(self.index_pages[noun], _HTML_COUNTS, counts)
        super().write_region_index_pages([])
        for noun, texts in rows.items():
            before, _, after = self._split(page := self.index_pages[noun])
            self._file(page.filename).write_bytes("".join([before, *texts, after]).encode())


def _add(target: object, names: tuple[str, ...], counts: list[int]) -> None:
    for name, count in zip(names, counts, strict=True):
        setattr(target, name, getattr(target, name) + count)


@contextmanager
def reusing(measured: Any, pieces: Pieces, digests: dict[str, str]) -> Iterator[None]:
    """`digests` has one for each file, of its text and its data."""
    settings = {
        name: value for name, value in vars(measured.config).items() if name not in ("data_file", "_config_contents")
    }
    shared = digest([sorted(settings.items()), coverage.__version__, sys.version, os.getcwd()])
    analyze = measured._analyze
    measured._analyze = lambda morf, **more: _Analysis(
        pieces, [shared, morf, digests[morf]], lambda: analyze(morf, **more)
    )
    ours = {"JsonReporter": _Json, "XmlReporter": _Xml, "HtmlReporter": _Html}
    theirs = {name: vars(control)[name] for name in ours}
    vars(control).update(ours)
    try:
        yield
    finally:
        vars(control).update(theirs)
