"""Reads the table of links that every vendor's tool prints in much the same way."""

import re
from collections.abc import Callable, Iterable

from nox_stages.gpus.devices import Link

PCIE_RANKS = {"SOC": 1, "SYS": 1, "NODE": 2, "PHB": 3, "PXB": 4, "PIX": 5}  # the nearest is highest
_HEADING = r"GPU ?(\d+(?:/\d+)?)\b"

Matrix = dict[str, dict[str, Link]]
"""For each GPU's number, its link to every other one."""


def read_matrix(output: str, read_link: Callable[[str], Link], expected: Iterable[str] = ()) -> Matrix:
    columns: list[str] = []
    matrix: Matrix = {}
    for line in output.replace("|", " ").splitlines():
        if not columns:
            if re.match(rf"\s+{_HEADING}", line):
                columns = re.findall(_HEADING, line)
        elif row := re.match(rf"\s*{_HEADING}", line):
            # GPUs come first; network cards and CPU lists follow them.
            cells = line[row.end() :].split()[: len(columns)]
            if len(cells) < len(columns):
                raise ValueError(f"the row for GPU {row[1]} is too short")
            pairs = zip(columns, cells, strict=True)
            matrix[row[1]] = {column: read_link(cell) for column, cell in pairs if column != row[1]}
    if not columns or list(matrix) != columns:
        raise ValueError("the table of links is incomplete")
    if missing := set(expected) - set(matrix):
        raise ValueError(f"no row for GPU {min(missing)}")
    return matrix
