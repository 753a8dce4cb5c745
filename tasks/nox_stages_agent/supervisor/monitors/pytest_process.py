"""What is known of one pytest process: the only one, a rank, an xdist worker, or the workers' controller."""

from collections.abc import Mapping, Sequence

from nox_stages_agent.protocol.identity import CollectedTest
from nox_stages_agent.protocol.pytest_messages import PytestHello, SessionFinished, ToPytest
from nox_stages_agent.supervisor.captures import Captures
from nox_stages_agent.supervisor.inbox import Peer


class PytestProcess:
    def __init__(self, peer: Peer, hello: PytestHello, name: str) -> None:
        self._peer = peer
        self._captures = Captures(hello.pid, hello.captures) if hello.captures else None
        self.name = name
        self.rank, self.worker, self.pid, self.entry = hello.rank, hello.worker, hello.pid, hello.entry
        self.collected: list[CollectedTest] | None = None
        self.paths: Mapping[str, Sequence[str]] = {}  # of the files that it collected
        self.tests: dict[int, str] = {}  # those that it is to run, by position in its collection
        self.expected_to_fail: set[str] = set()
        self.completed: list[str] = []
        self.unconfirmed = 0  # how many of those, from the last, await a shared teardown
        self.counts_failures = False  # whether failed tests explain a bad exit status
        self.session: SessionFinished | None = None
        self.is_exiting = False
        self.is_connected = True
        self.is_lost = False  # it crashed or was stopped

    def send(self, message: ToPytest) -> None:
        self._peer.send(message)

    @property
    def unconfirmed_tests(self) -> list[str]:
        return self.completed[len(self.completed) - self.unconfirmed :]

    def take_captured(self) -> str:
        """What pytest had captured of the test that it was in. This closes the files."""
        return self._captures.take().strip() if self._captures else ""
