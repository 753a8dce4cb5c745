"""Divides a stage's tests into units. Tests of different units never share a process."""

from collections.abc import Sequence

from nox_stages_agent.protocol.identity import CollectedTest, components, file_of, without_numbers
from nox_stages_agent.protocol.job import Job


def ties_of(test: CollectedTest) -> list[str]:
    """Tests that have one of these keys in common must run in one process."""
    ties = [*test.chains, *test.groups]
    if test.indistinct:  # another process could not tell which members of the set are left
        ties.append(without_numbers(test.id))
    return ties


def split(job: Job, tests: Sequence[CollectedTest]) -> list[list[str]]:
    """The ids in each unit, in the order in which they are to run. Without `isolate` there is one unit."""
    if not job.isolate:
        return [[test.id for test in tests]]
    keys = {}
    for test in tests:
        keys[test.id] = [file_of(test.id) if job.isolate == "file" else test.id, *ties_of(test)]
    return list({members[0]: members for members in components(keys).values()}.values())
