"""Reads the settings: strict types, the cascade from the top-level table to each stage, and each stage's matrix."""

import re
from typing import Any, TypeVar

import msgspec

from nox_stages.settings import matrix
from nox_stages.settings.install import DepSet
from nox_stages.settings.matrix import Combination, Matrix, RawTable, Variant, substituted
from nox_stages.settings.model import RootTable, Stage
from nox_stages.settings.settings import Row, Settings, axis_values
from nox_stages.util.errors import StageError, nearest

TABLE = "tool.nox-stages"
DEFAULT_STAGES = ("unit", "e2e", "distributed")
# No stage may have these names. One named `watch` or `shell`, as earlier releases allowed, replaces that session.
SESSIONS = (
    "install",
    "coverage-combine",
    "coverage-report",
    "explain",
    "doctor",
    "flaky",
    "replay",
    "ci-generate",
    "ci-gate",
    "ci-jobs",
    "ci-prepare",
)
_DEP_SETS: dict[str, dict[str, Any]] = {
    "default": {"lock": True},
    "latest": {},
    "oldest": {"resolution": "lowest-direct"},
    "nightly": {"prerelease": True},
}
_TOP_LEVEL_ONLY = ("stages", "dep-sets", "report")
_CONTAINER_KINDS = ("image", "build", "name")
_MAX_DEPTH = 20

T = TypeVar("T", bound=msgspec.Struct)


def typed(data: object, kind: type[T], where: str) -> T:
    _check_depth(data, where)
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        from nox_stages.settings.type_errors import explain

        raise StageError(explain(data, kind, where) or f"{where}: {error}") from None


def _check_depth(data: object, where: str) -> None:
    if _is_deeper(data, _MAX_DEPTH):
        raise StageError(f"{where} is nested more than {_MAX_DEPTH} levels deep")


def _is_deeper(data: object, levels: int) -> bool:
    inner = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
    return any(levels == 0 or _is_deeper(item, levels - 1) for item in inner)


def _merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    both = {
        key: _merged(base[key], value)
        for key, value in over.items()
        if isinstance(value, dict) and isinstance(base.get(key), dict)
    }
    return base | over | both


def _overlaid(base: RawTable, over: RawTable) -> RawTable:
    """Tables merge by key, except where a key rules out one that it would inherit."""
    merged = _merged(base, over)
    container = over.get("container")
    if isinstance(container, dict) and container.keys() & _CONTAINER_KINDS:
        inherited = {*_CONTAINER_KINDS, *(["options"] if "name" in container else [])} - container.keys()
        merged["container"] = {key: value for key, value in merged["container"].items() if key not in inherited}
    for key, other in (("command", "commands"), ("commands", "command")):
        if key in over and other not in over:
            merged.pop(other, None)
    return merged


def _cascade(defaults: RawTable, own: RawTable) -> RawTable:
    merged = _overlaid(defaults, own)
    if "source" in merged:  # code from another repository gets only the secrets that its own stage names
        merged["pass-env"] = own.get("pass-env", [])
        merged["ci"] = merged.get("ci", {}) | {"secrets": own.get("ci", {}).get("secrets", [])}
    merged["pass-env"] = [*merged.get("pass-env", []), *merged.get("ci", {}).get("secrets", [])]
    return merged


def _with_world_size(name: str, table: RawTable, values: RawTable) -> RawTable:
    """Add the default number of ranks, where the stage has ranks."""
    if "world-size" in table:
        return table
    stage = typed(
        substituted({key: table[key] for key in table.keys() & {"launcher", "nodes"}}, values),
        Stage,
        f"{TABLE}.stages.{name}",
    )
    return table | {"world-size": max(2, stage.nodes)} if name == "distributed" or stage.in_lockstep else table


class _Rows:
    """Makes the rows of one stage. Those with equal settings share one `Stage`."""

    def __init__(self, name: str, defaults: RawTable, own: RawTable) -> None:
        self._name, self._defaults, self._own = name, defaults, own
        self._where = f"{TABLE}.stages.{name}"
        self._table = table = _cascade(defaults, own)
        self._stages: dict[str, Stage] = {}
        where = self._where if "matrix" in own or "matrix" not in defaults else TABLE
        self.matrix = Matrix(_with_world_size(name, table, matrix.sample_values(table)), where)

    def make(self) -> list[Row]:
        combinations = self.matrix.combinations()
        runners = {combination.point["runner"] for combination in combinations} - {None}
        typed({"ci": {"runners": list(map(list, runners))}}, Stage, self._where)
        lists = {}
        for axis in ("python", "deps", "world-size"):
            values = list(
                {repr(combination.point[axis]): combination.point[axis] for combination in combinations}.values()
            )
            written = self._table.get(axis)
            # One that only follows an axis of the project's own is none itself.
            if isinstance(written, list) or (values[1:] and "{matrix." not in str(written)):
                if None in values:
                    raise StageError(
                        f"{self._where}: only some rows of the matrix have a `{axis}`. Set that key for the others."
                    )
                lists[axis] = values
        return [self._row(combination, lists) for combination in combinations]

    def _row(self, combination: Combination, lists: RawTable) -> Row:
        point, written = combination.point, self._own
        own_axes = {axis: value for axis, value in point.items() if axis not in matrix.BUILT_IN}
        for keys in combination.keys:
            if "matrix" in keys:
                raise StageError(f"{self._where}.matrix.include: a row cannot have a `matrix` of its own")
            if typed(substituted(keys, point), Stage, f"{self._where}.matrix.include").ci.runners:
                raise StageError(f"{self._where}.matrix.include: each row is for one runner. Name it with `runner`.")
            written = _overlaid(written, keys)
        template = _cascade(self._defaults, written)
        template |= {axis: point[axis] for axis in ("python", "deps") if point[axis] is not None}
        if "world-size" in template or point["world-size"] is not None:
            template["world-size"] = point["world-size"]
        template = _with_world_size(self._name, template | lists, point)
        size = point["world-size"] if "world-size" in lists else template.get("world-size")
        variant = Variant(self._name, point["python"], point["deps"], size or None, tuple(own_axes.items()))
        values = axis_values(variant, template)
        table = substituted(template, values)
        if (key := repr(table)) not in self._stages:
            self._stages[key] = typed(table, Stage, self._where)
        return Row(
            variant,
            point["runner"],
            self._stages[key],
            substituted(written, values),
            template,
            combination.is_for_runner,
        )


def _all_rows(defaults: RawTable, written: dict[str, RawTable]) -> dict[str, list[Row]]:
    """An inherited row of `exclude` has to match in only one of the stages."""
    rows, inherited = {}, []
    for name, own in written.items():
        maker = _Rows(name, defaults, own)
        rows[name], own_matrix = maker.make(), own.get("matrix", {})
        if own_matrix is not False and "exclude" not in own_matrix:
            inherited.append(maker.matrix.unmatched)
        else:
            _reject_unmatched([maker.matrix.unmatched], f"{TABLE}.stages.{name}")
    _reject_unmatched(inherited, TABLE)
    return rows


def _reject_unmatched(by_stage: list[dict[int, str]], where: str) -> None:
    for number, why in by_stage[0].items() if by_stage else ():
        if all(number in unmatched for unmatched in by_stage):
            raise StageError(f"{where}.matrix.exclude, row {number}: {why}")


def _with_sample_values(data: Any) -> Any:
    """The settings with a value in place of each placeholder, so that their types can be checked."""
    stages = data.get("stages") if isinstance(data, dict) else None
    tables = stages if isinstance(stages, dict) else {}
    shared = matrix.sample_values(data)
    anywhere = {name: value for table in tables.values() for name, value in matrix.sample_values(table).items()}
    sample = substituted(data, anywhere | shared)
    own = {name: substituted(table, shared | matrix.sample_values(table)) for name, table in tables.items()}
    return sample | {"stages": own} if own else sample


def _check_name(name: str, where: str, taken: tuple[str, ...] = ()) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name):
        raise StageError(
            f"{where}.{name}: a name must begin with a letter, and have at most 40 lowercase letters, digits, - and _"
        )
    if name in taken:
        raise StageError(f"{where}.{name}: that is the name of a built-in session. Choose another.")


def _reject_misspelt_table(tools: dict[str, Any]) -> None:
    for name in tools:
        if name != "nox-stages" and re.sub(r"[^a-z]", "", name.lower()) in ("noxstages", "noxstage"):
            raise StageError(f"unknown table [tool.{name}]. Did you mean [{TABLE}]?")


def _reject_misspelt_stage(name: str, own: dict[str, Any]) -> None:
    """A table for "distibuted" would otherwise be a new stage, and leave the real one without its settings."""
    if name not in DEFAULT_STAGES and not own.keys() & {"tests", "marker", "command", "commands", "source"}:
        from difflib import SequenceMatcher

        meant = nearest(name, DEFAULT_STAGES)
        if meant and abs(len(name) - len(meant)) <= 1 and SequenceMatcher(None, name, meant).ratio() >= 0.75:
            raise StageError(
                f"{TABLE}.stages.{name}: did you mean {meant}? If it is a stage of its own, give it `tests`."
            )


def load(tools: dict[str, Any]) -> Settings:
    """`tools` is the `[tool]` table of pyproject.toml."""
    _reject_misspelt_table(tools)
    data = tools.get("nox-stages", {})
    for key, value in data.items() if isinstance(data, dict) else ():
        if key in DEFAULT_STAGES and isinstance(value, dict):
            raise StageError(f"unknown key {TABLE}.{key}. Did you mean {TABLE}.stages.{key}?")
    _check_depth(data, TABLE)
    sample = _with_sample_values(data)
    root = typed(sample, RootTable, TABLE)
    matrix.check(data, TABLE)
    defaults = {key: value for key, value in data.items() if key not in _TOP_LEVEL_ONLY}
    written = {name: {} for name in DEFAULT_STAGES} | data.get("stages", {})
    for name, own in written.items():
        _check_name(name, f"{TABLE}.stages", SESSIONS)
        _reject_misspelt_stage(name, own)
        matrix.check(own, f"{TABLE}.stages.{name}")
    dep_sets = _merged(_DEP_SETS, data.get("dep-sets", {}))
    for name in dep_sets:
        _check_name(name, f"{TABLE}.dep-sets")
        if "{matrix." in repr(dep_sets[name]):
            raise StageError(f"{TABLE}.dep-sets.{name} cannot use a matrix's values. Move that to a stage's `install`.")
    rows = _all_rows(defaults, written)
    return Settings(
        rows=rows,
        stages={name: stage_rows[0].stage for name, stage_rows in rows.items()},
        defaults=msgspec.convert({key: sample[key] for key in defaults}, Stage),
        dep_sets=msgspec.convert(dep_sets, dict[str, DepSet]),
        report=root.report,
    )
