"""A checkout whose run folders are written directly, and the two sessions called on it in this process."""

import sys

import coverage
import pytest
from msgspec.structs import replace

from calls import call
from nox_stages.commands.coverage import coverage_combine, coverage_report
from nox_stages.coverage_data.sources import text_digest
from nox_stages.report import rendering
from nox_stages.results import record, store
from nox_stages.util import files
from projects import PASSING, Project

SOURCE = "src/calc/__init__.py"
DEFINITIONS = {1, 5, 9, 13, 17, 21}


class Checkout(Project):
    def store(self, name="unit_py3", lines=(2,), *, arcs=None, tests=None, inputs=None, measured=None, **fields):
        """`lines` are those of `SOURCE` beside its definitions, or a table of files and all their lines."""
        folder = self.root / "stage-results/runs" / name
        (folder / "logs").mkdir(parents=True)
        data = coverage.CoverageData(folder / "coverage.db")
        if arcs:
            data.add_arcs({SOURCE: arcs})
        else:
            data.add_lines(lines if isinstance(lines, dict) else {SOURCE: {*DEFINITIONS, *lines}})
        sources = {path: text_digest(self.root / path) for path in data.measured_files()}
        data.close()
        stage = name.partition("_py")[0]
        facts = record.Measured(digest=files.file_digest(folder / "coverage.db"), branch=bool(arcs), sources=sources)
        run = record.Run(
            format=1,
            stage=stage,
            status="passed",
            reason="",
            tests=tuple(tests or [record.TestResult(id="tests/test_it.py::test_one", outcome="passed", duration=1)]),
            id=name,
            session=stage,
            finished=True,
            started="2026-01-01T00:00:00+00:00",
            inputs=record.Inputs(**inputs or {}),
            coverage=replace(facts, **measured or {}),
        )
        store.write(folder, replace(run, **fields))
        return folder

    def settings(self, text):
        self.write({"pyproject.toml": self.read("pyproject.toml") + text + "\n"})

    def contents(self, folder):
        return {path: path.read_bytes() for path in (self.root / folder).rglob("*") if path.is_file()}

    def combine(self):
        coverage_combine(call(self))

    def publish(self, *args):
        coverage_report(call(self, *args))

    @property
    def summary(self):
        return self.read("stage-results/report/summary.md")

    @property
    def page(self):
        return self.read("stage-results/report/index.html")


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    made = Checkout(tmp_path / "checkout").make({"tests/test_it.py": PASSING, "tests/e2e/test_all.py": PASSING})
    monkeypatch.chdir(made.root)
    monkeypatch.setattr(rendering, "python_of", lambda _: sys.version_info[:2])  # build no environment for a stored run
    monkeypatch.delenv("COVERAGE_FILE", raising=False)
    return made
