"""Finds out whether the ranks that are still in a test all wait for ranks that will never come."""

from collections.abc import Callable

from nox_stages_agent.protocol.outcomes import ProcessStack
from nox_stages_agent.protocol.rank_messages import Probed

_PAUSE_SECONDS = 0.05  # before a round, unless the last one found all blocked


class DeadlockCheck:
    """Probes those ranks in rounds. If each is idle in a call of torch's that waits for others, none can go on.

    The ranks of a round are not probed at quite the same time, so it takes two rounds with the same answers.
    """

    def __init__(self, send_probe: Callable[[int], None], now: Callable[[], float]) -> None:
        self._send_probe, self._now = send_probe, now
        self.test = ""  # that the current round is about
        self._awaited: set[int] = set()
        self._answers: dict[int, ProcessStack | None] = {}
        self._earlier: dict[int, ProcessStack | None] = {}
        self._next_round = 0.0

    def probe(self, test: str, ranks: set[int]) -> None:
        """Begin a round, if one is due."""
        if self._awaited:
            return
        if test != self.test:  # most ranks finish or fail within a moment, and need no probe
            self.test, self._answers, self._next_round = test, {}, self._now() + _PAUSE_SECONDS
        if self._now() >= self._next_round:
            self._awaited, self._earlier, self._answers = set(ranks), self._answers, {}
            for rank in sorted(ranks):
                self._send_probe(rank)

    def take(self, answer: Probed) -> bool:
        """Returns whether this answer completes the evidence."""
        self._awaited.discard(answer.rank)
        self._answers[answer.rank] = answer.blocked
        if self._awaited:
            return False
        if all(map(_waits_for_others, self._answers.values())):
            return self._answers == self._earlier
        self._next_round = self._now() + _PAUSE_SECONDS
        return False


def _waits_for_others(blocked: ProcessStack | None) -> bool:
    return bool(blocked and blocked.progress and (blocked.progress.unfinished or blocked.progress.call))
