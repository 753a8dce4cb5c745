"""A coverage.py plugin that stands in for the project's own in a report, with what `describe_plugins.py` recorded."""

from collections.abc import Iterable
from typing import Any

from coverage import CoverageException, CoveragePlugin, FileReporter

Arc = tuple[int, int]


class _RecordedFile(FileReporter):
    def __init__(self, filename: str, facts: dict[str, Any]) -> None:
        super().__init__(filename)
        self._facts = facts

    def source(self) -> str:
        with open(self.filename, encoding="utf-8", errors="replace") as file:
            return file.read()

    def lines(self) -> set[int]:
        if self._facts["error"]:
            raise CoverageException(f"its plugin could not read {self.relative_filename()}: {self._facts['error']}")
        return set(self._facts["lines"])

    def excluded_lines(self) -> set[int]:
        return set(self._facts["excluded_lines"])

    def no_branch_lines(self) -> set[int]:
        return set(self._facts["no_branch_lines"])

    def arcs(self) -> set[Arc]:
        return {(start, end) for start, end in self._facts["arcs"]}

    def exit_counts(self) -> dict[int, int]:
        return dict(self._facts["exit_counts"])

    def translate_lines(self, lines: Iterable[int]) -> set[int]:
        translations = dict(self._facts["translations"])
        return {translated for line in lines for translated in translations.get(line, [line])}

    def translate_arcs(self, arcs: Iterable[Arc]) -> set[Arc]:
        first_lines = {line: min(lines) for line, lines in self._facts["translations"] if lines}
        return {(first_lines.get(start, start), first_lines.get(end, end)) for start, end in arcs}


class Replay(CoveragePlugin):
    def __init__(self, files: dict[str, Any]) -> None:
        self._files = files

    def file_reporter(self, filename: str) -> FileReporter | str:
        return _RecordedFile(filename, self._files[filename]) if filename in self._files else "python"


def coverage_init(registry: Any, options: dict[str, Any]) -> None:
    registry.add_file_tracer(Replay(options["files"]))
