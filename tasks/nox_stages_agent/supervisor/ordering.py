"""Which tests a shard gets, and in what order they run. The same on every machine and Python."""

import heapq
from collections.abc import Sequence
from hashlib import sha256
from statistics import median

from nox_stages_agent.protocol.identity import CollectedTest, components, file_of, without_numbers


def _units(tests: Sequence[CollectedTest], by_file: bool) -> dict[str, list[str]]:
    """The tests that must share a shard, under a name that every shard gives them."""
    # Another shard may have other values behind the same positions.
    names = {test.id: without_numbers(test.id) if test.positional else test.id for test in tests}
    keys: dict[str, Sequence[str]] = {
        test.id: [file_of(test.id) if by_file else names[test.id], *test.chains, *test.groups] for test in tests
    }
    together = {members[0]: members for members in components(keys).values()}.values()
    return {min(names[test] for test in members): members for members in together}


def weighted(durations: dict[str, float], gpus: dict[str, int]) -> dict[str, float]:
    """GPU-seconds in place of seconds, where `gpus` has each test's. A test with no time counts as the median."""
    if not gpus:
        return durations
    usual = median([durations[test] for test in gpus if test in durations] or [1.0])
    return {test: count * durations.get(test, usual) for test, count in gpus.items()}


def digest(tests: Sequence[CollectedTest], durations: dict[str, float], *, by_file: bool = False) -> str:
    """Equal for two shards only if they were cut from the same tests and durations."""
    units = sorted(_units(tests, by_file).items())
    rows = (f"{name}\t{','.join(sorted(repr(durations.get(test)) for test in members))}\n" for name, members in units)
    return sha256("".join(rows).encode(errors="replace")).hexdigest()[:16]


def shard(
    tests: Sequence[CollectedTest], index: int, count: int, durations: dict[str, float], *, by_file: bool = False
) -> list[CollectedTest]:
    """Shard `index` of `count`, from 1: longest unit first, each to the shard with the least work."""
    timed = [durations[test.id] for test in tests if test.id in durations]
    usual = median(timed) if timed else 1.0
    units = _units(tests, by_file)
    # Whole milliseconds add up alike everywhere, and one at least spreads the quick tests.
    cost = {name: sum(max(1, round(durations.get(test, usual) * 1000)) for test in units[name]) for name in units}
    loads = [(0, number) for number in range(1, min(count, len(units)) + 1)]
    ours = set()
    for name in sorted(units, key=lambda name: (-cost[name], name)):
        load, number = loads[0]
        heapq.heapreplace(loads, (load + cost[name], number))
        if number == index:
            ours.update(units[name])
    return [test for test in tests if test.id in ours]


def shuffled(tests: Sequence[CollectedTest], seed: int) -> list[CollectedTest]:
    """Shuffle within each folder, module, class and value of their fixtures, so that those are built once."""

    def position(test: CollectedTest) -> list[bytes]:
        path, *names = test.id.partition("[")[0].split("::")
        of_session, of_module, of_class = test.shared_parameters
        steps = list(filter(None, [of_session, *path.split("/"), of_module, *names[:-1], of_class, test.id]))
        return [sha256(ascii((seed, steps[: n + 1])).encode()).digest() for n in range(len(steps))]

    by_id = {test.id: test for test in tests}
    chains = components({test.id: test.chains for test in tests})
    # Tests that need each other take the places that they drew, in their own order.
    in_order = {members[0]: iter(members) for members in chains.values()}
    moving = iter(sorted((test for test in tests if not test.pinned), key=position))
    drawn = [test if test.pinned else next(moving) for test in tests]
    return [by_id[next(in_order[chains[test.id][0]])] if test.id in chains else test for test in drawn]
