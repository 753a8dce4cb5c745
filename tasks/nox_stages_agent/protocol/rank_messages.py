"""Between a rank's parent and the supervisor, over the launch's socket.

Each parent sends `ParentHello`, and gets `StartRank` when all have. It then reports its rank's output and exit, answers
each request, and exits at `Release` or when the connection closes.
"""

from typing import NamedTuple

from nox_stages_agent.protocol.job import Extensions, Preload
from nox_stages_agent.protocol.outcomes import ProcessStack


class ParentHello(NamedTuple):
    token: str
    rank: int
    node: str  # Slurm's name for its machine, else the host name
    host_name: str
    port: int  # a free one, for MASTER_PORT
    slurm_job: str = ""


class LifelineHello(NamedTuple):
    """The only message on the second connection of a parent on another host. See `supervisor/lifeline.py`."""

    token: str


class Edits(NamedTuple):
    """What a job does to a place's own variables, apart from setting some."""

    unset: list[str]
    prepend: dict[str, str]
    extend: Extensions


class StartRank(NamedTuple):
    argv: list[str]
    cwd: str
    env: dict[str, str]  # the launcher's variables override these
    fixed_env: dict[str, str]  # these override the launcher's
    takes_input: bool
    edits: Edits | None = None  # for a parent in another place than the supervisor, which could not make them
    preload: Preload | None = None
    is_rank: bool = True  # else it is a launch's only process, and must not see the parent's RANK


class Output(NamedTuple):
    rank: int | None  # None for the launcher
    data: bytes
    is_stderr: bool = False
    launch: int = 0  # set on the way to Nox, if other launches may run beside it


class Exited(NamedTuple):
    rank: int | None
    status: int
    entry: str | None  # in the process registry, if it was a Python
    peak_memory: int = 0  # in bytes: its own, or that of a child that it waited for


class ColdStart(NamedTuple):
    """A preloaded process cannot be had, or must not go on. Passed on to Nox."""

    reason: str


class Input(NamedTuple):
    """For a debugger or a shell. No data means the end of the input."""

    rank: int
    data: bytes
    window: list[int] | None = None  # in place of data: the new columns and lines of a shell's terminal


class Interrupt(NamedTuple):
    pass


class GetStacks(NamedTuple):
    pass


class Stacks(NamedTuple):
    processes: list[ProcessStack]


class Probe(NamedTuple):
    """Asks whether the rank is blocked. The launch goes on meanwhile, and so does the rank."""


class Probed(NamedTuple):
    rank: int
    blocked: ProcessStack | None  # where it is, if it is asleep in C and uses no CPU


class AwaitLeftovers(NamedTuple):
    pass


class Leftovers(NamedTuple):
    """Processes that outlived the tests."""

    names: list[str]


class EndProcesses(NamedTuple):
    pass


class ProcessesEnded(NamedTuple):
    pass


class Release(NamedTuple):
    pass


ParentRequest = GetStacks | AwaitLeftovers | EndProcesses
ParentReply = Stacks | Leftovers | ProcessesEnded
FromParent = ParentHello | Output | Exited | ColdStart | Probed | ParentReply
ToParent = StartRank | Input | Interrupt | Probe | ParentRequest | Release
