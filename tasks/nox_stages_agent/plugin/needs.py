"""Reads the GPUs and ranks that a test declares, in the ways that `per-test` names."""

import operator
from types import ModuleType

import pytest

from nox_stages_agent.protocol.identity import CollectedTest
from nox_stages_agent.protocol.needs import Declaration, Declarations

_MOST = 100_000


class NotACountError(Exception):
    """The message names the test."""


def add_to(test: CollectedTest, item: pytest.Item, declarations: Declarations, *, lockstep: bool) -> CollectedTest:
    devices = ranks = None
    if declarations.devices is not None:
        devices = _count(test.id, "devices", _declared(item, declarations.devices), least=0, takes_lists=True)
    if declarations.ranks is not None:
        # Tests that start their own ranks may try several sizes. In lockstep, only one could run.
        ranks = _count(test.id, "world-size", _declared(item, declarations.ranks), least=1, takes_lists=not lockstep)
    alone, isolated = (_has_marker(item, name) for name in (declarations.alone, declarations.isolate))
    return test._replace(devices=devices, ranks=ranks, alone=alone, isolated=isolated)


def _has_marker(item: pytest.Item, name: str | None) -> bool:
    return name is not None and item.get_closest_marker(name) is not None


def _declared(item: pytest.Item, declaration: Declaration) -> object:
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    found = [parameters.get(declaration.parameter)]
    if declaration.marker:
        found += [_argument_of(mark, declaration.argument) for mark in _closest_first(item, declaration.marker)]
    if declaration.attribute:
        holders = [getattr(item, name, None) for name in ("function", "cls", "module")]
        found += [_attribute_of(item, holder, declaration.attribute) for holder in holders]
    return next((value for value in found if value is not None), declaration.default)


def _closest_first(item: pytest.Item, name: str) -> list[pytest.Mark]:
    """Within one node, pytest lists the marks of a `pytest.param` after those of the function."""
    of_parameters = [mark for mark in getattr(getattr(item, "callspec", None), "marks", ()) if mark.name == name]
    return [*of_parameters, *item.iter_markers(name)]


def _argument_of(mark: pytest.Mark, keyword: str | None) -> object:
    if keyword and keyword in mark.kwargs:
        return mark.kwargs[keyword]
    return mark.args[0] if mark.args else None


def _attribute_of(item: pytest.Item, holder: object, name: str) -> object:
    value = getattr(holder, name, None)
    if isinstance(value, property):  # as in PyTorch's MultiProcessTestCase
        try:
            return getattr(getattr(item, "instance", None), name)
        except Exception as error:
            raise NotACountError(f"{item.nodeid}: its property {name} raised {error!r} before any set-up") from None
    # A fixture, or a function that the module has imported, may happen to have that name.
    is_namesake = callable(value) and (isinstance(holder, ModuleType) or name in getattr(item, "fixturenames", ()))
    return None if is_namesake else value


def _count(test: str, key: str, value: object, *, least: int, takes_lists: bool) -> int | None:
    if value is None:
        return None
    values = list(value) if isinstance(value, (list, tuple, set, frozenset, range)) else [value]
    counts = [operator.index(entry) for entry in values if hasattr(entry, "__index__") and type(entry) is not bool]
    if not counts or len(counts) < len(values) or not least <= min(counts) <= max(counts) <= _MOST:
        raise NotACountError(
            f"{test} gives `per-test.{key}` the value {value!r:.80}, which is not a whole number from {least}. "
            "Correct the test, or the setting."
        )
    if len(set(counts)) > 1 and not takes_lists:
        raise NotACountError(
            f"{test} gives `per-test.{key}` the list {value!r:.80}, but runs on one number of ranks. "
            "Parametrize it, and name that argument as `parameter`."
        )
    return max(counts)
