"""Finds the tests of the stage's first collection in that of a later launch."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from nox_stages_agent.protocol import identity
from nox_stages_agent.protocol.identity import CollectedTest, Match, file_of


class Collection:
    def __init__(self, tests: Sequence[CollectedTest]) -> None:
        self.tests = tests
        self._positions = {test.id: position for position, test in enumerate(tests)}
        self._matches: dict[str, dict[str, Match]] = {}  # by file

    def __getitem__(self, test: str) -> CollectedTest:
        return self.tests[self._positions[test]]

    @cached_property
    def _positions_by_file(self) -> dict[str, list[int]]:
        by_file = defaultdict(list)
        for position, test in enumerate(self.tests):
            by_file[file_of(test.id)].append(position)
        return by_file

    def _in_file(self, file: str) -> list[CollectedTest]:
        return [self.tests[position] for position in self._positions_by_file[file]]

    def find(self, test: str, first: "Collection") -> Match | None:
        """Where a test of the first collection is in this one. Its file is paired up only if its id does not tell."""
        if test not in first._positions:
            return None
        position = self._positions.get(test)
        if position is not None and self.tests[position].parameters == first[test].parameters:
            return Match(position, True)
        file = file_of(test)
        if file not in self._matches:
            self._matches[file] = identity.match(first._in_file(file), self._in_file(file))
        match = self._matches[file].get(test)
        return match and match._replace(position=self._positions_by_file[file][match.position])
