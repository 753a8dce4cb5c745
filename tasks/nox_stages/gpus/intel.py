"""Intel, through xpu-smi. A device is a tile, or a card under ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE."""

import re
from collections.abc import Sequence
from itertools import permutations

from msgspec import Struct
from msgspec.structs import replace

from nox_stages.gpus import xpu_smi
from nox_stages.gpus.devices import Device, Links
from nox_stages.gpus.masks import entries
from nox_stages.gpus.matrix import Matrix
from nox_stages.gpus.nodes import node_options, render_node
from nox_stages.gpus.tool import check_driver, mentions, parse
from nox_stages.gpus.vendor import Engine, Variables, Vendor
from nox_stages.gpus.xpu_smi import Card
from nox_stages.util.errors import StageError
from nox_stages.util.process import ProcessResult

_NO_DRIVER = ("Level Zero Initialization Error", "Sysman driver initialization failed")
_DUMP_IN_VERSION_2 = ("dump", "--metrics", "5", "--number", "2")  # of all cards, since its -d takes only one
_INTEGRATED_ADDRESS = "0000:00:02.0"


class Tile(Struct, frozen=True):
    card: Card
    number: int

    @property
    def row(self) -> str:
        return f"{self.card.index}/{self.number}"

    @property
    def id(self) -> str:
        return f"intel-{self.card.pci_address}-{self.number}"


class Intel(Vendor):
    name = "Intel"
    backend = "xccl"
    program = "xpu-smi"
    fabric = "Xe Link"
    masks = ("ZE_AFFINITY_MASK",)

    _matrix: Matrix
    _tiles: dict[Card, list[Tile]]  # in PCI order
    _is_version_2 = False
    _hierarchy: str
    _tiles_of: dict[str, list[Tile]]  # by device id

    def find(self) -> list[Device] | None:
        result = self.tool.run("discovery", "-j")
        check_driver(result, *_NO_DRIVER)
        if mentions(result, "No device discovered") or not (cards := parse(result, xpu_smi.read_cards)):
            return None
        self._matrix = parse(self.tool.run("topology", "-m"), lambda out: xpu_smi.read_topology(out, cards))
        self._tiles = {card: self._tiles_on(card) for card in cards}
        mask = self._inherited_mask()
        self._hierarchy = self._choose_hierarchy(mask)
        visible = self._within(mask)
        self._tiles_of = {}
        devices = []
        for card, tiles in self._tiles.items():
            if within := [tile for tile in tiles if tile in visible]:
                devices += self._devices_on(card, within)
        return self.measure(devices) if devices else []

    def _tiles_on(self, card: Card) -> list[Tile]:
        rows = [row for row in self._matrix if row.startswith(f"{card.index}/")]
        return [Tile(card, int(row.partition("/")[2])) for row in rows]

    def _inherited_mask(self) -> list[str]:
        """Unlike CUDA, this driver takes an empty mask as no mask."""
        selector = self.environ.get("ONEAPI_DEVICE_SELECTOR", "")
        if re.search(r"[:,]\d", selector):
            raise StageError(
                f"ONEAPI_DEVICE_SELECTOR={selector} has device numbers, which would mean other GPUs after a lease. "
                "Unset it, and name the devices in ZE_AFFINITY_MASK."
            )
        mask = self.environ.get("ZE_AFFINITY_MASK", "")
        if mask in {"", "default"}:
            return []
        if not all(re.fullmatch(r"[0-9]+(\.[0-9]+)?", entry) for entry in entries(mask)):
            raise StageError(f"ZE_AFFINITY_MASK={mask} is not a list of GPUs. Write it as 0,1 or as 0.0,0.1.")
        return entries(mask)

    def _choose_hierarchy(self, mask: list[str]) -> str:
        hierarchy = self.environ.get("ZE_FLAT_DEVICE_HIERARCHY", "")
        if hierarchy in {"FLAT", "COMBINED", "COMPOSITE"}:
            return hierarchy
        if any("." in entry for entry in mask):
            return "COMPOSITE"
        if mask and any(len(tiles) > 1 for tiles in self._tiles.values()):
            raise StageError(
                f"ZE_AFFINITY_MASK={','.join(mask)} may count tiles or cards on these GPUs, depending on the "
                "driver. Set ZE_FLAT_DEVICE_HIERARCHY to FLAT for tiles or COMPOSITE for cards."
            )
        return "FLAT"

    def _names(self, cards: Sequence[Card]) -> dict[str, list[Tile]]:
        """What each entry of a mask means to a driver that sees these cards in this order."""
        if self._hierarchy != "COMPOSITE":
            tiles = [tile for card in cards for tile in self._tiles[card]]
            return {str(position): [tile] for position, tile in enumerate(tiles)}
        names = {}
        for position, card in enumerate(cards):
            names[str(position)] = self._tiles[card]
            names |= {f"{position}.{tile.number}": [tile] for tile in self._tiles[card]}
        return names

    def _within(self, mask: list[str]) -> set[Tile]:
        cards = list(self._tiles)
        if self.environ.get("ZE_ENABLE_PCI_ID_DEVICE_ORDER") != "1":
            cards.sort(key=lambda card: card.pci_address == _INTEGRATED_ADDRESS)
        names = self._names(cards)
        # This driver skips an entry that names nothing, and reads on.
        return {tile for entry in mask or names for tile in names.get(entry, [])}

    def _devices_on(self, card: Card, tiles: list[Tile]) -> list[Device]:
        size = parse(self.tool.run("discovery", "-d", card.index, "-j"), xpu_smi.read_memory_size)
        devices = []
        for group in [tiles] if self._hierarchy == "COMPOSITE" else [[tile] for tile in tiles]:
            share = len(group) / len(self._tiles[card])
            whole = share == 1
            device = Device(
                id=f"intel-{card.pci_address}" if whole else "+".join(tile.id for tile in group),
                label=f"GPU {card.index if whole else '+'.join(tile.row for tile in group)}",
                name=card.name,
                memory_total=size and size * share,
                parts=tuple(tile.id for tile in group),
            )
            self._tiles_of[device.id] = group
            devices.append(device)
        return devices

    def _cards_of(self, devices: Sequence[Device]) -> list[Card]:
        used = {self._tiles_of[device.id][0].card for device in devices}
        return [card for card in self._tiles if card in used]

    def measure(self, devices: Sequence[Device]) -> list[Device]:
        indices = [card.index for card in self._cards_of(devices)]
        percents = parse(self._dump(indices), lambda output: xpu_smi.read_percent_used(output, indices))
        measured = []
        for device in devices:
            percent, total = percents[self._tiles_of[device.id][0].card.index], device.memory_total
            used = None if percent is None or total is None else total * percent / 100
            measured.append(replace(device, memory_used=used))
        return measured

    def _dump(self, indices: Sequence[str]) -> ProcessResult:
        """Two samples of the memory in use, since the first is often N/A. No spelling suits both versions."""
        if self._is_version_2:
            return self.tool.run(*_DUMP_IN_VERSION_2)
        old = self.tool.run("dump", "-d", ",".join(indices), "--metrics", "5", "-n", "2")
        if old.ok:
            return old
        new = self.tool.run(*_DUMP_IN_VERSION_2)
        if not new.ok and not mentions(old, "not expected"):  # what version 2 says of -n
            return old
        self._is_version_2 = True
        self.links_caveat = "xpu-smi 2 does not show Xe Link between cards; version 1 does. "
        return new

    def links(self, devices: Sequence[Device]) -> Links:
        rows = {device.id: [tile.row for tile in self._tiles_of[device.id]] for device in devices}
        return {
            (first, other): max(self._matrix[start][end] for start in rows[first] for end in rows[other])
            for first, other in permutations(rows, 2)
        }

    def host_variables(self, devices: Sequence[Device]) -> Variables:
        return self._variables(devices, list(self._tiles))

    def container_variables(self, devices: Sequence[Device]) -> Variables:
        # A node brings the whole card, so the mask still has to pick the tiles.
        return self._variables(devices, self._cards_of(devices))

    def _variables(self, devices: Sequence[Device], cards: Sequence[Card]) -> Variables:
        left = {tile for device in devices for tile in self._tiles_of[device.id]}
        mask = []
        for entry, tiles in self._names(cards).items():
            if left.issuperset(tiles):
                mask.append(entry)
                left.difference_update(tiles)
        return {
            "ZE_AFFINITY_MASK": ",".join(mask),
            "ZE_FLAT_DEVICE_HIERARCHY": self._hierarchy,
            "ZE_ENABLE_PCI_ID_DEVICE_ORDER": "1",
        }

    def container_options(self, devices: Sequence[Device], engine: Engine) -> list[str]:
        nodes = {card.pci_address: render_node(card.pci_address) for card in self._cards_of(devices)}
        # oneCCL looks for the nodes under by-path, which engines do not create. --device would split at the colons.
        aliases = [
            f"--mount=type=bind,source={node},target=/dev/dri/by-path/pci-{address}-render"
            for address, node in nodes.items()
        ]
        return node_options(list(nodes.values()), engine) + aliases
