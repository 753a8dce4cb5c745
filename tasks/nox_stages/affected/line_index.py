"""For the report: the tests that ran each line, where `--stage-affected` has recorded them."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from nox_stages.affected import store, watched
from nox_stages.affected.store import Dependencies, Everything
from nox_stages.project.project import Project
from nox_stages.results import store as runs
from nox_stages.results.record import Run
from nox_stages.util import files


def _tests_by_context(record: Dependencies) -> dict[int, list[str]]:
    found = defaultdict(list)
    for test in record.tests.values():
        for context in test.contexts:
            found[context].append(test.id)
    return found


def load(project: Project, stored: list[Run]) -> Callable[[str], dict[int, list[str]]]:
    """Returns a function of a file's name. A record of another text of that file is left out."""
    records = []
    for run in stored:
        with suppress(Everything):
            record = store.read(runs.affected_file(project, run.id))
            records.append((record, _tests_by_context(record)))

    def tests_by_line(name: str) -> dict[int, list[str]]:
        found: dict[int, set[str]] = defaultdict(set)
        for record, tests in records:
            file = record.files.get(name)
            state = file and file.fingerprint
            if file and state and watched.content_digest(state) == files.file_digest(project.root / name):
                for packed, contexts in file.executed:
                    who = {test for context in contexts for test in tests.get(context, ())}
                    for line in set(store.numbers(packed)) if who else ():
                        found[line] |= who
        return {line: sorted(who) for line, who in found.items()}

    return tests_by_line
