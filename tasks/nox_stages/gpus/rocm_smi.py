"""AMD, through the older rocm-smi."""

from collections.abc import Sequence
from typing import Any

from nox_stages.gpus.amd import NO_DRIVER, NO_GPU, Amd, Card, Memory, read_link, runtime_uuid
from nox_stages.gpus.matrix import Matrix, read_matrix
from nox_stages.gpus.tool import check_driver, json_in, matching, mentions, number, parse, pci_address


def _by_index(output: str) -> dict[str, dict[str, Any]]:
    """Keys come in lower case, since releases disagree on the capitals."""
    return {
        matching(r"card\d+", card).removeprefix("card"): {key.lower(): value for key, value in row.items()}
        for card, row in json_in(output).items()
        if card != "system"
    }


def read_cards(output: str) -> list[Card]:
    cards = []
    for index, row in _by_index(output).items():
        node = number(row.get("node id"))
        cards.append(
            Card(
                index,
                name=row["card series"].strip(),
                pci_address=pci_address(row["pci bus"]),
                uuid=runtime_uuid(row.get("unique id", "")),
                runtime_order=None if node is None else int(node),
            )
        )
    return cards


def _mebibytes(row: dict[str, Any], key: str) -> float | None:
    figure = number(row[key])
    return None if figure is None else figure / 2**20


def read_memory(output: str, indices: Sequence[str]) -> Memory:
    rows = _by_index(output)
    used, total = "vram total used memory (b)", "vram total memory (b)"
    return {index: (_mebibytes(rows[index], used), _mebibytes(rows[index], total)) for index in indices}


class RocmSmi(Amd):
    program = "rocm-smi"

    def cards(self) -> list[Card] | None:
        result = self.tool.run("--showuniqueid", "--showbus", "--showproductname", "--json")
        check_driver(result, *NO_DRIVER)
        return None if mentions(result, NO_GPU) else parse(result, read_cards)

    def memory(self, indices: Sequence[str]) -> Memory:
        return parse(self.tool.run("--showmeminfo", "vram", "--json"), lambda out: read_memory(out, indices))

    def matrix(self, indices: Sequence[str]) -> Matrix:
        return parse(self.tool.run("--showtopotype"), lambda output: read_matrix(output, read_link, indices))
