"""Picks the best-linked group among some GPUs. Nox does that for a stage's lease, and the supervisor within it."""

from collections.abc import Collection, Iterable, Sequence
from itertools import combinations
from math import comb

# For each pair of GPUs: whether a fabric such as NVLink joins them, and the rank of the link. Greater is better.
Table = Sequence[Sequence[Sequence[int]]]
Group = tuple[int, ...]

# A machine with dozens of partitions has too many groups to try them all.
_MAX_GROUPS = 2000


def best_group(free: Sequence[int], size: int, table: Table, avoided: Collection[int] = ()) -> Group:
    """Of equally good groups, the first wins. There must be enough free GPUs."""

    def score(group: Group) -> tuple[bool, int, tuple[int, ...], tuple[int, int], int]:
        inner = [table[first][second] for first, second in combinations(group, 2)]
        others = set(free).difference(group)
        # Cut few links, so that the next job still finds a linked group.
        links_cut = sum(table[member][other][0] for member in group for other in others)
        return (
            is_linked(group, table),
            -sum(member in avoided for member in group),
            min(map(tuple, inner), default=()),
            _total(inner),
            -links_cut,
        )

    candidates: Iterable[Group] = combinations(free, size)
    if comb(len(free), size) > _MAX_GROUPS:
        candidates = sorted({_grow(first, free, size, table) for first in free})
    return max(candidates, key=score)


def is_linked(group: Group, table: Table) -> bool:
    """Whether every GPU reaches every other over the fabric, directly or through the others."""
    reached = list(group[:1])
    for member in reached:
        reached += [other for other in group if table[member][other][0] and other not in reached]
    return len(reached) == len(group)


def _total(links: Sequence[Sequence[int]]) -> tuple[int, int]:
    return sum(fabric for fabric, _ in links), sum(rank for _, rank in links)


def _grow(first: int, free: Sequence[int], size: int, table: Table) -> Group:
    """Add the best-linked GPU each time. This finds a linked group if `first` belongs to one."""
    group = [first]
    while len(group) < size:
        rest = [other for other in free if other not in group]
        group.append(max(rest, key=lambda other: _total([table[other][member] for member in group])))
    return tuple(sorted(group))
