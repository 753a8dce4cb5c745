"""The part of a record that says which test had which GPUs, and when. Only stages with `per-test` have it."""

from msgspec import Struct

from nox_stages.util.text import plural
from nox_stages_agent.protocol.needs import Needs


class Demand(Struct, frozen=True, omit_defaults=True):
    """How many tests have the same needs."""

    tests: int
    devices: int = 0
    ranks: int = 0
    alone: bool = False

    def describe(self) -> str:
        return f"{plural(self.tests, 'test')} with {Needs(self.devices, self.ranks, self.alone).describe()}"


class Turn(Struct, frozen=True, array_like=True):
    """One attempt at a test."""

    test: str
    outcome: str
    start: float  # in seconds since the stage's first process started
    seconds: float
    gpus: tuple[int, ...]  # positions in `Schedule.gpus`


class Schedule(Struct, frozen=True, omit_defaults=True):
    needs: tuple[Demand, ...] = ()
    gpus: tuple[str, ...] = ()  # the label of each
    turns: tuple[Turn, ...] = ()  # those that had GPUs

    @property
    def seconds(self) -> float:
        return max((turn.start + turn.seconds for turn in self.turns), default=0)

    def percent_busy(self, gpu: int | None = None) -> float:
        """How much of the time a test held that GPU, or the average GPU. A test may leave its GPUs idle."""
        available = self.seconds * (len(self.gpus) if gpu is None else 1)
        held = sum(turn.seconds * (len(turn.gpus) if gpu is None else gpu in turn.gpus) for turn in self.turns)
        return min(100, 100 * held / available) if available > 0 else 0
