"""Turns pytest's reports on the phases of a test into one outcome."""

import re
from typing import Any

import pytest

from nox_stages_agent.job import WORST_FIRST
from nox_stages_agent.known import error_in

_SECTION_LIMIT = 200_000  # of captured output; the stage's log has all of it
_SUMS_UP_SUBTESTS = re.compile(r"contains \d+ failed subtests?")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def printable(text: str) -> str:
    return _COLOUR.sub("", text).encode(errors="backslashreplace").decode()


def _skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else str(report.longrepr)
    return printable(reason.removeprefix("Skipped: "))


def describe(report: pytest.TestReport | pytest.CollectReport) -> dict[str, Any]:
    """The outcome of one phase, with what there is to say about it."""
    if hasattr(report, "wasxfail") and not report.failed:
        return {"outcome": "xpassed" if report.passed else "xfailed", "message": printable(report.wasxfail)}
    if report.passed:
        return {"outcome": "passed", "message": ""}
    if report.skipped:
        return {"outcome": "skipped", "message": _skip_reason(report)}
    text = printable(report.longreprtext)
    crash = getattr(report.longrepr, "reprcrash", None)
    marked = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
    message = printable(crash.message) if crash else marked[-1] if marked else text.strip().partition("\n")[0]
    if report.when in ("setup", "teardown"):
        message = f"in {report.when}: {message}"
    captured = "".join(f"--- {title} ---\n{body[-_SECTION_LIMIT:]}\n" for title, body in report.sections)
    path, line, _ = getattr(report, "location", (report.fspath, None, ""))
    entries = getattr(getattr(report.longrepr, "reprtraceback", None), "reprentries", [])
    places = [place for entry in entries if (place := getattr(entry, "reprfileloc", None))]
    return {
        "outcome": "failed",
        "message": message,
        "text": text,
        "in_teardown": report.when == "teardown",
        "captured": printable(captured),
        "file": printable(str(places[0].path if places else path)),
        "line": places[0].lineno if places else (line or 0) + 1,
    }


class Tally:
    """The reports on one test so far."""

    def __init__(self) -> None:
        self.duration = 0.0
        self.exits: list[Any] = []
        self._parts: list[dict[str, Any]] = []
        self._rerun: dict[str, Any] | None = None

    def note_exit(self, call: pytest.CallInfo[None]) -> None:
        """Remember the lines at which a phase was left early, to compare them between ranks."""
        if call.excinfo:
            self.exits.append([call.when, [(str(entry.path), entry.lineno) for entry in call.excinfo.traceback]])

    def add(self, report: pytest.TestReport) -> dict[str, Any] | None:
        """Returns the report's description if the test went wrong in it, expectedly or not."""
        part = describe(report)
        went_wrong = part["outcome"] in ("failed", "xfailed")
        if not report.passed:  # unittest and subtests report failures that raise nothing
            self.exits.append([report.when, part["outcome"], part.get("line")])
        if hasattr(report, "context"):  # a subtest, which matters only if it fails
            if not report.failed:
                return None
            self._parts.append(part)
            return part
        self.duration += report.duration
        if str(report.outcome) == "rerun":  # from pytest-rerunfailures
            self._rerun = self._rerun or part
        elif report.when == "call" or not report.passed:
            self._parts.append(part)
        return part if went_wrong else None

    def result(self) -> dict[str, Any]:
        if not self._parts:
            return {"outcome": "skipped", "message": "pytest did not call the test"}
        worst = min(self._parts, key=lambda part: WORST_FIRST.index(part["outcome"]))
        if worst["outcome"] == "failed":
            failed = [part for part in self._parts if part["outcome"] == "failed"]
            causes = [part for part in failed if not _SUMS_UP_SUBTESTS.fullmatch(part["message"])] or failed
            return worst | {
                "text": "\n\n".join(part["text"] for part in failed),
                "errors": [error_in(part["message"], part["text"]) for part in causes],
                "in_teardown": failed[-1]["in_teardown"],
            }
        return {**self._rerun, "outcome": "flaky"} if self._rerun and worst["outcome"] == "passed" else worst
