"""Reports failures: whole in the log, shortened for the record, and on the terminal unless pytest prints them."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from nox_stages.results import tracebacks
from nox_stages.results.record import FailureDetail
from nox_stages.terminal import failure_text
from nox_stages.terminal.output import Output
from nox_stages.terminal.stacks import Locate
from nox_stages.util import console
from nox_stages_agent.protocol.outcomes import RankResult
from nox_stages_agent.redact import Redactor

_LONGEST_IN_RECORD = 20_000
_LONGEST_ON_SCREEN = 200_000
_BUDGET = 20_000_000  # for all failures of a run
_LONGEST_OVER_BUDGET = 400


def _without_middle(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[... cut short; logs/failures.log has all of it ...]\n{text[-limit // 2 :]}"


def shortened(text: str, limit: int) -> str:
    """The traceback and the output are cut apart, so that much output cannot displace the line that raised."""
    traceback, output = tracebacks.split_output(text)
    if len(text) <= limit or not output:
        return _without_middle(text, limit)
    for_output = max(limit - len(traceback), min(len(output), limit // 2))
    return f"{_without_middle(traceback, limit - for_output)}\n{_without_middle(output, for_output)}"


class LoggedFailure(NamedTuple):
    text: str  # for the record
    details: tuple[FailureDetail, ...]  # for the record: the same by rank, in a stage with ranks
    for_terminal: str
    summary: str  # for the record: these two are read from the whole text, which it may not have
    raised_at: str


class FailureLog:
    def __init__(self, locate: Locate, output: Output, redactor: Redactor) -> None:
        self._locate = locate
        self._output = output
        self._redactor = redactor
        self._budget = _BUDGET
        self._deferred: list[tuple[str, str]] = []

    def add(self, heading: str, headline: str, results: Sequence[RankResult]) -> LoggedFailure:
        # Redacted before it is shortened, which could cut a secret in two.
        details = [
            replace(detail, text=self._redactor.text(detail.text), heading=self._redactor.text(detail.heading))
            for detail in failure_text.details(results, self._locate)
        ]
        text = failure_text.as_text(details)
        self._output.log("failures", f"==== {heading}\n{headline}\n{text}\n\n".encode(errors="backslashreplace"))
        self._add_to_rank_logs(heading, results)
        limit, on_screen = (_LONGEST_IN_RECORD, _LONGEST_ON_SCREEN) if self._budget > 0 else (_LONGEST_OVER_BUDGET,) * 2
        by_rank = tuple(
            replace(detail, text=shortened(detail.text, limit // len(details))) for detail in details if detail.ranks
        )
        kept = shortened(text, limit)
        self._budget -= len(kept) * (2 if by_rank else 1)
        message = self._redactor.text(results[0].message) if results else ""
        origin = tracebacks.origin(message, details[0].text if details else "")
        for_terminal = f"{headline}\n{shortened(text, on_screen)}".strip("\n")
        return LoggedFailure(kept, by_rank, for_terminal, origin.summary, origin.place)

    def _add_to_rank_logs(self, heading: str, results: Sequence[RankResult]) -> None:
        """A rank's pytest would print its tracebacks at the end of a session that the rank may not reach."""
        for result in results:
            has_traceback = result.file or result.errors or result.stacks  # else the text is from this very log
            if result.rank is not None and has_traceback:
                text = failure_text.as_text(failure_text.details([result], self._locate))
                self._output.log(
                    f"rank-{result.rank}", f"\n==== {heading}\n{text}\n\n".encode(errors="backslashreplace")
                )

    def show(self, heading: str, text: str) -> None:
        self._output.multiplexer.advance(at_once=True)
        if not self._output.quiet:
            console.show(f"\n{console.paint(f'____ {heading} ____', 'bad')}\n{text}\n")

    def defer(self, heading: str, text: str) -> None:
        """pytest prints failures at the end of its session, but a crash or timeout can take that end away."""
        self._deferred.append((heading, text))

    def drop_deferred(self) -> None:
        self._deferred.clear()

    def show_deferred(self) -> None:
        for heading, text in self._deferred:
            self.show(heading, text)
        self.drop_deferred()
