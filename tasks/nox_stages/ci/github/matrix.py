"""Folds jobs that differ only in their values into one entry of the workflow, with a `strategy.matrix`.

A job's entry is built by a function that passes each value that a matrix could supply through `Values`. Jobs whose
entries are equal apart from those values share one, which is built again with only the differing values left open.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from typing import Any

from nox_stages.ci.generated_files import OneLine
from nox_stages.ci.github.expressions import expression
from nox_stages.ci.pipeline import GATE, LISTING, CiJob

Node = dict[str, Any]
_MAX_JOBS = 256  # of one matrix


class Values:
    def __init__(self, columns: Mapping[str, str] | None) -> None:
        """`columns` has the matrix's key for each value that it supplies. With None, it supplies them all."""
        self._columns = columns
        self.seen: dict[str, Any] = {}

    def varies(self, name: str) -> bool:
        return self._columns is None or name in self._columns

    def __call__(self, name: str, value: Any) -> Any:
        """The value, or the expression that stands for it."""
        self.seen[name] = value
        return expression(f"matrix.{(self._columns or {}).get(name, name)}") if self.varies(name) else value


Builder = Callable[[CiJob, Values], Node]


def _free_ids(stage: str, taken: set[str]) -> Iterator[str]:
    slug = re.sub(r"[^a-z0-9]+", "-", stage).strip("-")
    return (name for number in count(1) if (name := f"{slug}-group-{number}" if number > 1 else slug) not in taken)


def grouped(jobs: list[CiJob], build: Builder) -> dict[str, list[CiJob]]:
    """The jobs of each entry, by its id. A job that stays alone keeps its own id."""
    alike: dict[str, list[CiJob]] = {}
    for job in jobs:
        shape = (job.name, job.conditions.triggers, job.conditions.exclusions, job.ci.paths, job.ci.paths_ignore)
        alike.setdefault(repr((shape, job.ci.needs, build(job, Values(None)))), []).append(job)
    taken, groups = {GATE, LISTING, *(job.id for job in jobs), *(name for job in jobs for name in job.ci.jobs)}, {}
    for some in (
        same[start : start + _MAX_JOBS] for same in alike.values() for start in range(0, len(same), _MAX_JOBS)
    ):
        name = next(_free_ids(some[0].name, taken)) if some[1:] else some[0].id
        groups[name] = some
        taken.add(name)
    return groups


def entry(jobs: list[CiJob], build: Builder) -> Node:
    """The entry for one of the groups."""
    rows = []
    for job in jobs:
        build(job, values := Values(None))
        rows.append(values.seen)
    first_with: dict[str, str] = {}  # equal columns are written once
    columns = {
        name: first_with.setdefault(repr(column), name)
        for name in rows[0]
        if (column := [row[name] for row in rows]).count(column[0]) < len(column)
    }
    node = build(jobs[0], Values(columns))
    strategy = node.pop("strategy", {})  # from `ci.job`; GitHub allows none without a matrix
    if not jobs[1:]:
        return node
    include = [OneLine({name: row[name] for name in first_with.values()}) for row in rows]
    return {"name": node["name"], "strategy": {"fail-fast": False, **strategy, "matrix": {"include": include}}} | node
