"""What ran before a failure in its process.

A record stores each list of an `Order` as ranges of positions, such as "0-4999", among its own tests or their files.
A name that it lacks, such as that of another shard's test, stands for itself. Tests that are appended to a record
move no position.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from nox_stages.results.record import Order, Run, TestResult
from nox_stages_agent.protocol.identity import file_of
from nox_stages_agent.protocol.outcomes import BAD

_RANGE = re.compile(r"(\d{1,9})-(\d{1,9})")


class Before(NamedTuple):
    """What the process of a failed attempt had done by then."""

    tests: Sequence[str]
    files: Sequence[str]  # those that it had collected, apart from the test's own
    seed: int
    is_recorded: bool = True  # else it is a guess from a record of an older release


def _names(results: Sequence[TestResult]) -> tuple[list[str], list[str]]:
    """The tests and the files that positions refer to."""
    tests = [test.id for test in results]
    return tests, list(dict.fromkeys(map(file_of, tests)))


def _pack(names: Iterable[str], positions: dict[str, int]) -> tuple[str, ...]:
    pieces: list[str | range] = []
    for name in names:
        position, last = positions.get(name), pieces[-1] if pieces else None
        if position is None:
            pieces.append(name)
        elif isinstance(last, range) and last.stop == position:
            pieces[-1] = range(last.start, position + 1)
        else:
            pieces.append(range(position, position + 1))
    return tuple(piece if isinstance(piece, str) else f"{piece[0]}-{piece[-1]}" for piece in pieces)


def _unpack(pieces: Iterable[str], names: list[str]) -> tuple[str, ...]:
    found = []
    for piece in pieces:
        ends = _RANGE.fullmatch(piece)
        found += names[int(ends[1]) : int(ends[2]) + 1] if ends else [piece]
    return tuple(found)


def packed(orders: Sequence[Order], results: Sequence[TestResult]) -> tuple[Order, ...]:
    """As a record with these results stores them."""
    if not orders:
        return ()
    tests, files = ({name: position for position, name in enumerate(names)} for names in _names(results))
    return tuple(
        replace(
            order,
            tests=_pack(order.tests, tests),
            failed=_pack(order.failed, tests),
            files=_pack(sorted(order.files, key=lambda file: files.get(file, -1)), files),
        )
        for order in orders
    )


def unpacked(run: Run) -> list[Order]:
    if not run.orders:
        return []
    tests, files = _names(run.tests)
    return [
        replace(
            order,
            tests=_unpack(order.tests, tests),
            failed=_unpack(order.failed, tests),
            files=_unpack(order.files, files),
        )
        for order in run.orders
    ]


def merged(run: Run, earlier: Run, results: Sequence[TestResult]) -> tuple[Order, ...]:
    """An earlier failure is remembered even if the test has passed since, as a spoiled one does when it runs alone."""
    orders = unpacked(run)
    failed_again = {test for order in orders for test in order.failed}
    orders += [order for order in unpacked(earlier) if not failed_again.issuperset(order.failed)]
    return packed(orders, results)


def failed_tests(run: Run) -> list[str]:
    """Those for which `before` has an answer."""
    recorded = [test for order in unpacked(run) for test in order.failed]
    with_failures = [test.id for test in run.tests if test.attempts and not test.uncollected]
    return list(dict.fromkeys([*recorded, *with_failures]))


def before(run: Run, test: str) -> Before:
    """For the test's first failure in the latest run in which it failed."""
    for order in unpacked(run):
        if test in order.failed and test in order.tests:
            return _before_in(order, test)
    # An older record has the tests in the order in which they were planned, whichever process ran them.
    tests, files = _names(run.tests)
    planned = Order(tests=tuple(tests), failed=(), files=tuple(files), seed=run.inputs.seed)
    guess = _before_in(planned, test) if test in tests else Before((), (), planned.seed)
    return guess._replace(is_recorded=False)


def _before_in(order: Order, test: str) -> Before:
    tests = [other for other in order.tests[: order.tests.index(test)] if other != file_of(other)]
    return Before(tests, [file for file in order.files if file != file_of(test)], order.seed)


def may_be_spoiled(run: Run) -> str | None:
    """A test that failed only in processes that had run or imported others. One that passed its retry is likeliest."""
    orders = unpacked(run)
    failed_alone = {order.tests[0] for order in orders if order.tests[0] in order.failed and len(order.files) <= 1}
    failed = {test for order in orders for test in order.failed} - failed_alone
    candidates = [test for test in run.tests if test.id in failed and test.outcome in (*BAD, "flaky")]
    return min(candidates, key=lambda test: test.outcome != "flaky").id if candidates else None


def without_group(test: str) -> str:
    """The id without the `@group` that xdist may have added, which pytest does not accept as an argument."""
    return re.sub(r"@[^\[\]:/]+$", "", test)
