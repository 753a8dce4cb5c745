"""Between Nox and a supervisor, over the supervisor's standard input and output.

The supervisor sends `Alive`, takes one order, reports on it, and ends with `Done`. Closing its input cancels the order.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from nox_stages_agent.protocol.interactive import RunShell
from nox_stages_agent.protocol.job import Extensions, Job
from nox_stages_agent.protocol.needs import Needs
from nox_stages_agent.protocol.outcomes import Outcome, RankResult
from nox_stages_agent.protocol.pytest_messages import Census, Configured, NotInStage
from nox_stages_agent.protocol.rank_messages import ColdStart, Input, Leftovers, Output

# What a launch is for: tests that have not run, retries, and the three kinds of rerun in `supervisor/scheduler.py`.
Purpose = Literal["continue", "retry", "devices", "skipped", "teardown"]


class RunStage(NamedTuple):
    jobs: list[Job]  # one for pytest, or one for each command, to run in turn


class RunTool(NamedTuple):
    argv: list[str]
    env: dict[str, str]
    cwd: str
    prepend: dict[str, str]
    timeout: float
    linger: bool  # keep what it started running, until the order is cancelled
    extend: Extensions = {}


class Hold(NamedTuple):
    """Do nothing until cancelled, as a container's first process."""


class KeepWarm(NamedTuple):
    """Be the pool of warm interpreters until cancelled. Answered by `Lingering`."""

    address: str
    folder: str  # in which to make one of its own


Task = RunStage | RunTool | RunShell | Hold | KeepWarm


class Order(NamedTuple):
    task: Task
    hand_back: list[str]  # folders in which files that root made are given to the checkout's owner afterwards


class Alive(NamedTuple):
    """The first message, and then one every two seconds."""


class Done(NamedTuple):
    cancelled: bool


class ToolExited(NamedTuple):
    status: int | None  # None if it ran out of time
    description: str | None


class Lingering(NamedTuple):
    """The order is carried out, and the supervisor stays for what is still running."""


class LaunchStarted(NamedTuple):
    number: int
    purpose: Purpose
    due: int  # the tests that it is for
    related: int  # those that come along
    reason: str  # why the last launch left tests untried
    job: int = 0  # its position in the order
    lane: int = 0  # from 1, if other launches may run beside it
    gpus: Sequence[int] = ()  # by their positions among the stage's
    needs: Needs | None = None  # with `per-test`


class LaunchFinished(NamedTuple):
    """Sent only for a launch that has a lane."""

    number: int


class Reached(NamedTuple):
    """The launch, which began with its start-up, is in its next phase."""

    phase: Literal["collection", "tests", "exit"]


class Spent(NamedTuple):
    """What one rank, worker or command took in a launch: seconds, and bytes."""

    name: str
    setup: float = 0
    call: float = 0
    teardown: float = 0
    waited: float = 0  # for other ranks
    peak_memory: int = 0


class RanksStarted(NamedTuple):
    where: str  # how many are on each node; empty if all are on one


class LaunchEnding(NamedTuple):
    """What the launcher prints from here on is about the supervisor's own doing."""


class Demand(NamedTuple):
    needs: Needs
    tests: int  # how many have them


class Planned(NamedTuple):
    tests: Sequence[str] = ()
    collected: Sequence[str] = ()
    cut: str = ""  # equal for shards that were cut from the same tests and durations
    aliases: dict[str, list[str]] | None = None
    unordered: Sequence[str] = ()
    reused: Sequence[str] = ()  # those that the job's `reuse` kept from running
    parameters: dict[str, str] | None = None  # with `reuse`: a digest for each test that has some
    units: Sequence[Sequence[str]] = ()  # `tests` and `reused`; tests of different units never share a process
    needs: Sequence[Demand] = ()  # with `per-test`


class Attempted(NamedTuple):
    test: str
    launch: int
    outcome: Outcome
    duration: float
    results: list[RankResult]  # the first failure comes first
    known: int | None  # the position of the list entry that covers it
    ended: float = 0  # in seconds since the order; with `per-test` only


class Preceded(NamedTuple):
    """Comes before an attempt that failed, with what is new since the last one of its process."""

    launch: int
    worker: str | None
    tests: Sequence[str]  # in the order in which they ran; the last is the one that failed
    files: Sequence[str]  # those that the process collected


class NeededAllGpus(NamedTuple):
    """A test skipped, or was not collected, with the GPUs that it had declared. It ran with all of them."""

    test: str
    declared: int


class CollectionProblem(NamedTuple):
    """One process skipped a file or folder whole, or could not collect it."""

    test: str
    launch: int
    result: RankResult
    known: int | None


class FailuresPrinted(NamedTuple):
    """pytest has printed its own summary of the launch's failures."""


class Debugging(NamedTuple):
    rank: int
    launch: int = 0


class StageProblem(NamedTuple):
    """Something that fails the stage, and is no one test's fault."""

    message: str
    results: Sequence[RankResult] = ()


class LauncherFailed(NamedTuple):
    message: str


class TestProcessEnded(NamedTuple):
    entry: str  # in the process registry
    name: str
    must_save: bool  # no crash or timeout would explain the loss of its coverage


class Cancelling(NamedTuple):
    """Every outcome has been sent."""


StageEvent = (
    Output
    | LaunchStarted
    | LaunchFinished
    | Reached
    | Spent
    | ColdStart
    | RanksStarted
    | LaunchEnding
    | Configured
    | NotInStage
    | Census
    | Planned
    | Attempted
    | Preceded
    | NeededAllGpus
    | CollectionProblem
    | FailuresPrinted
    | Debugging
    | StageProblem
    | LauncherFailed
    | Leftovers
    | TestProcessEnded
    | Cancelling
)
ToNox = Alive | Done | StageEvent | ToolExited | Lingering
FromNox = Order | Input
