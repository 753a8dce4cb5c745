"""Reads the markers by which tests declare that they need each other, or belong together.

Where a name could mean several tests, all are taken: running too many together costs only time.
"""

from collections import defaultdict
from collections.abc import Iterator

import pytest

from nox_stages_agent.protocol.identity import file_of

Marks = dict[str, list[pytest.Mark]]

# For pytest-dependency, pytest-depends and pytest-order: the arguments that name other tests.
_REFERENCES = {"dependency": ("depends",), "depends": ("on",), "order": ("after", "before")}
_POSITIONS = ("order", "run")


def _strings(value: object) -> list[str]:
    return [entry for entry in (value if isinstance(value, (list, tuple, set)) else [value]) if isinstance(entry, str)]


def _references(marks: Marks) -> list[str]:
    given = (mark.kwargs.get(key) for name, keys in _REFERENCES.items() for mark in marks.get(name, ()) for key in keys)
    return [reference for value in given for reference in _strings(value)]


def _names_of(test: str, marks: Marks) -> set[str]:
    """What a reference may call a test: a run of the steps in its id, or a name that a marker gave it."""
    plain, bracket, parameters = test.partition("[")
    path, *inner = plain.split("::")
    steps = path.split("/")
    names = {"::".join(["/".join(steps[n:]), *inner[:end]]) for n in range(len(steps)) for end in range(len(inner) + 1)}
    names |= {"::".join(inner[start:end]) for end in range(len(inner) + 1) for start in range(end)}
    names |= {name + bracket + parameters for name in names}
    given = (mark.kwargs.get("name") for name in _REFERENCES for mark in marks.get(name, ()))
    return names.union(*map(_strings, given))


def _own_chains(item: pytest.Item, test: str, marks: Marks) -> Iterator[str]:
    if "incremental" in marks and item.parent:
        yield item.parent.nodeid
    # `depends()` is called inside a test, where nothing shows what it names.
    if (module := getattr(item, "module", None)) and vars(module).keys() & {"depends", "pytest_dependency"}:
        yield file_of(test)
    if item.path.suffix == ".ipynb":  # its cells share a kernel
        yield file_of(test)
    if has_position(marks):
        yield "order"


def has_position(marks: Marks) -> bool:
    positions = (mark for name in _POSITIONS for mark in marks.get(name, ()))
    return any(mark.args or mark.kwargs.keys() & {"index", "order"} for mark in positions)


def chains(items: list[pytest.Item], ids: list[str], marks: list[Marks]) -> list[list[str]]:
    """For each test, keys that it shares with the tests that it needs, and with those that need it."""
    keys = [list(_own_chains(*test)) for test in zip(items, ids, marks, strict=True)]
    references = list(map(_references, marks))
    wanted = {reference for own in references for reference in own}
    named: dict[str, list[int]] = defaultdict(list)
    for position, test in enumerate(ids if wanted else ()):
        for name in _names_of(test, marks[position]) & wanted:
            named[name].append(position)
    for position, own in enumerate(references):
        for reference in own:
            nearby = [n for n in named[reference] if file_of(ids[n]) == file_of(ids[position])]
            key = f"{file_of(ids[position]) if nearby else ''} needs {reference}"
            for n in (position, *(nearby or named[reference])):
                if key not in keys[n]:
                    keys[n].append(key)
    return keys


def xdist_groups(marks: Marks) -> list[str]:
    given = (mark.args[0] if mark.args else mark.kwargs.get("name", "default") for mark in marks.get("xdist_group", ()))
    return sorted(set(map(str, given)))


def groups(marks: Marks) -> list[str]:
    concurrent = (mark.kwargs.get("group") for mark in marks.get("asyncio_concurrent", ()))
    return [f"@{name}" for name in (*xdist_groups(marks), *filter(None, concurrent))]
