"""AMD's masks and device nodes, whichever of its two tools lists the GPUs."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import permutations
from typing import ClassVar

from msgspec import Struct
from msgspec.structs import replace

from nox_stages.gpus.devices import NO_LINK, Device, Link, Links
from nox_stages.gpus.masks import apply_mask, entries, is_index
from nox_stages.gpus.matrix import Matrix
from nox_stages.gpus.nodes import node_options, render_node
from nox_stages.gpus.vendor import Engine, Variables, Vendor
from nox_stages.util.errors import StageError

COMPUTE_NODE = "/dev/kfd"
NO_DRIVER = ("amdgpu not found in modules", "Driver not initialized", "Unable to detect any GPU devices")
NO_GPU = "No AMD GPUs specified"

Memory = dict[str, tuple[float | None, float | None]]
"""MiB used and in all, by the tool's index."""


class Card(Struct, frozen=True):
    index: str  # the tool's, which is not the runtime's
    name: str
    pci_address: str
    uuid: str  # empty for a card that has none
    runtime_order: int | None
    partition: int = 0
    render_node: str = ""

    @property
    def id(self) -> str:
        return f"amd-{self.pci_address}" + (f"-{self.partition}" if self.partition else "")


def runtime_uuid(digits: str) -> str:
    """A unique id as the runtime spells it, or nothing for a placeholder. rocm-smi drops leading zeros."""
    try:
        value = int(digits, 16)
    except ValueError:
        return ""
    return f"GPU-{value:016x}" if set(f"{value:x}") not in ({"0"}, {"f"}) else ""


def read_link(cell: str) -> Link:
    known = {"XGMI": Link(True, 1, "XGMI"), "PCIE": Link(False, 1, "PCIE"), "N/A": NO_LINK}
    return known[cell]


class Amd(Vendor):
    name = "AMD"
    backend = "nccl"
    fabric = "XGMI"
    masks = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
    apptainer: ClassVar = {COMPUTE_NODE: "--rocm"}

    _cards: dict[str, Card]  # by id, in the runtime's order where that is known
    _has_uuids: bool

    @abstractmethod
    def cards(self) -> list[Card] | None: ...

    @abstractmethod
    def memory(self, indices: Sequence[str]) -> Memory: ...

    @abstractmethod
    def matrix(self, indices: Sequence[str]) -> Matrix: ...

    def find(self) -> list[Device] | None:
        cards = self.cards()
        if not cards:
            return None
        cards.sort(key=lambda card: card.runtime_order or 0)
        self._cards = {card.id: card for card in cards}
        # Consumer cards may have no UUID, and partitions of one card may share theirs.
        self._has_uuids = len({card.uuid for card in cards} - {""}) == len(cards)
        ordered = len(cards) == 1 or all(card.runtime_order is not None for card in cards)
        if len(self._cards) < len(cards) or not (ordered or self._has_uuids):
            raise StageError(
                f"{self.program} cannot show how the ROCm runtime identifies these GPUs. "
                "Install amd-smi from ROCm 6.4 or later."
            )
        visible = self._within_masks(cards, ordered)
        return self.measure([Device(card.id, f"GPU {card.index}", card.name) for card in visible])

    def _within_masks(self, cards: list[Card], ordered: bool) -> list[Card]:
        second = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in self.environ else "CUDA_VISIBLE_DEVICES"
        given = [name for name in ("ROCR_VISIBLE_DEVICES", second) if name in self.environ]
        # Slurm sets OpenCL's mask beside the first, with the same numbers, so it counts only where it is the only one.
        for name in given or ["GPU_DEVICE_ORDINAL"]:
            if (mask := self.environ.get(name)) is None:
                continue
            if not ordered and any(map(is_index, entries(mask))):
                raise StageError(
                    f"{name}={mask} counts GPUs in an order that this {self.program} does not show. "
                    "Use UUIDs in ROCR_VISIBLE_DEVICES, or install amd-smi from ROCm 6.4 or later."
                )
            # The second mask counts from 0 again, through what the first one left.
            cards, ordered = apply_mask(mask, cards, lambda card: card.uuid), True
        return cards

    def measure(self, devices: Sequence[Device]) -> list[Device]:
        indices = [self._cards[device.id].index for device in devices]
        memory = self.memory(indices)
        return [
            replace(device, memory_used=memory[index][0], memory_total=memory[index][1])
            for device, index in zip(devices, indices, strict=True)
        ]

    def links(self, devices: Sequence[Device]) -> Links:
        ids = {self._cards[device.id].index: device.id for device in devices}
        if len(ids) < 2:
            return {}
        matrix = self.matrix(list(ids))
        return {(ids[first], ids[other]): matrix[first][other] for first, other in permutations(ids, 2)}

    def host_variables(self, devices: Sequence[Device]) -> Variables:
        return self._variables(devices, [list(self._cards).index(device.id) for device in devices])

    def container_variables(self, devices: Sequence[Device]) -> Variables:
        # The runtime counts only the GPUs whose nodes it can open.
        return self._variables(devices, range(len(devices)))

    def _variables(self, devices: Sequence[Device], numbers: Sequence[int]) -> Variables:
        uuids = [self._cards[device.id].uuid for device in devices]
        return {
            "ROCR_VISIBLE_DEVICES": ",".join(uuids if self._has_uuids else map(str, numbers)),
            # This one hides nothing more, as it counts through what the first left. Ray refuses the first alone.
            "HIP_VISIBLE_DEVICES": ",".join(map(str, range(len(devices)))),
            "CUDA_VISIBLE_DEVICES": None,
            "GPU_DEVICE_ORDINAL": None,
        }

    def container_options(self, devices: Sequence[Device], engine: Engine) -> list[str]:
        cards = [self._cards[device.id] for device in devices]
        nodes = [card.render_node or render_node(card.pci_address) for card in cards]
        return node_options([COMPUTE_NODE, *nodes], engine)
