"""Gives a record from before `id_parts` and `details` the values that it holds only as text."""

import re

from msgspec.structs import replace

from nox_stages.plan.run_id import RunId
from nox_stages.results.record import FailureDetail, Run

_RANK_HEADING = re.compile(r"^\[ranks? (\d[\d, -]*)\] (.*)\n?", re.MULTILINE)
_MOST_RANKS = 4096


def _ranks(text: str) -> tuple[int, ...]:
    spans = (re.findall(r"\d{1,6}", span) for span in text.split(","))
    ranks = (n for span in spans if span for n in range(int(span[0]), int(span[-1]) + 1))
    return tuple(rank for _, rank in zip(range(_MOST_RANKS), ranks, strict=False))


def _details(text: str) -> tuple[FailureDetail, ...]:
    before, *rest = _RANK_HEADING.split(text)
    by_rank = [FailureDetail(rest[n + 2].rstrip(), _ranks(rest[n]), rest[n + 1]) for n in range(0, len(rest), 3)]
    return (*([FailureDetail(before.rstrip())] if by_rank and before.strip() else []), *by_rank)


def _id_parts(run: Run) -> RunId:
    inputs = run.inputs
    python, _, rest = run.id.removeprefix(f"{run.stage}_py").partition("_")
    size = re.match(r"w(\d{1,6}|devices)", rest.removeprefix(f"{inputs.deps}_")) if inputs.world_size else None
    whole = RunId(run.stage, python, inputs.deps, shard=inputs.shard, label=inputs.label)
    return replace(whole, world_size=size and (int(size[1]) if size[1].isdigit() else "devices"))


def migrated(run: Run) -> Run:
    if run.id_parts:
        return run
    tests = (
        replace(test, attempts=tuple(replace(attempt, details=_details(attempt.text)) for attempt in test.attempts))
        for test in run.tests
    )
    problems = (replace(problem, details=_details(problem.text)) for problem in run.problems)
    return replace(run, id_parts=_id_parts(run), tests=tuple(tests), problems=tuple(problems))
