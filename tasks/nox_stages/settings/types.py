"""The types from which the settings are built."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Text = Annotated[str, Meta(min_length=1, pattern=r"^[^\x00]*$")]
Argument = Annotated[str, Meta(pattern=r"^[^\x00]*$")]  # it may be empty
Texts = tuple[Text, ...]
Command = Annotated[Texts, Meta(min_length=1)]
Arguments = Annotated[tuple[Argument, ...], Meta(min_length=1)]
Seconds = Annotated[float, Meta(gt=0, le=10**8)]
Count = Annotated[int, Meta(ge=1, le=100_000)]
NonNegative = Annotated[int, Meta(ge=0, le=10**9)]
Percent = Annotated[float, Meta(ge=0, le=100)]
Gigabytes = Annotated[float, Meta(ge=0, le=10**9)]
VariableName = Annotated[str, Meta(pattern=r"^[^\s=\x00]+$")]
ModuleName = Annotated[str, Meta(pattern=r"^[^\W\d]\w*(\.\w+)*$")]
Variables = dict[VariableName, Argument]
Backend = Literal["nccl", "xccl", "gloo", "mpi"]


class Table(Struct, frozen=True, kw_only=True, rename="kebab", forbid_unknown_fields=True, omit_defaults=True):
    pass


def listed(value: str | tuple[str, ...]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value
