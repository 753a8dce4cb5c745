"""Turns pytest's reports on the phases of a test into one outcome."""

import re
import traceback

import pytest

from nox_stages_agent.protocol.known_failures import error_in, error_lines
from nox_stages_agent.protocol.outcomes import WORST_FIRST, RankResult

_PASSED = RankResult("passed")
_SECTION_LIMIT = 200_000  # of captured output; the stage's log has all of it
_SUMS_UP_SUBTESTS = re.compile(r"contains \d+ failed subtests?")
_MACHINERY = re.compile(r"[/\\](_pytest|pluggy|nox_stages_agent)[/\\]|contextlib")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def printable(text: str) -> str:
    return _COLOUR.sub("", text).encode(errors="backslashreplace").decode()


def _skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else str(report.longrepr)
    return printable(reason.removeprefix("Skipped: "))


def describe(report: pytest.TestReport | pytest.CollectReport) -> RankResult:
    """The outcome of one phase, with what there is to say about it."""
    if hasattr(report, "wasxfail") and not report.failed:
        return RankResult("xpassed" if report.passed else "xfailed", printable(report.wasxfail))
    if report.passed:
        return _PASSED
    if report.skipped:
        return RankResult("skipped", _skip_reason(report))
    text = printable(report.longreprtext)
    crash, marked = getattr(report.longrepr, "reprcrash", None), error_lines(text)
    message = printable(crash.message) if crash else marked[-1] if marked else text.strip().partition("\n")[0]
    if report.when in ("setup", "teardown"):
        message = f"in {report.when}: {message}"
    captured = "".join(f"--- {title} ---\n{body[-_SECTION_LIMIT:]}\n" for title, body in report.sections)
    path, line, _ = getattr(report, "location", (report.fspath, None, ""))
    entries = getattr(getattr(report.longrepr, "reprtraceback", None), "reprentries", [])
    places = [place for entry in entries if (place := getattr(entry, "reprfileloc", None))]
    return RankResult(
        "failed",
        message,
        text=text,
        captured=printable(captured),
        file=printable(str(places[0].path if places else path)),
        line=places[0].lineno if places else (line or 0) + 1,
    )


def describe_error(error: BaseException) -> RankResult:
    """An error that no report of pytest's has to itself."""
    trace = error.__traceback__
    while trace and trace.tb_next and _MACHINERY.search(trace.tb_frame.f_code.co_filename):
        trace = trace.tb_next
    message = printable("".join(traceback.format_exception_only(error)).strip())
    text = printable("".join(traceback.format_exception(type(error), error, trace)))
    # Without the traceback, whose quoted source lines must not satisfy a `match`.
    return RankResult("failed", message, text=text, errors=[message])


class TestReports:
    """The reports on one test so far."""

    def __init__(self) -> None:
        self.durations = {"setup": 0.0, "call": 0.0, "teardown": 0.0}
        self.attempts = 1  # plugins such as pytest-rerunfailures make more
        self.was_called = False
        self.exits: list[str] = []
        self._phases: list[RankResult] = []
        self._properties: tuple[tuple[str, str], ...] = ()
        self._first_failure: RankResult | None = None  # of an attempt that a plugin has replaced
        self._disregarded: pytest.TestReport | None = None

    @property
    def has_result(self) -> bool:
        return bool(self._phases)

    def note_exit(self, call: pytest.CallInfo[None]) -> None:
        """Remember the lines at which a phase was left early, to compare them between ranks."""
        self.was_called |= call.when == "call"
        if call.excinfo:
            self.exits.append(
                " ".join([call.when, *(f"{entry.path}:{entry.lineno}" for entry in call.excinfo.traceback)])
            )

    def disregard(self, report: pytest.TestReport) -> None:
        """What went wrong in this phase was not the test's own doing."""
        self._disregarded = report

    def add(self, report: pytest.TestReport) -> RankResult | None:
        """Returns the report's description if the test went wrong in it, expectedly or not."""
        is_subtest = hasattr(report, "context")
        if not is_subtest:
            self.durations[report.when if report.when in self.durations else "call"] += report.duration
            if (properties := report.user_properties) or self._properties:
                self._properties = tuple((printable(str(name)), printable(str(value))) for name, value in properties)
        if report is self._disregarded or (report.passed and report.when != "call"):
            return None
        phase = describe(report)
        if not report.passed:  # unittest and subtests report failures that raise nothing
            self.exits.append(f"{report.when} {phase.outcome} {phase.line}")
        if not (report.passed or report.failed or report.skipped):  # such as "rerun": another attempt follows
            failures = (phase for phase in self._phases if phase.outcome == "failed")
            self._first_failure = self._first_failure or next(failures, phase)
            self._phases.clear()
            self.attempts += 1
            return None
        if is_subtest and not report.failed:
            return None
        if report.when == "call" or not report.passed:
            self._phases.append(phase)
        return phase if phase.outcome in ("failed", "xfailed") else None

    def result(self) -> RankResult:
        outcome = self._outcome()
        return outcome._replace(properties=self._properties) if self._properties else outcome

    def _outcome(self) -> RankResult:
        if not self._phases:
            return self._first_failure or RankResult("skipped", "pytest did not call the test")
        worst = min(self._phases, key=lambda phase: WORST_FIRST.index(phase.outcome))
        if worst.outcome == "failed":
            failed = [phase for phase in self._phases if phase.outcome == "failed"]
            causes = [phase for phase in failed if not _SUMS_UP_SUBTESTS.fullmatch(phase.message)] or failed
            errors = [error_in(phase.message, phase.text) for phase in causes]
            return worst._replace(text="\n\n".join(phase.text for phase in failed), errors=errors)
        if self._first_failure and worst.outcome == "passed":
            return self._first_failure._replace(outcome="flaky")
        return worst
