"""`per-test`: where each test declares the GPUs and ranks that it needs."""

from nox_stages.settings.types import Count, NonNegative, Table, Text


class Declaration(Table, frozen=True, kw_only=True):
    marker: Text | None = None
    argument: Text | None = None
    attribute: Text | None = None
    parameter: Text | None = None
    default: NonNegative | None = None


class PerTest(Table, frozen=True, kw_only=True):
    devices: Declaration | None = None
    world_size: Declaration | None = None
    alone: Text | None = None
    isolate: Text | None = None
    parallel: Count | None = None

    @property
    def is_set(self) -> bool:
        return self != PerTest()
