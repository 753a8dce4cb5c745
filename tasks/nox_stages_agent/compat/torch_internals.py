"""torch's private names: its process groups, and its flight recorder. Only a torch that is already loaded is asked."""

from __future__ import annotations

import sys

from nox_stages_agent.compat import require

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_C10D = "torch.distributed.distributed_c10d"
# NCCL has a record of its own. gloo writes to the general one.
_DUMPS = ("_dump_fr_trace_json", "_dump_nccl_trace_json")


def check() -> None:
    """For ranks in lockstep, which must know whether a test has left their collectives out of step."""
    if c10d := sys.modules.get(_C10D):
        version = str(sys.modules["torch"].__version__)
        require("torch", version, c10d, "GroupMember", "ProcessGroup._get_sequence_number_for_group")


def default_group() -> Any:
    """None if this process has no process group."""
    try:
        return sys.modules[_C10D].GroupMember.WORLD
    except Exception:  # there is no torch, or it is a test's stand-in
        return None


def collectives() -> int | None:
    """How many collectives torch's default process group has begun. With NCCL, they return before they are done."""
    try:
        return int(default_group()._get_sequence_number_for_group())
    except Exception:  # there is no group, or its backend keeps no count
        return None


def used_groups() -> dict[str, list[int]]:
    """The ranks of each process group by its name, apart from the groups that have done nothing yet."""
    found = {}
    for group, ranks in list(sys.modules[_C10D]._world.pg_group_ranks.items()):
        try:
            is_used = any(group._get_backend(device)._get_sequence_number_for_group() for device in group._device_types)
        except Exception:  # a backend keeps no count, or this stands for a group without this rank
            is_used = hasattr(group, "group_name")
        if is_used:
            found[group.group_name] = sorted(ranks)
    return found


def flight_records() -> list[str]:
    """Each is JSON. An earlier torch has none."""
    extension = vars(sys.modules["torch._C._distributed_c10d"])
    return [extension[name]().decode(errors="replace") for name in _DUMPS if name in extension]
