"""The settings after the cascade and the matrix: each stage is complete."""

from typing import Any

import msgspec

from nox_stages.settings.ci import GROUP_PREFIX
from nox_stages.settings.install import DepSet
from nox_stages.settings.matrix import RawTable, Variant, substituted
from nox_stages.settings.model import Report, Stage


class Row(msgspec.Struct, frozen=True):
    """One variant of a stage on one CI runner, with the settings that it has there."""

    variant: Variant
    runner: tuple[str, ...] | None  # its labels; None where the settings name no runner
    stage: Stage
    written: RawTable  # the stage's own table, with what `matrix.include` adds
    template: RawTable  # of `stage`, with its placeholders
    is_for_runner: bool = False  # whether `matrix.include` sets keys for this runner alone

    @property
    def name(self) -> str:
        return self.variant.stage

    @property
    def label(self) -> str | None:
        """What a CI job on this runner passes as `--stage-label`."""
        return "+".join(self.runner).removeprefix(GROUP_PREFIX) if self.runner else None


def _built_in(variant: Variant) -> dict[str, Any]:
    return {"python": variant.python, "deps": variant.deps, "world-size": variant.world_size}


def axis_values(variant: Variant, template: RawTable) -> dict[str, Any]:
    """A variant's value on each axis. A built-in key is an axis where it is a list."""
    listed = {axis: value for axis, value in _built_in(variant).items() if isinstance(template.get(axis), list)}
    return listed | dict(variant.matrix)


class Settings(msgspec.Struct, frozen=True):
    rows: dict[str, list[Row]]  # by stage
    stages: dict[str, Stage]  # each one's first variant, for what does not vary
    defaults: Stage
    dep_sets: dict[str, DepSet]
    report: Report

    def variants(self, name: str) -> list[Variant]:
        return list(dict.fromkeys(row.variant for row in self.rows[name]))

    def default_variants(self, name: str) -> list[Variant]:
        """Those that a stage's bare name stands for: all, unless `default = false` leaves out only some."""
        variants = self.variants(name)
        if all(row.stage.default is not False for row in self.rows[name]):
            return variants
        return [variant for variant in variants if self.row(variant).stage.default is not False] or variants

    def distinct_rows(self, name: str | None = None) -> list[Row]:
        """One row for each set of settings that a stage, or any stage, has."""
        rows = self.rows[name] if name else [row for rows in self.rows.values() for row in rows]
        return list({id(row.stage): row for row in reversed(rows)}.values())[::-1]

    def row(self, variant: Variant, label: str | None = None) -> Row:
        """The row of a variant, on the runner with this label if there is one.

        A variant that the settings do not list, as under `-P`, gets the settings of the one that is most like it.
        """

        def suitability(row: Row) -> tuple[int, ...]:
            return *variant.likeness(row.variant), label is not None and row.label == label, not row.is_for_runner

        row = max(self.rows[variant.stage], key=suitability)
        if row.variant == variant:
            return row
        values = axis_values(row.variant, row.template)
        values |= {axis: value for axis, value in _built_in(variant).items() if axis in values and value}
        stage = msgspec.convert(substituted(row.template, values), Stage)
        return msgspec.structs.replace(
            row, variant=msgspec.structs.replace(variant, matrix=row.variant.matrix), stage=stage
        )

    def parameters(self, variant: Variant) -> dict[str, Any]:
        """Those of the variant's Nox session."""
        values = axis_values(variant, self.rows[variant.stage][0].template)
        return {axis.replace("-", "_"): value for axis, value in values.items()}

    def session_name(self, variant: Variant) -> str:
        parameters = ", ".join(f"{name}={value!r}" for name, value in self.parameters(variant).items())
        return f"{variant.stage}({parameters})" if parameters else variant.stage
