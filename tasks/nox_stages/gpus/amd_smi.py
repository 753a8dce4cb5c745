"""AMD, through amd-smi."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from nox_stages.gpus.amd import NO_DRIVER, NO_GPU, Amd, Card, Memory, read_link, runtime_uuid
from nox_stages.gpus.devices import NO_LINK
from nox_stages.gpus.matrix import Matrix
from nox_stages.gpus.tool import check_driver, json_in, matching, mentions, number, parse, pci_address
from nox_stages.gpus.vendor import ToolTooOld
from nox_stages.util.errors import StageError


def read_cards(output: str) -> list[Card]:
    _, *pieces = re.split(r"^GPU: (\d+)\s*$", output, flags=re.MULTILINE)
    if not pieces:
        raise ValueError("no GPUs")
    return [_card(index, block) for index, block in zip(pieces[::2], pieces[1::2], strict=True)]


def _card(index: str, block: str) -> Card:
    fields = dict(re.findall(r"^ +(\w+): (\S+)", block, re.MULTILINE))
    if fields["BDF"] == "N/A":
        raise StageError(f"amd-smi shows no address for GPU {index}. Add this user to the `render` and `video` groups.")
    render, order, partition = fields["RENDER"], fields["HIP_ID"], fields["PARTITION_ID"]
    return Card(
        index,
        name="",
        pci_address=pci_address(fields["BDF"]),
        uuid=runtime_uuid(fields["HIP_UUID"].removeprefix("GPU-")),
        runtime_order=None if order == "N/A" else int(order),
        partition=0 if partition == "N/A" else int(partition),
        render_node="" if render == "N/A" else "/dev/dri/" + matching(r"renderD\d+", render),
    )


def _by_index(output: str) -> dict[str, Any]:
    document = json_in(output)
    rows = document["gpu_data"] if isinstance(document, dict) else document
    return {str(row["gpu"]): row for row in rows}


def read_names(output: str, cards: Sequence[Card]) -> list[Card]:
    rows = _by_index(output)
    return [replace(card, name=str(rows[card.index]["asic"]["market_name"])) for card in cards]


def _mebibytes(usage: Any, key: str) -> float | None:
    figure = usage if usage == "N/A" else usage[key]
    if isinstance(figure, dict):
        matching("MB", figure["unit"])
        return number(figure["value"])
    return number(figure)


def read_memory(output: str, indices: Sequence[str]) -> Memory:
    rows = _by_index(output)
    usages = {index: rows[index]["mem_usage"] for index in indices}
    return {i: (_mebibytes(usage, "used_vram"), _mebibytes(usage, "total_vram")) for i, usage in usages.items()}


def _peers(row: Any) -> dict[str, tuple[str, str]]:
    """The type and status of each link, from either layout."""
    if "links" in row:
        return {str(link["gpu"]): (link["link_type"], link["link_status"]) for link in row["links"]}
    access = row["link_accessibility"]
    return {key.removeprefix("gpu_"): (kind, access[key]) for key, kind in row["link_type"].items()}


def read_topology(output: str, indices: Sequence[str]) -> Matrix:
    rows = _by_index(output)
    matrix: Matrix = {index: {} for index in indices}
    for index in indices:
        peers = _peers(rows[index])
        for other in set(indices) - {index}:
            kind, status = peers[other]
            matrix[index][other] = NO_LINK if (kind, status) == ("XGMI", "DISABLED") else read_link(kind)
    return matrix


class AmdSmi(Amd):
    program = "amd-smi"

    def cards(self) -> list[Card] | None:
        result = self.tool.run("list", "-e")
        check_driver(result, *NO_DRIVER)
        if mentions(result, NO_GPU):
            return None
        if mentions(result, "'-e'", "arguments: -e"):
            raise ToolTooOld(
                "this amd-smi has no `list -e`, so it cannot say how the runtime numbers the GPUs. "
                "Install ROCm 6.4 or later, or put rocm-smi on PATH."
            )
        cards = parse(result, read_cards)
        return parse(self.tool.run("static", "--asic", "--json"), lambda output: read_names(output, cards))

    def memory(self, indices: Sequence[str]) -> Memory:
        return parse(self.tool.run("metric", "--mem-usage", "--json"), lambda out: read_memory(out, indices))

    def matrix(self, indices: Sequence[str]) -> Matrix:
        return parse(self.tool.run("topology", "-a", "-t", "--json"), lambda out: read_topology(out, indices))
