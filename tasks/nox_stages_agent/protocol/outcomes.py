"""How a test went on one rank."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

Outcome = Literal["crashed", "timeout", "failed", "flaky", "xfailed", "xpassed", "passed", "skipped"]
# "stopped" is for a rank that the supervisor ended because of another. It has no say in the test's outcome.
RankOutcome = Outcome | Literal["stopped"]

# A test's outcome is the first of these that any of its ranks had.
WORST_FIRST: tuple[Outcome, ...] = get_args(Outcome)
BAD = WORST_FIRST[:3]


class Collective(NamedTuple):
    """An entry of torch's flight recorder."""

    backend: str
    name: str
    number: int  # in its process group; 0 for a send or a receive
    group: str = ""  # empty for the default group
    ranks: Sequence[int] = ()  # of that group


class RankProgress(NamedTuple):
    """How far a process has got with torch's collectives."""

    rank: int  # as torch has it
    pid: int
    unfinished: Sequence[Collective] = ()  # the first of each group
    last: Collective | None = None  # that has finished
    call: str = ""  # the function of `torch.distributed` that its main thread is in
    is_in_c: bool = False  # whether its main thread was stuck in C


class ProcessStack(NamedTuple):
    """Where a Python process was when it was stopped."""

    pid: int
    command: str
    rank: str  # its RANK variable, if any
    stack: str  # as faulthandler writes it
    captured: str
    progress: RankProgress | None = None


class RankResult(NamedTuple):
    outcome: RankOutcome
    message: str = ""
    rank: int | None = None  # None in a stage without ranks
    text: str = ""  # the traceback, or a dead process's last output
    captured: str = ""
    file: str = ""
    line: int = 0
    errors: Sequence[str] = ()  # what a list entry's `match` must be found in; see `known_failures.errors_of`
    stacks: Sequence[ProcessStack] = ()
    properties: Sequence[tuple[str, str]] = ()  # from `record_property`
    progress: Sequence[RankProgress] = ()  # of all ranks; only the first of the stopped ranks' results has it
