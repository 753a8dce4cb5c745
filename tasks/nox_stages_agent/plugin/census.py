"""Notes what a collection came across, so that a report can name the tests that no stage ran. It imports nothing."""

from collections import defaultdict
from collections.abc import Sequence

import pytest

from nox_stages_agent.plugin.collection import original_id
from nox_stages_agent.plugin.outcomes import printable
from nox_stages_agent.plugin.selection import is_marked, is_valid_marker
from nox_stages_agent.protocol.pytest_messages import Census, Unmatched


class CensusTaker:
    def __init__(self) -> None:
        self.files: dict[str, str] = {}  # the path of each, by its id
        self._found: dict[pytest.Item | pytest.Collector, str] = {}  # tests, and classes that were not looked into

    def note(self, collector: pytest.Collector, report: pytest.CollectReport) -> None:
        """A collector's own report has every test in it, whichever the arguments name and whatever hooks drop."""
        self._found.pop(collector, None)
        if isinstance(collector, pytest.File):
            self.files[printable(collector.nodeid)] = printable(str(collector.path))
        if report.passed and any(isinstance(holder, pytest.File) for holder in collector.listchain()):
            self._found |= {node: node.nodeid for node in report.result}

    def finish(self, kept: dict[pytest.Item, str], own_marker: str, markers: Sequence[str]) -> Census:
        """`kept` are the stage's tests, with their ids. `markers` are the expressions of all stages."""
        found, self._found = self._found, {}
        originals = {test: printable(original_id(item)) for item, test in kept.items()}
        deselected = {printable(test) for node, test in found.items() if node not in kept} - set(originals.values())
        expressions = sorted(filter(is_valid_marker, {own_marker, *markers} - {""}))
        by_unmatched = defaultdict(list)
        for node, test in found.items() if expressions else ():
            if isinstance(node, pytest.Item):
                unmatched = tuple(expression for expression in expressions if not is_marked(node, expression))
                by_unmatched[unmatched].append(printable(test))
        return Census(
            files=self.files,
            marker=own_marker,
            deselected=sorted(deselected),
            unmatched=[Unmatched(list(markers), tests) for markers, tests in by_unmatched.items() if markers],
            renamed={test: original for test, original in originals.items() if test != original},
        )
