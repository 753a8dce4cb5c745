"""Works out what each test needs, and which tests may share a process.

A *bundle* is a test with those that must run in its process, such as the tests on which it depends. Its tests all get
the needs of the most demanding. A *unit* is one or more bundles, and tests of different units never share a process.
"""

from collections.abc import Sequence

from nox_stages_agent.protocol.identity import CollectedTest, components, file_of, without_numbers
from nox_stages_agent.protocol.job import Job
from nox_stages_agent.protocol.needs import Needs, PerTest


def has_units(job: Job) -> bool:
    """Whether the tests may need several processes, so that the first launch can only collect them."""
    return bool(job.isolate or job.per_test)


def bundles(tests: Sequence[CollectedTest]) -> dict[str, list[str]]:
    """The bundle of each test that is not a bundle by itself."""
    ties = {}
    for test in tests:
        # Another process could not tell which members of an indistinct set are left.
        of_set = [without_numbers(test.id)] if test.indistinct else []
        if test.chains or test.groups or of_set:
            ties[test.id] = [*test.chains, *test.groups, *of_set]
    return components(ties)


def split(job: Job, tests: Sequence[CollectedTest]) -> list[list[str]]:
    """The ids in each unit, in the order in which they are to run."""
    if not (job.isolate or any(test.isolated or test.ranks for test in tests)):
        return [[test.id for test in tests]]
    ties = {}
    for bundle in _all_bundles(tests):
        own_ties = _ties_of(job, bundle)
        for test in bundle:
            ties[test.id] = own_ties
    unit_of = components({test.id: ties[test.id] for test in tests})
    return list({unit[0]: unit for unit in unit_of.values()}.values())


def _ties_of(job: Job, bundle: list[CollectedTest]) -> list[str]:
    """Bundles that have one of these in common are in one unit."""
    ranks = max(_declared_ranks(job.per_test, test) for test in bundle) if job.per_test else 0
    if job.isolate == "test" or any(test.isolated for test in bundle):
        return [f"test {bundle[0].id}"]
    if job.isolate == "file":
        return [f"{ranks} ranks, file {file_of(test.id)}" for test in bundle]
    return [f"{ranks} ranks"]


def needs_by_test(per_test: PerTest, tests: Sequence[CollectedTest]) -> dict[str, Needs]:
    by_declaration: dict[object, Needs] = {}
    found = {}
    for test in tests:
        if (declared := (test.devices, test.ranks, test.alone)) not in by_declaration:
            by_declaration[declared] = _needs_of(per_test, test)
        found[test.id] = by_declaration[declared]
    for bundle in {members[0]: members for members in bundles(tests).values()}.values():
        found |= dict.fromkeys(bundle, largest([found[test_id] for test_id in bundle]))
    return found


def conflict(per_test: PerTest, tests: Sequence[CollectedTest]) -> str | None:
    """For a stage in lockstep: a message if tests of one bundle need different numbers of ranks."""
    for first, *rest in _all_bundles(tests):
        for test in rest:
            sizes = _declared_ranks(per_test, first), _declared_ranks(per_test, test)
            if sizes[0] != sizes[1]:
                return (
                    f"{first.id} and {test.id} must run in the same processes, by a dependency, an order or a group, "
                    f"but need {sizes[0]} and {sizes[1]} ranks. Give them the same number, or remove that marker."
                )
    return None


def largest(needs: Sequence[Needs]) -> Needs:
    devices, ranks, alone = zip(*needs, strict=True)
    return Needs(max(devices), max(ranks), any(alone))


def with_devices(per_test: PerTest, needs: Needs, devices: int) -> Needs:
    """With that many GPUs, or as many as its ranks can be given."""
    gpus, follows_gpus = per_test.gpus, per_test.has_rank_per_gpu and per_test.declarations.ranks is None
    devices = min(devices, gpus.total)
    if follows_gpus:
        return Needs(devices, max(1, devices), needs.alone)
    if gpus.per_node:  # a rank is on one node
        devices = min(devices, gpus.per_node * needs.ranks)
    return Needs(devices, needs.ranks, needs.alone)


def weights(per_test: PerTest, tests: Sequence[CollectedTest]) -> dict[str, int]:
    """The GPUs by which shards weigh each test's seconds. They must not depend on the machine that runs a shard."""
    if not (per_test.gpus.total and per_test.has_sizes):
        return {}
    declared = {test.id: test.ranks if test.devices is None else test.devices for test in tests if not test.alone}
    most = max(filter(None, declared.values()), default=1)
    return {test.id: most if (count := declared.get(test.id)) is None else max(1, count) for test in tests}


def _all_bundles(tests: Sequence[CollectedTest]) -> list[list[CollectedTest]]:
    tied = bundles(tests)
    by_first: dict[str, list[CollectedTest]] = {}
    for test in tests:
        by_first.setdefault(tied[test.id][0] if test.id in tied else test.id, []).append(test)
    return list(by_first.values())


def _declared_ranks(per_test: PerTest, test: CollectedTest) -> int:
    return test.ranks or per_test.world_size


def _needs_of(per_test: PerTest, test: CollectedTest) -> Needs:
    ranks = _declared_ranks(per_test, test)
    if test.devices is not None:
        devices = test.devices
    elif per_test.declarations.ranks is not None and ranks:
        devices = ranks
    else:
        devices = per_test.gpus.total
    return with_devices(per_test, Needs(0, ranks, test.alone), devices)
