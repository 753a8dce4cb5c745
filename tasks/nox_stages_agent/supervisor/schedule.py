"""Which tests a shard gets, and in what order they run. The same on every machine and Python."""

import heapq
from hashlib import sha256
from statistics import median


def digest(tests: list[str], durations: dict[str, float]) -> str:
    """Equal for two shards only if they were cut from the same tests and durations."""
    rows = (f"{test}\t{durations.get(test)!r}\n" for test in sorted(tests))
    return sha256("".join(rows).encode(errors="replace")).hexdigest()[:16]


def shard(tests: list[str], index: int, count: int, durations: dict[str, float]) -> list[str]:
    """Shard `index` of `count`, from 1: longest test first, each to the shard with the least work."""
    timed = [durations[test] for test in tests if test in durations]
    usual = median(timed) if timed else 1.0
    # Whole milliseconds add up alike everywhere, and one at least spreads the quick tests.
    cost = {test: max(1, round(durations.get(test, usual) * 1000)) for test in tests}
    loads = [(0, number) for number in range(1, min(count, len(tests)) + 1)]
    ours = set()
    for test in sorted(tests, key=lambda test: (-cost[test], test)):
        load, number = loads[0]
        heapq.heapreplace(loads, (load + cost[test], number))
        if number == index:
            ours.add(test)
    return [test for test in tests if test in ours]


def shuffled(tests: list[str], seed: int) -> list[str]:
    """Shuffle within each folder, module and class, so that their fixtures are built once."""

    def position(test: str) -> list[bytes]:
        path, *names = test.partition("[")[0].split("::")
        steps = [*path.split("/"), *names[:-1], test]
        return [sha256(ascii((seed, steps[: n + 1])).encode()).digest() for n in range(len(steps))]

    return sorted(tests, key=position)
