"""Picks the best-linked group among some devices."""

from collections.abc import Sequence
from itertools import combinations

from msgspec import Struct

from nox_stages.gpus.devices import NO_LINK, Device, Link, Links, link_between
from nox_stages_agent.protocol import topology


class Group(Struct, frozen=True):
    devices: tuple[Device, ...]
    linked: bool  # every device reaches every other over the fabric, directly or through the others
    weakest: Link


def link_table(devices: Sequence[Device], links: Links) -> tuple[tuple[tuple[int, int], ...], ...]:
    rows = []
    for device in devices:
        to_others = [link_between(links, device, other) for other in devices]
        rows.append(tuple((int(link.fabric), link.rank) for link in to_others))
    return tuple(rows)


def best_group(devices: Sequence[Device], size: int, links: Links) -> Group | None:
    """None if there are too few devices. Of equally good groups, the first wins."""
    if len(devices) < size:
        return None
    table = link_table(devices, links)
    unmeasured = [position for position, device in enumerate(devices) if device.percent_used is None]
    best = topology.best_group(range(len(devices)), size, table, unmeasured)
    chosen = tuple(devices[position] for position in best)
    weakest = min((link_between(links, *pair) for pair in combinations(chosen, 2)), default=NO_LINK)
    return Group(chosen, topology.is_linked(best, table), weakest)
