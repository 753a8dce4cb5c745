"""Between a pytest process and the supervisor, over the launch's socket.

A session goes: `PytestHello`, `Configured`, `Census`, `Collected`, then `TestStarted` and `TestFinished` for each
test, `LoopEnded`, `SessionFinished`, `Exiting`. pytest waits after each message that names an answer.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nox_stages_agent.protocol.identity import CollectedTest
from nox_stages_agent.protocol.needs import Declarations
from nox_stages_agent.protocol.outcomes import RankResult


class PytestHello(NamedTuple):
    """Answered by `Welcome`."""

    token: str
    rank: int
    worker: str | None  # xdist's name for it
    pid: int
    entry: str  # in the process registry
    captures: dict[str, int]  # the inodes of its capture files, by descriptor


class Welcome(NamedTuple):
    lockstep: bool
    maxfail: int | None  # in place of the user's, since earlier launches have used some of it
    serial: bool  # xdist must use one worker
    port: str | None  # the MASTER_PORT that the stage chose, if it chose one
    mpi_size: int  # the size that MPI's world must have, or 0
    only_collects: bool = False  # later launches run the tests
    declarations: Declarations | None = None  # to read from each test
    is_packed: bool = False  # the supervisor shares out the machine, so xdist must not
    in_order: bool = False  # xdist must not share out the tests, nor sort them
    lane: int = 0  # from 1, if other launches may run beside it; it then asks after each test whether to go on


class Configured(NamedTuple):
    """What pytest's options turned out to be. Passed on to Nox."""

    maxfail: int = 0
    cache: str | None = None
    debugging: bool = False
    uncaptured: bool = False
    narrowed: bool = False
    paths: Sequence[str] = ()  # those that the user named
    junit: str | None = None  # the project's own file
    junit_prefix: str | None = None
    other_reports: Sequence[str] = ()  # the options by which plugins write a report
    only_lists: bool = False  # --collect-only


class Refused(NamedTuple):
    """The session must not go on. Never answered: the supervisor ends the process."""

    reason: str


class NotInStage(NamedTuple):
    """The user named only tests of other stages. Never answered, and passed on to Nox."""

    paths: list[str]


class NotCollected(NamedTuple):
    """A file or folder was skipped whole, or could not be collected. Answered by whether a list excuses that."""

    test: str
    result: RankResult
    tolerated: bool  # by --continue-on-collection-errors


class StillWorking(NamedTuple):
    """Keeps `collect-timeout` from running out."""


class Unmatched(NamedTuple):
    markers: list[str]  # the expressions that these tests do not match
    tests: list[str]


class Census(NamedTuple):
    """What a collection of the whole stage came across. Ids are pytest's own. Passed on to Nox."""

    files: dict[str, str]  # the path behind the file in each id
    marker: str  # the value of `-m`
    deselected: list[str]
    unmatched: list[Unmatched]
    renamed: dict[str, str]  # for each id that a plugin rewrote, pytest's own


class Collected(NamedTuple):
    """Answered by `RunTests`."""

    tests: list[CollectedTest]
    paths: Mapping[str, Sequence[str]] = {}  # for each file's id, what pytest must collect


class RunTests(NamedTuple):
    positions: list[int]  # in the process's own collection
    ids: list[str]  # as the launch's first process collected them


class TestStarted(NamedTuple):
    """In lockstep, only for a test that the last `TestFinished` did not announce."""

    position: int


class TestFailing(NamedTuple):
    """Sent at once, since the teardown that follows may hang."""

    result: RankResult
    exits: Sequence[str] = ()  # the lines at which the test's phases were left early


class RestartClock(NamedTuple):
    limit: float | None  # None for the test's own


class InSharedTeardown(NamedTuple):
    scope: str | None  # the id of a class or module, empty for the session, or None when it is over
    result: RankResult | None  # of the test itself, if it has run


class SharedError(NamedTuple):
    """An error of a class, a module or the session."""

    scope: str
    result: RankResult


class TestFinished(NamedTuple):
    """In a lane, answered by `GoOn`. So it is in lockstep, once all ranks have sent it."""

    result: RankResult
    duration: float = 0
    unconfirmed: int = 0  # for how many of the latest tests a shared teardown is still to come
    exits: Sequence[str] = ()
    collectives: int | None = None  # that torch's default group has begun so far
    may_have_sent: bool = False  # the test was called with MPI loaded
    following: int | None = None  # the position of the next test
    setup: float = 0  # parts of `duration`
    teardown: float = 0
    broke_gpu: bool = False  # no later test could use it in this process, which now waits to be ended


class GoOn(NamedTuple):
    yes: bool
    more: RunTests | None = None  # to follow the tests that it has


class LoopEnded(NamedTuple):
    """Answered by whether the stage may still pass, in which case pytest does not count its failed tests."""


class SessionFinished(NamedTuple):
    status: int = 0
    stop_reason: str = ""
    reached_maxfail: bool = False
    in_test: bool = False
    raised: bool = False  # a hook did, which a `SharedError` has reported


class Exiting(NamedTuple):
    status: int


class DebuggerEntered(NamedTuple):
    pass


class DebuggerLeft(NamedTuple):
    pass


class WorkerDown(NamedTuple):
    """xdist's controller lost a worker."""

    worker: str
    status: int | None


class Decision(NamedTuple):
    """The answer to a question of yes or no."""

    yes: bool


SessionMessage = (
    Configured
    | Refused
    | NotInStage
    | NotCollected
    | StillWorking
    | Census
    | Collected
    | TestStarted
    | TestFailing
    | RestartClock
    | InSharedTeardown
    | SharedError
    | TestFinished
    | LoopEnded
    | SessionFinished
    | Exiting
    | DebuggerEntered
    | DebuggerLeft
    | WorkerDown
)
FromPytest = PytestHello | SessionMessage
ToPytest = Welcome | RunTests | GoOn | Decision
