"""`per-test`: where tests declare what they need, and what the stage has to share among them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

# Placeholders in a launcher's arguments, for the size of one launch.
RANKS, GPUS, NODES = "<ranks>", "<gpus>", "<nodes>"


class Declaration(NamedTuple):
    """Where to look for a count. Of the first three, the first that a test has decides."""

    parameter: str | None = None
    marker: str | None = None
    attribute: str | None = None
    argument: str | None = None  # the marker's keyword
    default: int | None = None


class Declarations(NamedTuple):
    devices: Declaration | None = None
    ranks: Declaration | None = None
    alone: str | None = None  # a marker
    isolate: str | None = None  # a marker


class Needs(NamedTuple):
    """What one launch gets. Tests share a process only if theirs are equal."""

    devices: int = 0
    ranks: int = 0  # its WORLD_SIZE, or 0 where the stage has none
    alone: bool = False

    def describe(self) -> str:
        counts = [(self.ranks, "rank"), (self.devices, "GPU")]
        parts = [f"{count} {noun}{'s' * (count > 1)}" for count, noun in counts if count]
        return " and ".join([*parts, *["the machine alone"] * self.alone]) or "no GPU"


class Gpus(NamedTuple):
    """The stage's GPUs, which are known by their positions."""

    total: int = 0
    masks: Mapping[str, Sequence[str]] = {}  # the variables that select GPUs, with the entry for each
    counters: Sequence[str] = ()  # the variables that list the selected GPUs again, from 0
    links: Sequence[Sequence[Sequence[int]]] = ()  # a `topology.Table`, unless the launcher allocates the GPUs
    per_node: int = 0  # where it does


class PerTest(NamedTuple):
    declarations: Declarations
    gpus: Gpus = Gpus()
    world_size: int = 0  # the stage's
    has_rank_per_gpu: bool = False  # `world-size = "devices"`
    parallel: int | None = None  # the most launches at once
    launcher: Sequence[str] | None = None  # with placeholders, where it must follow each launch's size
    nodes: int = 1
    durations: Mapping[str, float] = {}  # for the order alone; shards must all be cut from `Job.durations`

    @property
    def has_sizes(self) -> bool:
        return self.declarations.devices is not None or self.declarations.ranks is not None

    @property
    def is_side_by_side(self) -> bool:
        """Whether several launches may run at once."""
        if self.parallel is not None:
            return self.parallel > 1
        return self.has_sizes and self.gpus.total > 0
