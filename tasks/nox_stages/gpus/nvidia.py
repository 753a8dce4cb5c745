"""NVIDIA, through nvidia-smi."""

import re
from collections.abc import Iterable, Sequence
from itertools import permutations, takewhile
from typing import ClassVar

from msgspec import Struct
from msgspec.structs import replace

from nox_stages.gpus.devices import Device, Link, Links
from nox_stages.gpus.masks import entries, find_entry, is_index, read_entries
from nox_stages.gpus.matrix import PCIE_RANKS, read_matrix
from nox_stages.gpus.tool import check_driver, matching, mentions, number, parse, pci_address
from nox_stages.gpus.vendor import Engine, RunInside, Variables, Vendor
from nox_stages.util.errors import StageError

_CSV = "--format=csv,noheader,nounits"
# The name comes last, where a comma in it does no harm.
_QUERY = ("--query-gpu=index,uuid,pci.bus_id,memory.used,memory.total,mig.mode.current,name", _CSV)
_NO_DRIVER = ("couldn't communicate with the NVIDIA driver", "couldn't find libnvidia")
# The shell's value would tell NVIDIA's container runtime of other GPUs than the options do.
_NO_RUNTIME_MASK: Variables = {"NVIDIA_VISIBLE_DEVICES": None}


class Card(Struct, frozen=True):
    index: str
    pci_address: str
    mig_enabled: bool
    device: Device


def read_cards(output: str) -> list[Card]:
    cards = []
    for line in output.strip().splitlines():
        index, uuid, address, used, total, mig, name = (cell.strip() for cell in line.split(",", 6))
        device = Device(matching(r"GPU-[0-9a-f-]+", uuid), f"GPU {index}", name, number(used), number(total))
        cards.append(Card(matching(r"\d+", index), pci_address(address), mig == "Enabled", device))
    if not cards:
        raise ValueError("no rows")
    return sorted(cards, key=lambda card: card.pci_address)


def read_instances(output: str) -> dict[str, list[Device]]:
    """Each card's MIG instances, by the card's UUID."""
    instances: dict[str, list[Device]] = {}
    card = None
    for line in filter(str.strip, output.splitlines()):
        if found := re.fullmatch(r"(GPU \d+): (.+) \(UUID: (\S+)\)", line.strip()):
            card = found
            instances[card[3]] = []
        elif card and (mig := re.fullmatch(r"MIG (\S+) +Device +(\d+): \(UUID: (MIG-\S+)\)", line.strip())):
            label, name = f"{card[1]} MIG {mig[2]}", f"{card[2]} MIG {mig[1]}"
            instances[card[3]].append(Device(mig[3], label, name, mig_instance=True))
        else:
            raise ValueError(f"unexpected {line!r}")
    return instances


def read_link(cell: str) -> Link:
    if cell in PCIE_RANKS:
        return Link(False, PCIE_RANKS[cell], cell)
    return Link(True, int(matching(r"NV\d+", cell)[2:]), cell)


def read_processes(output: str) -> list[str]:
    """The UUID of its GPU, for each process."""
    return [matching(r"(GPU|MIG)-\S+", line.split(",")[0]) for line in output.strip().splitlines()]


def _mask(named: Iterable[object]) -> Variables:
    return {"CUDA_VISIBLE_DEVICES": ",".join(map(str, named)), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def mask_among(cards: Sequence[Card], devices: Sequence[Device]) -> Variables:
    """The mask for a process that sees `cards`: indices where they are certain, as DeepSpeed and vLLM take no UUIDs."""
    # A gap means a card that only one of nvidia-smi and CUDA may count. So it is with a card that is split for MIG.
    has_gap = sorted(int(card.index) for card in cards) != list(range(len(cards)))
    counted = [] if has_gap else [card.device.id for card in takewhile(lambda card: not card.mig_enabled, cards)]
    if all(device.id in counted for device in devices):
        return _mask(counted.index(device.id) for device in devices)
    return _mask(device.id for device in devices)


class Nvidia(Vendor):
    name = "NVIDIA"
    backend = "nccl"
    program = "nvidia-smi"
    fabric = "NVLink"
    masks = ("CUDA_VISIBLE_DEVICES",)
    apptainer: ClassVar = {"/dev/nvidiactl": "--nv"}

    _cards: list[Card]
    _offered: dict[Card, list[Device]]

    def find(self) -> list[Device] | None:
        result = self.tool.run(*_QUERY)
        check_driver(result, *_NO_DRIVER)
        if mentions(result, "No devices were found"):
            return None
        self._cards = parse(result, read_cards)
        self._offered = {card: [card.device] for card in self._cards}
        if split := [card for card in self._cards if card.mig_enabled]:
            self._offered |= parse(
                self.tool.run("-L"), lambda output: {card: read_instances(output)[card.device.id] for card in split}
            )
        mask = self.environ.get("CUDA_VISIBLE_DEVICES")
        if mask is None:
            return self._with_processes([device for card in self._cards for device in self._offered[card]])
        visible = read_entries(mask, self._named_by)
        self._refuse_unknown_order(mask, visible)
        return self._with_processes(visible)

    def _named_by(self, entry: str) -> Device | None:
        if entry.startswith("MIG-"):
            instances = [device for offered in self._offered.values() for device in offered if device.mig_instance]
            instance = find_entry(entry, instances, lambda device: device.id)
            if instance is None and "/" in entry:
                raise StageError(
                    f"CUDA_VISIBLE_DEVICES names a GPU instance as {entry}, which nvidia-smi does not list. "
                    "Use the UUID that `nvidia-smi -L` shows."
                )
            return instance
        card = find_entry(entry, self._cards, lambda found: found.device.id)
        # Of a card that is split, CUDA shows the first instance.
        return next(iter(self._offered[card]), None) if card else None

    def _refuse_unknown_order(self, mask: str, visible: Sequence[Device]) -> None:
        """By default CUDA numbers the fastest card first, and no tool says which that is."""
        if (
            any(map(is_index, entries(mask)[: len(visible)]))
            and len(visible) < len(self._cards)
            and len({card.device.name for card in self._cards}) > 1
            and self.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
        ):
            raise StageError(
                f"CUDA_VISIBLE_DEVICES={mask} is ambiguous: this machine has GPUs of different models, which "
                "CUDA and nvidia-smi number differently. Use UUIDs, or set CUDA_DEVICE_ORDER=PCI_BUS_ID."
            )

    def measure(self, devices: Sequence[Device]) -> list[Device]:
        def update(output: str) -> list[Device]:
            now = {card.device.id: card.device for card in read_cards(output)}
            return [device if device.mig_instance else now[device.id] for device in devices]

        return self._with_processes(parse(self.tool.run(*_QUERY), update))

    def _with_processes(self, devices: list[Device]) -> list[Device]:
        """A card that shares the system's memory gives no figure, but still lists its processes."""
        unmeasured = [device for device in devices if device.percent_used is None and not device.mig_instance]
        if not unmeasured:
            return devices
        users = parse(self.tool.run("--query-compute-apps=gpu_uuid,pid", _CSV), read_processes)
        return [
            replace(device, processes=users.count(device.id)) if device in unmeasured else device for device in devices
        ]

    def links(self, devices: Sequence[Device]) -> Links:
        wanted = {device.id for device in devices}
        ids = {card.index: card.device.id for card in self._cards if card.device.id in wanted}
        if len(ids) < 2:
            return {}
        matrix = parse(self.tool.run("topo", "-m"), lambda output: read_matrix(output, read_link, ids))
        return {(ids[device], ids[other]): matrix[device][other] for device, other in permutations(ids, 2)}

    def host_variables(self, devices: Sequence[Device]) -> Variables:
        return mask_among(self._cards, devices)

    def container_variables(self, devices: Sequence[Device]) -> Variables:
        wanted = {device.id for device in devices}
        given = [card for card in self._cards if card.device.id in wanted]
        renumbered = [replace(card, index=str(index)) for index, card in enumerate(given)]
        return mask_among(renumbered, devices) | _NO_RUNTIME_MASK

    def variables_inside(self, devices: Sequence[Device], run: RunInside, only_these: bool) -> Variables:
        """A container numbers the GPUs that it has from 0, so ask which those are."""
        result = run([self.program, *_QUERY])
        if not result.ok:
            return self.container_variables(devices) if only_these else _mask(device.id for device in devices)
        cards = parse(result, read_cards)
        seen = {card.device.id for card in cards}
        if missing := [device.label for device in devices if device.id not in seen and not device.mig_instance]:
            raise StageError(
                f"the stage leased {', '.join(missing)}, which the container does not have. Start it with all GPUs, "
                f"or limit the choice to its own in the shell: CUDA_VISIBLE_DEVICES={','.join(sorted(seen))}"
            )
        return mask_among(cards, devices) | _NO_RUNTIME_MASK

    def container_options(self, devices: Sequence[Device], engine: Engine) -> list[str]:
        if engine == "podman":
            return [f"--device=nvidia.com/gpu={device.id}" for device in devices]
        # Docker reads the value as CSV, so the quotes belong to it.
        return ["--gpus", f'"device={",".join(device.id for device in devices)}"']
