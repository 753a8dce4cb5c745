"""Chooses and orders a stage's tests, from its first collection."""

from collections.abc import Sequence

from nox_stages_agent.protocol.identity import (
    CollectedTest,
    components,
    key_of,
    key_of_unit,
    parameters_key,
    without_numbers,
)
from nox_stages_agent.protocol.job import HIDDEN, Job
from nox_stages_agent.protocol.known_failures import holders_of, matches_glob
from nox_stages_agent.redact import without_tag
from nox_stages_agent.supervisor import units


def plan(job: Job, collected: Sequence[CollectedTest], *, narrowed: bool) -> tuple[list[CollectedTest], str]:
    """The tests to run, and for a shard a digest of what it was cut from."""
    tests, cut = list(collected), ""
    if job.in_order:
        return _in_order(job.only or [], collected), cut
    if job.only is not None:
        by_id = {test.id: test for test in collected}
        wanted = _with_what_they_need(_found_again(job.only, list(by_id)), collected)
        tests = [
            by_id.get(test_id, CollectedTest(test_id))
            for test_id in wanted
            if test_id in by_id or not (job.drops_missing or (job.may_narrow and narrowed))
        ]
    if job.shard or job.seed is not None:
        from nox_stages_agent.supervisor import ordering, units

        if job.shard:
            durations = ordering.weighted(job.durations, units.weights(job.per_test, tests) if job.per_test else {})
            cut = ordering.digest(tests, durations, by_file=job.shard_by_file)
            tests = ordering.shard(tests, job.shard[0], job.shard[1], durations, by_file=job.shard_by_file)
        if job.seed is not None:
            tests = ordering.shuffled(tests, job.seed)
    return tests, cut


def not_reused(job: Job, tests: list[CollectedTest]) -> list[CollectedTest]:
    """The tests that are to run, with those that they need."""
    if job.reuse is None or job.command:
        return tests
    reusable_units, unlikely = set(job.reuse.units), job.reuse.tests
    reused = {test for unit in units.split(job, tests) if key_of_unit(unit) in reusable_units for test in unit}
    due = {test.id for test in tests if test.id not in reused and unlikely.get(key_of(test.id)) != parameters_key(test)}
    # A test that depends on another may be broken by it. Members of a set cannot be told apart by their ids.
    ties = {test.id: [*test.chains, without_numbers(test.id)] if test.unordered else test.chains for test in tests}
    for group in {members[0]: members for members in components(ties).values()}.values():
        if due.intersection(group):
            due.update(group)
    return [test for test in tests if test.id in due]


def _in_order(wanted: list[str], collected: Sequence[CollectedTest]) -> list[CollectedTest]:
    """Those that still exist, and no others. An id may be from a run in which xdist had added the test's group."""
    by_id = {test.id: test for test in collected}
    own_ids = {alias: test.id for test in collected for alias in test.aliases if alias not in by_id}
    found = _found_again([own_ids.get(test, test) for test in wanted], list(by_id))
    return [by_id[test] for test in found if test in by_id]


def _found_again(recorded: list[str], collected: list[str]) -> list[str]:
    """A file or folder that could not be collected stands for its tests. A test that has gone is not run."""
    held_by: dict[str, list[str]] = {".": collected}
    for test in collected:
        for holder in dict.fromkeys(holders_of(test)):
            held_by.setdefault(holder, []).append(test)
    tests = []
    for test_id in recorded:
        found = held_by.get(test_id, [])
        if not found and HIDDEN in test_id:
            found = [test for test in collected if matches_glob(without_tag(test_id), test)]
        tests += found or ([test_id] if "::" in test_id else [])
    return list(dict.fromkeys(tests))


def _with_what_they_need(tests: list[str], collected: Sequence[CollectedTest]) -> list[str]:
    """A recorded test brings the tests that it depends on, and all that may now have the value that it had."""
    chains = components({test.id: test.chains for test in collected})
    siblings = components({test.id: [without_numbers(test.id)] for test in collected if test.positional})
    wanted: dict[str, None] = {}
    for test in tests:
        chain = chains.get(test, [test])
        wanted |= dict.fromkeys([*chain[: chain.index(test) + 1], *siblings.get(test, ())])
    return list(wanted)
