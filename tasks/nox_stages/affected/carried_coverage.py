"""The coverage that a process keeps with its results, so that a run which reuses them measures the same."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

import msgspec

from nox_stages.affected.evidence import Coverage, pack, unpack
from nox_stages.affected.paths import Paths
from nox_stages.coverage_data.union import Saved, Union


def of_saves(saves: Iterable[str], paths: Paths, *, with_unexecuted: bool) -> Coverage:
    """Raises msgspec.DecodeError. One process is enough to name the files that never ran."""
    branch = False
    found: dict[str, dict[str, set[tuple[int, ...]]]] = defaultdict(lambda: defaultdict(set))
    tracers: dict[str, str] = {}
    for text in saves:
        saved = msgspec.json.decode(text, type=Saved)
        branch = saved.branch
        for context, by_path in saved.executed:
            for path, executed in by_path.items():
                if name := paths.name_of(path):
                    found[name][context].update(item if isinstance(item, tuple) else (item,) for item in executed)
        for path, tracer in saved.files.items():
            if (name := paths.name_of(path)) and (with_unexecuted or tracer):
                tracers[name] = tracer or tracers.get(name, "")
    packed = {
        name: {context: pack(chain.from_iterable(items)) for context, items in by_context.items()}
        for name, by_context in found.items()
    }
    return Coverage(branch, packed, tracers)


def as_union(coverages: Iterable[Coverage], paths: Paths) -> Union:
    """By the place's paths, as if the processes had just saved it."""
    union = Union()
    for coverage in coverages:
        for name, by_context in coverage.executed.items():
            for context, packed in by_context.items():
                numbers = unpack(packed)
                executed = zip(numbers[::2], numbers[1::2], strict=True) if coverage.branch else numbers
                union.add_executed(paths.in_place(name), executed, branch=coverage.branch, context=context)
        for name, tracer in coverage.tracers.items():
            path = paths.in_place(name)
            union.files[path] = tracer or union.files.get(path, "")
    return union
