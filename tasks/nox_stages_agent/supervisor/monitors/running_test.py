"""One attempt at one test, on all ranks."""

from nox_stages_agent.protocol.outcomes import BAD, RankResult
from nox_stages_agent.protocol.pytest_messages import SharedError

_HEAD_START = 1.0  # seconds; peers often notice a crash before the rank's parent can report it


class RunningTest:
    def __init__(self, test: str, started: float, limit: float, worker: str | None = None) -> None:
        self.test = test
        self.worker = worker
        self.started = self.clock_started = started
        self.limit = self.own_limit = limit
        self.results: dict[int, RankResult] = {}
        self.finished: set[int] = set()
        self.shared_errors: list[SharedError] = []
        # The ranks that are in a shared teardown: its scope, and how the test itself went, if it has run.
        self.in_shared_teardown: dict[int, tuple[str, RankResult | None]] = {}
        self._first_heard: dict[int, float] = {}

    def set_result(self, rank: int, result: RankResult, now: float) -> None:
        self.results[rank] = result
        self._first_heard.setdefault(rank, now)

    @property
    def has_failed(self) -> bool:
        return any(result.outcome in BAD for result in self.results.values())

    @property
    def went_wrong(self) -> bool:
        """Whether the test itself raised on any rank, expectedly or not."""
        own = {rank: result for rank, (_, result) in self.in_shared_teardown.items() if result}
        return any(
            result.outcome not in ("passed", "xpassed", "skipped", "stopped")
            for result in (self.results | own).values()
        )

    def separate_shared_teardown(self) -> None:
        """A crash or a hang in there is not the test's."""
        for rank, (scope, own) in self.in_shared_teardown.items():
            if (result := self.results.get(rank)) and rank not in self.finished:
                if result.outcome in ("crashed", "timeout"):
                    self.shared_errors.append(SharedError(scope, result))
                self.results[rank] = own or result
        self.in_shared_teardown.clear()

    def first_failure_first(self) -> list[RankResult]:
        def order(rank: int) -> tuple[bool, float]:
            outcome = self.results[rank].outcome
            return outcome not in BAD, self._first_heard[rank] - (_HEAD_START if outcome == "crashed" else 0)

        return [self.results[rank] for rank in sorted(self.results, key=order)]
