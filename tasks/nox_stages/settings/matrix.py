"""Expands a stage's axes into its variants. It works on the tables as they were written."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import product
from math import prod
from typing import Any, Literal

import msgspec

from nox_stages.settings.ci import RunnerGroup, runner_labels
from nox_stages.util.errors import StageError, did_you_mean

Value = str | int | bool
RawTable = dict[str, Any]
Point = dict[str, Any]  # a value for each axis

MAX_ROWS = 2000
# The axes that are stage keys too, and where each is set.
BUILT_IN = {"python": "python", "deps": "deps", "world-size": "world-size", "runner": "ci.runners"}
_LISTS = ("exclude", "include")
_PLACEHOLDER = re.compile(r"(?<!\$\{)\{matrix\.([\w-]+)\}")  # ${{matrix.x}} belongs to the CI service


class Variant(msgspec.Struct, frozen=True):
    """One Nox session of a stage."""

    stage: str
    python: str | None = None
    deps: str = "default"
    world_size: int | Literal["devices"] | None = None
    matrix: tuple[tuple[str, Value], ...] = ()  # the project's own axes

    def likeness(self, other: "Variant") -> tuple[int, ...]:
        """A key by which the most similar variant is the largest."""
        built_in = (other.python == self.python, other.deps == self.deps, other.world_size == self.world_size)
        return len(set(other.matrix) & set(self.matrix)), *built_in


class Combination(msgspec.Struct):
    point: Point
    keys: list[RawTable]  # from the rows of `include` that apply, in order
    is_for_runner: bool = False  # some of those apply on this runner only


def as_text(value: object) -> str:
    return json.dumps(value) if isinstance(value, bool) else str(value)


def substituted(data: Any, values: Mapping[str, object]) -> Any:
    """`data` with each `{matrix.NAME}` replaced, where NAME is in `values`."""
    if isinstance(data, str):
        return _PLACEHOLDER.sub(lambda found: as_text(values.get(found[1], found[0])), data) if "{" in data else data
    if isinstance(data, dict):
        return {
            substituted(key, values): item if key == "matrix" else substituted(item, values)
            for key, item in data.items()
        }
    return [substituted(item, values) for item in data] if isinstance(data, list) else data


def _lists(table: RawTable) -> RawTable:
    matrix = table.get("matrix")
    return matrix if isinstance(matrix, dict) else {}


def own_axes(table: RawTable) -> dict[str, list[Value]]:
    return {name: values for name, values in _lists(table).items() if name not in _LISTS}


def sample_values(table: object) -> dict[str, object]:
    """One value for each axis of a table that has not been checked yet."""
    axes = {**own_axes(table), **{name: table.get(name) for name in BUILT_IN}} if isinstance(table, dict) else {}
    return {name: values[0] for name, values in axes.items() if isinstance(values, list) and values}


def _check_value(value: object, where: str) -> None:
    if isinstance(value, float):
        raise StageError(f"{where}: put {value} in quotes. As a number, 2.10 is the same as 2.1.")
    if not isinstance(value, Value) or not as_text(value).isprintable():
        raise StageError(f"{where}: a value must be one line of text, a whole number, true or false")


def _check_runner(runner: object, where: str) -> None:
    if isinstance(runner, dict):
        try:
            msgspec.convert(runner, RunnerGroup)
        except msgspec.ValidationError:
            raise StageError(f'{where}: a group of runners is written {{ group = "NAME", labels = [...] }}') from None
        return
    for label in runner if runner and isinstance(runner, list) else [runner]:
        _check_value(label, where)


def check(table: RawTable, where: str) -> None:
    """Check the axes of a table whose types are right."""
    if table.get("matrix") is True:
        raise StageError(f'{where}.matrix must be a table of axes, as in matrix.torch = ["2.8", "2.9"], or false')
    for name, values in own_axes(table).items():
        key = f"{where}.matrix.{name}"
        if built_in := BUILT_IN.get(name.replace("_", "-")):
            raise StageError(f"{key}: that axis has a key of its own. Write {built_in} = [...] outside `matrix`.")
        if not re.fullmatch(r"[A-Za-z][\w-]{0,39}", name, re.ASCII) or name == "self":
            raise StageError(f"{key}: a name must begin with a letter, and have at most 40 letters, digits, - and _")
        if any(isinstance(value, dict) for value in values):
            raise StageError(f"{key}: only `exclude` and `include` are lists of rows.{did_you_mean(name, _LISTS)}")
        for value in values:
            _check_value(value, key)
        if not values or len(set(map(as_text, values))) < len(values):
            raise StageError(
                f"{key}: {'lists a value twice' if values else 'is empty. List its values, or remove it.'}"
            )
    if len({name.replace("-", "_") for name in own_axes(table)}) < len(own_axes(table)):
        raise StageError(f"{where}.matrix: two axes differ only in - and _. Rename one.")
    for axis, key in BUILT_IN.items():
        names = ["+".join(value) if isinstance(value, tuple) else value for value in _values_of(table, axis)]
        if len(set(names)) < len(names):
            raise StageError(f"{where}.{key}: lists a value twice")
    for name in _LISTS:
        if not all(isinstance(row, dict) for row in _lists(table).get(name, ())):
            raise StageError(f'{where}.matrix.{name}: each row must be a table, such as {{ python = "3.12" }}')


def _values_of(table: RawTable, axis: str) -> list[Any]:
    """What a built-in axis has before `include`."""
    if axis == "runner":
        runners = table.get("ci", {}).get("runners", ())
        return [_normalized(axis, runner) for runner in runners] or [None]
    value = table.get(axis, "default" if axis == "deps" else None)
    return value if isinstance(value, list) else [value]


def _normalized(axis: str, value: Any) -> Any:
    if axis == "runner" and isinstance(value, dict):
        return runner_labels(msgspec.convert(value, RunnerGroup))
    if axis == "runner" and value is not None:
        return tuple(value) if isinstance(value, list) else (value,)
    return value


def _matches(row: Point, point: Point) -> bool:
    return all(as_text(point[axis]) == as_text(value) for axis, value in row.items())


class Matrix:
    """The matrix of one stage. `table` is the stage's, after the cascade."""

    def __init__(self, table: RawTable, where: str) -> None:
        self._table, self._where = table, where
        self._own = own_axes(table)
        self._axes = [*BUILT_IN, *self._own]
        self.unmatched: dict[int, str] = {}  # for each row of `exclude` that matches nothing, why

    def _split(self, name: str, number: int, row: RawTable) -> tuple[Point, RawTable]:
        """The axes that a row names, and its other keys."""
        for axis in row.keys() & self._axes:
            check_row = _check_runner if axis == "runner" else _check_value
            check_row(row[axis], f"{self._where}.matrix.{name}, row {number}, {axis}")
        named = {axis: _normalized(axis, value) for axis, value in row.items() if axis in self._axes}
        return named, {key: value for key, value in row.items() if key not in named}

    def _no_axis(self, keys: RawTable) -> str:
        hint = did_you_mean(next(iter(keys), ""), self._axes) or f" The axes are {', '.join(self._axes)}."
        return f"names no axis.{hint}"

    def _points(self, fixed: Point) -> Iterator[Point]:
        """Every combination with these values."""
        own = {axis: [fixed[axis]] if axis in fixed else values for axis, values in self._own.items()}
        for chosen in product(*own.values()):
            values = dict(zip(own, chosen, strict=True))
            table = substituted({key: self._table[key] for key in self._table.keys() & {*BUILT_IN, "ci"}}, values)
            lists = [[fixed[axis]] if axis in fixed else _values_of(table, axis) for axis in BUILT_IN]
            self._check_size(prod(map(len, (*own.values(), *lists))))
            yield from (dict(zip(BUILT_IN, built_in, strict=True)) | values for built_in in product(*lists))

    def _check_size(self, size: int) -> None:
        if size > MAX_ROWS:
            raise StageError(f"{self._where}: the matrix has {size:,} combinations, and the limit is {MAX_ROWS:,}")

    def _exclusions(self, points: list[Point]) -> list[Point]:
        rows = []
        for number, row in enumerate(_lists(self._table).get("exclude", ()), 1):
            named, others = self._split("exclude", number, row)
            if not named:
                self.unmatched[number] = self._no_axis(others)
            elif others:
                key = next(iter(others))
                self.unmatched[number] = f"{key} is not an axis.{did_you_mean(key, self._axes)}"
            elif not any(_matches(named, point) for point in points):
                self.unmatched[number] = "matches nothing. Correct or remove it."
            else:
                rows.append(named)
        return rows

    def combinations(self) -> list[Combination]:
        points = list(self._points({}))
        exclusions = self._exclusions(points)

        def without_excluded(points: list[Point]) -> list[Point]:
            return [point for point in points if not any(_matches(row, point) for row in exclusions)]

        found = [Combination(point, []) for point in without_excluded(points)]
        rows = []
        for number, row in enumerate(_lists(self._table).get("include", ()), 1):
            named, keys = self._split("include", number, row)
            if not named:
                raise StageError(f"{self._where}.matrix.include, row {number}: {self._no_axis(keys)}")
            if not any(_matches(named, combination.point) for combination in found):
                points = list(self._points(self._as_listed(named)))
                found += [Combination(point, []) for point in without_excluded(points) or points]
                self._check_size(len(found))
            rows.append((named, keys))
        # Only now, so that a row's keys also reach the combinations that later rows add.
        for (named, keys), combination in product(rows, found):
            if keys and _matches(named, combination.point):
                combination.keys.append(keys)
                combination.is_for_runner |= "runner" in named
        if not found:
            raise StageError(f"{self._where}.matrix.exclude leaves nothing to run")
        return found

    def _as_listed(self, named: Point) -> Point:
        """A row may write 2 for an axis's "2"."""
        listed = {(axis, as_text(value)): value for axis, values in self._own.items() for value in values}
        return {axis: listed.get((axis, as_text(value)), value) for axis, value in named.items()}
