"""What a stage asks for."""

from dataclasses import dataclass
from typing import Literal

from nox_stages.errors import StageError


@dataclass(frozen=True)
class Request:
    count: int | Literal["all"]
    max_memory_used: float = 10  # Percent.
    require_links: bool = False
    wait: float = 600  # Seconds.
    holder: str = "a stage"  # Shown to the jobs that wait for these devices.

    def __post_init__(self) -> None:
        if self.count != "all" and self.count < 1:
            raise StageError(f'`devices` is {self.count}. Give a number of GPUs from 1 up, or "all".')


class Unavailable(StageError):
    """The machine has too few devices, so waiting would not help."""
