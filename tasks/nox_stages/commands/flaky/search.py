"""Finds what spoils a test, among what came before it in its process. It starts nothing itself.

A *suspect* is a test to run first, or a file to import. Running a test imports its file too.

Halving finds a single spoiler. It tries the later half, so a test that cleans up cannot mislead it: if that half does
no harm, the state was spoiled before it. Where the result does not hold by itself, several are needed together, and
a slower search finds one after the other.

Nothing is blamed on the word of the search alone, which a test that fails at random would lead to some suspect too.
The test must fail again after the culprits, more than once, and pass when any of them is left out or only imported.
"""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from nox_stages_agent.protocol.identity import file_of

Suspects = tuple[str, ...]
MOST_TOGETHER = 5
_CONFIRMATIONS = 2
# The slower search goes on until something fails, which gives chance many more tries.
_CONFIRMATIONS_OF_SEVERAL = 5


class Finding(NamedTuple):
    # "unsteady": the same suspects made it fail once, and not again. "many": more than `MOST_TOGETHER` are needed.
    kind: Literal["spoiled", "not again", "fails alone", "unsteady", "many"]
    suspects: Suspects = ()


def suspects_among(tests: Sequence[str], files: Sequence[str]) -> Suspects:
    """In the order in which they act. A file with one of the tests comes along with that."""
    with_tests = set(map(file_of, tests))
    return (*(file for file in files if file not in with_tests), *tests)


def usual_launches(suspects: Suspects) -> int:
    """For a single spoiler: the replay, the halving, the confirmations, and the test without the culprit."""
    return 1 + math.ceil(math.log2(len(suspects) or 1)) + _CONFIRMATIONS + 1


def find(suspects: Suspects, fails_after: Callable[[Suspects], bool], own_file: str) -> Finding:
    """`own_file` is that of the spoiled test, which is always imported."""
    if not fails_after(suspects):
        return Finding("not again")
    culprits, shortest_failing = _halve(suspects, fails_after)
    confirmations = _CONFIRMATIONS
    if fails_after(culprits):
        failures = 1
    else:
        culprits, failures, confirmations = _several(shortest_failing, fails_after), 0, _CONFIRMATIONS_OF_SEVERAL
        if not culprits:
            return Finding("many", shortest_failing)
    while True:
        if not all(fails_after(culprits) for _ in range(confirmations - failures)):
            return Finding("unsteady")
        fewer = next(filter(fails_after, _weakened(culprits, own_file)), None)
        if fewer is None:
            return Finding("spoiled" if culprits else "fails alone", culprits)
        culprits, failures = fewer, 1


def _halve(suspects: Suspects, fails_after: Callable[[Suspects], bool]) -> tuple[Suspects, Suspects]:
    """The one that is left, and the shortest stretch after which the test was seen to fail."""
    left = shortest_failing = suspects
    while len(left) > 1:
        earlier, later = left[: len(left) // 2], left[len(left) // 2 :]
        if fails_after(later):
            left = shortest_failing = later
        else:
            left = earlier
    return left, shortest_failing


def _several(suspects: Suspects, fails_after: Callable[[Suspects], bool]) -> Suspects:
    """Finds the suspect with which the failure sets in, and then what that needs before it. Empty if too many."""
    needed: Suspects = ()
    while suspects and len(needed) < MOST_TOGETHER:
        too_few, enough = 0, len(suspects)
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            if fails_after(suspects[:middle] + needed):
                enough = middle
            else:
                too_few = middle
        suspects, needed = suspects[:too_few], (suspects[too_few], *needed)
        if not suspects or fails_after(needed):
            return needed
    return ()


def _weakened(culprits: Suspects, own_file: str) -> list[Suspects]:
    """For each culprit, all of them with that one doing less: a test is only imported, and a file is left out."""
    variants = []
    for position, culprit in enumerate(culprits):
        others, file = culprits[:position] + culprits[position + 1 :], file_of(culprit)
        is_imported_anyway = file == own_file or file in map(file_of, others)
        variants.append(others if file == culprit or is_imported_anyway else (file, *others))
    return variants
