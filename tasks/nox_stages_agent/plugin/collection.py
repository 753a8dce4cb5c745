"""Describes the collected tests to the supervisor."""

import re
from collections import Counter, defaultdict
from enum import Enum
from types import FunctionType
from typing import Any

import pytest

from nox_stages_agent.compat import pytest_internals, stdlib
from nox_stages_agent.plugin import dependencies, timeouts
from nox_stages_agent.plugin.dependencies import Marks
from nox_stages_agent.plugin.outcomes import printable
from nox_stages_agent.plugin.parameters import SCALARS, Digests, closure_of, is_ordered_by_address
from nox_stages_agent.protocol.identity import CollectedTest, file_of, is_generated, without_numbers

ORIGINAL_ID = pytest.StashKey[str]()
_SCOPES = {"session": 0, "package": 0, "module": 1, "class": 2}


def original_id(item: pytest.Item) -> str:
    """From before any plugin rewrote it."""
    return item.stash.get(ORIGINAL_ID, item.nodeid)


def describe(items: list[pytest.Item], marks: list[Marks]) -> list[CollectedTest]:
    ids, digests = _unique_ids(items), Digests()
    originals = [printable(original_id(item)) for item in items]
    values = list(map(_unspelled_values, items))
    siblings = Counter(without_numbers(test) for test, own in zip(ids, values, strict=True) if own)
    chains = dependencies.chains(items, originals, marks)
    sets = _Sets(digests)
    tests = []
    for n, (item, test) in enumerate(zip(items, ids, strict=True)):
        if not (values[n] or marks[n] or chains[n] or hasattr(item, "callspec")) and test == originals[n]:
            tests.append(CollectedTest(test, expected=_expected(item, marks[n])))  # most are, and this is quicker
            continue
        positional = bool(values[n]) and (siblings[without_numbers(test)] > 1 or _is_numbered(item, values[n]))
        suffix = "_".join(dependencies.xdist_groups(marks[n]))  # which xdist before 3.9 adds under `loadgroup`
        aliases = {originals[n], f"{originals[n]}@{suffix}" if suffix else originals[n]} - {test}
        from_sets = sets.arguments_of(marks[n]) if positional else {}
        tests.append(
            CollectedTest(
                id=test,
                aliases=tuple(sorted(aliases)),
                parameters=digests.of_arguments(values[n], by_field=positional),
                positional=positional,
                unordered=tuple(from_sets),
                indistinct=any(from_sets.values()),
                chains=tuple(chains[n]),
                groups=tuple(dependencies.groups(marks[n])),
                pinned=dependencies.has_position(marks[n]),
                shared_parameters=tuple(_shared_parameters(item)),
                expected=_expected(item, marks[n]),
                timeout=timeouts.for_whole_test(item) if marks[n].keys() & timeouts.MARKERS else None,
            )
        )
    return tests


def paths_of(tests: list[CollectedTest], items: list[pytest.Item]) -> dict[str, list[str]]:
    """The paths behind the file in each id. Outside pytest's root folder, an id does not give its path away."""
    pairs = dict.fromkeys((file_of(test.id), item.path) for test, item in zip(tests, items, strict=True))
    paths: dict[str, list[str]] = {}
    for file, path in pairs:
        paths.setdefault(file, []).append(str(path))
    return paths


def _unique_ids(items: list[pytest.Item]) -> list[str]:
    """Some plugins, and `--keep-duplicates`, collect one id several times."""
    seen: Counter[str] = Counter()
    ids = []
    for item in items:
        test = item.nodeid
        seen[test] += 1
        ids.append(printable(test) + (f" #{seen[test]}" if seen[test] > 1 else ""))
    return ids


def marks_of(item: pytest.Item) -> Marks:
    marks: Marks = defaultdict(list)
    for mark in item.iter_markers():
        marks[mark.name].append(mark)
    return marks


def _unspelled_values(item: pytest.Item) -> dict[str, object]:
    """The test's parameters, unless its id spells out all of them."""
    values: dict[str, object] = {}
    callspec = getattr(item, "callspec", None)
    if callspec and not all(_is_spelled(value, callspec.id) for value in callspec.params.values()):
        values |= callspec.params
    function = getattr(item, "function", None) if is_generated(item.name) else None
    if type(function) is FunctionType and function.__code__.co_name != item.name:
        values |= {str(n): value for n, value in enumerate(closure_of(function))}
    owner = getattr(item, "cls", None)
    if owner and is_generated(owner.__name__):
        attributes = vars(owner).items()
        values |= {f"self {name}": value for name, value in attributes if not name.startswith(("_", "test", "pytest"))}
    return values


def _is_spelled(value: Any, parameter_id: str) -> bool:
    if issubclass(type(value), Enum):
        return str(value._name_) in parameter_id
    # Whole pieces only: a 1 is not spelled out by `case1`.
    is_short = type(value) in SCALARS and (type(value) is not int or value.bit_length() < 1000)
    return is_short and f"-{ascii(value)[1:-1] if type(value) is str else value}-" in f"-{parameter_id}-"


def _is_numbered(item: pytest.Item, values: dict[str, object]) -> bool:
    """Whether pytest made the id from an argument's name and a position."""
    return any(re.search(rf"[\[-]{re.escape(name)}\d+[\]-]", item.name) for name in values)


class _Sets:
    """Remembers each `parametrize` marker, which all of a function's tests share."""

    def __init__(self, digests: Digests) -> None:
        self._digests = digests
        self._arguments: dict[int, dict[str, bool]] = {}

    def arguments_of(self, marks: Marks) -> dict[str, bool]:
        """The arguments that come from a set ordered by address, and whether some of its members look alike."""
        found: dict[str, bool] = {}
        for mark in marks.get("parametrize", ()):
            if id(mark) not in self._arguments:
                self._arguments[id(mark)] = self._read(
                    **dict(zip(("argnames", "argvalues"), mark.args, strict=False)), **mark.kwargs
                )
            found |= self._arguments[id(mark)]
        return found

    def _read(self, argnames: Any, argvalues: Any, **_: object) -> dict[str, bool]:
        if not is_ordered_by_address(argvalues):
            return {}
        names = argnames.replace(",", " ").split() if isinstance(argnames, str) else argnames
        return dict.fromkeys(names, len(set(map(self._digests.of, argvalues))) < len(argvalues))


def _shared_parameters(item: pytest.Item) -> list[str]:
    keys = ["", "", ""]
    callspec: Any = getattr(item, "callspec", None)
    for name, scope in sorted(pytest_internals.parameter_scopes(item).items()):
        if scope in _SCOPES and name in callspec.params:
            value = callspec.params[name]
            keys[_SCOPES[scope]] += f"{name}={value if type(value) in SCALARS else callspec.indices[name]!r},"
    return keys


def _is_active(mark: pytest.Mark) -> bool:
    """Whether a `skipif` or `xfail` applies for certain. A condition in a string is evaluated only later."""
    conditions = [mark.kwargs["condition"]] if "condition" in mark.kwargs else mark.args
    return not conditions or any(condition is True for condition in conditions)


def _expected(item: pytest.Item, marks: Marks) -> str:
    holders = (getattr(item, "cls", None), getattr(item, "function", None))
    is_skipped_by_unittest = any(stdlib.is_skipped_by_unittest(holder) for holder in holders)
    if "skip" in marks or is_skipped_by_unittest or any(map(_is_active, marks.get("skipif", ()))):
        return "skipped"
    return "xfailed" if any(map(_is_active, marks.get("xfail", ()))) else ""
