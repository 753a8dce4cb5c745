"""A test as pytest collected it, and how to find the same test in another process.

An id alone does not identify a test: with parameters from a set, `dtype1` is another value in each process. So
the plugin sends a digest of each parameter that the id does not spell out, and collections are matched on those.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

_NUMBER = re.compile(r"0x[0-9a-fA-F]+|\d+")
# Libraries such as `parameterized` and `ddt` number the functions and classes that they make.
_GENERATED_NAME = re.compile(r"_\d+(_\w*)?(?=::|$)")


class CollectedTest(NamedTuple):
    id: str
    aliases: Sequence[str] = ()  # other ids by which lists may know it
    parameters: Mapping[str, str] = {}  # digests by argument, or by "argument.field"; none if the id spells them out
    positional: bool = False  # only a number in its id tells it from another test
    unordered: Sequence[str] = ()  # the arguments that come from a set whose order differs between processes
    indistinct: bool = False  # that set has members with equal digests
    chains: Sequence[str] = ()  # tests that share one of these must run in one process, in their order
    groups: Sequence[str] = ()  # tests that share one of these belong in one shard
    pinned: bool = False  # a marker gives it its place in the order
    shared_parameters: Sequence[str] = ("", "", "")  # those of its session, module and class fixtures
    expected: str = ""  # "skipped" or "xfailed", where a marker decided that before any test ran
    timeout: float | None = None
    # What it declares for `per-test`. Only the first launch reads that.
    devices: int | None = None
    ranks: int | None = None
    alone: bool = False
    isolated: bool = False


class Match(NamedTuple):
    position: int
    is_certain: bool  # else the parameters may have other values


def file_of(test: str) -> str:
    return test.partition("::")[0]


def is_generated(name: str) -> bool:
    return bool(_GENERATED_NAME.search(name))


def without_numbers(test: str) -> str:
    """What the id has in common with those that only a position or an address sets apart from it."""
    function, bracket, parameters = test.partition("[")
    return _GENERATED_NAME.sub("", function) + bracket + _NUMBER.sub("", parameters)


def _function_of(test: CollectedTest) -> str:
    function = test.id.partition("[")[0]
    return _GENERATED_NAME.sub("", function) if test.parameters else function


def _grouped(positions: Iterable[int], key: Callable[[int], Hashable]) -> dict[Hashable, list[int]]:
    found: dict[Hashable, list[int]] = defaultdict(list)
    for position in positions:
        found[key(position)].append(position)
    return found


def lookalikes(tests: Sequence[CollectedTest]) -> dict[str, list[str]]:
    """For each test whose parameters cannot be told from another's, all such tests."""
    positional = (position for position, test in enumerate(tests) if test.positional)
    alike = _grouped(positional, lambda n: (without_numbers(tests[n].id), *tests[n].parameters.items())).values()
    return {test: ids for ids in ([tests[n].id for n in group] for group in alike if group[1:]) for test in ids}


def match(known: Sequence[CollectedTest], other: Sequence[CollectedTest]) -> dict[str, Match]:
    """Where each test of `known` is in `other`, if it is there."""
    if known == other:
        return {test.id: Match(position, True) for position, test in enumerate(known)}
    theirs = _grouped(range(len(other)), lambda n: _function_of(other[n]))
    found = {}
    for function, ours in _grouped(range(len(known)), lambda n: _function_of(known[n])).items():
        for n, (position, is_certain) in _pair([known[n] for n in ours], [other[n] for n in theirs[function]]).items():
            found[known[ours[n]].id] = Match(theirs[function][position], is_certain)
    return found


def _pair(ours: list[CollectedTest], theirs: list[CollectedTest]) -> dict[int, Match]:
    """Pair the tests of one function: by value, then by id, and last by position.

    A value that differs between processes anyway, such as a rank's own device or a temporary path, has no say.
    """

    def is_stable(name: str) -> bool:
        here, there = (Counter(test.parameters.get(name) for test in tests) for tests in (ours, theirs))
        return len(ours) != len(theirs) or here == there

    stable = list(filter(is_stable, sorted({name for test in ours for name in test.parameters})))

    def value(test: CollectedTest) -> tuple[str | None, ...]:
        return tuple(map(test.parameters.get, stable))

    keys: list[Callable[[CollectedTest], Hashable]] = [
        lambda test: (value(test), test.id),
        lambda test: (value(test), without_numbers(test.id)),
        lambda test: test.id,
        value,
    ]
    pairs: dict[int, int] = {}
    for key in keys:
        pairs |= _pair_by(key, ours, theirs, pairs)
    holders = Counter(map(value, ours))

    def is_certain(one: CollectedTest, other: CollectedTest) -> bool:
        if one.id == other.id and not one.positional:  # a name that the project gave it is trusted
            return True
        is_told_apart = any(value(one)) and value(one) == value(other) and holders[value(one)] == 1
        return bool(one.parameters) and (one.parameters == other.parameters or is_told_apart)

    return {our: Match(two, is_certain(ours[our], theirs[two])) for our, two in pairs.items()}


def _pair_by(
    key: Callable[[CollectedTest], Hashable],
    ours: list[CollectedTest],
    theirs: list[CollectedTest],
    done: dict[int, int],
) -> dict[int, int]:
    taken = set(done.values())
    here = _grouped((n for n in range(len(ours)) if n not in done), lambda n: key(ours[n]))
    there = _grouped((n for n in range(len(theirs)) if n not in taken), lambda n: key(theirs[n]))
    equal = ((group, there[name]) for name, group in here.items() if len(group) == len(there[name]))
    return {our: two for groups in equal for our, two in zip(*groups, strict=True)}


def may_be_another_member(test: CollectedTest, counterpart: CollectedTest, found: Match) -> bool:
    """Whether two matched tests may have different members of a set."""
    of_the_set = (name for name in test.parameters if name.partition(".")[0] in test.unordered)
    differs = any(test.parameters[name] != counterpart.parameters.get(name) for name in of_the_set)
    return test.indistinct or (differs and not found.is_certain)


def components(keys: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """For each test that has keys, all tests that keys connect it with, in their order."""
    parent: dict[str, str] = {}

    def root(key: str) -> str:
        while parent.setdefault(key, key) != key:
            parent[key] = parent[parent[key]]
            key = parent[key]
        return key

    for first, *rest in filter(None, keys.values()):
        for key in rest:
            parent[root(key)] = root(first)
    members: dict[str, list[str]] = defaultdict(list)
    for test, own in keys.items():
        if own:
            members[root(own[0])].append(test)
    return {test: group for group in members.values() for test in group}


def key_of(text: str) -> str:
    """A short name for a test that gives no secret in its id away."""
    from hashlib import blake2b

    return blake2b(text.encode(errors="replace"), digest_size=10).hexdigest()


def key_of_unit(tests: Iterable[str]) -> str:
    return key_of("\n".join(sorted(tests)))


def parameters_key(test: CollectedTest) -> str:
    return key_of(repr(sorted(test.parameters.items()))) if test.parameters else ""
