"""The variables that hide devices from a process."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")

MASK_VARIABLES = frozenset(
    {
        "CUDA_VISIBLE_DEVICES",
        "NVIDIA_VISIBLE_DEVICES",
        "ROCR_VISIBLE_DEVICES",
        "HIP_VISIBLE_DEVICES",
        "GPU_DEVICE_ORDINAL",
        "ZE_AFFINITY_MASK",
        "ZE_FLAT_DEVICE_HIERARCHY",
        "ZE_ENABLE_PCI_ID_DEVICE_ORDER",
    }
)


def by_gpu(variables: Mapping[str, str | None]) -> tuple[dict[str, list[str]], list[str]]:
    """Of a lease's variables: those that select GPUs, with the entry for each, and those that only count them."""
    names = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")
    selecting = {name: entries(mask) for name in names if (mask := variables.get(name))}
    return selecting, ["HIP_VISIBLE_DEVICES"] if variables.get("HIP_VISIBLE_DEVICES") else []


def entries(mask: str) -> list[str]:
    return [entry.strip() for entry in mask.split(",")]


def is_index(entry: str) -> bool:
    return entry.isascii() and entry.isdigit()


def apply_mask(mask: str, numbered: Sequence[T], uuids: Callable[[T], str]) -> list[T]:
    """Read a mask as CUDA and ROCm do: indices or UUID prefixes, up to the first invalid entry."""
    return read_entries(mask, lambda entry: find_entry(entry, numbered, uuids))


def read_entries(mask: str, find: Callable[[str], T | None]) -> list[T]:
    visible: list[T] = []
    for entry in entries(mask):
        found = find(entry)
        if found is None or found in visible:
            break
        visible.append(found)
    return visible


def find_entry(entry: str, numbered: Sequence[T], uuids: Callable[[T], str]) -> T | None:
    if is_index(entry):
        return numbered[int(entry)] if int(entry) < len(numbered) else None
    if len(entry) <= len("GPU-"):
        return None
    matches = [device for device in numbered if uuids(device).lower().startswith(entry.lower())]
    return matches[0] if len(matches) == 1 else None
